#include "plugins/host.hpp"

#include <cstdlib>
#include <exception>

#include "tensor/convert.hpp"
#include "tensor/tensor_impl.hpp"
#include "threads.hpp"

void opmux_context::free_scratch() {
  for (ScratchBlock* block = scratch.exchange(nullptr); block != nullptr;) {
    std::free(std::exchange(block, block->next));
  }
}

namespace opmux {
namespace {

const void* find_extension(const char* /*name*/) noexcept { return nullptr; }

opmux_status report(opmux_context* context, opmux_status status, const char* reason) noexcept {
  const std::string_view given = reason == nullptr ? "" : reason;
  context->reason_size = given.copy(context->reason_text.data(), context->reason_text.size());
  return status;
}

void log(opmux_context* context, std::int32_t level, const char* message) noexcept {
  if (message == nullptr || !context->log.shows(level)) return;
  try {
    context->log.write(level, text(context->plugin.name(), ": ", message));
  } catch (const std::bad_alloc&) {
    context->log.write(level, message);
  }
}

void add_kernel(opmux_context* context, const opmux_kernel* kernel) noexcept {
  if (context->registering == nullptr)
    return log(context, OPMUX_LOG_ERROR, "add_kernel outside create");
  try {
    context->registering->add_kernel(kernel);
  } catch (const std::bad_alloc&) {
    log(context, OPMUX_LOG_ERROR, "out of memory while registering a kernel");
  }
}

void lend_threads(opmux_context* context, int64_t count, int64_t grain, opmux_range_fn body,
                  void* data) noexcept {
  parallel_for(context->threads, count, grain, body, data);
}

void* scratch(opmux_context* context, int64_t bytes) noexcept {
  constexpr size_t kAlignment = 64;  // also the room for the block's link
  void* memory = nullptr;
  if (bytes < 0 ||
      posix_memalign(&memory, kAlignment, kAlignment + static_cast<size_t>(bytes)) != 0) {
    return nullptr;
  }
  auto* block = new (memory) opmux_context::ScratchBlock{nullptr};
  block->next = context->scratch.exchange(block);
  return static_cast<std::byte*>(memory) + kAlignment;
}

const opmux_tensor* size_output(opmux_context* context, int64_t index, const int64_t* sizes,
                                std::int32_t rank) noexcept {
  try {
    require(index >= 0 && index < context->specs.size() &&
                context->specs[index].shape == OutputSpec::Shape::FromData &&
                !context->sized_outputs[index].defined(),
            "output ", index, " is not waiting for its shape");
    require(rank == 0 || (rank > 0 && sizes != nullptr), "the shape is missing");
    Tensor& output = context->sized_outputs[index];
    output = allocate(IntList(sizes, rank), {}, context->specs[index].dtype);
    return output.raw();
  } catch (const std::exception& error) {
    report(context, OPMUX_FAILED, error.what());
    return nullptr;
  }
}

}  // namespace

const opmux_host kHost{
    sizeof(opmux_host), OPMUX_ABI_MAJOR, OPMUX_ABI_MINOR, find_extension, report, log,
    add_kernel,         lend_threads,    scratch,         size_output,    convert};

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
