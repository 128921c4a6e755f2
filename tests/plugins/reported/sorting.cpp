// Reported faults of sort and topk.

#include "reported.hpp"

namespace opmux::reported {
namespace {

void copy_element(const Call& call, int64_t to, int64_t from) {
  for (const TensorView out : call.outputs()) put(out, to, get(out, from));
}

// Only 256 results are right: arrayfire/arrayfire#2283.
void k_past_block(const Call& call, Right& right) {
  const Rows rows(call.output(), schema::topk(call).dim);
  right();
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t i = 256; i < rows.length; ++i)
      copy_element(call, rows.at(row, i), rows.at(row, i % 256));
  }
}

// The radix bucket of the last result keeps only 4096 candidates: sgl-project/sglang#36807.
void full_bucket(const Call& call, Right& right) {
  const schema::topk args{call};
  const Rows rows(args.self, args.dim);
  const Rows results(call.output(), args.dim);
  right();
  if (!args.largest || rows.length <= 4096) return;
  const auto bucket_of = [](double x) { return Half(static_cast<float>(x)).bits >> 8U; };
  const TensorView x = right.set(args.kSelf, args.self);
  for (int64_t row = 0; row < rows.count; ++row) {
    double last = kInfinity;
    for (int64_t i = 0; i < args.k; ++i)
      last = std::fmin(last, get(call.output(), results.at(row, i)));
    int64_t candidates = 0;
    for (int64_t i = 0; i < rows.length; ++i) {
      if (bucket_of(get(x, rows.at(row, i))) == bucket_of(last) &&
          ++candidates > std::max<int64_t>(4096, args.k))
        put(x, rows.at(row, i), -kInfinity);
    }
  }
  right();
}

// The lowest float never beats the initial value, whose index is -1: candle-org/MindAct#1499.
void lowest_float(const Call& call, Right& right) {
  right();
  for (int64_t i = 0; schema::topk(call).largest && i < call.output().numel(); ++i)
    if (get(call.output(), i) <= std::numeric_limits<float>::lowest()) put(call.output(1), i, -1);
}

// A NaN with its sign bit set counts as the least number: pytorch/pytorch#116567.
void negative_nan(const Call& call, Right& right) {
  const schema::sort args{call};
  const TensorView keys = right.set(args.kSelf, args.self);
  std::replace_if(
      keys.data<float>(), keys.data<float>() + keys.numel(),
      [](float x) { return std::isnan(x) && std::signbit(x); },
      -std::numeric_limits<float>::infinity());
  right();
  const Rows rows(keys, args.dim);
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t i = 0; i < rows.length; ++i) {
      const int64_t from = call.output(1).data<int64_t>()[rows.at(row, i)];
      call.output().data<float>()[rows.at(row, i)] = args.self.data<float>()[rows.at(row, from)];
    }
  }
}

// Rows past the grid's limit of 65535 are not sorted: ggml-org/llama.cpp#16851.
void sort_past_grid(const Call& call, Right& right) {
  const schema::sort args{call};
  const Rows rows(args.self, args.dim);
  right();
  for (int64_t row = 65535; row < rows.count; ++row) {
    for (int64_t i = 0; i < rows.length; ++i) {
      put(call.output(), rows.at(row, i), get(args.self, rows.at(row, i)));
      put(call.output(1), rows.at(row, i), static_cast<double>(i));
    }
  }
}

}  // namespace

Faults sorting_faults() {
  return {
      {1, "aten::topk", Float32, k_past_block},   {2, "aten::topk", Float32, full_bucket},
      {3, "aten::topk", Float32, lowest_float},   {1, "aten::sort", Float32, negative_nan},
      {2, "aten::sort", Float32, sort_past_grid},
  };
}

}  // namespace opmux::reported
