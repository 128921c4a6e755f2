#include "plugins/host.hpp"

#include <exception>

#include "base/threads.hpp"
#include "memory/prepared.hpp"
#include "memory/stream.hpp"
#include "tensor/convert.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// Null unless the argument is a constant.
PreparedStates* states_of(const opmux_context& context, int64_t index) {
  if (context.call == nullptr || index < 0 || index >= context.call->arg_count) return nullptr;
  const opmux_value& value = context.call->args[index];
  if (value.kind != OPMUX_VALUE_TENSOR || !TensorView(value.as.tensor).is_constant())
    return nullptr;
  return TensorImpl::of(value.as.tensor).storage->prepared;
}

PreparedStates::Key key_of(const opmux_context& context, int64_t index, const int64_t* key,
                           int64_t size) {
  return {context.kernel->serial, context.call->args[index].as.tensor,
          IntList(key, std::max<int64_t>(size, 0))};
}

const void* find_prepared(opmux_context* context, int64_t index, const int64_t* key,
                          int64_t size) noexcept {
  const PreparedStates* states = states_of(*context, index);
  return states == nullptr ? nullptr : states->find(key_of(*context, index, key, size));
}

/// The work that fills a state during a capture has not run, and may never, so no other call must
/// find that state. The graph keeps it instead. Returns false if there is no capture.
bool keep_for_capture(const opmux_context& context, void* state, void (*release)(void*)) {
  Stream* stream =
      context.device_context == nullptr ? nullptr : context.device_context->stream.get();
  const CaptureId capture = stream == nullptr ? 0 : stream->capture_id();
  if (capture == 0) return false;
  // It becomes the host's only once nothing can throw any more.
  const auto owner = std::make_shared<std::unique_ptr<void, void (*)(void*)>>(nullptr, release);
  stream->hold_for(capture, owner);
  if (release != nullptr) owner->reset(state);
  return true;
}

std::int32_t keep_prepared(opmux_context* context, int64_t index, const int64_t* key, int64_t size,
                           void* state, void (*release)(void*)) noexcept {
  PreparedStates* states = states_of(*context, index);
  try {
    if (states == nullptr) return 0;
    if (keep_for_capture(*context, state, release)) return 1;
    return states->keep(key_of(*context, index, key, size), state, release) ? 1 : 0;
  } catch (const std::exception&) {
    return 0;
  }
}

void log(opmux_context* context, std::int32_t level, const char* message) noexcept {
  if (message == nullptr || !context->log.shows(level)) return;
  try {
    context->log.write(level, text(context->plugin, ": ", message));
  } catch (const std::bad_alloc&) {
    context->log.write(level, message);
  }
}

template <class Register>
void while_registering(opmux_context* context, const Register& keep) noexcept {
  if (context->registering == nullptr)
    return log(context, OPMUX_LOG_ERROR, "a registration outside create");
  try {
    keep(*context->registering);
  } catch (const std::bad_alloc&) {
    context->lacked_memory = true;
  }
}

void add_kernel(opmux_context* context, const opmux_kernel* kernel) noexcept {
  while_registering(context, [&](Plugin& plugin) { plugin.add_kernel(kernel, *context->table); });
}

void define_op(opmux_context* context, const opmux_op* op) noexcept {
  while_registering(context,
                    [&](Plugin& plugin) { plugin.define_op(op, context->log, *context->table); });
}

opmux_status add_output(opmux_context* context, opmux_dtype dtype, const int64_t* sizes,
                        std::int32_t rank) noexcept {
  try {
    require(context->rule != nullptr, "add_output outside a shape rule");
    require(
        dtype >= 0 && dtype < std::ssize(kDTypes) && kAllTypes.contains(static_cast<DType>(dtype)),
        "an output's dtype is ", dtype);
    require(rank == 0 || (rank > 0 && rank <= kMaxRank && sizes != nullptr),
            "an output's shape is missing, or has over ", kMaxRank, " dims");
    checked_numel(IntList(sizes, rank));
    context->rule->output(static_cast<DType>(dtype), IntList(sizes, rank));
    return OPMUX_OK;
  } catch (const std::exception& error) {
    return report(context, OPMUX_FAILED, error.what());
  }
}

const void* find_extension(const char* name) noexcept {
  static constexpr opmux_prepared_api kPrepared{sizeof(opmux_prepared_api), 0, find_prepared,
                                                keep_prepared};
  static constexpr opmux_ops_api kOps{sizeof(opmux_ops_api), 0, define_op, add_output};
  const std::string_view wanted = name == nullptr ? "" : name;
  if (wanted == OPMUX_EXTENSION_PREPARED) return &kPrepared;
  return wanted == OPMUX_EXTENSION_OPS ? &kOps : nullptr;
}

void lend_threads(opmux_context* context, int64_t count, int64_t grain, opmux_range_fn body,
                  void* data) noexcept {
  parallel_for(context->device_context == nullptr ? 1 : context->device_context->threads, count,
               grain, body, data);
}

void* scratch(opmux_context* context, int64_t bytes) noexcept {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kMostBytes = int64_t{1} << 56;
  if (bytes < 0 || bytes > kMostBytes || context->device_context == nullptr) return nullptr;
  const int64_t padded = (std::max<int64_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
  const int64_t start = context->scratch_bytes.fetch_add(padded, std::memory_order_relaxed);
  if (start >= 0 && start <= std::ssize(context->scratch_room) - padded)
    return context->scratch_room.data() + start;
  try {
    auto* block = new opmux_context::ScratchBlock{
        nullptr, context->device_context->reserve(bytes, kAlignment)};
    block->next = context->scratch.exchange(block);
    return block->memory.get();
  } catch (const std::exception&) {
    context->scratch_bytes.fetch_sub(padded, std::memory_order_relaxed);
    return nullptr;
  }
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
    output =
        context->device_context->allocate(IntList(sizes, rank), {}, context->specs[index].dtype);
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

}  // namespace opmux
