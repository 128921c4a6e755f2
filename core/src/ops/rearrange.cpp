// Ops that join tensors, or put their elements in another order.
#include <algorithm>
#include <array>
#include <utility>

#include "rules/promotion.hpp"
#include "rules/restride.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// Channels-last only if every operand is.
MemoryFormat joined_format(TensorViews tensors) {
  const MemoryFormat format = suggested_format(tensors[0]);
  const auto agrees = [&](TensorView tensor) { return suggested_format(tensor) == format; };
  return std::ranges::all_of(tensors, agrees) ? format : MemoryFormat::Contiguous;
}

bool match_except(IntList a, IntList b, int64_t dim) {
  return a.size() == b.size() && a.first(dim) == b.first(dim) && a.drop(dim + 1) == b.drop(dim + 1);
}

/// An operand of shape [0] goes with any shape. Kernels get no empty operands.
void check_cat(Check& call) {
  const TensorViews tensors = call.tensors(0);
  require(!tensors.empty(), "needs at least one tensor");
  const DType dtype = call.route_as(result_type(call, {0}));
  auto* kept = call.arena().make<const opmux_tensor*>(tensors.size());
  int64_t count = 0;
  TensorView first;
  Dims sizes{0};
  for (const TensorView tensor : tensors) {
    require(tensor.rank() > 0, "cannot concatenate a 0-dim tensor");
    if (tensor.sizes() == IntList{0}) continue;
    if (tensor.numel() > 0) kept[count++] = tensor.raw();
    if (!first) {
      first = tensor;
      sizes = first.sizes();
      call.normalize_dim(1, first.rank());
      continue;
    }
    const int64_t dim = call.integer(1);
    require(match_except(first.sizes(), tensor.sizes(), dim), "cannot concatenate ", first.sizes(),
            " and ", tensor.sizes(), " along dim ", dim, ": the other sizes differ");
    sizes[dim] = checked_add(sizes[dim], tensor.size(dim));
  }
  call.output(dtype, sizes, dense_strides(sizes, joined_format(tensors)));
  call.values()[0].as.list = {static_cast<const void*>(kept), count};
  call.cast(0, dtype);
}

void stack(Parts& call) {
  const TensorViews tensors = call.tensors(0);
  require(!tensors.empty(), "needs at least one tensor");
  const TensorView first = tensors[0];
  const int64_t dim = wrap_dim(call.integer(1), first.rank() + 1);
  for (const TensorView tensor : tensors) {
    require(tensor.sizes() == first.sizes(), "cannot stack ", first.sizes(), " and ",
            tensor.sizes(), ": the shapes differ");
  }
  Dims sizes = first.sizes();
  if (dim == first.rank()) {
    sizes.push_back(1);
    Tensors columns;
    for (const TensorView tensor : tensors) {
      Dims strides = tensor.strides();
      strides.push_back(1);
      columns.push_back(view_with(TensorImpl::handle(tensor), sizes, strides));
    }
    return call.forward<"aten::cat">(TensorList(columns), dim);
  }
  // The result is laid out as their concatenation, with its dim split in two.
  Dims joined_sizes = sizes;
  joined_sizes[dim] = checked_mul(sizes[dim], tensors.size());
  const Dims joined_strides = dense_strides(joined_sizes, joined_format(tensors));
  Dims strides = joined_strides;
  strides.insert(dim, strides[dim] * sizes[dim]);
  sizes.insert(dim, tensors.size());
  const Tensor result = call.empty(sizes, result_type(call, {0}), strides);
  call.call_into<"aten::cat">(view_with(result, joined_sizes, joined_strides), call.arg(0), dim);
  call.result(result);
}

/// Kernels get distinct, non-negative dims, each longer than 1.
void check_flip(Check& call) {
  const TensorView self = call.tensor(0);
  Dims dims;
  for (const int64_t dim : wrap_dims(call.ints(1), self.rank())) {
    if (self.size(dim) > 1) dims.push_back(dim);
  }
  call.set_ints(1, dims);
  call.output_like(call.route_as(self.dtype()), self);
}

/// The two parts of a tensor that is not empty, in their order after the shift.
std::array<Tensor, 2> rolled_parts(const Tensor& tensor, int64_t dim, int64_t shift) {
  const int64_t size = tensor.sizes()[dim];
  const int64_t rest = shift % size;
  const int64_t start = rest > 0 ? size - rest : -rest;
  return {narrowed(tensor, dim, start, size - start), narrowed(tensor, dim, 0, start)};
}

void roll(Parts& call) {
  const IntList shifts = call.ints(1);
  const IntList dims = call.ints(2);
  require(!shifts.empty(), "needs at least one shift");
  require(shifts.size() == std::max<int64_t>(dims.size(), 1), "shifts ", shifts, " and dims ", dims,
          " must be as long as each other");
  Tensor rolled = call.handle(0);
  if (rolled.numel() == 0) return call.result(call.empty(rolled.sizes(), rolled.dtype()));
  if (dims.empty()) {
    const Tensor result = call.empty(rolled.sizes(), rolled.dtype());
    const auto parts = rolled_parts(flattened(call, rolled), 0, shifts[0]);
    call.call_into<"aten::cat">(flattened(call, result), TensorList(parts), 0);
    return call.result(result);
  }
  require(rolled.rank() > 0, "a 0-dim tensor has no dims ", dims);
  for (int64_t i = 0; i < dims.size(); ++i) {
    const int64_t dim = wrap_dim(dims[i], rolled.rank());
    const auto parts = rolled_parts(rolled, dim, shifts[i]);
    rolled = call.call<"aten::cat">(TensorList(parts), dim);
  }
  call.result(rolled);
}

