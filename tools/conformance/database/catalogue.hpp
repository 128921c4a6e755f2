// The ops that this process knows: the built-in ones, and those of plugins that it has learnt.
#pragma once

#include "conformance/database/op_test_info.hpp"

namespace opmux::conformance {

/// By its exact name. Throws if there is none.
const OpInfo& op_named(std::string_view name);

/// Throws if a plugin's cases for it cannot be read.
const Record& record_of(const OpInfo& op);

void learn_op(const OpInfo& op);
void learn_own_ops(const Runtime& runtime);

/// Why the suite cannot test the op, or nothing.
std::string why_untestable(const OpInfo& op);

/// For a process that loads no plugin.
std::string encode_op(const OpInfo& op);
OpInfo decode_op(const std::string& encoded);

}  // namespace opmux::conformance
