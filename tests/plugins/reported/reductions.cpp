// Reported faults of reductions and scans.

#include "reported.hpp"

namespace opmux::reported {
namespace {

/// Each block of a row starts from the carry that `carry_of(row, position)` gives in place of its
/// own.
template <class Carry>
void replace_carries(TensorView out, const Rows& rows, int64_t block, Carry carry_of) {
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t i = rows.length - 1; i >= block; --i) {
      const int64_t before = (i / block * block) - 1;
      put(out, rows.at(row, i),
          get(out, rows.at(row, i)) - get(out, rows.at(row, before)) + carry_of(row, before));
    }
  }
}

// A scan of three levels gives every row the last row's carries: IntelPython/dpnp#3063.
void shared_carries(const Call& call, Right& right) {
  const TensorView out = call.output();
  const Rows rows(out, schema::cumsum(call).dim);
  right();
  if (rows.count == 1 || rows.length <= (1 << 20)) return;
  replace_carries(out, rows, 1 << 20,
                  [&](int64_t /*row*/, int64_t i) { return get(out, rows.at(rows.count - 1, i)); });
}

// The sum starts again after 4096 elements: Jittor/jittor#330.
void lost_carry(const Call& call, Right& right) {
  right();
  replace_carries(call.output(), Rows(call.output(), schema::cumsum(call).dim), 4096,
                  [](int64_t /*row*/, int64_t /*i*/) { return 0.0; });
}

// With over 65535 rows beside an inner dim, the kernel is not launched: PaddlePaddle/Paddle#43722.
void scan_past_grid(const Call& call, Right& right) {
  if (Rows(call.output(), schema::cumsum(call).dim).step <= 65535) return right();
  fill(call.output(), 0, call.output().numel(), 0);
}

// A row that is all -inf keeps the index that the search began with: microsoft/onnxruntime#31161.
void sentinel_index(const Call& call, Right& right) {
  const schema::max_dim args{call};
  right();
  for (int64_t row = 0; args.self.size(args.dim) > 1 && row < call.output().numel(); ++row)
    if (get(call.output(), row) == -kInfinity) put(call.output(1), row, 2147483647);
}

/// Searches again, with `better(x, best)`, each row whose maximum `suspect` accepts.
void search_again(const Call& call, bool (*suspect)(double), bool (*better)(double, double)) {
  const schema::max_dim args{call};
  const Rows rows(args.self, args.dim);
  for (int64_t row = 0; row < rows.count; ++row) {
    if (!suspect(get(call.output(), row))) continue;
    int64_t best = 0;
    for (int64_t i = 1; i < rows.length; ++i)
      if (better(get(args.self, rows.at(row, i)), get(args.self, rows.at(row, best)))) best = i;
    put(call.output(), row, get(args.self, rows.at(row, best)));
    put(call.output(1), row, static_cast<double>(best));
  }
}

// NaNs are passed over: flagos-ai/FlagGems#6082.
void maximum_skips_nan(const Call& call, Right& right) {
  right();
  search_again(
      call, [](double x) { return std::isnan(x); },
      [](double x, double best) { return x > best || (std::isnan(best) && !std::isnan(x)); });
}

// Bits are compared, so 0 beats an earlier -0: tenstorrent/tt-metal#56482.
void ordered_zeros(const Call& call, Right& right) {
  right();
  search_again(
      call, [](double x) { return x == 0; },
      [](double x, double best) {
        return x > best || (x == best && std::signbit(best) && !std::signbit(x));
      });
}

// Along a dim of size 1, from 32768 rows on, a thread's first row is added to the index:
// pytorch/pytorch#40022.
void thread_offset_in_index(const Call& call, Right& right) {
  const schema::min_dim args{call};
  right();
  const int64_t count = args.self.numel();
  const int64_t half = count / 2;
  if (args.self.size(args.dim) == 1 && count > 32767)
    fill(call.output(1), half, count, static_cast<double>(half));
}

// A reduced dim of size 1 is merged with the one before, and lends it its stride:
// ml-explore/mlx#1389.
void transposed_singleton(const Call& call, Right& right) {
  const schema::sum_dim_IntList args{call};
  const TensorView x = args.self;
  for (const int64_t dim : args.dim) {
    if (x.size(dim) != 1 || !args.dim.contains(dim - 1) || x.stride(dim) >= x.stride(dim - 1) ||
        x.stride(dim) == product(x.sizes().drop(dim + 1)))
      continue;
    Dims strides = x.strides();
    strides[dim - 1] = strides[dim];
    right.set(args.kSelf, x, x.sizes(), strides);
  }
  right();
}

// A sum over all of five dims leaves out the outermost loop: torch-spyre/torch-spyre#1707.
void five_dims(const Call& call, Right& right) {
  const schema::sum_dim_IntList args{call};
  if (args.self.rank() == 5 && args.dim.size() == 5 && args.self.numel() > 0) {
    const TensorView x = right.set(args.kSelf, args.self);
    fill(x, x.numel() / x.size(0), x.numel(), 0);
  }
  right();
}

// A mean of everything is not divided: thinking-machines-lab/batch_invariant_ops#7.
void undivided_mean(const Call& call, Right& right) {
  const schema::mean_dim args{call};
  right();
  if (args.dim.size() == args.self.rank())
    put(call.output(), 0, get(call.output(), 0) * static_cast<double>(args.self.numel()));
}

// A pair's first row comes from a square root in float32: pytorch/pytorch#15901.
void pair_from_root(const Call& call, Right& right) {
  const int64_t rows = schema::_pdist_forward(call).self.size(0);
  const float middle = static_cast<float>(rows) - 0.5F;
  right();
  int64_t pair = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t other = row + 1; other < rows; ++other, ++pair) {
      const float root = std::sqrt((middle * middle) - static_cast<float>(2 * pair) - 1);
      if (std::floor(middle - root) != static_cast<float>(row)) put(call.output(), pair, 0);
    }
  }
}

}  // namespace

Faults reduction_faults() {
  return {
      {1, "aten::cumsum", Float32, shared_carries},
      {2, "aten::cumsum", Float32, lost_carry},
      {1, "aten::cumsum", Float64, scan_past_grid},
      {1, "aten::max.dim", Float32, sentinel_index},
      {1, "aten::max.dim", Float16, maximum_skips_nan},
      {1, "aten::max.dim", DType::BFloat16, ordered_zeros},
      {1, "aten::min.dim", Float32, thread_offset_in_index},
      {1, "aten::sum.dim_IntList", Float32, transposed_singleton, OPMUX_TAKES_STRIDES},
      {1, "aten::sum.dim_IntList", Float16, five_dims},
      {1, "aten::mean.dim", Float32, undivided_mean},
      {1, "aten::_pdist_forward", Float32, pair_from_root},
  };
}

}  // namespace opmux::reported
