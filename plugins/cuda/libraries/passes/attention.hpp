// What cuDNN's attention needs before and after it.
#pragma once

#include <cmath>

#include "libraries/passes.hpp"
#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

inline constexpr float kHiddenScore = -HUGE_VALF;

struct MaskToBias {
  std::byte* bias;
  const std::uint8_t* mask;
  DType dtype;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    store<float>(bias + at[0], dtype, mask[at[1]] != 0 ? 0.0F : kHiddenScore);
  }
};

/// The rows of a 16-bit tensor [batch, head, row, feature]. A batch of 1 is broadcast.
struct HeadRows {
  std::byte* data;
  int64_t batch_bytes;
  int64_t head_bytes;
  int64_t row_bytes;
  int64_t repeats;  ///< how many of the query's heads share one of these

  HeadRows(const CudnnTensor& tensor, int64_t query_heads)
      : data(static_cast<std::byte*>(tensor.data)),
        batch_bytes(data == nullptr || tensor.sizes[0] == 1 ? 0 : 2 * tensor.strides[0]),
        head_bytes(data == nullptr ? 0 : 2 * tensor.strides[1]),
        row_bytes(data == nullptr ? 0 : 2 * tensor.strides[2]),
        repeats(data == nullptr ? 1 : query_heads / tensor.sizes[1]) {}

  OPMUX_DEVICE std::byte* at(int64_t batch, int64_t head, int64_t row) const {
    return data + (batch * batch_bytes) + (head / repeats * head_bytes) + (row * row_bytes);
  }
};

/// Each thread looks at one vector of the result. Computing it again is slow, but rare.
struct RepairAttention {
  static constexpr size_t kWidth = 8;
  using Vector = std::array<float, kWidth>;

  HeadRows query;
  HeadRows key;
  HeadRows value;
  HeadRows bias;
  std::byte* output;
  DType dtype;
  int64_t keys;
  int64_t features;
  float scale;
  bool is_causal;
  bool is_bare_softmax;

  /// `at` is the vector's byte offset, its first feature, its row, its head and its batch.
  OPMUX_DEVICE void operator()(const OffsetsAt<5>& at) const {
    const Vector found = vector_at(output + at[0]);
    bool is_finite = true;
    bool is_zero = true;
#pragma unroll
    for (size_t i = 0; i < kWidth; ++i) {
      is_finite = is_finite && std::abs(found[i]) < HUGE_VALF;
      is_zero = is_zero && found[i] == 0;
    }
    if (is_finite && !is_zero) return;
    write<AnyHalf>(operand_at(output + at[0]), 0, attend(at[4], at[3], at[2], at[1]));
  }

  OPMUX_DEVICE LoopOperand operand_at(std::byte* address) const {
    LoopOperand operand;
    operand.data = address;
    operand.dtype = dtype;
    return operand;
  }

  OPMUX_DEVICE Vector vector_at(std::byte* address) const {
    return read_vector<float, AnyHalf, kWidth>(operand_at(address), 0);
  }

  OPMUX_DEVICE float dot(std::byte* left, std::byte* right) const {
    float sum = 0;
#pragma unroll 1
    for (int64_t offset = 0; offset < 2 * features; offset += kWidestWord) {
      const Vector a = vector_at(left + offset);
      const Vector b = vector_at(right + offset);
#pragma unroll
      for (size_t i = 0; i < kWidth; ++i) sum += a[i] * b[i];
    }
    return sum;
  }

  OPMUX_DEVICE Vector attend(int64_t batch, int64_t head, int64_t row, int64_t feature) const {
    std::byte* const query_row = query.at(batch, head, row);
    std::byte* const bias_row = bias.data == nullptr ? nullptr : bias.at(batch, head, row);
    const int64_t seen = is_causal && row < keys ? row + 1 : keys;
    float largest = kHiddenScore;
    float total = 0;
    Vector sums{};
#pragma unroll 1
    for (int64_t index = 0; index < seen; ++index) {
      const float added = bias_row == nullptr ? 0 : load<float>(bias_row + (2 * index), dtype);
      if (added == kHiddenScore && !is_bare_softmax) continue;
      const float score = (dot(query_row, key.at(batch, head, index)) * scale) + added;
      const float before = largest;
      largest = std::max(largest, score);
      const float base = largest == kHiddenScore ? 0 : largest;
      const float shrink = std::exp(before - base);
      const float weight = std::exp(score - base);
      const Vector values = vector_at(value.at(batch, head, index) + (2 * feature));
      total = (total * shrink) + weight;
#pragma unroll
      for (size_t i = 0; i < kWidth; ++i) sums[i] = (sums[i] * shrink) + (weight * values[i]);
    }
    // A row without weights gives zeros, or 0 / 0 in a bare softmax.
    if (total == 0 && !is_bare_softmax) total = 1;
#pragma unroll
    for (size_t i = 0; i < kWidth; ++i) sums[i] /= total;
    return sums;
  }
};

}  // namespace opmux::cuda::loops
