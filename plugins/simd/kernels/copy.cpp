// Copies, casts and fills, for any strides.
#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "movement/casts-inl.hpp"
#include "movement/shuffles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace movement {
namespace {

/// Transposing needs this many rows at a time.
constexpr int64_t kTransposedRows = 64;

template <bool Streams>
HWY_NOINLINE void copy_rows(const Block b) {
  for (int64_t row = 0; row < b.rows; ++row) {
    copy_bytes<Streams>(b.to + (row * b.to_row), b.from + (row * b.from_row), b.columns * b.item);
  }
  if (Streams) hwy::FlushStream();
}

template <bool Streams>
HWY_NOINLINE void fill_rows(const Block b) {
  for (int64_t row = 0; row < b.rows; ++row) {
    Pattern(b.from + (row * b.from_row), b.item)
        .fill<Streams>(b.to + (row * b.to_row), b.columns * b.item);
  }
  if (Streams) hwy::FlushStream();
}

/// Where either side has gaps, elements are put in order in one buffer and cast in another.
void cast_block(const Call& call, const Block& b, DType to_dtype, DType from_dtype) {
  const int64_t to_item = item_size(to_dtype);
  if (b.to_column == to_item && b.from_column == b.item && b.columns >= kShortestCast) {
    for (int64_t row = 0; row < b.rows; ++row) {
      cast_elements(call, b.to + (row * b.to_row), to_dtype, b.from + (row * b.from_row),
                    from_dtype, b.columns);
    }
    return;
  }
  constexpr int64_t kBufferBytes = 16 << 10;
  alignas(kCacheLine) std::array<byte, kBufferBytes> ordered;
  alignas(kCacheLine) std::array<byte, kBufferBytes> converted;
  const int64_t capacity = kBufferBytes / std::max(to_item, b.item);
  const int64_t band = b.from_row == b.item ? std::min(b.rows, kTransposedRows) : 1;
  const int64_t width = std::min(b.columns, capacity / band);
  const int64_t height = capacity / width;
  for (int64_t row = 0; row < b.rows; row += height) {
    for (int64_t column = 0; column < b.columns; column += width) {
      const int64_t rows = std::min(height, b.rows - row);
      const int64_t columns = std::min(width, b.columns - column);
      copy_block({ordered.data(), b.from + (row * b.from_row) + (column * b.from_column), rows,
                  columns, columns * b.item, b.from_row, b.item, b.from_column, b.item});
      cast_elements(call, converted.data(), to_dtype, ordered.data(), from_dtype, rows * columns);
      copy_block({b.to + (row * b.to_row) + (column * b.to_column), converted.data(), rows, columns,
                  b.to_row, columns * to_item, b.to_column, to_item, to_item});
    }
  }
}

Dims strides_in(IntList sizes, IntList order) {
  Dims strides = sizes;
  int64_t extent = 1;
  for (int64_t place = order.size(); place-- > 0; extent *= sizes[order[place]]) {
    strides[order[place]] = extent;
  }
  return strides;
}

}  // namespace

void copy_block(const Block& b) {
  if (b.columns == 1 && b.rows > 1) {
    return copy_block({b.to, b.from, 1, b.rows, 0, 0, b.to_row, b.from_row, b.item, b.whole_size});
  }
  if (b.to_column == b.item) {
    // Streaming ends with a wait, which a small block does not make up for.
    const int64_t row_size = b.columns * b.item;
    const bool streams = b.whole_size >= kStreamingBytes && row_size >= kShortestStream &&
                         b.rows * row_size >= 16 << 10;
    if (b.from_column == b.item) return streams ? copy_rows<true>(b) : copy_rows<false>(b);
    if (b.from_column == 0 && b.columns > kMostWays) {
      return streams ? fill_rows<true>(b) : fill_rows<false>(b);
    }
  }
  dispatch_size(b.item, [&]<size_t Size>() HWY_ATTR { copy_shuffled<Size>(b); });
}

void interleave(byte* interleaved, const Planes& planes, int64_t ways, int64_t count,
                int64_t item) {
  dispatch_size(item, [&]<size_t Size>() HWY_ATTR {
    interleave_or_split<Size, true>(interleaved, planes, ways, count);
  });
}

void deinterleave(const byte* interleaved, const Planes& planes, int64_t ways, int64_t count,
                  int64_t item) {
  dispatch_size(item, [&]<size_t Size>() HWY_ATTR {
    interleave_or_split<Size, false>(const_cast<byte*>(interleaved), planes, ways, count);
  });
}

void copy_strided(const Call& call, IntList sizes, const Strided& to, const Strided& from) {
  const int64_t to_item = item_size(to.dtype);
  const int64_t item = item_size(from.dtype);
  const int64_t whole_size = product(sizes) * to_item;
  if (whole_size == 0) return;
  TiledLoops<2> loops;
  for (int64_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 1) continue;
    loops.add({sizes[dim], {to.strides[dim] * to_item, from.strides[dim] * item}});
  }
  loops.merge();
  const TiledLoop<2> columns = loops.take_innermost();
  // If another dim is denser in `from`, a tile spans it too, and uses all of each line it reads.
  size_t densest = loops.size();
  int64_t shortest_stride = std::abs(columns.strides[1]);
  for (size_t place = 0; place < loops.size(); ++place) {
    const int64_t stride = std::abs(loops[place].strides[1]);
    if (stride == 0 || stride >= shortest_stride) continue;
    densest = place;
    shortest_stride = stride;
  }
  const bool transposes = densest < loops.size();
  const TiledLoop<2> rows = transposes ? loops.take(densest) : loops.take_innermost();
  const bool is_plain = columns.strides[0] == to_item && std::abs(columns.strides[1]) <= item;
  const int64_t cost = is_plain ? std::max(to_item, item) : 4 + std::max(to_item, item);
  for_each_tile(call, loops, rows, columns, cost, transposes ? kTransposedRows : 1,
                [&](const std::array<int64_t, 2>& at, int64_t height, int64_t width) HWY_ATTR {
                  const Block block{to.data + at[0],
                                    from.data + at[1],
                                    height,
                                    width,
                                    rows.strides[0],
                                    rows.strides[1],
                                    columns.strides[0],
                                    columns.strides[1],
                                    item,
                                    whole_size};
                  if (to.dtype == from.dtype) return copy_block(block);
                  cast_block(call, block, to.dtype, from.dtype);
                });
}

