// The ops that this process knows: the built-in ones, and the plugins' own ops that were added with
// `learn_op`.
#pragma once

#include "conformance/database/op_test_info.hpp"

namespace opmux::conformance {

/// A name without a namespace is ATen's.
std::string with_namespace(const std::string& name);

/// Finds an op by its exact name. Throws if there is none.
const OpInfo& op_named(std::string_view name);

/// Throws if it is a plugin's own op whose cases cannot be read.
const OpTestInfo& test_info_of(const OpInfo& op);

void learn_op(const OpInfo& op);
void learn_own_ops(const Runtime& runtime);

/// Why the suite cannot test the op, or nothing.
std::string why_untestable(const OpInfo& op);

/// These send an own op's description from a worker to the suite's process, which loads no plugin.
std::string encode_op(const OpInfo& op);
OpInfo decode_op(const std::string& encoded);

}  // namespace opmux::conformance
