#include "quantized/packed_weight.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "products/packed_memory.hpp"
#include "products/shared_slabs.hpp"

namespace opmux::simd::inline quantized {
namespace {

using Memory = std::shared_ptr<std::byte>;

/// Whether `test(byte)` holds for any byte of a matrix.
template <class Test>
bool any_byte(const Matrix& matrix, int64_t rows, int64_t width, const Test& test) {
  const int64_t stride = matrix.column_stride;
  for (int64_t row = 0; row < rows; ++row) {
    const auto* bytes = matrix.from(row, 0).as<const std::uint8_t>();
    std::uint8_t found = 0;
    if (stride == 1) {
      for (int64_t k = 0; k < width; ++k) found |= static_cast<std::uint8_t>(test(bytes[k]));
    } else {
      for (int64_t k = 0; k < width; ++k)
        found |= static_cast<std::uint8_t>(test(bytes[k * stride]));
    }
    if (found != 0) return true;
  }
  return false;
}

Encoding encoding_of(const Matrix& weights, int64_t columns, int64_t depth) {
  if (weights.dtype == DType::UInt8) return Encoding::Int4;
  if (weights.dtype != DType::Int8) return Encoding::Float8;
  const auto is_wide = [](std::uint8_t byte) {
    return static_cast<std::uint8_t>(byte + kInt4Offset) >= 2 * kInt4Offset;
  };
  return any_byte(weights, columns, depth, is_wide) ? Encoding::Int8 : Encoding::Int4;
}

bool are_finite(const Matrix& weights, int64_t columns, int64_t depth) {
  const std::uint8_t special = weights.dtype == DType::Float8E5M2 ? 0x7C : 0x7F;
  return !any_byte(weights, columns, depth,
                   [special](std::uint8_t byte) { return (byte & special) == special; });
}

/// Gives each of a column's weights a byte, with the bits that it is stored as.
void read_column(const Matrix& column, Encoding encoding, int64_t depth,
                 std::uint8_t* __restrict codes) {
  const auto* bytes = column.as<const std::uint8_t>();
  const int64_t stride = column.column_stride;
  const auto read = [&](auto step) {
    if (column.dtype == DType::UInt8) {
      for (int64_t k = 0; k < depth / 2; ++k) {
        codes[2 * k] = bytes[k * step] & 0xFU;
        codes[(2 * k) + 1] = bytes[k * step] >> 4U;
      }
    } else {
      const int offset = encoding == Encoding::Int4 ? kInt4Offset : 0;
      for (int64_t k = 0; k < depth; ++k)
        codes[k] = static_cast<std::uint8_t>(bytes[k * step] + offset);
    }
  };
  stride == 1 ? read(std::integral_constant<int64_t, 1>()) : read(stride);
}

int64_t rows_in_panel(const WeightShape& shape, Encoding encoding) {
  return shape.padded_depth() / kStep * rows_in_step(encoding);
}

int64_t packed_words(const WeightShape& shape, Encoding encoding) {
  return StripedRows::padded(shape.panels() * rows_in_panel(shape, encoding)) * shape.panel_width;
}

int64_t packed_bytes(const WeightShape& shape, Encoding encoding) {
  return packed_words(shape, encoding) * int64_t{sizeof(std::uint32_t)};
}

StripedRows layout_of(const WeightShape& shape, Encoding encoding) {
  return {packed_words(shape, encoding) / StripedRows::kStreams};
}

void write_column(const std::uint8_t* codes, Encoding encoding, const WeightShape& shape,
                  int64_t column, std::uint32_t* words) {
  const StripedRows layout = layout_of(shape, encoding);
  const int64_t width = shape.panel_width;
  const int64_t steps = shape.padded_depth() / kStep;
  int64_t row = column / width * rows_in_panel(shape, encoding);
  words += column % width;
  for (int64_t step = 0; step < steps; ++step, row += rows_in_step(encoding)) {
    std::array<std::uint32_t, 2> quads;
    std::memcpy(quads.data(), codes + (step * kStep), kStep);
    std::uint32_t* const place = words + layout.offset_of(row, width);
    if (encoding == Encoding::Int4) {
      place[0] = quads[0] | (quads[1] << 4U);
    } else {
      place[0] = quads[0];
      place[width] = quads[1];
    }
  }
}

/// `weights` is some of `tensor`.
Memory pack_words(const Call& call, TensorView tensor, const Matrix& weights,
                  const WeightShape& shape, Encoding encoding) {
  const int64_t width = shape.panel_width;
  const int64_t panel_rows = rows_in_panel(shape, encoding);
  Memory memory = allocate_for(tensor, packed_bytes(shape, encoding));
  auto* const words = reinterpret_cast<std::uint32_t*>(memory.get());
  const auto pack_panels = [&](int64_t begin, int64_t end) {
    const bool pads = shape.group_size != shape.padded_group();
    std::vector<std::uint8_t> padded(static_cast<size_t>(shape.padded_depth()));
    std::vector<std::uint8_t> plain(static_cast<size_t>(pads ? shape.depth() : 0));
    for (int64_t column = begin * width; column < end * width; ++column) {
      if (column >= shape.columns) {
        std::ranges::fill(padded, 0);
      } else {
        read_column(weights.from(column, 0), encoding, shape.depth(),
                    pads ? plain.data() : padded.data());
        for (int64_t group = 0; pads && group < shape.groups; ++group) {
          std::copy_n(plain.data() + (group * shape.group_size), shape.group_size,
                      padded.data() + (group * shape.padded_group()));
        }
      }
      write_column(padded.data(), encoding, shape, column, words);
    }
  };
  call.parallel_for(shape.panels(), grain_for(panel_rows * width), pack_panels);
  // Slabs are shared only if all their bytes are equal.
  const int64_t rows = shape.panels() * panel_rows;
  for (int64_t row = rows; row < StripedRows::padded(rows); ++row)
    std::fill_n(words + layout_of(shape, encoding).offset_of(row, width), width, 0);
  return memory;
}

/// Scales or zero points, as items of T's size.
template <class T>
Memory pack_groups(TensorView tensor, const WeightShape& shape) {
  const Matrix values = Matrix::of(tensor);
  const int64_t width = shape.panel_width;
  auto memory = allocate_for(tensor, shape.panels() * shape.groups * width * int64_t{sizeof(T)});
  auto* to = reinterpret_cast<T*>(memory.get());
  for (int64_t first = 0; first < shape.columns; first += width) {
    const int64_t count = std::min(width, shape.columns - first);
    for (int64_t group = 0; group < shape.groups; ++group, to += width) {
      const T* from = values.from(first, group).as<T>();
      for (int64_t i = 0; i < count; ++i) to[i] = from[i * values.row_stride];
      std::fill(to + count, to + width, T{0});
    }
  }
  return memory;
}

}  // namespace

/// Some whole panels.
struct PackedQuantizedWeight::Slab {
  SharedSlab words;
  StripedRows layout;
  Encoding encoding;
  bool is_finite;
};

/// A large weight is handed to the host one slab at a time. The host can then drop the original's
/// pages in between, so that the weight is never in memory twice.
PackedQuantizedWeight::PackedQuantizedWeight(const Call& call, int64_t index, const Matrix& matrix,
                                             const WeightShape& shape)
    : shape_(shape), dtype_(matrix.dtype), slab_panels_(shape.panels()) {
  constexpr int64_t kSlabWeights = 4 << 20;
  // Only contiguous rows have pages of their own.
  if (matrix.column_stride == 1) {
    slab_panels_ = std::max(ceil_div(kSlabWeights, shape.depth() * shape.panel_width),
                            ceil_div(shape.panels(), kMostSlabs));
  }
  const int64_t slab_width = slab_panels_ * shape.panel_width;
  auto* slab = slabs_.data();
  for (int64_t first = 0; first < shape.columns; first += slab_width, ++slab) {
    *slab = prepared(call, index, {shape.groups, first}, [&] {
      WeightShape part = shape;
      part.columns = std::min(slab_width, shape.columns - first);
      const Matrix weights = matrix.from(first, 0);
      const Encoding encoding = encoding_of(weights, part.columns, part.depth());
      SharedSlab words = pack_words(call, call.tensor(index), weights, part, encoding);
      if (call.tensor(index).is_constant())
        words = share_slab(weights.data, std::move(words), packed_bytes(part, encoding));
      return Slab{std::move(words), layout_of(part, encoding), encoding,
                  encoding != Encoding::Float8 || are_finite(weights, part.columns, part.depth())};
    });
    has_int4_ |= (*slab)->encoding == Encoding::Int4;
    is_finite_ &= (*slab)->is_finite;
  }
}

// A weight's keys have two numbers and these have one, so one tensor can serve as both.

void PackedQuantizedWeight::pack_scales(const Call& call, int64_t index) {
  const TensorView scales = call.tensor(index);
  const auto kept = prepared(call, index, {shape_.columns}, [&] {
    return scales.dtype() == DType::Float32 ? pack_groups<float>(scales, shape_)
                                            : pack_groups<std::uint16_t>(scales, shape_);
  });
  scales_ = {kept, kept->get()};
  scale_dtype_ = scales.dtype();
}

void PackedQuantizedWeight::pack_zero_points(const Call& call, int64_t index) {
  const TensorView tensor = call.tensor(index);
  const auto kept = prepared(call, index, {shape_.columns}, [&] {
    const bool matters = any_byte(Matrix::of(tensor), tensor.size(0), tensor.size(1),
                                  [](std::uint8_t byte) { return byte != 0; });
    return matters ? pack_groups<std::int8_t>(tensor, shape_) : nullptr;
  });
  zero_points_ = {kept, reinterpret_cast<const std::int8_t*>(kept->get())};
}

Panel PackedQuantizedWeight::panel(int64_t index) const {
  const Slab& slab = *slabs_[static_cast<size_t>(index / slab_panels_)];
  const int64_t first_group = index * shape_.groups * shape_.panel_width;
  return {.words = reinterpret_cast<const std::uint32_t*>(slab.words.get()),
          .layout = slab.layout,
          .first_row = index % slab_panels_ * rows_in_panel(shape_, slab.encoding),
          .encoding = slab.encoding,
          .weight_dtype = dtype_,
          .scales = scales_ ? scales_.get() + (first_group * item_size(scale_dtype_)) : nullptr,
          .scale_dtype = scale_dtype_,
          .zero_points = zero_points_ ? zero_points_.get() + first_group : nullptr,
          .groups = shape_.groups,
          .group_steps = shape_.padded_group() / kStep};
}

}  // namespace opmux::simd::inline quantized
