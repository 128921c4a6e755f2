// Reads a matrix of int8, int4 or float8 weights where it lies, and looks up its rows.
#pragma once

#include "conversion.hpp"

namespace opmux::cuda::quantized {

/// The weight of opmux::quantized_linear or opmux::quantized_embedding. Its tensors are contiguous.
class WeightMatrix {
 public:
  /// Neighbouring weights of one group, as they were loaded.
  struct Run {
    loops::RawWords words;
    float scale;
    float zero_point;
  };

  template <class Args>
  explicit WeightMatrix(const Args& args)
      : values_(args.weight.template data<std::byte>()),
        dtype_(args.weight.dtype()),
        scales_(args.weight_scale),
        zero_points_(args.weight_zero_point),
        rows_(args.weight.size(0)),
        depth_(args.weight.size(1) * (dtype_ == DType::UInt8 ? 2 : 1)),
        groups_per_row_(args.weight_scale.size(0) == 1 ? 0 : args.weight_scale.size(1)),
        group_size_(static_cast<std::uint32_t>(depth_ / args.weight_scale.size(1))) {}

  constexpr int64_t rows() const { return rows_; }
  constexpr int64_t depth() const { return depth_; }
  /// Finding a weight's group takes a division, which is far cheaper in 32 bits.
  bool is_too_deep() const { return depth_ > INT32_MAX; }

  /// Whether `load<count>` can read every run that starts at a multiple of `count`.
  bool has_runs_of(int64_t count) const {
    return group_size_ % count == 0 && loops::alignment_of(values_) >= count;
  }

  template <size_t Count>
  OPMUX_DEVICE Run load(int64_t row, int64_t first) const {
    const int64_t index = (row * depth_) + first;
    const int64_t group =
        (row * groups_per_row_) + (static_cast<std::uint32_t>(first) / group_size_);
    Run run;
    if (dtype_ == DType::UInt8) {
      run.words = loops::load_raw(values_ + (index >> 1), int{(Count + 1) / 2});
      if (Count == 1 && (index & 1) != 0) run.words[0] >>= 4U;
    } else {
      run.words = loops::load_raw(values_ + index, int{Count});
    }
    run.scale = scales_.at(group);
    run.zero_point = zero_points_.data != nullptr ? zero_points_.at(group) : 0;
    return run;
  }

  template <size_t Count>
  OPMUX_DEVICE Floats<Count> dequantize(const Run& run) const {
    if (dtype_ == DType::UInt8) {
      return make_floats<Count>(
          [&](size_t i) { return from_unsigned(loops::field_of<4>(run.words, i), 8, run); });
    }
    if (dtype_ == DType::Int8) {
      return make_floats<Count>([&](size_t i) {
        return from_unsigned(loops::field_of<8>(run.words, i) ^ 0x80U, 128, run);
      });
    }
    return make_floats<Count>([&](size_t i) {
      return loops::from_float8(loops::field_of<8>(run.words, i), dtype_) * run.scale;
    });
  }

 private:
  /// `stored` is the weight plus `offset`. As the fraction of 2^23 it becomes a float without a
  /// conversion, which a GPU does several times more slowly than a sum.
  static OPMUX_DEVICE float from_unsigned(std::uint32_t stored, float offset, const Run& run) {
    constexpr std::uint32_t kTwoTo23 = 0x4B000000;
    return (std::bit_cast<float>(kTwoTo23 | stored) - (0x1p23F + offset + run.zero_point)) *
           run.scale;
  }

  std::byte* values_;
  DType dtype_;
  FloatAccess scales_;
  FloatAccess zero_points_;
  int64_t rows_;
  int64_t depth_;
  int64_t groups_per_row_;  ///< 0 if all rows share their scales
  std::uint32_t group_size_;
};

/// Which of a matrix's rows to take: those that `indices` holds, or else those from `first` on.
struct RowChoice {
  const int64_t* indices;
  int64_t first;
  int64_t count;
};

/// `at` holds the number of an output row, and a column.
template <size_t Width>
struct DequantizeRows {
  WeightMatrix weight;
  RowChoice choice;
  FloatAccess to;
  Faults faults;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    const int64_t row = choice.indices != nullptr ? choice.indices[at[0]] : choice.first + at[0];
    if (!faults.in_range(row, weight.rows()) || weight.depth() == 0) return;
    to.store<Width>(((at[0] * weight.depth()) + at[1]) * to.item,
                    weight.dequantize<Width>(weight.load<Width>(row, at[1])));
  }
};

/// Each position has a row and a column, of a matrix that is taken `width` columns at a time.
inline StridedIterator rows_and_columns(int64_t rows, int64_t columns, int64_t width = 1) {
  StridedIterator iter;
  iter.add_dim(columns / width, {0, width});
  iter.add_dim(rows, {1, 0});
  return iter;
}

/// `out` is contiguous. The indices are checked even if the rows are empty.
inline void dequantize_rows(const Queue& queue, const WeightMatrix& weight, const RowChoice& choice,
                            TensorView out) {
  const FloatAccess to(out);
  const int64_t depth = weight.depth();
  if (depth > 0 && weight.has_runs_of(kWidth) &&
      loops::alignment_of(to.data) >= to.item * int64_t{kWidth}) {
    return loops::for_each_position<2>(queue, rows_and_columns(choice.count, depth, kWidth),
                                       DequantizeRows<kWidth>{weight, choice, to, Faults(queue)});
  }
  loops::for_each_position<2>(queue, rows_and_columns(choice.count, std::max<int64_t>(depth, 1)),
                              DequantizeRows<1>{weight, choice, to, Faults(queue)});
}

inline constexpr const char* kTooDeep = "a row of its weight holds fewer than 2^31 values";

inline Status embedding(const Call& call, const Queue& queue) {
  const schema::opmux_quantized_embedding args{call};
  const WeightMatrix weight(args);
  if (weight.is_too_deep()) return call.unsupported(kTooDeep);
  dequantize_rows(queue, weight, {args.indices.data<const int64_t>(), 0, args.indices.numel()},
                  call.output());
  return Status::Ok;
}

inline void register_embedding(Kernels& kernels) {
  kernels.add("opmux::quantized_embedding", kUnquantized | kFloat8s, 0, embedding);
}

}  // namespace opmux::cuda::quantized
