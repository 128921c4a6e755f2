#include "base/callback_context.hpp"

#include <exception>
#include <utility>

void opmux_context::free_scratch() {
  for (ScratchBlock* block = scratch.exchange(nullptr); block != nullptr;) {
    delete std::exchange(block, block->next);
  }
}

namespace opmux {

opmux_status report(opmux_context* context, opmux_status status, const char* reason) noexcept {
  const std::string_view given = reason == nullptr ? "" : reason;
  context->reason_size = given.copy(context->reason_text.data(), context->reason_text.size());
  return status;
}

opmux_status report_escaped_exception(opmux_context& context) {
  try {
    throw;
  } catch (const std::exception& error) {
    return report(&context, OPMUX_FAILED, error.what());
  } catch (...) {
    return report(&context, OPMUX_FAILED, "an exception of an unknown type");
  }
}

}  // namespace opmux
