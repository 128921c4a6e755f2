#include "call/kernel_call.hpp"

#include <opmux/detail/kernel_listener.hpp>

#include "call/adapt.hpp"
#include "call/enter_kernel.hpp"
#include "call/observer.hpp"
#include "call/runtime_state.hpp"
#include "call/watch.hpp"
#include "memory/stream.hpp"
#include "plugins/host.hpp"
#include "rules/operands.hpp"
#include "rules/outputs.hpp"
#include "tensor/lifetime.hpp"
#include "tensor/overlap.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

detail::KernelListener* kernel_listener = nullptr;

class KernelCall {
 public:
  KernelCall(const Context& context, Check& check, const Destination& destination, Results& results)
      : context_(context),
        runtime_(context.runtime),
        device_context_(context.device_context()),
        check_(check),
        results_(results) {
    if (!destination.given) allocate_results();
    if (!take_if_plain(destination.given ? destination.outs : targets_))
      take_generally(destination);
    if (device_context_.stream) [[unlikely]]
      take_on_device();
  }

  bool run(const Route& route, std::string& declines) {
    const Candidates candidates = route.kernels;
    const bool watched = context_.trace != nullptr || runtime_.log.shows(OPMUX_LOG_DEBUG);
    if (watched) note_start();
    if (has_nothing_to_do()) {
      if (watched) note_answer(*candidates[0], true);
      return true;
    }
    if (context_.observer != nullptr) [[unlikely]]
      context_.observer->on_checked(check_);
    if (check_.op().is_random) offset_ = runtime_.random_offset.fetch_add(1);
    const bool may_decline_slower = has_faster_choice(route, 0);
    const opmux_status status = offer(*candidates[0], may_decline_slower);
    const Kernel* taker =
        status == OPMUX_OK ? candidates[0]
                           : offer_to_others(route, may_decline_slower && status == OPMUX_SLOWER);
    if (taker == nullptr) declines = reasons_.text();
    if (taker != nullptr && watched) note_answer(*taker, false);
    return taker != nullptr;
  }

 private:
  using Candidates = List<const Kernel*>;

  /// Whether the candidate at `index` may decline as slower: something tuned must come after it.
  static bool has_faster_choice(const Route& route, size_t index) {
    for (size_t later = index + 1; later < route.kernels.size(); ++later) {
      if (!route.kernels[later]->is_last_resort) return true;
    }
    return route.has_other_tuned_parts(*route.kernels[index]);
  }

  /// Goes on once the first candidate has declined. Returns the kernel that ran, if any did.
  [[gnu::noinline]] const Kernel* offer_to_others(const Route& route, bool first_was_slower) {
    // Those that can run the call, but are only to do so if no faster one can. They come before
    // any last resort.
    constexpr size_t kMostWaiting = 16;
    std::array<const Kernel*, kMostWaiting> waiting;
    size_t waiting_count = 0;
    if (first_was_slower) waiting[waiting_count++] = route.kernels[0];
    for (size_t i = 1; i < route.kernels.size(); ++i) {
      const Kernel* kernel = route.kernels[i];
      const bool may_wait = waiting_count < kMostWaiting;
      const bool must_wait = may_wait && waiting_count > 0 && kernel->is_last_resort;
      const bool may_decline_slower = may_wait && has_faster_choice(route, i);
      const opmux_status status = must_wait ? OPMUX_SLOWER : offer(*kernel, may_decline_slower);
      if (status == OPMUX_OK) return kernel;
      if (must_wait || (status == OPMUX_SLOWER && may_decline_slower))
        waiting[waiting_count++] = kernel;
    }
    if (waiting_count > 0 && route.has_other_tuned_parts(*waiting[0])) return nullptr;
    for (size_t i = 0; i < waiting_count; ++i) {
      if (offer(*waiting[i], false) == OPMUX_OK) return waiting[i];
    }
    return nullptr;
  }

