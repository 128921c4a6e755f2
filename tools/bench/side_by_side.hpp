// Times plugins against each other, each alone in a runtime, once their results have been checked.
#pragma once

#include <opmux/runtime.hpp>
#include <string>
#include <vector>

namespace opmux::bench {

struct Timing {
  double seconds = 0;  ///< 0 if the plugin lacks the op, declined it or got it wrong
  double speedup = 0;  ///< against the last plugin that was timed
  std::string fault;
};

struct Row {
  std::string op;
  std::string call;
  std::string first_input;
  std::vector<Timing> timings;  ///< for each plugin
};

class SideBySide {
 public:
  SideBySide(const Options& options, const std::vector<std::string>& plugins);

  const std::vector<std::string>& plugins() const { return names_; }

  /// How many of the plugins have the op.
  std::size_t count_able(const OpInfo& op, DType dtype) const;

  Row time(const OpInfo& op, DType dtype) const;

 private:
  bool is_able(std::size_t plugin, const OpInfo& op, DType dtype) const;

  Runtime reference_;
  std::vector<std::string> names_;
  std::vector<Runtime> runtimes_;
};

}  // namespace opmux::bench
