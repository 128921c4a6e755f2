// Ops that join tensors, or put their elements in another order.
#include <algorithm>
#include <array>
#include <utility>

#include "rules/promotion.hpp"
#include "rules/restride.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// Returns the memory format of a concatenation, which is channels-last only if every operand is.
MemoryFormat cat_format(TensorViews tensors) {
  const MemoryFormat format = suggested_format(tensors[0]);
  const auto agrees = [&](TensorView tensor) { return suggested_format(tensor) == format; };
  return std::ranges::all_of(tensors, agrees) ? format : MemoryFormat::Contiguous;
}

bool match_except(IntList a, IntList b, int64_t dim) {
  return a.size() == b.size() && a.first(dim) == b.first(dim) && a.drop(dim + 1) == b.drop(dim + 1);
}

constexpr Contract kCatContract{.given =
                                    "The empty tensors have been removed from tensors. The others "
                                    "are cast to the call's dtype, which is the promoted one and "
                                    "the output's, and have the output's shape except along dim."};

void check_cat(Check& call) {
  const schema::cat args{call};
  require(!args.tensors.empty(), "needs at least one tensor");
  const DType dtype = call.route_as(result_type(call, {args.kTensors}));
  auto* kept = call.arena().make<const opmux_tensor*>(args.tensors.size());
  int64_t count = 0;
  TensorView first;
  Dims sizes{0};
  for (const TensorView tensor : args.tensors) {
    require(tensor.rank() > 0, "cannot concatenate a 0-dim tensor");
    if (tensor.sizes() == IntList{0}) continue;
    if (tensor.numel() > 0) kept[count++] = tensor.raw();
    if (!first) {
      first = tensor;
      sizes = first.sizes();
      call.normalize_dim(args.kDim, first.rank());
      continue;
    }
    const int64_t dim = call.integer(args.kDim);
    require(match_except(first.sizes(), tensor.sizes(), dim), "cannot concatenate ", first.sizes(),
            " and ", tensor.sizes(), " along dim ", dim, ": the other sizes differ");
    sizes[dim] = checked_add(sizes[dim], tensor.size(dim));
  }
  call.output(dtype, sizes, dense_strides(sizes, cat_format(args.tensors)));
  call.values()[args.kTensors].as.list = {static_cast<const void*>(kept), count};
  call.cast(args.kTensors, dtype);
}

void stack(Parts& call) {
  const schema::stack args{call};
  require(!args.tensors.empty(), "needs at least one tensor");
  const TensorView first = args.tensors[0];
  const int64_t dim = wrap_dim(args.dim, first.rank() + 1);
  for (const TensorView tensor : args.tensors) {
    require(tensor.sizes() == first.sizes(), "cannot stack ", first.sizes(), " and ",
            tensor.sizes(), ": the shapes differ");
  }
  Dims sizes = first.sizes();
  if (dim == first.rank()) {
    sizes.push_back(1);
    Tensors columns;
    for (const TensorView tensor : args.tensors) {
      Dims strides = tensor.strides();
      strides.push_back(1);
      columns.push_back(view_with(TensorImpl::handle(tensor), sizes, strides));
    }
    return call.forward<"aten::cat">(TensorList(columns), dim);
  }
  // The result is laid out as their concatenation, with its dim split in two.
  Dims joined_sizes = sizes;
  joined_sizes[dim] = checked_mul(sizes[dim], args.tensors.size());
  const Dims joined_strides = dense_strides(joined_sizes, cat_format(args.tensors));
  Dims strides = joined_strides;
  strides.insert(dim, strides[dim] * sizes[dim]);
  sizes.insert(dim, args.tensors.size());
  const Tensor result = call.empty(sizes, result_type(call, {args.kTensors}), strides);
  call.call_into<"aten::cat">(view_with(result, joined_sizes, joined_strides),
                              call.arg(args.kTensors), dim);
  call.result(result);
}

constexpr Contract kFlipContract{
    .given =
        "dims holds no dim twice, in any order. Dims of size 1 have been removed from it, so it "
        "may be empty, which means a plain copy. The output has self's dtype and shape."};

void check_flip(Check& call) {
  const schema::flip args{call};
  Dims dims;
  for (const int64_t dim : wrap_dims(args.dims, args.self.rank())) {
    if (args.self.size(dim) > 1) dims.push_back(dim);
  }
  call.set_ints(args.kDims, dims);
  call.output_like(call.route_as(args.self.dtype()), args.self);
}

/// Returns the two slices that a roll exchanges, in their new order. The tensor must not be empty.
std::array<Tensor, 2> rolled_parts(const Tensor& tensor, int64_t dim, int64_t shift) {
  const int64_t size = tensor.sizes()[dim];
  const int64_t rest = shift % size;
  const int64_t start = rest > 0 ? size - rest : -rest;
  return {narrowed(tensor, dim, start, size - start), narrowed(tensor, dim, 0, start)};
}

