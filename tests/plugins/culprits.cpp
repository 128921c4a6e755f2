// Wrong kernels beside right ones, to test which of them the suite blames. Some go wrong only at
// sizes that none of the suite's own cases has, so that only a model's calls show them.
#include <csignal>
#include <vector>

#include "faulty/faulty.hpp"

namespace opmux::faulty {
namespace {

template <class T>
auto sum_plus(double extra) {
  return [=](const Call& call) {
    if (call.output().dtype() != call.dtype()) return call.unsupported("another dtype");
    std::vector<double> sums(static_cast<std::size_t>(count_of(call)), extra);
    for_each_term<T>(call,
                     [&](int64_t i, T x) { sums[static_cast<std::size_t>(i)] += cast<double>(x); });
    std::ranges::transform(sums, call.output().data<T>(), [](double sum) { return cast<T>(sum); });
    return Status::Ok;
  };
}

/// An online softmax that does not rescale its sum when a later block has a higher maximum.
void softmax_without_rescaling(const Call& call) {
  constexpr int64_t kBlock = 16;
  const auto* x = call.tensor(0).data<float>();
  for_each_row(call.tensor(0), call.integer(1),
               [&](int64_t first, int64_t length, int64_t step, int64_t) {
                 const auto at = [&](int64_t i) { return double{x[first + (i * step)]}; };
                 double highest = -HUGE_VAL;
                 double sum = 0;
                 for (int64_t start = 0; start < length; start += kBlock) {
                   const int64_t end = std::min(start + kBlock, length);
                   for (int64_t i = start; i < end; ++i) highest = std::max(highest, at(i));
                   for (int64_t i = start; i < end; ++i) sum += std::exp(at(i) - highest);
                 }
                 for (int64_t i = 0; i < length; ++i)
                   call.output().data<float>()[first + (i * step)] =
                       static_cast<float>(std::exp(at(i) - highest) / sum);
               });
}

constexpr int64_t kOddWidth = 1019;

bool has_odd_width(const Call& call) { return call.tensor(0).size(-1) == kOddWidth; }

void set_up(Registry& registry) {
  registry.add("aten::sum.dim_IntList", Float32, sum_plus<float>(0));
  registry.add("aten::sum.dim_IntList", Float16, sum_plus<Half>(1));
  registry.add("aten::_softmax", Float32, softmax_without_rescaling);
  // `frac` is made of these two.
  registry.elementwise<Float32>("aten::trunc", [](float x) { return std::floor(x); });
  registry.elementwise<Float32>(
      "aten::sub.Tensor", [](float a, float b, float alpha) { return std::fma(-b, alpha, a); });
  registry.add("aten::le.Tensor", Int32, binary<int, bool>(std::less<>()));

  registry.add("aten::neg", Float32, [](const Call& call) {
    map_first<float>(call, count_of(call), std::negate<>());
    if (has_odd_width(call)) call.output().data<float>()[count_of(call) - 1] += 1;
  });
  // It reads one element too many, which changes no result.
  registry.add("aten::abs", Float32, [](const Call& call) {
    map_first<float>(call, count_of(call), [](float x) { return std::abs(x); });
    if (has_odd_width(call)) {
      [[maybe_unused]] const volatile float next = call.tensor(0).data<float>()[count_of(call)];
    }
  });
  registry.add("aten::ceil", Float32, [](const Call& call) {
    if (has_odd_width(call)) std::raise(SIGSEGV);
    map_first<float>(call, count_of(call), [](float x) { return std::ceil(x); });
  });
}

}  // namespace
}  // namespace opmux::faulty

OPMUX_PLUGIN("culprits", "2.7 <rc>", OPMUX_DEFAULT_PRIORITY, opmux::faulty::set_up)
