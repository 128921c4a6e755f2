// Cases as text, such as "T[4, 64], int64[4]:[0, 63], eps=1e-5, dtype=T". T is the dtype under
// test.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// Throws if the text cannot be read, or has a tensor of more than `most_elements`.
Case& add_written_case(const std::string& written, Samples& samples,
                       int64_t most_elements = 1 << 24);

/// Adds each of these cases.
SampleWriter written(std::vector<std::string> cases);
/// The same, for cases that must get no special values.
SampleWriter written_finite(std::vector<std::string> cases);
/// The same, for cases that are valid only with the strides that they are written with.
SampleWriter written_in_own_layout(std::vector<std::string> cases);

/// The whole entry of an op that only combines or renames others: its valid calls, and those that
/// must fail.
inline OpTestInfo& add_brief(OpDatabase& ops, const std::string& op, Accuracy accuracy,
                             std::vector<std::string> valid = {},
                             std::vector<std::string> invalid = {}) {
  return ops.add("aten::" + op, std::move(accuracy))
      .brief()
      .samples(written(std::move(valid)))
      .errors(written(std::move(invalid)));
}

}  // namespace opmux::conformance
