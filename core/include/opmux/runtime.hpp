// A set of loaded plugins, and the routes to them.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <opmux/error.hpp>
#include <opmux/reports.hpp>
#include <opmux/tensor.hpp>
#include <opmux/value.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opmux {

/// Gives CPU memory, on any thread, or null. It is in use until the pointer's last copy is gone.
using Allocator = std::function<std::shared_ptr<void>(std::int64_t bytes, std::int64_t alignment)>;

/// What is set here beats the environment, which beats the config file.
struct Options {
  /// A TOML file. Default: OPMUX_CONFIG, else none. An empty path means none.
  std::optional<std::string> config;
  /// Plugin files to load, ahead of those that are searched for. One that does not load is an
  /// error.
  std::vector<std::string> load;
  /// Only these plugins, in this order, whatever the config's priorities and routes say.
  /// Default: OPMUX_BACKENDS, else all.
  std::vector<std::string> backends;
  /// Default (0): OPMUX_THREADS, else the config's, else OpenMP's, within the CPU quota.
  int threads = 0;
  /// For random ops.
  std::uint64_t seed = 0;
  /// For results, copies and kernels' scratch. Default: the heap, with large blocks kept for reuse.
  Allocator allocator{};
  /// More folders to search, after the config's and OPMUX_PLUGIN_PATH.
  std::vector<std::string> plugin_dirs{};
};

struct RuntimeState;

namespace detail {
struct ToolOptions;
}

/// Several can live in one process, and each is safe to call from many threads. Tensors may outlive
/// it. Every failure is an opmux::Error.
class OPMUX_API Runtime {
 public:
  Runtime();
  explicit Runtime(const Options& options);
  /// For opmux's own use. A template, so that a braced list always means Options.
  template <std::same_as<detail::ToolOptions> ToolOptions>
  explicit Runtime(const ToolOptions& options) {
    start(options);
  }
  Runtime(Runtime&& other) noexcept;
  Runtime& operator=(Runtime&& other) noexcept;
  ~Runtime();

  /// Calls an op by any of its names; <opmux/ops.hpp> has the faster, typed calls. There is one
  /// value for each of the schema's results. `out`, or ATen's names for the outputs, may be among
  /// the keywords. A name without an overload picks the first one that the arguments fit.
  Values call(std::string_view op, const Values& args, const Keywords& keywords = {},
              Trace* trace = nullptr) const;

  /// Every file that was found, the loaded plugins first and best first.
  std::vector<PluginInfo> plugins() const;

  /// The ops that a glob matches, as it would in a config's route.
  std::vector<OpInfo> ops(std::string_view glob = "*") const;

  /// The op with this name, or with a form of this name.
  OpInfo op(std::string_view name) const;

  /// Who gets a call on tensors of `dtype`, of which the largest has `elements` elements.
  Explanation explain(std::string_view name, DType dtype, std::int64_t elements = 1,
                      Device device = kCpu) const;

  /// Throws unless tensors can live on the device, such as "cpu".
  void require_device(std::string_view name) const;

  /// Waits for all work on devices. Throws what their kernels found wrong, naming the op.
  void synchronize() const;

  /// The stream that calls on a device are queued on, such as a cudaStream_t.
  void* stream(Device device) const;

  /// Queues later calls on the caller's stream, behind the earlier ones; with none, on the
  /// runtime's own again. The stream must live until then. Not while another thread calls on that
  /// device.
  void use_stream(Device device, std::optional<void*> stream);

  std::vector<Fallback> fallbacks() const;

  int threads() const;

  /// Restarts the random numbers.
  void seed(std::uint64_t seed);

  /// For opmux's own use.
  const RuntimeState& state() const { return *state_; }

 private:
  friend class Program;

  void start(const detail::ToolOptions& options);

  std::shared_ptr<RuntimeState> state_;
};

/// The library's version, such as "0.1.0".
OPMUX_API std::string_view version();

}  // namespace opmux
