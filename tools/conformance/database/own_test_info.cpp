#include "conformance/database/own_test_info.hpp"

#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

Accuracy accuracy_of(const OpInfo::Own& own) {
  if (own.ulps == 0 && own.ulps_of_largest == 0) return exact();
  const auto tolerance = [share = own.ulps_of_largest](const WidenedCall& call, size_t output) {
    const Tensor& result = call.results[output];
    return std::vector<double>(static_cast<size_t>(result.numel()),
                               share * largest_finite_magnitude(result));
  };
  return within(own.ulps, tolerance).any_zero_sign();
}

}  // namespace

OpTestInfo own_test_info(const OpInfo& op) {
  const OpInfo::Own own = op.own.value_or(OpInfo::Own());
  OpTestInfo test_info{op.name, accuracy_of(own), op.dtypes};
  for (const std::string& one : own.cases) {
    try {
      Samples probe(op, test_info, DType::Float32, 0);
      add_written_case(one, probe);
    } catch (const std::exception& reason) {
      throw Error(ErrorKind::Usage,
                  text(op.name, ": cannot read the case '", one, "' (", reason.what(),
                       "); write it like 'T[4, 64], int64[4]:[0, 63], eps=1e-5'"));
    }
  }
  return test_info.samples(written(own.cases));
}

}  // namespace opmux::conformance
