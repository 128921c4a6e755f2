// How the Python package gives core plugins that are no shared libraries. Not for direct use.
#pragma once

#include <opmux/abi.h>

#include <memory>
#include <opmux/reports.hpp>
#include <opmux/tensor.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opmux::detail {

/// It uses the plugin ABI, but lives only as long as its runtime.
class PythonPlugin {
 public:
  virtual ~PythonPlugin() = default;

  /// Only its versions, its name and its priority are used.
  virtual const opmux_plugin& descriptor() const = 0;
  /// As the descriptor's `create` would.
  virtual opmux_status create(const opmux_host& host, opmux_context* context,
                              List<opmux_option> options) const = 0;
};

class PythonLoader {
 public:
  virtual ~PythonLoader() = default;

  /// The plugins of a `.py` file, or the one that a name in angle brackets stands for. Throws
  /// std::invalid_argument with the reason if there is none.
  virtual std::vector<std::shared_ptr<const PythonPlugin>> open(const std::string& path) const = 0;
  /// The files of the plugins that were installed as Python packages.
  virtual std::vector<std::string> installed() const = 0;
};

/// Sets the loader of this process, which must outlive every runtime.
OPMUX_API void set_python_loader(const PythonLoader* loader);
/// Null in a process without Python.
OPMUX_API const PythonLoader* python_loader();

inline bool is_python_file(std::string_view path) {
  return path.ends_with(".py") || path.ends_with(".PY");
}

/// The name, the arguments and the results of an op of a plugin's own. Throws a Usage error if the
/// schema cannot be read.
OPMUX_API OpInfo parse_own_schema(std::string_view schema);

/// A Python kernel may keep its arrays after it has returned, so each must own its memory.
class OPMUX_API KernelTensors {
 public:
  explicit KernelTensors(const opmux_call& call) : call_(call) {}

  /// For an argument or an output of the call. It shares the memory, unless that is core's only for
  /// this call: then it is a copy.
  Tensor share(const opmux_tensor* tensor, bool is_written);
  /// Call it once the kernel has succeeded, so that what it wrote to copies takes effect.
  void write_back() const;

 private:
  Tensor copied(const opmux_tensor* tensor) const;

  const opmux_call& call_;
  std::vector<std::pair<const opmux_tensor*, Tensor>> written_copies_;
};

}  // namespace opmux::detail
