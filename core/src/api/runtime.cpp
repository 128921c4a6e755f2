#include <exception>
#include <opmux/runtime.hpp>
#include <optional>

#include "call/dispatch.hpp"
#include "call/runtime_state.hpp"
#include "memory/stream.hpp"
#include "plugins/library.hpp"
#include "plugins/loader.hpp"
#include "rules/bind.hpp"
#include "support/fork.hpp"

namespace opmux {
namespace {

/// Binds to the first overload that fits. If none does, the first one's complaint is thrown.
BoundCall& bind_first(std::optional<BoundCall>& call, const OpTable& table, std::string_view name,
                      const Values& args, const Keywords& keywords) {
  std::exception_ptr complaint;
  const auto fits = [&](const OpForm& form) {
    try {
      with_errors_named(form.op->name(), [&] { call.emplace(form, args, keywords); });
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::OutOfMemory) throw;
      if (!complaint) complaint = std::current_exception();
    }
    return call.has_value();
  };
  // Most calls give an exact name, and are spared the search for overloads.
  const OpForm* exact = table.find(name);
  // 0 and 1 can stand for bools, but `var(x, 1)` names a dim, and does not ask for `unbiased`.
  const auto keeps_integers = [&](const OpForm& form) {
    const std::vector<Parameter>& parameters = form.op->schema.parameters;
    for (size_t i = 0; i < std::min(args.size(), parameters.size()); ++i) {
      const auto* number = args[i].get_if<Scalar>();
      if (parameters[i].type == ArgType::Bool && number != nullptr && !number->is_bool())
        return false;
    }
    return true;
  };
  if (exact == nullptr || !keeps_integers(*exact) || !fits(*exact)) {
    std::vector<OpForm> forms = table.resolve(name);
    std::ranges::stable_partition(forms, keeps_integers);
    for (const OpForm& form : forms) {
      if (fits(form)) break;
    }
  }
  if (!call) std::rethrow_exception(complaint);
  return *call;
}

Stream& stream_on(const RuntimeState& state, Device device) {
  const DeviceContext& device_context = state.context_for(device);
  if (!device_context.stream) raise(ErrorKind::Usage, "the cpu has no streams");
  return *device_context.stream;
}

}  // namespace

Runtime::Runtime() : Runtime(Options()) {}

Runtime::Runtime(const Options& options) try { start({options}); } catch (const std::bad_alloc&) {
  rethrow_as_error("cannot start the runtime");
}

void Runtime::start(const detail::ToolOptions& options) {
  try {
    {
      // These are made on first use, and a child would wait for ever for one that was half made.
      const auto held = hold_off_forks();
      OpTable::builtin();
      installed_plugin_folder();
    }
    state_ = std::make_shared<RuntimeState>();
    const Settings settings = resolve_settings(options);
    state_->host_fallback = settings.config.host_fallback;
    state_->subgraph_cache = settings.config.subgraph_cache;
    state_->seed = options.seed;
    load_plugins(settings, state_->log, state_->ops, state_->plugins);
    state_->set_up_devices(settings, options.allocator);
  } catch (const Error&) {
    throw;
  } catch (...) {
    rethrow_as_error("cannot start the runtime");
  }
}

Runtime::Runtime(Runtime&& other) noexcept = default;
Runtime& Runtime::operator=(Runtime&& other) noexcept = default;
Runtime::~Runtime() = default;

Values Runtime::call(std::string_view op, const Values& args, const Keywords& keywords,
                     Trace* trace) const try {
  std::optional<BoundCall> bound;
  BoundCall& call = bind_first(bound, state_->ops, op, args, keywords);
  const Destination destination = call.destination();
  Results results;
  dispatch({*state_, trace}, call.op(), call.values(), destination, results);
  if (results.number) return {*results.number};
  const TensorList tensors = destination.given ? destination.outs : results.list();
  if (call.op().schema.returns_list()) return {Tensors(tensors.begin(), tensors.end())};
  return {tensors.begin(), tensors.end()};
} catch (const std::bad_alloc&) {
  rethrow_as_error(op);
}

void Runtime::require_device(std::string_view name) const {
  state_->context_for(parse_device(name));
}

void Runtime::synchronize() const {
  for (const DeviceContext& device_context : state_->devices) {
    if (!device_context.stream->is_lost_to_fork()) device_context.stream->synchronize();
  }
}

void* Runtime::stream(Device device) const { return stream_on(*state_, device).handle(); }

void Runtime::use_stream(Device device, std::optional<void*> stream) {
  stream_on(*state_, device).switch_to(stream);
}

int Runtime::threads() const { return state_->cpu.threads; }

void Runtime::seed(std::uint64_t seed) {
  state_->seed = seed;
  state_->random_offset = 0;
}

std::string_view version() { return OPMUX_VERSION; }

}  // namespace opmux