  /// The commonest call, in one pass: everything is contiguous and of the right dtype, and the one
  /// output has its shape already and is either an input or apart from them all.
  bool take_if_plain(TensorList targets) {
    if (targets.size() != 1 || check_.outputs().size() != 1 || check_.needs_casts()) return false;
    const TensorView target = targets[0].raw();
    const OutputSpec& spec = check_.outputs()[0];
    if (!target || target.raw()->flags != OPMUX_TENSOR_CONTIGUOUS ||
        spec.shape != OutputSpec::Shape::Known || target.dtype() != spec.dtype ||
        target.dtype() != spec.kernel_dtype || target.sizes() != spec.sizes) {
      return false;
    }
    const ByteRange range = byte_range(target);
    std::uint32_t demands = check_.broadcasts_any() ? std::uint32_t{OPMUX_TAKES_STRIDES} : 0;
    for (std::uint32_t mask = check_.op().tensor_mask; mask != 0; mask &= mask - 1) {
      const opmux_value& value = check_.values()[std::countr_zero(mask)];
      if (value.kind == OPMUX_VALUE_NONE) continue;
      if (value.kind != OPMUX_VALUE_TENSOR ||
          (value.as.tensor->flags & ~(kReadOnly | kIsTemporary | OPMUX_TENSOR_CONSTANT)) !=
              OPMUX_TENSOR_CONTIGUOUS)
        return false;
      if (!range.intersects(byte_range(value.as.tensor))) continue;
      if (value.as.tensor != target.raw()) return false;
      demands |= OPMUX_TAKES_ALIASING;
    }
    targets_ = targets;
    demands_ = demands;
    aliased_ = (demands & OPMUX_TAKES_ALIASING) != 0;
    return true;
  }

  [[gnu::noinline]] void take_generally(const Destination& destination) {
    if (destination.given) {
      targets_ = fit_outs(check_.op(), check_.outputs(), destination, results_);
      bool unknown = false;
      aliased_ = !context_.dry_run && check_overlap(check_, check_.values(), targets_, unknown);
      if (aliased_) demands_ = unknown ? kAlwaysAdapted : std::uint32_t{OPMUX_TAKES_ALIASING};
      if (unknown) takes_mask_ = ~std::uint32_t{OPMUX_TAKES_ALIASING};
    }
    demands_ |= demands_of(check_, targets_);
    if ((demands_ & kNeedsNewerDType) != 0) find_newer_dtypes();
  }

  [[gnu::noinline]] void find_newer_dtypes() {
    const OpDef& op = check_.op();
    DTypeSet used;
    for_each_tensor(check_.values(), op.tensor_mask,
                    [&](int, TensorView tensor) { used = used | tensor.dtype(); });
    for (const OutputSpec& spec : check_.outputs()) used = used | spec.dtype;
    newer_dtypes_ = used - kAllTypes;
    demands_ &= ~kNeedsNewerDType;
    if (op.kind == OpKind::Kernel && !(newer_dtypes_ - op.dtypes).empty())
      raise(ErrorKind::UnsupportedDType, "does not take ", newer_dtypes_, "; it takes ", op.dtypes);
  }

  [[gnu::noinline]] void take_on_device() {
    stream_ = device_context_.stream->handle();
    if (!context_.dry_run) device_context_.stream->note_thread();
    for_each_tensor(check_.values(), check_.op().tensor_mask, [&](int, TensorView tensor) {
      if (tensor.is_on_cpu()) demands_ |= OPMUX_TAKES_HOST_NUMBERS;
    });
  }

  [[gnu::noinline]] void allocate_results() {
    for (const OutputSpec& spec : check_.outputs()) {
      require(!context_.dry_run || spec.shape != OutputSpec::Shape::FromData,
              "the result's shape depends on the data");
      if (spec.shape != OutputSpec::Shape::Known) {
        results_.push_back({});
      } else if (context_.dry_run) {
        results_.push_back(placeholder(spec.sizes, spec.strides, spec.dtype));
      } else {
        results_.push_back(device_context_.allocate(spec.sizes, spec.strides, spec.dtype));
      }
    }
    targets_ = results_.list();
  }

  bool has_nothing_to_do() const {
    for (const Tensor& target : targets_) {
      if (target.defined() && target.numel() > 0) return false;
    }
    return !check_.has_output_from_data() && !check_.runs_when_empty();
  }

  opmux_status offer(const Kernel& kernel, bool may_decline_slower) {
    if (!(newer_dtypes_ - kernel.registered_dtypes).empty()) [[unlikely]] {
      note_refusal(kernel, OPMUX_UNSUPPORTED, "it has not registered one of the call's dtypes");
      return OPMUX_UNSUPPORTED;
    }
    if (context_.watch != nullptr) [[unlikely]]
      announce_offer(*context_.watch, check_.dtype(), kernel.plugin->name());
    opmux_context callback(kernel.plugin->name(), runtime_.log);
    const opmux_status status =
        (demands_ & ~kernel.takes) == 0
            ? invoke(kernel, callback, check_.values(), views_of(targets_), may_decline_slower)
            : invoke_adapted(kernel, callback, may_decline_slower);
    if (status == OPMUX_OK) [[likely]] {
      if (check_.has_output_from_data()) collect_sized_outputs(kernel);
    } else {
      note_refusal(kernel, status, callback.reason());
    }
    return status;
  }

