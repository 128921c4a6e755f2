// A model that `torch.export.save` wrote, planned for one runtime and one device.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <opmux/runtime.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace opmux {

namespace detail {
struct GraphWithWeights;
struct Partition;
struct SubgraphRun;
}  // namespace detail

/// One node of the planned graph, once it has run. A fused node has the name of the last node that
/// it replaced, whose results it gives.
struct NodeRun {
  std::string node;
  std::string module;  ///< such as "encoder.layer.0.output.dense"; empty for the model itself
  std::string op;
  Values results;
  std::chrono::steady_clock::time_point start;
  std::chrono::nanoseconds duration{};  ///< with the time spent in `on_kernel`
};

/// One call that a plugin answered on behalf of a node.
struct KernelRun {
  std::string node;
  std::string module;
  Step step;
  /// With these, `Runtime::call(step.op, {}, arguments)` repeats the call. They are as they were
  /// before it, but for a device, which is None.
  Keywords arguments;
  Tensors results;
  bool through_host = false;
  std::chrono::steady_clock::time_point start;
  std::chrono::nanoseconds duration{};
  /// The part of `duration` in which core copied or cast tensors for the kernel.
  std::chrono::nanoseconds copy_duration{};
  /// The arguments that the op's schema lets it write to, such as a norm's running statistics, as
  /// they are after the call.
  Tensors changed_arguments{};
};

/// Each may be empty. With one of the first two, a device is waited for after each kernel. Later
/// nodes may overwrite the tensors, so copy what you keep. With `on_kernel`, a subgraph's nodes run
/// one by one, so that it sees each call.
struct Watcher {
  std::function<void(const NodeRun&)> on_node{};
  std::function<void(const KernelRun&)> on_kernel{};
  /// Asked before each node, and while the run waits for its turn. True ends the run with an
  /// Interrupted error.
  std::function<bool()> should_stop{};
  /// Only together with `on_kernel`. Sees each call just before `step.plugin` is offered it, with
  /// no results or times yet, so that a kernel that never returns can be named.
  std::function<void(const KernelRun&)> before_kernel{};
  /// These two are for opmux's own use. With them, subgraphs run whole.
  std::function<void(const detail::SubgraphRun&)> on_subgraph{};
  std::function<void(const detail::SubgraphRun&)> before_subgraph{};
};

struct ProgramOptions {
  Device device = kCpu;
  /// False runs the graph as it was saved, node by node.
  bool optimize = true;
  /// Sees the nodes that run once, while loading, because their inputs are constant.
  Watcher watcher{};
  /// Which of an archive's programs to load. Default: the only one, or the one called "model".
  std::string name{};
};

/// In a shape: a size that may differ from run to run.
inline constexpr std::int64_t kDynamicSize = -1;

/// One input or output of a program.
struct ValueSpec {
  std::string name;
  /// Of a number: Bool, Int64, Float64 or Complex128. Empty if it is neither tensor nor number.
  std::optional<DType> dtype{};
  std::optional<Ints> shape{};   ///< empty unless it is a tensor
  std::optional<Value> value{};  ///< if the export fixed it, as it does a flag or a None
};

struct ProgramState;

/// Safe to run from many threads; those that share one with state take turns. It keeps the
/// runtime's plugins alive. Once loaded, it does not depend on its file.
class OPMUX_API Program {
 public:
  /// Throws a File error for a bad file, and one NoKernel error that names all that is lacking.
  Program(const Runtime& runtime, const std::string& file, const ProgramOptions& options = {});
  /// From the bytes of such a file, which it does not need afterwards.
  Program(const Runtime& runtime, std::span<const std::byte> bytes,
          const ProgramOptions& options = {});
  /// For opmux's own use.
  Program(const Runtime& runtime, const detail::GraphWithWeights& graph,
          const ProgramOptions& options = {});
  Program(Program&& other) noexcept;
  Program& operator=(Program&& other) noexcept;
  ~Program();

  /// Every program of an archive, by its name. Equal weights are held once. A buffer that one of
  /// them updates is shared by all that have a buffer of that name, and they take turns. It is a
  /// File error if such a buffer was not saved alike in each.
  static std::map<std::string, Program> load_all(const Runtime& runtime, const std::string& file,
                                                 const ProgramOptions& options = {});
  static std::map<std::string, Program> load_all(const Runtime& runtime,
                                                 std::span<const std::byte> bytes,
                                                 const ProgramOptions& options = {});

  /// Inputs and outputs are flat, in the order in which PyTorch flattens them. Inputs may be on any
  /// device and in any layout, and outputs are on the program's device. An input that the export
  /// fixed, such as a flag, may be left out. Inputs that do not fit are a Usage error.
  /// After a run that began and failed, a program with state refuses to run until `reset`.
  Values run(const Values& inputs, const Keywords& named = {}, const Watcher& watcher = {}) const;

  /// Puts the buffers that the model updates back as they were saved, and with them all those of
  /// the programs that share one.
  void reset() const;

  /// Another program on the same weights and plan, with the buffers that the model updates as they
  /// were saved. It shares those with no other program.
  Program instance() const;

  const std::vector<ValueSpec>& inputs() const;
  /// An output that was in a dict is named by its key, and any other by its place, as "out0".
  const std::vector<ValueSpec>& outputs() const;
  std::vector<std::string> input_names() const;

  /// For opmux's own use.
  detail::Partition partition() const;
  /// For opmux's own use: the buffers that the model updates, by name. They are not copies, so the
  /// next run changes them.
  std::map<std::string, Tensor> buffers() const;

 private:
  struct Loader;

  explicit Program(std::unique_ptr<ProgramState> state);

  std::unique_ptr<ProgramState> state_;
};

}  // namespace opmux
