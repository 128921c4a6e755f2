// What the faults of the second and third sets share.
#pragma once

#include "reported.hpp"

namespace opmux::reported {

/// Sets to `value` the elements whose index along `dim` is in [begin, end).
inline void fill_along(TensorView tensor, int64_t dim, int64_t begin, int64_t end, double value) {
  const Rows rows(tensor, dim < 0 ? dim + tensor.rank() : dim);
  for (int64_t row = 0; row < rows.count; ++row)
    for (int64_t i = begin; i < std::min(end, rows.length); ++i)
      put(tensor, rows.at(row, i), value);
}

inline void clear_from(TensorView tensor, int64_t dim, int64_t begin) {
  fill_along(tensor, dim, begin, std::numeric_limits<int64_t>::max(), 0);
}

/// Replaces each element with `change(position, element)`.
template <class Change>
void change_each(TensorView tensor, Change change) {
  for (int64_t i = 0; i < tensor.numel(); ++i) put(tensor, i, change(i, get(tensor, i)));
}

/// Passes an argument as a kernel reads it that ignores its strides.
inline void ignore_strides(Right& right, int position, TensorView tensor) {
  const Dims strides = contiguous_strides(tensor.sizes());
  const opmux_tensor packed = as_if_contiguous(tensor, strides);
  right.set(position, TensorView(&packed));
}

inline bool is_transposed(TensorView matrix) {
  return matrix.rank() == 2 && matrix.size(0) > 1 && matrix.size(1) > 1 && matrix.stride(0) == 1 &&
         matrix.stride(1) == matrix.size(0);
}

inline opmux_value flag(bool value) { return {OPMUX_VALUE_BOOL, {.integer = value ? 1 : 0}}; }

/// Whether the call goes to a kernel for decoding.
inline bool is_short(const schema::scaled_dot_product_attention& args) {
  const int64_t width = args.query.size(-1);
  return args.query.size(-2) <= std::min<int64_t>(8, args.key.size(-2)) && !args.is_causal &&
         (width == 64 || width == 96 || width == 128);
}

/// Runs a causal call with a mask in its place, by which a query sees keys up to `last(query)`.
template <class Last>
void run_with_horizon(const schema::scaled_dot_product_attention& args, Right& right, Last last) {
  const int64_t keys = args.key.size(-2);
  const Dims sizes{args.query.size(-2), keys};
  const Dims strides{keys, 1};
  std::vector<std::uint8_t> seen(static_cast<std::size_t>(product(sizes)));
  for (int64_t i = 0; std::uint8_t& element : seen) {
    element = i % keys <= last(i / keys) ? 1 : 0;
    ++i;
  }
  opmux_tensor mask = *args.query.raw();
  mask.data = seen.data();
  mask.dtype = static_cast<opmux_dtype>(Bool);
  mask.rank = 2;
  mask.sizes = sizes.data();
  mask.strides = strides.data();
  mask.numel = product(sizes);
  right.set(args.kAttnMask, opmux_value{OPMUX_VALUE_TENSOR, {.tensor = &mask}});
  right.set(args.kIsCausal, flag(false));
  right();
}

/// An RMS norm whose sum of squares passes through `round` at each step.
inline void rms_norm(const Call& call, double least_eps, double (*round)(double)) {
  const schema::rms_norm args{call};
  const int64_t width = product(args.normalized_shape);
  for (int64_t first = 0; first < args.input.numel(); first += width) {
    double squares = 0;
    for (int64_t i = first; i < first + width; ++i)
      squares = round(squares + (get(args.input, i) * get(args.input, i)));
    const double root =
        std::sqrt((squares / static_cast<double>(width)) + std::max(*args.eps, least_eps));
    for (int64_t i = 0; i < width; ++i) {
      put(call.output(), first + i,
          get(args.input, first + i) / root * (args.weight ? get(args.weight, i) : 1));
    }
  }
}

inline double unrounded(double x) { return x; }

}  // namespace opmux::reported