  opmux_status invoke(const Kernel& kernel, opmux_context& callback, const opmux_value* args,
                      TensorViews outputs, bool may_decline_slower) {
    if (check_.has_output_from_data()) {
      callback.specs = check_.outputs();
      callback.sized_outputs = results_.begin();
    }
    const opmux_call call{sizeof(opmux_call),
                          may_decline_slower ? std::uint32_t{OPMUX_CALL_MAY_DECLINE_SLOWER} : 0U,
                          &kHost,
                          &callback,
                          kernel.plugin->instance.get(),
                          kernel.data,
                          args,
                          check_.arg_count(),
                          outputs.data(),
                          outputs.size(),
                          static_cast<opmux_dtype>(kernel.dtype),
                          device_context_.threads,
                          device_context_.device,
                          stream_,
                          runtime_.seed,
                          offset_};
    if (kernel_listener != nullptr) [[unlikely]]
      kernel_listener->before_kernel(kernel.plugin->name(), check_.op().name(), call);
    if (context_.observer != nullptr) [[unlikely]]
      return enter_observed(kernel, call);
    return enter_kernel(kernel, call, device_context_);
  }

  [[gnu::noinline]] opmux_status enter_observed(const Kernel& kernel, const opmux_call& call) {
    // A Python kernel may keep its arrays, so its node must not be bound to a program's arena.
    if (kernel.plugin->python) context_.observer->on_read();
    // What a kernel does through another runtime is its own affair, and it will do it again.
    const ObserverScope suspended(nullptr);
    const opmux_status status = enter_kernel(kernel, call, device_context_);
    if (status == OPMUX_OK)
      context_.observer->on_kernel(check_.op(), kernel, call, call.context->scratch_bytes);
    return status;
  }

  /// Runs core's copies for a kernel. A watcher is told of their time apart from the kernel's.
  template <class Copy>
  void run_copies(const Copy& copy) const {
    if (context_.watch == nullptr) return copy();
    if (device_context_.stream) device_context_.stream->synchronize();
    const auto start = std::chrono::steady_clock::now();
    copy();
    if (device_context_.stream) device_context_.stream->synchronize();
    context_.watch->copy_duration += std::chrono::steady_clock::now() - start;
  }

  [[gnu::noinline]] opmux_status invoke_adapted(const Kernel& kernel, opmux_context& callback,
                                                bool may_decline_slower) {
    // A 16-bit kernel cannot be given a float32 operand unless it takes mixed dtypes.
    const bool widen = check_.has_wide_operand() && (kernel.takes & OPMUX_TAKES_MIXED_DTYPES) == 0;
    const Kernel* used =
        widen ? kernel.plugin->kernel_for(check_.op(), DType::Float32, device_context_.device.type)
              : &kernel;
    if (used == nullptr) {
      return kHost.report(&callback, OPMUX_UNSUPPORTED,
                          "a scalar needs float32's precision, and there is no float32 kernel");
    }
    AdaptedCall adapted(check_, used->takes & takes_mask_, widen, device_context_);
    run_copies([&] { adapted.start(targets_, aliased_); });
    const opmux_status status =
        invoke(*used, callback, adapted.args(), adapted.outputs(), may_decline_slower);
    if (status != OPMUX_OK) return status;
    run_copies([&] { adapted.finish(); });
    if (context_.trace != nullptr) context_.trace->back().precision = used->precision;
    return status;
  }

  [[gnu::noinline]] void collect_sized_outputs(const Kernel& kernel) {
    for (int64_t i = 0; i < results_.size(); ++i) {
      const OutputSpec& spec = check_.outputs()[i];
      if (spec.shape == OutputSpec::Shape::FromData && !results_[i].defined()) {
        raise(ErrorKind::KernelFailed, kernel.plugin->name(), " did not size output ", i);
      }
      if (spec.column_major && results_[i].rank() == 2 && results_[i].numel() > 0) {
        const Tensor rows = results_[i];
        results_[i] = device_context_.allocate(rows.sizes(), {1, rows.sizes()[0]}, rows.dtype());
        device_context_.copy(results_[i].raw(), rows.raw());
      }
    }
  }

