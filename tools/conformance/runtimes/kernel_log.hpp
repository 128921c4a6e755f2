// Tells which of a plugin's kernels run, and what they are handed.
#pragma once

#include <functional>
#include <opmux/detail/kernel_listener.hpp>
#include <opmux/dtype.hpp>
#include <string>
#include <thread>

namespace opmux::conformance {

/// Stands for the graphs of several nodes wherever an op is named: in a selection, a report and a
/// known failure.
inline constexpr const char* kSubgraphs = "subgraphs";

/// An op in one routing dtype. For a kernel, it is the op that the plugin registered.
struct OpInDType {
  std::string op;
  DType dtype = DType::Float32;

  auto operator<=>(const OpInDType& other) const = default;
  /// Such as "aten::mm float32".
  std::string name() const;
};

/// While it lives, it reports each kernel of the plugin that this thread is about to enter.
class KernelLog : public detail::KernelListener {
 public:
  using OnKernel = std::function<void(const OpInDType& kernel, const opmux_call& call)>;

  KernelLog(std::string plugin, OnKernel on_kernel);
  KernelLog(const KernelLog&) = delete;
  KernelLog& operator=(const KernelLog&) = delete;
  ~KernelLog() override;

  void before_kernel(std::string_view plugin, std::string_view op, const opmux_call& call) override;

 private:
  std::string plugin_;
  OnKernel on_kernel_;
  std::thread::id thread_ = std::this_thread::get_id();
};

/// Such as "(self=float32[2, 3], dim=[1], keepdim=false, dtype=none) -> float32[2]".
std::string describe_arguments(const OpInDType& kernel, const opmux_call& call);

}  // namespace opmux::conformance
