// Copies and casts. The kernel of `_to_copy` does the work of all the composites.
#include "rules/views.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux {
namespace {

constexpr std::nullopt_t kNone = std::nullopt;

constexpr Contract kToCopyContract{
    .given =
        "The call's dtype is self's. The output has self's shape, and the dtype to cast to, which "
        "may be any. Read that dtype and the strides from the output, and ignore the other "
        "arguments: core moves tensors between devices."};

void check_to_copy(Check& call) {
  const schema::_to_copy args{call};
  if (!args.self) call.cast(args.kSelf, call.scalar(args.kSelf).dtype());
  const TensorView self = call.tensor(args.kSelf);
  call.set_none(args.kPinMemory);  // PyTorch ignores pin_memory here
  const DType source_dtype = call.route_as(self.dtype());
  require_strided(args.layout);
  call.output_like(args.dtype.value_or(source_dtype), self,
                   call.memory_format_or(args.kMemoryFormat, MemoryFormat::Preserve));
}

constexpr Contract kDetachCopyContract{.given = "The output has self's dtype and shape."};

void check_detach_copy(Check& call) {
  const schema::detach_copy args{call};
  call.output(call.route_as(args.self.dtype()), args.self.sizes());
}

constexpr Contract kUnbindCopyContract{
    .given =
        "self has at least one dim. There is one output for each index along dim, with self's "
        "dtype, and its shape without that dim."};

void check_unbind_copy(Check& call) {
  const schema::unbind_copy_int args{call};
  require(args.self.rank() > 0, "cannot unbind a 0-dim tensor");
  const int64_t dim = call.normalize_dim(args.kDim, args.self.rank());
  const DType dtype = call.route_as(args.self.dtype());
  Dims sizes = args.self.sizes();
  sizes.erase(dim);
  call.expect_outputs(args.self.size(dim));
  if (args.self.size(dim) > 0) call.output(dtype, sizes);
  for (int64_t i = 1; i < args.self.size(dim); ++i) call.output_again(dtype);
}

void clone(Parts& call) {
  const schema::clone args{call};
  call.forward<"aten::_to_copy">(args.self, kNone, kNone, kNone, kNone, false,
                                 call.arg(args.kMemoryFormat));
}

/// Returns self's own strides, gaps included, if a new tensor can have them, and otherwise those of
/// `empty_like`.
Dims strides_of_copy(TensorView self) {
  const bool usable = (self.raw()->flags & kIrregular) == 0 && !overlaps_itself(self);
  return usable ? Dims(self.strides()) : strides_like(self);
}

constexpr Contract kCopyContract{
    .given =
        "self gives only the output's dtype and shape, and need not be read. src is cast to that "
        "dtype, and broadcasts to the output. non_blocking is to be ignored."};

void check_copy(Check& call) {
  const schema::copy args{call};
  require(call.is_tensor(args.kSelf), "self must be a tensor, not a number");
  call.cast(args.kSrc, call.route_as(args.self.dtype()));
  const IntList src = call.tensor(args.kSrc).sizes();
  require(broadcasts_to(src, args.self.sizes()), "cannot broadcast src of shape ", src,
          " to self's shape ", args.self.sizes());
  if (src != args.self.sizes()) call.broadcast(args.kSrc);
  call.output(args.self.dtype(), args.self.sizes(), strides_of_copy(args.self));
}

void copy(Parts& call) {
  const schema::copy args{call};
  const Tensor src = call.is_tensor(args.kSrc)
                         ? call.handle(args.kSrc)
                         : call.call<"aten::_to_copy">(call.arg(args.kSrc), args.self.dtype());
  const Tensor source =
      src.sizes() == args.self.sizes() ? src : views::expanded(src.raw(), args.self.sizes());
  if (call.destination().in_place && !call.is_dry_run()) {
    const Overlap overlap = overlap_of(args.self, src.raw());
    require(overlap != Overlap::Partial, "self partly overlaps src; copy one of them first");
    const bool is_itself = overlap == Overlap::Same && src.dtype() == args.self.dtype() &&
                           src.sizes() == args.self.sizes();
    if (is_itself) return call.mark_delivered();
  }
  if (call.destination().given) return call.forward<"aten::_to_copy">(source, args.self.dtype());
  Tensor result = call.empty(args.self.sizes(), args.self.dtype(), strides_of_copy(args.self));
  call.call_into<"aten::_to_copy">(result, source, args.self.dtype());
  call.result(std::move(result));
}

void contiguous(Parts& call) {
  const schema::contiguous args{call};
  const MemoryFormat format = call.memory_format_or(args.kMemoryFormat, MemoryFormat::Contiguous);
  if (is_contiguous_in(args.self, format)) return call.result(call.handle(args.kSelf));
  require(format != MemoryFormat::Preserve, "memory_format must name a format, not preserve one");
  clone(call);
}

/// Returns self itself if it already has the dtype, format and device, unless `must_copy` is true.
void convert_to(Parts& call, DType dtype, bool must_copy, MemoryFormat format) {
  const TensorView self = call.tensor(schema::kSelf);
  const bool has_format = format == MemoryFormat::Preserve || format == suggested_format(self);
  // A dry run's tensors are on no device. Asking whether it is one would end a trace.
  const bool stays = (self.data() == nullptr && self.numel() > 0) ||
                     is_same_device(self.raw()->device, call.device()) || call.is_dry_run();
  if (!must_copy && has_format && stays && dtype == self.dtype())
    return call.result(call.handle(schema::kSelf));
  const std::optional<Device> device = stays ? std::nullopt : std::optional(call.device());
  call.forward<"aten::_to_copy">(self, dtype, kNone, device, kNone, false, format);
}

/// Serves every overload of `to`.
template <class Args>
void to(Parts& call) {
  const Args args{call};
  convert_to(call, call.dtype_or(args.kDtype, args.self.dtype()), args.copy,
             call.memory_format_or(args.kMemoryFormat, MemoryFormat::Preserve));
}

void to_dtype_layout(Parts& call) {
  require_strided(schema::to_dtype_layout{call}.layout);
  to<schema::to_dtype_layout>(call);
}

constexpr Contract kTypeAsContract{.given =
                                       "The call's dtype is self's. The output has self's shape "
                                       "and other's dtype. other need not be read."};

void check_type_as(Check& call) {
  const schema::type_as args{call};
  call.route_as(args.self.dtype());
  call.output_like(args.other.dtype(), args.self);
}

void type_as(Parts& call) {
  const schema::type_as args{call};
  convert_to(call, args.other.dtype(), false, MemoryFormat::Preserve);
}

}  // namespace

