// Registers a plugin's kernels, and keeps C++ exceptions on the plugin's side of the ABI.
#pragma once

#include <opmux/abi.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <memory>
#include <new>
#include <opmux/sdk/call.hpp>
#include <opmux/sdk/elementwise.hpp>
#include <opmux/sdk/own_op.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace opmux::sdk {

/// What a kernel takes, beyond contiguous tensors of the call's dtype: see OPMUX_TAKES_*.
inline constexpr std::uint32_t kTakesStrides = OPMUX_TAKES_STRIDES;
inline constexpr std::uint32_t kTakesMixedDTypes = OPMUX_TAKES_MIXED_DTYPES;
inline constexpr std::uint32_t kTakesAliasing = OPMUX_TAKES_ALIASING;
inline constexpr std::uint32_t kTakesHostNumbers = OPMUX_TAKES_HOST_NUMBERS;
inline constexpr std::uint32_t kYieldsToFusions = OPMUX_YIELDS_TO_FUSIONS;

/// Precision profiles, which a kernel declares together with what it takes: see OPMUX_PRECISION_*.
inline constexpr std::uint32_t kPrecisionTf32 = OPMUX_PRECISION_TF32;
inline constexpr std::uint32_t kPrecisionFtz = OPMUX_PRECISION_FTZ;
inline constexpr std::uint32_t kPrecisionWinograd = OPMUX_PRECISION_WINOGRAD;
inline constexpr std::uint32_t kPrecisionFastMath = OPMUX_PRECISION_FAST_MATH;

/// Thrown while registering, by a plugin that cannot work on this machine.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// All that one runtime's instance of the plugin owns.
struct Instance {
  std::vector<std::shared_ptr<const void>> kernels;
  std::vector<std::pair<std::string, std::shared_ptr<const void>>> extensions;
};

/// Call only while an exception is being handled.
[[gnu::cold]] inline opmux_status report_exception(const opmux_host& host,
                                                   opmux_context* context) noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return host.report(context, OPMUX_FAILED, "out of memory");
  } catch (const std::exception& error) {
    return host.report(context, OPMUX_FAILED, error.what());
  } catch (...) {
    return host.report(context, OPMUX_FAILED, "an exception of an unknown type");
  }
}

template <class Kernel>
opmux_status run_kernel(const opmux_call* raw) noexcept {
  try {
    const Kernel& kernel = *static_cast<const Kernel*>(raw->kernel_data);
    if constexpr (std::is_void_v<std::invoke_result_t<const Kernel&, const Call&>>) {
      kernel(Call(*raw));
      return OPMUX_OK;
    } else {
      const Status status = kernel(Call(*raw));
      return static_cast<opmux_status>(status);
    }
  } catch (...) {
    return report_exception(*raw->host, raw->context);
  }
}

/// An own op's two functions, which share one `data`.
struct Defined {
  void (*shapes)(const Shapes&);
  void (*reference)(const Call&);
  const opmux_ops_api* api;

  /// Only a shape rule is called with no outputs.
  void operator()(const Call& call) const {
    call.outputs().empty() ? shapes(Shapes(call.raw(), *api)) : reference(call);
  }
};

}  // namespace detail

class Registry {
 public:
  Registry(const opmux_host& host, opmux_context* context, List<opmux_option> options,
           detail::Instance& instance)
      : host_(host), context_(context), options_(options), instance_(instance) {}

  /// Registers `kernel`, a function of `const Call&` that returns nothing or a Status. What it
  /// captures lives as long as the runtime, and may be used by many threads at once.
  template <class Kernel>
  void add(const char* op, DTypeSet dtypes, std::uint32_t takes, Kernel kernel) {
    static_assert(std::is_invocable_v<const Kernel&, const Call&>,
                  "a kernel is a function of `const opmux::sdk::Call&`");
    const void* stored = own(new Kernel(std::move(kernel)), [](const void* pointer) {
      delete static_cast<const Kernel*>(pointer);
    });
    const opmux_kernel entry{sizeof(opmux_kernel),        takes,  op,           dtypes.bits,
                             &detail::run_kernel<Kernel>, stored, device_type_, 0};
    host_.add_kernel(context_, &entry);
  }

  /// The same, for a kernel that takes only contiguous tensors of the call's dtype.
  template <class Kernel>
  void add(const char* op, DTypeSet dtypes, Kernel kernel) {
    add(op, dtypes, 0, std::move(kernel));
  }

  /// Registers a kernel that is one functor: see `elementwise`.
  template <DTypeSet Types, class Functor>
  void elementwise(const char* op, Functor functor, std::int64_t cost = 1,
                   std::uint32_t precision = 0) {
    add(op, Types, kTakesAnything | precision,
        [functor, cost](const Call& call) { sdk::elementwise<Types>(call, functor, cost); });
  }