  [[gnu::noinline]] void note_start() const {
    if (context_.trace != nullptr)
      context_.trace->push_back({check_.op().name(), check_.dtype(), {}, false, {}});
  }

  [[gnu::noinline]] void note_answer(const Kernel& kernel, bool empty) const {
    if (context_.trace != nullptr) {
      Step& step = context_.trace->back();
      step.plugin = kernel.plugin->name();
      step.empty = empty;
      // An adapted call may have gone to the plugin's float32 kernel, whose profiles it has noted.
      if (!empty) step.precision = step.precision | kernel.precision;
    }
    if (runtime_.log.shows(OPMUX_LOG_DEBUG)) {
      runtime_.log.write(OPMUX_LOG_DEBUG,
                         text(check_.op().name(), " ", check_.dtype(), " -> ",
                              kernel.plugin->name(), empty ? " (empty, so core answered)" : ""));
    }
  }

  /// Throws if the kernel failed rather than declined.
  [[gnu::noinline]] void note_refusal(const Kernel& kernel, opmux_status status,
                                      std::string_view reason) {
    const std::string& plugin = kernel.plugin->name();
    require_declined(kernel, status, reason);
    if (context_.observer != nullptr) context_.observer->on_declined();
    for (int64_t i = 0; check_.has_output_from_data() && i < results_.size(); ++i) {
      if (check_.outputs()[i].shape == OutputSpec::Shape::FromData) results_[i] = Tensor();
    }
    const std::string_view how = status == OPMUX_SLOWER ? "slower: " : "unsupported: ";
    if (context_.trace != nullptr)
      context_.trace->back().declines.push_back({plugin, text(how, reason)});
    reasons_.add({"; ", plugin, ": ", how, reason});
    const bool first = kernel.declines.fetch_add(1, std::memory_order_relaxed) == 0;
    const int level = first ? OPMUX_LOG_INFO : OPMUX_LOG_DEBUG;
    if (runtime_.log.shows(level)) {
      runtime_.log.write(level, text(check_.op().name(), " ", check_.dtype(), ": ", plugin,
                                     " declined, ", how, reason));
    }
  }

  /// Why the candidates declined. It is kept without allocating, since a later candidate usually
  /// takes the call and nobody reads it.
  class Reasons {
   public:
    void add(std::initializer_list<std::string_view> pieces) {
      for (const std::string_view piece : pieces)
        size_ += piece.copy(text_.data() + size_, text_.size() - size_);
    }
    std::string_view text() const { return {text_.data(), size_}; }

   private:
    size_t size_ = 0;
    std::array<char, 2048> text_;
  };

  const Context& context_;
  const RuntimeState& runtime_;
  const DeviceContext& device_context_;
  Check& check_;
  Results& results_;
  TensorList targets_;
  std::uint32_t demands_ = 0;
  DTypeSet newer_dtypes_;  ///< those of the call that are not in kAllTypes
  std::uint32_t takes_mask_ = ~0U;
  std::uint64_t offset_ = 0;
  void* stream_ = nullptr;
  bool aliased_ = false;
  Reasons reasons_;
};

/// Where a shape depends on the data, the outs can be fitted only afterwards.
[[gnu::noinline]] bool run_then_deliver(const Context& context, Check& check, const Route& route,
                                        const Destination& destination, std::string& declines) {
  Results fresh;
  if (!run_kernel(context, check, route, {}, fresh, declines)) return false;
  deliver(check, check.values(), fresh.list(), destination, context.device_context(),
          context.dry_run);
  return true;
}

}  // namespace

void detail::listen_to_kernels(KernelListener* listener) { kernel_listener = listener; }

[[gnu::flatten]] bool run_kernel(const Context& context, Check& check, const Route& route,
                                 const Destination& destination, Results& results,
                                 std::string& declines) {
  if (destination.given && check.has_output_from_data()) {
    return run_then_deliver(context, check, route, destination, declines);
  }
  KernelCall call(context, check, destination, results);
  const bool ran = context.dry_run || call.run(route, declines);
  if (results.size() > 0 && (destination.given || !ran)) {
    if (ran && !context.dry_run) commit_outs(destination, results);
    results.clear();
  }
  return ran;
}

}  // namespace opmux
