// Lets opmux's own tools hand graphs to a backend. Not for direct use.
#pragma once

#include <memory>
#include <opmux/runtime.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opmux::detail {

/// How the reason for a decline starts where a backend claimed a single call, and then did not
/// compile it.
inline constexpr std::string_view kBrokenClaim = "broken claim: ";

/// Calls of pure ops, in order. An argument that is the very same tensor as one of `inputs`, or as
/// the result of an earlier call, stands for that. Any other tensor is a constant.
struct CallGraph {
  struct Call {
    std::string node;
    std::string module;
    std::string op;
    Keywords arguments;
    Tensors results;  ///< only which tensors they are counts
  };

  Tensors inputs;
  std::vector<Call> calls;
  Tensors outputs;  ///< among the calls' results
};

/// The profiles that the plugin declares for its graphs. Empty if it takes none on the device.
OPMUX_API std::optional<Precision> graph_precision(const Runtime& runtime, std::string_view plugin,
                                                   Device device);

/// The ops that the plugin's graphs list in this dtype, and whose single calls go to its kernels.
OPMUX_API std::vector<std::string> graph_ops_with_kernels(const Runtime& runtime,
                                                          std::string_view plugin, Device device,
                                                          DType dtype);

/// Empty if the plugin claims every call. It compiles nothing. Throws a KernelFailed error if the
/// plugin fails to answer.
OPMUX_API std::string why_unclaimed(const Runtime& runtime, std::string_view plugin, Device device,
                                    const CallGraph& graph);

/// A graph as one plugin has compiled it. The runtime must outlive it.
class OPMUX_API CompiledCalls {
 public:
  /// Throws a NoKernel error if the plugin does not claim every call, a Declined one if it then
  /// declines to compile them, and a KernelFailed one if it fails to.
  CompiledCalls(const Runtime& runtime, std::string_view plugin, Device device,
                const CallGraph& graph);

  /// The inputs are on the device, and like those of the graph.
  Tensors run(const Tensors& inputs) const;

  /// The same graph, saved and restored; or compiled again, if the plugin cannot save.
  CompiledCalls remade() const;

  /// What is already compiled, if the plugin says that it fits the same calls on other inputs.
  std::optional<CompiledCalls> fitted_to(const CallGraph& resized) const;

 private:
  struct State;

  explicit CompiledCalls(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace opmux::detail
