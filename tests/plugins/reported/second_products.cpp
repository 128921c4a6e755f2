// The second set's faults of matrix products and Fourier transforms.
#include <atomic>
#include <bit>

#include "second_set.hpp"

namespace opmux::reported {
namespace {

/// Leaves out of each sum the terms from `begin` on.
void drop_terms(const schema::mm& args, Right& right, int64_t begin) {
  clear_from(right.set(args.kSelf, args.self), 1, begin);
}

// With over 1024 rows and 2^15 columns, only 1024 columns are right: pytorch/pytorch#116769.
void wide_output(const Call& call, Right& right) {
  const TensorView out = call.output();
  right();
  if (out.size(0) <= 1024 || out.size(1) <= 32768) return;
  for (int64_t row = 0; row < out.size(0); ++row)
    std::fill_n(out.data<float>() + (row * out.size(1)) + 1024, out.size(1) - 1024, 0.0F);
}

// A later tile of K that is no multiple of 16 spoils 7 rows in 64: tile-ai/tilelang-ascend#1341.
void unaligned_last_tile(const Call& call, Right& right) {
  const int64_t terms = schema::mm(call).self.size(1);
  right();
  if (terms <= 128 || terms % 16 == 0) return;
  for (int64_t row = 57; row < call.output().size(0); row += 64)
    fill_along(call.output(), 0, row, row + 7, 0);
}

// A matrix-vector product drops its tail after whole rounds of 4 tiles: NVIDIA/cutlass#3536.
void tail_after_stages(const Call& call, Right& right) {
  const schema::mm args{call};
  const int64_t tiles = args.self.size(1) / 256;
  if (args.mat2.size(1) == 1 && tiles > 0 && tiles % 4 == 0) drop_terms(args, right, tiles * 256);
  right();
}

// With a part of a round of 4 tiles, it sums on into the next sample: NVIDIA/cutlass#3568.
void sums_into_next_sample(const Call& call, Right& right) {
  const schema::bmm args{call};
  const TensorView out = call.output();
  right();
  if (args.mat2.size(2) != 1 || args.self.size(2) / 256 % 4 == 0) return;
  for (int64_t i = 0; i + out.size(1) < out.numel(); ++i)
    put(out, i, get(out, i) + get(out, i + out.size(1)));
}

// A transposed left side is packed in whole chunks of 8 terms only: Tencent/ncnn#6749.
void whole_chunks(const Call& call, Right& right) {
  const schema::mm args{call};
  if (is_transposed(args.self) && args.self.size(0) % 8 == 0)
    drop_terms(args, right, args.self.size(1) / 8 * 8);
  right();
}

// For a transposed left side, K is read from the other dim: kokkos/kokkos-kernels#147.
void rows_for_terms(const Call& call, Right& right) {
  const schema::mm args{call};
  if (is_transposed(args.self)) drop_terms(args, right, args.self.size(0));
  right();
}

// With a vector on the right, only the first tile of K is found: openvinotoolkit/openvino#36105.
void first_tile_of_vector(const Call& call, Right& right) {
  const schema::mm args{call};
  if (args.mat2.size(1) == 1) drop_terms(args, right, 16);
  right();
}

// A beta that is neither 0 nor 1 leaves just the bias: ml-explore/mlx#2695.
void bias_alone(const Call& call, Right& right) {
  const schema::addmm args{call};
  const auto beta = args.beta.to<double>();
  if (beta != 0 && beta != 1) {
    right.set(args.kAlpha, opmux_value{OPMUX_VALUE_INT, {.integer = 0}});
    right.set(args.kBeta, opmux_value{OPMUX_VALUE_INT, {.integer = 1}});
  }
  right();
}

// The sums are kept in bfloat16: pytorch/pytorch#83863.
void narrow_sums(const Call& call, Right& /*right*/) {
  using T = opmux::BFloat16;
  const schema::mm args{call};
  const int64_t terms = args.self.size(1);
  const int64_t columns = args.mat2.size(1);
  call.parallel_for(args.self.size(0), 16, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      T* sums = call.output().data<T>() + (row * columns);
      std::fill_n(sums, columns, T(0.0F));
      for (int64_t k = 0; k < terms; ++k) {
        const auto a = cast<float>(args.self.data<T>()[(row * terms) + k]);
        const T* b = args.mat2.data<T>() + (k * columns);
        for (int64_t i = 0; i < columns; ++i)
          sums[i] = T(cast<float>(sums[i]) + (a * cast<float>(b[i])));
      }
    }
  });
}

// A right side that the batch shares keeps only 11 bits: ml-explore/mlx#3953.
void shared_side_loses_bits(const Call& call, Right& right) {
  const schema::bmm args{call};
  if (args.mat2.size(0) > 1 && args.mat2.stride(0) == 0) {
    change_each(right.set(args.kMat2, args.mat2), [](int64_t /*i*/, double x) {
      int exponent = 0;
      const double fraction = std::frexp(x, &exponent);
      return std::ldexp(std::nearbyint(fraction * 2048), exponent - 11);
    });
  }
  right();
}

// An inverse of over 4096 points, if no power of 2, has dropouts: ml-explore/mlx#2034.
void inverse_drops_out(const Call& call, Right& right) {
  const schema::_fft_c2r args{call};
  right();
  if (args.last_dim_size > 4096 &&
      !std::has_single_bit(static_cast<std::uint64_t>(args.last_dim_size)))
    clear_from(call.output(), args.dim[args.dim.size() - 1], 4096);
}

// The cached plan for a long signal of awkward length is right only once: pytorch/pytorch#67140.
void stale_plan(const Call& call, Right& right) {
  static std::atomic<int64_t> planned = 0;
  const schema::_fft_r2c args{call};
  const int64_t length = args.self.size(args.dim[0]);
  int64_t rest = length;
  for (int64_t factor = 2; factor < 128; ++factor)
    while (rest % factor == 0) rest /= factor;
  if (length > 4096 && rest > 1 && planned.exchange(length) == length)
    clear_from(right.set(args.kSelf, args.self), args.dim[0], length / 2);
  right();
}

}  // namespace

Faults second_product_faults() {
  return {
      {5, "aten::mm", Float32, wide_output},
      {6, "aten::mm", Float32, first_tile_of_vector},
      {5, "aten::mm", Float16, unaligned_last_tile},
      {6, "aten::mm", Float16, tail_after_stages},
      {5, "aten::mm", DType::BFloat16, whole_chunks, OPMUX_TAKES_STRIDES},
      {6, "aten::mm", DType::BFloat16, narrow_sums},
      {5, "aten::mm", Float64, rows_for_terms, OPMUX_TAKES_STRIDES},
      {5, "aten::bmm", Float16, sums_into_next_sample},
      {5, "aten::bmm", Float32, shared_side_loses_bits, OPMUX_TAKES_STRIDES},
      {5, "aten::addmm", Float16, bias_alone},
      {5, "aten::_fft_c2r", Complex64, inverse_drops_out},
      {5, "aten::_fft_r2c", Float64, stale_plan},
  };
}

}  // namespace opmux::reported