std::array<byte, 16> element_of(const Call& call, const Scalar& value, DType dtype) {
  alignas(16) std::array<byte, 16> element{};
  const DType held = value.is_integral() ? DType::Int64 : value.dtype();
  call.convert(element.data(), dtype, 1, &value.raw().as, held, 1, 1);
  return element;
}

Dims memory_order(TensorView tensor) {
  Dims order;
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    order.push_back(dim);
    if (tensor.is_contiguous()) continue;
    for (int64_t i = dim; i > 0 && tensor.stride(order[i - 1]) < tensor.stride(dim); --i) {
      std::swap(order[i - 1], order[i]);
    }
  }
  return order;
}

bool is_dense_in(TensorView tensor, IntList order) {
  if (tensor.numel() == 0) return true;
  int64_t extent = 1;
  for (int64_t place = order.size(); place-- > 0;) {
    const int64_t size = tensor.sizes()[order[place]];
    if (size != 1 && tensor.strides()[order[place]] != extent) return false;
    extent *= size;
  }
  return true;
}

DenseTensor::DenseTensor(const Call& call, TensorView tensor, IntList order)
    : call_(call),
      tensor_(tensor),
      order_(order),
      data_(is_dense_in(tensor, order)
                ? tensor.data<byte>()
                : call.scratch<byte>(tensor.numel() * item_size(tensor.dtype()))) {}

byte* DenseTensor::read() const {
  if (data_ != tensor_.data()) {
    copy_strided(call_, tensor_.sizes(),
                 {data_, tensor_.dtype(), strides_in(tensor_.sizes(), order_)},
                 Strided::of(tensor_));
  }
  return data_;
}

void DenseTensor::write_back() const {
  if (data_ == tensor_.data()) return;
  copy_strided(call_, tensor_.sizes(), Strided::of(tensor_),
               {data_, tensor_.dtype(), strides_in(tensor_.sizes(), order_)});
}

DenseOperands::DenseOperands(const Call& call, IntList order)
    : input_(DenseTensor(call, call.tensor(schema::kSelf), order).read()) {
  for (int64_t i = 0; i < call.outputs().size(); ++i)
    outputs_.at(static_cast<size_t>(i)).emplace(call, call.output(i), order);
}

void DenseOperands::write_back() const {
  for (const std::optional<DenseTensor>& dense : outputs_) {
    if (dense) dense->write_back();
  }
}

}  // namespace movement

namespace {

using namespace movement;

void to_copy(const Call& call) {
  const TensorView self = call.tensor(schema::kSelf);
  const TensorView out = call.output();
  const int64_t count = out.numel();
  const int64_t widest = std::max(item_size(self.dtype()), item_size(out.dtype()));
  if (count * widest >= 2 * kBytesPerThread || !self.is_contiguous() || !out.is_contiguous()) {
    return copy_strided(call, out.sizes(), Strided::of(out), Strided::of(self));
  }
  if (self.dtype() == out.dtype()) {
    return copy_bytes(out.data<byte>(), self.data<byte>(), count * widest);
  }
  cast_elements(call, out.data<byte>(), out.dtype(), self.data<byte>(), self.dtype(), count);
}

void full(const Call& call) {
  const schema::full args{call};
  const TensorView out = call.output();
  auto element = element_of(call, args.fill_value, out.dtype());
  const int64_t item = item_size(out.dtype());
  if (out.is_contiguous() && out.numel() * item < 2 * kBytesPerThread) {
    return Pattern(element.data(), item).fill(out.data<byte>(), out.numel() * item);
  }
  copy_strided(call, out.sizes(), Strided::of(out),
               {element.data(), out.dtype(), Dims::filled(out.rank(), 0)});
}

void flip(const Call& call) {
  const schema::flip args{call};
  const TensorView self = args.self;
  Dims strides = self.strides();
  int64_t last = 0;
  for (const int64_t dim : args.dims) {
    last += (self.size(dim) - 1) * strides[dim];
    strides[dim] = -strides[dim];
  }
  copy_strided(call, self.sizes(), Strided::of(call.output()),
               {self.address(last), self.dtype(), strides});
}

void register_copy(Registry& registry) {
  registry.add("aten::_to_copy", kAllTypes, kTakesStrides | kTakesMixedDTypes, to_copy);
  registry.add("aten::detach_copy", kAllTypes, kTakesStrides, to_copy);
  registry.add("aten::full", kAllTypes, kTakesStrides, full);
  registry.add("aten::flip", kAllTypes, kTakesStrides, flip);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(copy)
#endif
