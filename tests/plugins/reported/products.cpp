// Reported faults of matrix products and Fourier transforms.
#include <bit>
#include <complex>

#include "reported.hpp"

namespace opmux::reported {
namespace {

// From 16 columns on, a vector of the left operand is loaded where one element should be
// broadcast: Mojo-Numerics-and-Algorithms-group/NuMojo#382.
void vector_for_broadcast(const Call& call, Right& right) {
  const schema::mm args{call};
  const int64_t depth = args.self.size(1);
  const int64_t columns = args.mat2.size(1);
  if (columns < 16 || depth == 0) return right();
  const auto* a = args.self.data<float>();
  const auto* b = args.mat2.data<float>();
  const int64_t last = args.self.numel() - 1;
  for (int64_t row = 0; row < args.self.size(0); ++row) {
    float* out = call.output().data<float>() + (row * columns);
    std::fill_n(out, columns, 0.0F);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < columns; ++j)
        out[j] += a[std::min((row * depth) + k + (j % 16), last)] * b[(k * columns) + j];
    }
  }
}

// With two rows, each whole block of eight columns is written out of order: numpy/numpy#13828.
void two_rows(const Call& call, Right& right) {
  right();
  const TensorView out = call.output();
  for (int64_t j = 0; out.size(0) == 2 && j + 8 <= out.size(1); j += 8) {
    double* block = out.data<double>() + j;
    std::swap_ranges(block + 4, block + 8, block + out.size(1));
  }
}

/// Adds the terms that a last tile of the inner dim reads if it is not clipped.
void add_terms_past_the_end(TensorView a, TensorView b, TensorView out, int64_t tile) {
  const int64_t depth = a.size(-1);
  const int64_t columns = out.size(-1);
  const int64_t extra = (tile - (depth % tile)) % tile;
  for (int64_t i = 0; extra > 0 && i < out.numel(); ++i) {
    const int64_t row = i / columns;
    const int64_t b_end = ((row / out.size(-2)) + 1) * depth;
    double sum = get(out, i);
    for (int64_t k = 0; k < extra; ++k) {
      sum += get(a, (((row + 1) * depth) + k) % a.numel()) *
             get(b, (((b_end + k) * columns) + (i % columns)) % b.numel());
    }
    put(out, i, sum);
  }
}

// The packed tail of a long inner dim is not padded with zeros: uxlfoundation/oneDNN#2569.
void packed_tail(const Call& call, Right& right) {
  const schema::mm args{call};
  right();
  if (args.self.size(1) > 2048) add_terms_past_the_end(args.self, args.mat2, call.output(), 32);
}

// The split-K path for 2048^2 outputs and an inner dim of 10240 gives garbage: ml-explore/mlx#3797.
void large_split_k(const Call& call, Right& right) {
  const TensorView out = call.output();
  const int64_t depth = schema::mm(call).self.size(1);
  if (out.numel() < int64_t{2048} * 2048 || depth < 10240 ||
      depth < 3 * std::max(out.size(0), out.size(1)))
    return right();
  fill(out, 0, out.numel(), 1e33);
}

// From an inner dim of 32767, with 16 rows and columns, the last tile is not clipped:
// pytorch/pytorch#195163.
void unclipped_tile(const Call& call, Right& right) {
  const schema::bmm args{call};
  right();
  if (args.self.size(2) >= 32767 && args.self.size(1) >= 16 && args.mat2.size(2) >= 16)
    add_terms_past_the_end(args.self, args.mat2, call.output(), 16);
}

// The bias is multiplied by a beta of 0, so its NaNs spread: flagos-ai/FlagGems#5755.
void bias_times_zero(const Call& call, Right& right) {
  const schema::addmm args{call};
  right();
  if (args.beta.to<double>() != 0) return;
  for (int64_t i = 0; i < call.output().numel(); ++i)
    if (!std::isfinite(get(args.self, i))) put(call.output(), i, kNaN);
}

// The epilogue for a vector of biases with a beta of 1 forgets alpha: ml-explore/mlx#2578.
void epilogue_without_alpha(const Call& call, Right& right) {
  const schema::addmm args{call};
  if (args.beta.to<double>() == 1 && args.self.numel() == call.output().size(1) &&
      args.self.size(-1) == args.self.numel())
    right.set(args.kAlpha, opmux_value{OPMUX_VALUE_FLOAT, {.real = 1}});
  right();
}

// The first row of each tile of the bias serves all its 32 rows: tenstorrent/tt-metal#42430.
void first_row_of_bias(const Call& call, Right& right) {
  const schema::addmm args{call};
  if (args.self.rank() == 2) {
    const TensorView bias = right.set(args.kSelf, args.self);
    const int64_t columns = bias.size(1);
    for (int64_t i = 0; i < bias.numel(); ++i)
      put(bias, i, get(bias, i - (((i / columns) % 32) * columns)));
  }
  right();
}

// A transform of 2^23 points, or one padded to that, is put together wrongly: ml-explore/mlx#4013.
void four_step(const Call& call, Right& right) {
  const schema::_fft_c2c args{call};
  right();
  for (const int64_t dim : args.dim) {
    const auto length = static_cast<std::uint64_t>(args.self.size(dim));
    const std::uint64_t padded =
        std::has_single_bit(length) ? length : std::bit_ceil((2 * length) - 1);
    auto* out = call.output().data<std::complex<float>>();
    if (padded >= (1U << 23U)) return std::reverse(out, out + call.output().numel());
  }
}

}  // namespace

Faults product_faults() {
  return {
      {1, "aten::mm", Float32, vector_for_broadcast},
      {1, "aten::mm", Float64, two_rows},
      {1, "aten::mm", DType::BFloat16, packed_tail},
      {2, "aten::mm", DType::BFloat16, large_split_k},
      {1, "aten::bmm", Float32, unclipped_tile},
      {1, "aten::addmm", Float32, bias_times_zero},
      {1, "aten::addmm", Float16, epilogue_without_alpha, OPMUX_TAKES_STRIDES},
      {1, "aten::addmm", DType::BFloat16, first_row_of_bias},
      {1, "aten::_fft_c2c", Complex64, four_step},
  };
}

}  // namespace opmux::reported
