// The times of an earlier `opmux bench --json`, which today's are held to.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "side_by_side.hpp"

namespace opmux::bench {

/// One plugin's time for one row, then and now.
struct Change {
  std::string plugin;
  double seconds_before = 0;
  double seconds = 0;  ///< 0 if it no longer takes the call
  double allowed = 0;  ///< the share by which it may have become slower
  double fastest = 0;  ///< of today's rounds

  /// Other work on the machine only ever adds time, so even the best round must be too slow.
  bool is_slower() const { return seconds == 0 || fastest > seconds_before * (1 + allowed); }
};

class Baseline {
 public:
  /// The plugins of today's run, in the order of each row's timings.
  struct Plugins {
    std::vector<std::string> names;
    /// If the user did not choose them, one that only the baseline has counts as gone.
    bool were_chosen = false;
  };

  /// Throws a File error.
  explicit Baseline(const std::string& file);

  bool has_time_of(const std::string& op, DType dtype, const Plugins& plugins) const;
  /// One for each plugin that was timed on this row before, unless it is wrong now.
  std::vector<Change> changes_in(const Row& row, const Plugins& plugins) const;

  /// How many times it holds.
  size_t size() const { return timings_.size(); }
  /// How the conditions of its run differ from these, in words.
  std::vector<std::string> differences(int threads, const std::string& cpu) const;

 private:
  void read(const std::string& content);

  /// By the op, the dtype, the call and the plugin.
  std::map<std::tuple<std::string, std::string, std::string, std::string>, Timing> timings_;
  int threads_ = 0;
  std::string cpu_;  ///< empty if the file does not say
};

}  // namespace opmux::bench
