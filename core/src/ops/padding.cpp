// Padding. A list of pads has a pair for each dim, from the last dim backwards; negative ones crop.
#include <algorithm>
#include <opmux/sdk/sub_view.hpp>
#include <string_view>

#include "rules/images.hpp"
#include "rules/parts.hpp"

namespace opmux {
namespace {

/// The pads of one dim.
struct Margins {
  int64_t before = 0;
  int64_t after = 0;

  Margins(IntList pads, int64_t rank, int64_t dim) {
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
    shape.push_back(Margins(pads, self.rank(), dim).padded(self.size(dim)));
    require(shape.back() >= 0, "the pads ", pads, " crop more than there is of shape ",
            self.sizes());
  }
  return shape;
}

/// Kernels get the value rounded to the dtype.
void check_constant_pad(Check& call) {
  const TensorView self = call.tensor(0);
  const IntList pads = call.ints(1);
  const DType dtype = call.route_as(self.dtype());
  const Dims shape = padded_shape(self, pads);
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    require(Margins(pads, self.rank(), dim).cropped(self.size(dim)) >= 0, "the pads ", pads,
            " crop more than there is of shape ", self.sizes());
  }
  if (std::ranges::any_of(pads, [](int64_t pad) { return pad > 0; })) {
    call.round_scalar(2, dtype);
    return output_in_format_of(call, self, shape);
  }
  // A mere crop is a clone of a slice: it has that slice's order of dims, and needs no value.
  sdk::SubView slice(self, shape, self.strides());
  call.set(2, 0);
  call.output(dtype, shape, strides_like(slice.at(0)));
}

/// For the modes that take the margins from the image. Returns the new size of the images.
Dims check_edge_pad(Check& call, int64_t count) {
  const TensorView self = filled_images(call, 0, count);
  const IntList pads = call.ints(1);
  require(pads.size() == 2 * count, "padding must have ", 2 * count, " values, but is ", pads);
  const Dims shape = padded_shape(self, pads);
  output_in_format_of(call, self, shape);
  return IntList(shape).last(count);
}

template <int64_t Count>
void check_replication_pad(Check& call) {
  require(std::ranges::min(check_edge_pad(call, Count)) > 0, "padding ", call.ints(1),
          " leaves nothing of shape ", call.tensor(0).sizes());
}

/// Unlike replication, this may empty a dim, as long as it leaves another.
template <int64_t Count>
void check_reflection_pad(Check& call) {
  require(std::ranges::max(check_edge_pad(call, Count)) > 0, "padding ", call.ints(1),
          " leaves nothing of shape ", call.tensor(0).sizes());
  const TensorView self = call.tensor(0);
  for (int64_t dim = self.rank() - Count; dim < self.rank(); ++dim) {
    require(Margins(call.ints(1), self.rank(), dim).widest() < self.size(dim), "padding ",
            call.ints(1), " must be less than the sizes that it reflects, in shape ", self.sizes());
  }
}

/// Copies `from` into `to`, which are views that are already narrowed in the dims before `dim`.
/// What is left after cropping goes to the middle, and each of its ends to the opposite margin.
void wrap_around(const Parts& call, const Tensor& to, const Tensor& from, int64_t dim) {
  if (dim == to.rank()) return call.call_into<"aten::clone">(to, from);
  const Margins margins(call.ints(1), to.rank(), dim);
  const int64_t kept = margins.cropped(from.sizes()[dim]);
  const int64_t first = std::max<int64_t>(-margins.before, 0);
  const int64_t before = std::max<int64_t>(margins.before, 0);
  const auto place = [&](int64_t target, int64_t source, int64_t length) {
    if (length <= 0) return;
    wrap_around(call, call.call<"aten::slice.Tensor">(to, dim, target, target + length),
                call.call<"aten::slice.Tensor">(from, dim, source, source + length), dim + 1);
  };
  place(0, first + kept - before, before);
  place(before, first, kept);
  place(before + kept, first, margins.after);
}

void circular_pad(Parts& call) {
  const TensorView self = call.tensor(0);
  const IntList pads = call.ints(1);
  const Dims shape = padded_shape(self, pads);
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    const Margins margins(pads, self.rank(), dim);
    require(margins.widest() <= margins.cropped(self.size(dim)) || margins.widest() <= 0,
            "the pads ", pads, " wrap around shape ", self.sizes(), " more than once");
  }
  const Tensor result = call.empty(shape, self.dtype());
  wrap_around(call, result, call.handle(0), 0);
  call.result(result);
}

void pad(Parts& call) {
  const TensorView self = call.tensor(0);
  const IntList pads = call.ints(1);
  const std::string_view mode = call.string(2);
  const double value = call.has(3) ? call.real(3) : 0;
  if (mode == "constant") return call.forward<"aten::constant_pad_nd">(self, pads, value);
  require(mode == "reflect" || mode == "replicate" || mode == "circular", "unknown mode '", mode,
          "'; the modes are constant, reflect, replicate and circular");
  require(value == 0, "the mode ", mode, " takes no value, but got ", value);
  const int64_t count = pads.size() / 2;
  require(pads.size() % 2 == 0 && count >= 1 && count <= 3, "the mode ", mode,
          " takes 2, 4 or 6 pads, but got ", pads);
  images(call, 0, count);
  if (mode == "circular") return circular_pad(call);
  if (mode == "reflect") {
    if (count == 1) return call.forward<"aten::reflection_pad1d">(self, pads);
    if (count == 2) return call.forward<"aten::reflection_pad2d">(self, pads);
    return call.forward<"aten::reflection_pad3d">(self, pads);
  }
  if (count == 1) return call.forward<"aten::replication_pad1d">(self, pads);
  if (count == 2) return call.forward<"aten::replication_pad2d">(self, pads);
  call.forward<"aten::replication_pad3d">(self, pads);
}

}  // namespace

void define_padding(OpTable& ops) {
  constexpr DTypeSet kTypes = kAllTypes - kBool;
  ops.kernel("aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
             kAllTypes, check_constant_pad);
  ops.kernel("aten::reflection_pad1d(Tensor self, SymInt[2] padding) -> Tensor", kTypes,
             check_reflection_pad<1>);
  ops.kernel("aten::reflection_pad2d(Tensor self, SymInt[4] padding) -> Tensor", kTypes,
             check_reflection_pad<2>);
  ops.kernel("aten::reflection_pad3d(Tensor self, SymInt[6] padding) -> Tensor", kTypes,
             check_reflection_pad<3>);
  ops.kernel("aten::replication_pad1d(Tensor self, SymInt[2] padding) -> Tensor", kTypes,
             check_replication_pad<1>);
  ops.kernel("aten::replication_pad2d(Tensor self, SymInt[4] padding) -> Tensor", kTypes,
             check_replication_pad<2>);
  ops.kernel("aten::replication_pad3d(Tensor self, SymInt[6] padding) -> Tensor", kTypes,
             check_replication_pad<3>);
  ops.composite(
         "aten::pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
         {"aten::constant_pad_nd", "aten::reflection_pad1d", "aten::reflection_pad2d",
          "aten::reflection_pad3d", "aten::replication_pad1d", "aten::replication_pad2d",
          "aten::replication_pad3d"},
         pad)
      .unnamed_out();
}

}  // namespace opmux
