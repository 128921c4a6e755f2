// Right kernels that round otherwise than the reference: in float32, in other orders, with FMA.
#include <vector>

#include "faulty/faulty.hpp"

namespace opmux::faulty {
namespace {

float pairwise(const float* terms, std::size_t count) {
  if (count <= 1) return count == 0 ? 0 : terms[0];
  return pairwise(terms, count / 2) + pairwise(terms + (count / 2), count - (count / 2));
}

/// `reduce(terms)` gives each result.
template <class T, class Reduce>
auto reduction(Reduce reduce) {
  return [=](const Call& call) {
    if (call.output().dtype() != call.dtype()) return call.unsupported("another dtype");
    std::vector<std::vector<float>> rows(static_cast<std::size_t>(count_of(call)));
    for_each_term<T>(
        call, [&](int64_t i, T x) { rows[static_cast<std::size_t>(i)].push_back(cast<float>(x)); });
    std::ranges::transform(rows, call.output().data<T>(),
                           [&](const auto& terms) { return cast<T>(reduce(terms)); });
    return Status::Ok;
  };
}

float one_by_one(const std::vector<float>& terms) {
  float sum = 0;
  for (const float term : terms) sum += term;
  return sum;
}

template <class T>
void mm_backwards(const Call& call) {
  const TensorView a = call.tensor(0);
  const int64_t n = call.output().size(1);
  for (int64_t i = 0; i < count_of(call); ++i) {
    float sum = 0;
    for (int64_t p = a.size(1); p-- > 0;)
      sum = std::fma(cast<float>(a.data<T>()[((i / n) * a.size(1)) + p]),
                     cast<float>(call.tensor(1).data<T>()[(p * n) + (i % n)]), sum);
    call.output().data<T>()[i] = cast<T>(sum);
  }
}

void softmax_by_reciprocal(const Call& call) {
  const auto* x = call.tensor(0).data<float>();
  auto* out = call.output().data<float>();
  for_each_row(call.tensor(0), call.integer(1),
               [&](int64_t first, int64_t length, int64_t step, int64_t) {
                 const int64_t end = first + (length * step);
                 float highest = x[first];
                 for (int64_t i = first; i < end; i += step) highest = std::max(highest, x[i]);
                 float sum = 0;
                 for (int64_t i = end - step; i >= first; i -= step)
                   sum += out[i] = std::exp(x[i] - highest);
                 for (int64_t i = first; i < end; i += step) out[i] *= 1 / sum;
               });
}

void running_sum(const Call& call) {
  for_each_row(call.tensor(0), call.integer(1),
               [&](int64_t first, int64_t length, int64_t step, int64_t) {
                 float sum = 0;
                 for (int64_t i = first; i < first + (length * step); i += step)
                   call.output().data<float>()[i] = sum += call.tensor(0).data<float>()[i];
               });
}

void set_up(Registry& registry) {
  registry.add("aten::sum.dim_IntList", Float32, reduction<float>(one_by_one));
  registry.add("aten::sum.dim_IntList", Float16, reduction<Half>([](const auto& terms) {
                 return pairwise(terms.data(), terms.size());
               }));
  registry.add("aten::mean.dim", Float32, reduction<float>([](const auto& terms) {
                 return pairwise(terms.data(), terms.size()) *
                        (1 / static_cast<float>(terms.size()));
               }));
  registry.add("aten::mm", Float32, mm_backwards<float>);
  registry.add("aten::mm", BFloat16, mm_backwards<opmux::BFloat16>);
  registry.add("aten::_softmax", Float32, softmax_by_reciprocal);
  registry.add("aten::cumsum", Float32, [](const Call& call) {
    if (call.output().dtype() != Float32) return call.unsupported("another dtype");
    running_sum(call);
    return Status::Ok;
  });
  registry.elementwise<Float32>(
      "aten::add.Tensor", [](float a, float b, float alpha) { return std::fma(b, alpha, a); });
  registry.elementwise<Float32>("aten::sigmoid", [](float x) {
    return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
  });
}

}  // namespace
}  // namespace opmux::faulty

OPMUX_PLUGIN("reordered", "1.0", OPMUX_DEFAULT_PRIORITY, opmux::faulty::set_up)