/// A copy between two tensors whose dims are split up until they correspond.
class SplitCopy {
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
  const TensorView self = call.tensor(0);
  const IntList repeats = call.ints(1);
  require(repeats.size() >= self.rank(), "repeats ", repeats,
          " must have a count for each dim of self, which has shape ", self.sizes());
  Dims tile = Dims::filled(repeats.size() - self.rank(), 1);
  tile.append(self.sizes());
  Dims sizes;
  for (int64_t dim = 0; dim < tile.size(); ++dim) {
    sizes.push_back(checked_mul(tile[dim], repeats[dim]));
    require(sizes.back() >= 0, "repeats must not be negative, but is ", repeats);
  }
  const Tensor result = call.empty(sizes, self.dtype());
  call.result(result);
  if (result.numel() == 0) return;
  SplitCopy copy;
  for (int64_t dim = 0; dim < tile.size(); ++dim) {
    const int64_t stride = result.strides()[dim];
    copy.add_dim(repeats[dim], tile[dim] * stride, 0);
    copy.add_dim(tile[dim], stride, sdk::broadcast_stride(self, dim, tile.size()));
  }
  copy.run(call, result, call.handle(0));
}

/// Kernels get a diagonal in [-rows, columns].
void check_tril(Check& call) {
  const TensorView self = call.tensor(0);
  require(self.rank() >= 2, "self must have at least 2 dims, but has shape ", self.sizes());
  call.set(1, std::clamp(call.integer(1), -self.size(-2), self.size(-1)));
  call.output(call.route_as(self.dtype()), self.sizes());
}

int64_t checked_factor(const Parts& call) {
  require(call.tensor(0).rank() >= 3, "self must have at least 3 dims, but has shape ",
          call.tensor(0).sizes());
  require(call.integer(1) > 0, call.name(1), " must be positive, but is ", call.integer(1));
  return call.integer(1);
}

/// Moves pixels between a deep image [C * factor * factor, H, W] and a wide one
/// [C, H * factor, W * factor]. `image` is the shape of the result's.
void move_pixels(Parts& call, int64_t factor, IntList image, bool widens) {
  const TensorView self = call.tensor(0);
  const MemoryFormat format = suggested_format(self);
  require(format != MemoryFormat::ChannelsLast3d, "self must not be channels_last_3d");
  Dims sizes = self.sizes().first(self.rank() - 3);
  sizes.append(image);
  const Tensor result = call.empty(sizes, self.dtype(), dense_strides(sizes, format));
  call.result(result);
  if (result.numel() == 0) return;
  const TensorView deep = widens ? self : result.raw();
  const TensorView wide = widens ? result.raw() : self;
  SplitCopy copy;
  // A dim of the copy moves so many steps along one dim of each image.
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
  copy.run(call, result, call.handle(0));
}

void pixel_shuffle(Parts& call) {
  const TensorView self = call.tensor(0);
  const int64_t factor = checked_factor(call);
  const int64_t area = checked_mul(factor, factor);
  require(self.size(-3) % area == 0, "the ", self.size(-3), " channels must be a multiple of ",
          factor, " * ", factor);
  move_pixels(call, factor,
              {self.size(-3) / area, checked_mul(self.size(-2), factor),
               checked_mul(self.size(-1), factor)},
              true);
}

void pixel_unshuffle(Parts& call) {
  const TensorView self = call.tensor(0);
  const int64_t factor = checked_factor(call);
  require(self.size(-2) % factor == 0 && self.size(-1) % factor == 0, "the height and width ",
          self.sizes().last(2), " must be multiples of ", factor);
  move_pixels(call, factor,
              {checked_mul(self.size(-3), checked_mul(factor, factor)), self.size(-2) / factor,
               self.size(-1) / factor},
              false);
}

void diff(Parts& call) {
  Tensor result = call.handle(0);
  const int64_t order = call.integer(1);
  require(result.rank() > 0, "self must have at least 1 dim");
  require(order >= 0, "n must not be negative, but is ", order);
  Tensors pieces;
  for (const int position : {3, 0, 4}) {
    if (!call.has(position)) continue;
    pieces.push_back(call.handle(position));
    require(position == 0 || match_except(result.sizes(), pieces.back().sizes(),
                                          wrap_dim(call.integer(2), result.rank())),
            call.name(position), " of shape ", pieces.back().sizes(), " must match self of shape ",
            result.sizes(), " except along dim ", call.integer(2));
  }
  if (order == 0) return call.forward<"aten::_to_copy">(result);
  const int64_t dim = wrap_dim(call.integer(2), result.rank());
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
  ops.kernel("aten::cat(Tensor[] tensors, int dim=0) -> Tensor", kAllTypes, check_cat);
  ops.composite("aten::stack(Tensor[] tensors, int dim=0) -> Tensor", {"aten::cat"}, stack);
  ops.composite("aten::roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor",
                {"aten::cat"}, roll);
  ops.kernel("aten::flip(Tensor self, int[] dims) -> Tensor", kAllTypes, check_flip);
  ops.kernel("aten::tril(Tensor self, SymInt diagonal=0) -> Tensor", kAllTypes, check_tril);
  ops.composite("aten::repeat(Tensor self, SymInt[] repeats) -> Tensor", {"aten::_to_copy"},
                repeat);
  ops.composite("aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor",
                {"aten::_to_copy"}, pixel_shuffle);
  ops.composite("aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor",
                {"aten::_to_copy"}, pixel_unshuffle);
  ops.composite(
      "aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> "
      "Tensor",
      {"aten::sub.Tensor"}, diff);
}

}  // namespace opmux
