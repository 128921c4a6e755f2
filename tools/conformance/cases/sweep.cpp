// Every value of a dtype, through a unary op.
#include <algorithm>

#include "conformance/cases/plan.hpp"
#include "conformance/cases/samples.hpp"
#include "conformance/cases/value_patterns.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

/// Small enough that a case and its float64 copies stay in the cache.
constexpr int64_t kValuesInCase = 1 << 14;
constexpr int64_t kValuesInPart = 1 << 24;

int64_t value_count(DType dtype) { return int64_t{1} << (8 * item_size(dtype)); }

}  // namespace

int64_t sweep_parts(const OpInfo& op, const Job& job) {
  const auto operands = std::ranges::count_if(op.arguments, [](const OpInfo::Argument& argument) {
    return argument.type.starts_with("Tensor");
  });
  const bool is_swept = item_size(job.dtype) == 2 || job.dtype == DType::Float32;
  if (!op.elementwise || op.random || operands != 1 || !job.is_own_kernel || !is_swept) return 0;
  return (value_count(job.dtype) + kValuesInPart - 1) / kValuesInPart;
}

Plan plan_sweep(const OpInfo& op, const Job& job) {
  const OpTestInfo& test_info = test_info_of(op);
  const int64_t begin = job.sweep_part * kValuesInPart;
  Plan plan;
  for (int64_t first = begin; first < std::min(begin + kValuesInPart, value_count(job.dtype));
       first += kValuesInCase) {
    plan.push_back(
        {[&op, &test_info, first, dtype = job.dtype] {
           const Tensor values = bit_patterns(dtype, first, kValuesInCase);
           return Samples(op, test_info, dtype, 0).call_on({values}, test_info.keywords_of(dtype));
         },
         kPlain});
  }
  return plan;
}

}  // namespace opmux::conformance
