// Softmax along one dim.
#include <algorithm>
#include <limits>

#include "rows.hpp"

namespace opmux::portable {
namespace {

/// _softmax and _log_softmax have the same arguments.
void softmax(const Call& call, bool logarithmic) {
  const schema::_softmax args{call};
  const TensorView self = args.self;
  const TensorView result = call.output();
  const int64_t dim = args.dim;
  const Reader<double> x(self);
  const Writer<double> out(result);
  const auto across = walk_across<2>({self, result}, {dim});
  const RowScheduler rows(call, across.count(), self.size(dim), kLibmCost);
  rows.for_each(across, [&](auto at) {
    const auto element = [&](int64_t i) { return x[at[0] + (i * self.stride(dim))]; };
    const auto largest = rows.fold<double>(
        [&](int64_t begin, int64_t end) {
          double so_far = -std::numeric_limits<double>::infinity();
          for (int64_t i = begin; i < end; ++i) so_far = std::max(so_far, element(i));
          return so_far;
        },
        std::ranges::max);
    const auto total = rows.sum<double>([&](int64_t begin, int64_t end, const auto& add) {
      for (int64_t i = begin; i < end; ++i) add(std::exp(element(i) - largest));
    });
    const double log_total = std::log(total);
    rows.for_each_chunk([&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const double shifted = element(i) - largest;
        out.set(at[1] + (i * result.stride(dim)),
                logarithmic ? shifted - log_total : std::exp(shifted) / total);
      }
    });
  });
}

}  // namespace

void register_softmax(Registry& registry) {
  registry.add("aten::_softmax", kFloats, kTakesStrides,
               [](const Call& call) { softmax(call, false); });
  registry.add("aten::_log_softmax", kFloats, kTakesStrides,
               [](const Call& call) { softmax(call, true); });
}

}  // namespace opmux::portable