  /// Defines an op of the plugin's own. Then `add` its kernels.
  void define(const OwnOp& op) {
    const auto* api = static_cast<const opmux_ops_api*>(host_.find_extension(OPMUX_EXTENSION_OPS));
    require(api != nullptr, "this host does not take a plugin's own ops");
    const void* stored =
        own(new detail::Defined{op.shapes, op.reference, api},
            [](const void* pointer) { delete static_cast<const detail::Defined*>(pointer); });
    const opmux_kernel_fn run = &detail::run_kernel<detail::Defined>;
    const opmux_op entry{sizeof(opmux_op),
                         static_cast<std::uint32_t>(op.cases.size()),
                         op.schema,
                         op.dtypes.bits,
                         stored,
                         op.shapes == nullptr ? nullptr : run,
                         op.reference == nullptr ? nullptr : run,
                         op.ulps,
                         op.ulps_of_largest,
                         op.cases.data()};
    api->define(context_, &entry);
  }

  /// The kernels that are added from now on run on this OPMUX_DEVICE_*, rather than on the CPU.
  void use_device(std::int32_t device_type) { device_type_ = device_type; }

  /// Offers the host an extension's table: see <opmux/extensions.h>.
  void provide(std::string name, std::shared_ptr<const void> table) {
    instance_.extensions.emplace_back(std::move(name), std::move(table));
  }

  /// An entry of the plugin's `options` in the config. One that the plugin never asks for is an
  /// error, so that a misspelt option is not ignored.
  std::optional<std::string> option(std::string_view key) {
    known_options_.emplace_back(key);
    for (const opmux_option& entry : options_) {
      if (key == entry.key) return entry.value;
    }
    return std::nullopt;
  }

  /// `level` is an OPMUX_LOG_*.
  void log(std::int32_t level, const std::string& message) const {
    host_.log(context_, level, message.c_str());
  }

  const opmux_host& host() const { return host_; }

  /// The `create` of a plugin whose kernels `Setup` registers.
  template <void (*Setup)(Registry&)>
  static opmux_status create(const opmux_host* host, opmux_context* context,
                             const opmux_option* options, std::int64_t option_count,
                             void** instance) noexcept {
    try {
      auto owned = std::make_unique<detail::Instance>();
      Registry registry(*host, context, List<opmux_option>(options, option_count), *owned);
      Setup(registry);
      registry.reject_unknown_options();
      *instance = owned.release();
      return OPMUX_OK;
    } catch (const Unavailable& reason) {
      return host->report(context, OPMUX_UNSUPPORTED, reason.what());
    } catch (...) {
      return detail::report_exception(*host, context);
    }
  }

  static void destroy(void* instance) noexcept { delete static_cast<detail::Instance*>(instance); }

  static const void* find_extension(void* instance, const char* name) noexcept {
    for (const auto& [known, table] : static_cast<detail::Instance*>(instance)->extensions) {
      if (known == name) return table.get();
    }
    return nullptr;
  }

 private:
  // Not a template, so that hundreds of kernels share one shared_ptr instantiation.
  const void* own(const void* object, void (*deleter)(const void*)) {
    instance_.kernels.push_back(std::shared_ptr<const void>(object, deleter));
    return object;
  }

  void reject_unknown_options() const {
    std::string known;
    for (const std::string& key : known_options_) known += (known.empty() ? "" : ", ") + key;
    for (const opmux_option& entry : options_) {
      require(std::ranges::count(known_options_, entry.key) > 0, "unknown option '", entry.key,
              "'; the plugin takes ", known.empty() ? "none" : known);
    }
  }

  const opmux_host& host_;
  opmux_context* context_;
  List<opmux_option> options_;
  detail::Instance& instance_;
  std::vector<std::string> known_options_;
  std::int32_t device_type_ = OPMUX_DEVICE_CPU;
};

}  // namespace opmux::sdk

/// Makes this library a plugin. SETUP is a `void(opmux::sdk::Registry&)`, run once per runtime.
/// Use OPMUX_DEFAULT_PRIORITY unless you know better.
#define OPMUX_PLUGIN(NAME, VERSION, PRIORITY, SETUP)                                \
  extern "C" const opmux_plugin* opmux_plugin_entry(const opmux_host* /*host*/) {   \
    static constexpr opmux_plugin kPlugin{sizeof(opmux_plugin),                     \
                                          OPMUX_ABI_MAJOR,                          \
                                          OPMUX_ABI_MINOR,                          \
                                          NAME,                                     \
                                          VERSION,                                  \
                                          PRIORITY,                                 \
                                          0,                                        \
                                          &::opmux::sdk::Registry::create<SETUP>,   \
                                          &::opmux::sdk::Registry::destroy,         \
                                          &::opmux::sdk::Registry::find_extension}; \
    return &kPlugin;                                                                \
  }
