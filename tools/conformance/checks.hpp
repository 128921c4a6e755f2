// The generic tests. Each gets at an op's results in its own way, and knows no op by name.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "expectation.hpp"

namespace opmux::conformance {

/// One way to run a case. All of them are held to the same expectation.
struct Variant {
  std::string name;
  std::function<Tensors(const Runtime&, Trace&)> run;
};

/// The first is the case as it is. The others have strided inputs, or write to `out`, to a strided
/// `out`, over an input, or in place. Valid while the arguments are.
std::vector<Variant> variants_of(const OpInfo& op, const Case& call,
                                 const Expectation& expectation);

/// Runs an elementwise op on one large batch and on each of its rows, so that a fault that needs
/// threads or long loops shows. Returns what is wrong, or nothing.
std::string check_batch_against_slices(const Runtime& runtime, const Runtime& reference,
                                       const OpInfo& op, const Record& record, const Case& batch,
                                       Trace& trace);

/// The batch for that check.
Case batch_case(const OpInfo& op, const Record& record, DType dtype, std::uint64_t seed);

}  // namespace opmux::conformance