void define_copy(OpTable& ops) {
  ops.kernel(
         "aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, "
         "Device? device=None, bool? pin_memory=None, bool non_blocking=False, "
         "MemoryFormat? memory_format=None) -> Tensor",
         kEveryDType, check_to_copy)
      .contract(kToCopyContract)
      .elementwise();
  ops.kernel("aten::detach_copy(Tensor self) -> Tensor", kEveryDType, check_detach_copy)
      .contract(kDetachCopyContract);
  ops.kernel("aten::unbind_copy.int(Tensor self, int dim=0) -> Tensor[]", kEveryDType,
             check_unbind_copy)
      .contract(kUnbindCopyContract);

  const auto define = [&](std::string_view schema, Body body) -> OpDef& {
    OpDef& op = ops.composite(schema, {"aten::_to_copy"}, body);
    op.dtypes = kEveryDType;
    return op;
  };
  define("aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", clone);
  define("aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor", copy)
      .checked_by(check_copy, kEveryDType)
      .contract(kCopyContract)
      .elementwise()
      .across_devices()
      .in_place();
  define("aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
         contiguous);
  define(
      "aten::to.device(Tensor(a) self, Device device, ScalarType dtype, bool non_blocking=False, "
      "bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
      to<schema::to_device>);
  define(
      "aten::to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, bool copy=False, "
      "MemoryFormat? memory_format=None) -> Tensor(a)",
      to<schema::to_dtype>);
  define(
      "aten::to.dtype_layout(Tensor(a) self, *, ScalarType? dtype=None, Layout? layout=None, "
      "Device? device=None, bool? pin_memory=None, bool non_blocking=False, bool copy=False, "
      "MemoryFormat? memory_format=None) -> Tensor(a)",
      to_dtype_layout);
  define("aten::type_as(Tensor self, Tensor other) -> Tensor", type_as)
      .checked_by(check_type_as, kEveryDType)
      .contract(kTypeAsContract)
      .aliases_inputs()
      .unnamed_out();
}

}  // namespace opmux