void roll(Parts& call) {
  const schema::roll args{call};
  require(!args.shifts.empty(), "needs at least one shift");
  require(args.shifts.size() == std::max<int64_t>(args.dims.size(), 1), "shifts ", args.shifts,
          " and dims ", args.dims, " must be as long as each other");
  Tensor rolled = call.handle(args.kSelf);
  if (rolled.numel() == 0) return call.result(call.empty(rolled.sizes(), rolled.dtype()));
  if (args.dims.empty()) {
    const Tensor result = call.empty(rolled.sizes(), rolled.dtype());
    const auto parts = rolled_parts(flattened(call, rolled), 0, args.shifts[0]);
    call.call_into<"aten::cat">(flattened(call, result), TensorList(parts), 0);
    return call.result(result);
  }
  require(rolled.rank() > 0, "a 0-dim tensor has no dims ", args.dims);
  for (int64_t i = 0; i < args.dims.size(); ++i) {
    const int64_t dim = wrap_dim(args.dims[i], rolled.rank());
    const auto parts = rolled_parts(rolled, dim, args.shifts[i]);
    rolled = call.call<"aten::cat">(TensorList(parts), dim);
  }
  call.result(rolled);
}

/// Copies between two tensors of different shapes, by viewing both under one shape. The caller
/// builds that shape dim by dim, with the stride of each tensor.
class StridedCopy {
 public:
  void add_dim(int64_t size, int64_t to_stride, int64_t from_stride) {
    if (size == 1) return;
    sizes_.push_back(size);
    to_strides_.push_back(to_stride);
    from_strides_.push_back(from_stride);
  }

  void run(const Parts& call, const Tensor& to, const Tensor& from) const {
    copy_into(call, view_with(to, sizes_, to_strides_), view_with(from, sizes_, from_strides_));
  }

 private:
  Dims sizes_;
  Dims to_strides_;
  Dims from_strides_;
};

void repeat(Parts& call) {
  const schema::repeat args{call};
  require(args.repeats.size() >= args.self.rank(), "repeats ", args.repeats,
          " must have a count for each dim of self, which has shape ", args.self.sizes());
  Dims tile = Dims::filled(args.repeats.size() - args.self.rank(), 1);
  tile.append(args.self.sizes());
  Dims sizes;
  for (int64_t dim = 0; dim < tile.size(); ++dim) {
    sizes.push_back(checked_mul(tile[dim], args.repeats[dim]));
    require(sizes.back() >= 0, "repeats must not be negative, but is ", args.repeats);
  }
  const Tensor result = call.empty(sizes, args.self.dtype());
  call.result(result);
  if (result.numel() == 0) return;
  StridedCopy copy;
  for (int64_t dim = 0; dim < tile.size(); ++dim) {
    const int64_t stride = result.strides()[dim];
    copy.add_dim(args.repeats[dim], tile[dim] * stride, 0);
    copy.add_dim(tile[dim], stride, sdk::broadcast_stride(args.self, dim, tile.size()));
  }
  copy.run(call, result, call.handle(args.kSelf));
}

constexpr Contract kTrilContract{.given =
                                     "self has at least 2 dims, and diagonal is clamped to [-rows, "
                                     "columns]. The output has self's dtype and shape."};

void check_tril(Check& call) {
  const schema::tril args{call};
  call.require_rank_at_least(args.kSelf, 2);
  call.set(args.kDiagonal, std::clamp(args.diagonal, -args.self.size(-2), args.self.size(-1)));
  call.output(call.route_as(args.self.dtype()), args.self.sizes());
}

int64_t checked_factor(TensorView self, int64_t factor, const char* name) {
  require(self.rank() >= 3, "self must have at least 3 dims, but has shape ", self.sizes());
  require(factor > 0, name, " must be positive, but is ", factor);
  return factor;
}

/// Moves pixels between a deep image [C * factor * factor, H, W] and a wide one
/// [C, H * factor, W * factor]. `image` is the result's last three sizes.
void shuffle_pixels(Parts& call, int64_t factor, IntList image, bool widens) {
  const TensorView self = call.tensor(schema::kSelf);
  const MemoryFormat format = suggested_format(self);
  require(format != MemoryFormat::ChannelsLast3d, "self must not be channels_last_3d");
  Dims sizes = self.sizes().first(self.rank() - 3);
  sizes.append(image);
  const Tensor result = call.empty(sizes, self.dtype(), dense_strides(sizes, format));
  call.result(result);
  if (result.numel() == 0) return;
  const TensorView deep = widens ? self : result.raw();
  const TensorView wide = widens ? result.raw() : self;
  StridedCopy copy;
  // One step along a dim of the copy is `deep_step` along `deep_dim`, and `wide_step` along
  // `wide_dim`.
  const auto add_dim = [&](int64_t size, int64_t deep_dim, int64_t deep_step, int64_t wide_dim,
                           int64_t wide_step) {
    if (size == 1) return;
    const int64_t deep_stride = deep.stride(deep_dim) * deep_step;
    const int64_t wide_stride = wide.stride(wide_dim) * wide_step;
    copy.add_dim(size, widens ? wide_stride : deep_stride, widens ? deep_stride : wide_stride);
  };
  for (int64_t dim = 0; dim < self.rank() - 3; ++dim) add_dim(self.size(dim), dim, 1, dim, 1);
  add_dim(wide.size(-3), -3, factor * factor, -3, 1);
  add_dim(deep.size(-2), -2, 1, -2, factor);
  add_dim(factor, -3, factor, -2, 1);
  add_dim(deep.size(-1), -1, 1, -1, factor);
  add_dim(factor, -3, 1, -1, 1);
  copy.run(call, result, call.handle(schema::kSelf));
}

