// Padding. A list of pads has a pair for each dim, from the last dim backwards; negative ones crop.
#include <algorithm>
#include <opmux/sdk/sub_view.hpp>
#include <string_view>

#include "rules/images.hpp"
#include "rules/parts.hpp"

namespace opmux {
namespace {

/// The pads of one dim.
struct DimPads {
  int64_t before = 0;
  int64_t after = 0;

  DimPads(IntList pads, int64_t rank, int64_t dim) {
    const int64_t place = 2 * (rank - 1 - dim);
    if (place >= pads.size()) return;
    before = pads[place];
    after = pads[place + 1];
  }

  int64_t widest() const { return std::max(before, after); }
  int64_t padded(int64_t size) const { return checked_add(checked_add(size, before), after); }
  int64_t cropped(int64_t size) const {
    return checked_add(size + std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  }
};

Dims padded_shape(TensorView self, IntList pads) {
  require(pads.size() % 2 == 0 && pads.size() <= 2 * self.rank(), "the pads ", pads,
          " must be pairs, at most one for each dim of shape ", self.sizes());
  Dims shape;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    shape.push_back(DimPads(pads, self.rank(), dim).padded(self.size(dim)));
    require(shape.back() >= 0, "the pads ", pads, " crop more than there is of shape ",
            self.sizes());
  }
  return shape;
}

constexpr Contract kConstantPadContract{
    .given =
        "pad holds a pair (before, after) for some or all of self's dims, from the last backwards. "
        "A negative pad crops, but never more than there is. value is rounded to self's dtype, "
        "which is the output's."};

void check_constant_pad(Check& call) {
  const schema::constant_pad_nd args{call};
  const IntList pads = args.pad;
  const DType dtype = call.route_as(args.self.dtype());
  const Dims shape = padded_shape(args.self, pads);
  for (int64_t dim = 0; dim < args.self.rank(); ++dim) {
    require(DimPads(pads, args.self.rank(), dim).cropped(args.self.size(dim)) >= 0, "the pads ",
            pads, " crop more than there is of shape ", args.self.sizes());
  }
  if (std::ranges::any_of(pads, [](int64_t pad) { return pad > 0; })) {
    call.round_scalar(args.kValue, dtype);
    return output_in_format_of(call, args.self, shape);
  }
  // With no positive pad, PyTorch clones a slice: the output follows its strides, and the value is
  // not checked.
  sdk::SubView slice(args.self, shape, args.self.strides());
  call.set(args.kValue, 0);
  call.output(dtype, shape, strides_like(slice.at(0)));
}

/// Adds the output of a reflection or a replication, and returns its spatial sizes.
Dims output_edge_pad(Check& call, int64_t count) {
  const schema::reflection_pad1d args{call};
  const TensorView self = nonempty_images(call, args.kSelf, count);
  const IntList pads = args.padding;
  require(pads.size() == 2 * count, "padding must have ", 2 * count, " values, but is ", pads);
  const Dims shape = padded_shape(self, pads);
  output_in_format_of(call, self, shape);
  return IntList(shape).last(count);
}

constexpr Contract kReplicationPadContract{
    .given =
        "self has a channel dim and the spatial dims, and may have a batch dim; only that may be "
        "empty. padding holds a pair (before, after) for each spatial dim, from the last "
        "backwards. A negative pad crops, possibly by more than the size of the dim if the "
        "opposite pad makes up for it. The output has self's dtype. Along each dim, output index i "
        "reads the index i - before, clamped to self."};

template <int64_t Count>
void check_replication_pad(Check& call) {
  const schema::reflection_pad1d args{call};
  require(std::ranges::min(output_edge_pad(call, Count)) > 0, "padding ", args.padding,
          " leaves nothing of shape ", args.self.sizes());
}

constexpr Contract kReflectionPadContract{
    .given =
        "self has a channel dim and the spatial dims, and may have a batch dim; only that may be "
        "empty. padding holds a pair (before, after) for each spatial dim, from the last "
        "backwards. A negative pad crops, possibly by more than the size of the dim if the "
        "opposite pad makes up for it. The output has self's dtype. Each pad is less than the size "
        "of its dim. Along each dim, output index i reads the index i - before, reflected at the "
        "ends of the uncropped self."};

/// Unlike a replication, a reflection may leave a spatial dim empty, as long as another is not.
template <int64_t Count>
void check_reflection_pad(Check& call) {
  const schema::reflection_pad1d args{call};
  require(std::ranges::max(output_edge_pad(call, Count)) > 0, "padding ", args.padding,
          " leaves nothing of shape ", args.self.sizes());
  for (int64_t dim = args.self.rank() - Count; dim < args.self.rank(); ++dim) {
    require(DimPads(args.padding, args.self.rank(), dim).widest() < args.self.size(dim), "padding ",
            args.padding, " must be less than the sizes that it reflects, in shape ",
            args.self.sizes());
  }
}

/// Copies `from` into `to`, which are views that are already narrowed in the dims before `dim`.
/// What is left after cropping goes to the middle, and each of its ends to the padding on the
/// opposite side.
void wrap_around(const Parts& call, const Tensor& to, const Tensor& from, int64_t dim) {
  const schema::pad args{call};
  if (dim == to.rank()) return call.call_into<"aten::clone">(to, from);
  const DimPads dim_pads(args.pad, to.rank(), dim);
  const int64_t kept = dim_pads.cropped(from.sizes()[dim]);
  const int64_t first = std::max<int64_t>(-dim_pads.before, 0);
  const int64_t before = std::max<int64_t>(dim_pads.before, 0);
  const auto place = [&](int64_t target, int64_t source, int64_t length) {
    if (length <= 0) return;
    wrap_around(call, call.call<"aten::slice.Tensor">(to, dim, target, target + length),
                call.call<"aten::slice.Tensor">(from, dim, source, source + length), dim + 1);
  };
  place(0, first + kept - before, before);
  place(before, first, kept);
  place(before + kept, first, dim_pads.after);
}

void circular_pad(Parts& call) {
  const schema::pad args{call};
  const IntList pads = args.pad;
  const Dims shape = padded_shape(args.self, pads);
  for (int64_t dim = 0; dim < args.self.rank(); ++dim) {
    const DimPads dim_pads(pads, args.self.rank(), dim);
    require(dim_pads.widest() <= dim_pads.cropped(args.self.size(dim)) || dim_pads.widest() <= 0,
            "the pads ", pads, " wrap around shape ", args.self.sizes(), " more than once");
  }
  const Tensor result = call.empty(shape, args.self.dtype());
  wrap_around(call, result, call.handle(args.kSelf), 0);
  call.result(result);
}

void pad(Parts& call) {
  const schema::pad args{call};
  const IntList pads = args.pad;
  const double value = args.value.value_or(0);
  if (args.mode == "constant") return call.forward<"aten::constant_pad_nd">(args.self, pads, value);
  require(args.mode == "reflect" || args.mode == "replicate" || args.mode == "circular",
          "unknown mode '", args.mode,
          "'; the modes are constant, reflect, replicate and circular");
  require(value == 0, "the mode ", args.mode, " takes no value, but got ", value);
  const int64_t count = pads.size() / 2;
  require(pads.size() % 2 == 0 && count >= 1 && count <= 3, "the mode ", args.mode,
          " takes 2, 4 or 6 pads, but got ", pads);
  checked_images(call, args.kSelf, count);
  if (args.mode == "circular") return circular_pad(call);
  if (args.mode == "reflect") {
    if (count == 1) return call.forward<"aten::reflection_pad1d">(args.self, pads);
    if (count == 2) return call.forward<"aten::reflection_pad2d">(args.self, pads);
    return call.forward<"aten::reflection_pad3d">(args.self, pads);
  }
  if (count == 1) return call.forward<"aten::replication_pad1d">(args.self, pads);
  if (count == 2) return call.forward<"aten::replication_pad2d">(args.self, pads);
  call.forward<"aten::replication_pad3d">(args.self, pads);
}

}  // namespace

void define_padding(OpTable& ops) {
  constexpr DTypeSet kTypes = kAllTypes - kBool;
  ops.kernel("aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
             kEveryDType, check_constant_pad)
      .contract(kConstantPadContract);
  ops.kernel("aten::reflection_pad1d(Tensor self, SymInt[2] padding) -> Tensor", kTypes,
             check_reflection_pad<1>)
      .contract(kReflectionPadContract);
  ops.kernel("aten::reflection_pad2d(Tensor self, SymInt[4] padding) -> Tensor", kTypes,
             check_reflection_pad<2>)
      .contract(kReflectionPadContract);
  ops.kernel("aten::reflection_pad3d(Tensor self, SymInt[6] padding) -> Tensor", kTypes,
             check_reflection_pad<3>)
      .contract(kReflectionPadContract);
  ops.kernel("aten::replication_pad1d(Tensor self, SymInt[2] padding) -> Tensor", kTypes,
             check_replication_pad<1>)
      .contract(kReplicationPadContract);
  ops.kernel("aten::replication_pad2d(Tensor self, SymInt[4] padding) -> Tensor", kTypes,
             check_replication_pad<2>)
      .contract(kReplicationPadContract);
  ops.kernel("aten::replication_pad3d(Tensor self, SymInt[6] padding) -> Tensor", kTypes,
             check_replication_pad<3>)
      .contract(kReplicationPadContract);
  ops.composite(
         "aten::pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
         {"aten::constant_pad_nd", "aten::reflection_pad1d", "aten::reflection_pad2d",
          "aten::reflection_pad3d", "aten::replication_pad1d", "aten::replication_pad2d",
          "aten::replication_pad3d"},
         pad)
      .unnamed_out()
      .dtypes = kEveryDType;
}

}  // namespace opmux
