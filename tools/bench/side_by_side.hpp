// Times plugins against each other, each alone in a runtime, once their results have been checked.
#pragma once

#include <opmux/detail/tool_options.hpp>
#include <opmux/runtime.hpp>
#include <optional>
#include <string>
#include <vector>

#include "workload.hpp"

namespace opmux::bench {

struct Timing {
  double seconds = 0;  ///< 0 if the plugin lacks the op, declined it or got it wrong
  double speedup = 0;  ///< against the last plugin that was timed
  std::string fault;
  double noise = 0;    ///< as a share of `seconds`
  double fastest = 0;  ///< the seconds of the best round
};

struct Row {
  std::string op;
  DType dtype;
  Ints shape;
  std::string call;
  std::int64_t elements;  ///< of the largest tensor argument, as a route counts them
  Work work;
  std::vector<Timing> timings;  ///< for each plugin
  /// What a plain loop does in a second: FLOP where `work` has any, else bytes. 0 if not measured.
  double ceiling = 0;
  // These are set for a model's call.
  std::int64_t count = 0;  ///< how often one run of the model makes it
  std::string runs_on{};   ///< the plugin that gets it there

  double amount() const {
    return work.flops > 0 ? work.flops : work.bytes_read + work.bytes_written;
  }
  /// Such a kernel has probably not done the work, or has not waited for it.
  bool beats_ceiling(const Timing& timing) const {
    return timing.seconds > 0 && ceiling > 0 && amount() / timing.seconds > work.leeway * ceiling;
  }
};

class SideBySide {
 public:
  SideBySide(const detail::ToolOptions& options, const std::vector<std::string>& plugins,
             Device device);

  const std::vector<std::string>& plugins() const { return names_; }
  /// Which of the plugins have the op.
  std::vector<bool> able(const OpInfo& op, DType dtype) const;

  /// Times the plugins that `chosen` marks. Nothing if there is no valid call of that shape.
  std::optional<Row> time(const OpInfo& op, DType dtype, const Ints& shape,
                          const std::vector<bool>& chosen, int rounds) const;
  /// The same for a given call, on those of them that take it. Nothing if the reference rejects it.
  std::optional<Row> time(const OpInfo& op, DType dtype, const conformance::Case& call,
                          const std::vector<bool>& chosen, int rounds) const;
  /// The roofline rate for this work. On a device only the bandwidth is measured, so arithmetic
  /// gives 0.
  double ceiling_for(const Work& work) const;

 private:
  Runtime reference_;
  Device device_;
  std::vector<std::string> names_;
  std::vector<Runtime> runtimes_;
};

}  // namespace opmux::bench