void pixel_shuffle(Parts& call) {
  const schema::pixel_shuffle args{call};
  const int64_t factor = checked_factor(args.self, args.upscale_factor, "upscale_factor");
  const int64_t area = checked_mul(factor, factor);
  require(args.self.size(-3) % area == 0, "the ", args.self.size(-3),
          " channels must be a multiple of ", factor, " * ", factor);
  shuffle_pixels(call, factor,
                 {args.self.size(-3) / area, checked_mul(args.self.size(-2), factor),
                  checked_mul(args.self.size(-1), factor)},
                 true);
}

void pixel_unshuffle(Parts& call) {
  const schema::pixel_unshuffle args{call};
  const int64_t factor = checked_factor(args.self, args.downscale_factor, "downscale_factor");
  require(args.self.size(-2) % factor == 0 && args.self.size(-1) % factor == 0,
          "the height and width ", args.self.sizes().last(2), " must be multiples of ", factor);
  shuffle_pixels(call, factor,
                 {checked_mul(args.self.size(-3), checked_mul(factor, factor)),
                  args.self.size(-2) / factor, args.self.size(-1) / factor},
                 false);
}

void diff(Parts& call) {
  const schema::diff args{call};
  Tensor result = call.handle(args.kSelf);
  const int64_t order = args.n;
  call.require_supported(result.dtype());
  require(result.rank() > 0, "self must have at least 1 dim");
  require(order >= 0, "n must not be negative, but is ", order);
  Tensors pieces;
  for (const int position : {args.kPrepend, args.kSelf, args.kAppend}) {
    if (!call.has(position)) continue;
    pieces.push_back(call.handle(position));
    require(position == args.kSelf || match_except(result.sizes(), pieces.back().sizes(),
                                                   wrap_dim(args.dim, result.rank())),
            call.name(position), " of shape ", pieces.back().sizes(), " must match self of shape ",
            result.sizes(), " except along dim ", args.dim);
  }
  if (order == 0) return call.forward<"aten::_to_copy">(result);
  const int64_t dim = wrap_dim(args.dim, result.rank());
  if (pieces.size() > 1) result = call.call<"aten::cat">(TensorList(pieces), dim);
  Dims sizes = result.sizes();
  if (result.numel() == 0 || order >= sizes[dim]) {
    sizes[dim] = std::max<int64_t>(sizes[dim] - order, 0);
    return call.result(call.empty(sizes, result.dtype()));
  }
  for (int64_t length = sizes[dim] - 1; length >= sizes[dim] - order; --length) {
    const Tensor later = narrowed(result, dim, 1, length);
    const Tensor earlier = narrowed(result, dim, 0, length);
    result = result.dtype() == DType::Bool ? call.call<"aten::logical_xor">(later, earlier)
                                           : call.call<"aten::sub.Tensor">(later, earlier);
  }
  call.result(result);
}

}  // namespace

void define_rearrange(OpTable& ops) {
  ops.kernel("aten::cat(Tensor[] tensors, int dim=0) -> Tensor", kEveryDType, check_cat)
      .contract(kCatContract);
  ops.composite("aten::stack(Tensor[] tensors, int dim=0) -> Tensor", {"aten::cat"}, stack).dtypes =
      kEveryDType;
  ops.composite("aten::roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor",
                {"aten::cat"}, roll)
      .dtypes = kEveryDType;
  ops.kernel("aten::flip(Tensor self, int[] dims) -> Tensor", kEveryDType, check_flip)
      .contract(kFlipContract);
  ops.kernel("aten::tril(Tensor self, SymInt diagonal=0) -> Tensor", kAllTypes, check_tril)
      .contract(kTrilContract)
      .in_place();
  ops.composite("aten::repeat(Tensor self, SymInt[] repeats) -> Tensor", {"aten::_to_copy"}, repeat)
      .dtypes = kEveryDType;
  ops.composite("aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor",
                {"aten::_to_copy"}, pixel_shuffle)
      .dtypes = kEveryDType;
  ops.composite("aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor",
                {"aten::_to_copy"}, pixel_unshuffle)
      .dtypes = kEveryDType;
  ops.composite(
      "aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> "
      "Tensor",
      {"aten::sub.Tensor"}, diff);
}

}  // namespace opmux
