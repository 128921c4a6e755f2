#include "baseline.hpp"

#include <algorithm>

#include "support/input_file.hpp"
#include "support/strict_json.hpp"

namespace opmux::bench {
namespace {

using Json = StrictOrderedJson;
using sdk::require;
using sdk::text;

constexpr int kFormatVersion = 1;
constexpr std::int64_t kMostBytes = 64 << 20;
constexpr int kDeepestNesting = 16;
/// Two runs of one binary differ by more than the rounds of one run do, since memory lies elsewhere
/// and the clock speed drifts.
constexpr double kLeastNoise = 0.1;
/// One disturbed round in four makes the range as wide as the disturbance, which would excuse any
/// slowdown. The median hardly moves.
constexpr double kMostNoise = 0.5;

/// Without the library's number for the error.
std::string_view cause_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1);
}

Timing read_timing(const Json& entry) {
  Timing timing;
  timing.seconds = entry.at("seconds").get<double>();
  timing.noise = entry.value("noise", 0.0);
  require(timing.seconds > 0 && timing.noise >= 0, "it has a time of ", timing.seconds,
          " s with a noise of ", timing.noise);
  return timing;
}

}  // namespace

Baseline::Baseline(const std::string& file) try {
  const InputFile input(file, nullptr, kMostBytes);
  read(input.read(0, input.size()));
} catch (const Json::exception& reason) {
  throw Error(ErrorKind::File,
              text("cannot read the baseline ", file,
                   ": it is not what opmux bench --json prints: ", cause_of(reason)));
} catch (const std::exception& reason) {
  throw Error(ErrorKind::File, text("cannot read the baseline ", file, ": ", reason.what()));
}

void Baseline::read(const std::string& content) {
  const Json report = Json::parse(content, [](int depth, Json::parse_event_t, Json&) {
    require(depth <= kDeepestNesting, "it is nested too deeply");
    return true;
  });
  const auto version = report.at("version").get<std::int64_t>();
  require(version <= kFormatVersion, "it is of version ", version,
          " and needs a newer opmux; this one reads version ", kFormatVersion);
  require(report.at("rows").is_array(), "its rows are not a list");
  threads_ = report.at("threads").get<int>();
  if (report.contains("machine")) cpu_ = report.at("machine").at("cpu").get<std::string>();
  for (const Json& row : report.at("rows")) {
    const auto string = [&](const char* key) { return row.at(key).get<std::string>(); };
    require(row.at("plugins").is_object(), "a row's plugins are not an object");
    for (const auto& [plugin, entry] : row.at("plugins").items()) {
      if (!entry.contains("fault"))
        timings_[{string("op"), string("dtype"), string("call"), plugin}] = read_timing(entry);
    }
  }
  require(!timings_.empty(), "it holds no times");
}

bool Baseline::has_time_of(const std::string& op, DType dtype, const Plugins& plugins) const {
  return std::ranges::any_of(timings_, [&](const auto& entry) {
    const auto& [its_op, its_dtype, call, plugin] = entry.first;
    return its_op == op && its_dtype == name_of(dtype) &&
           (!plugins.were_chosen || std::ranges::count(plugins.names, plugin) > 0);
  });
}

std::vector<Change> Baseline::changes_in(const Row& row, const Plugins& plugins) const {
  std::vector<Change> changes;
  const std::string row_dtype = text(row.dtype);
  for (auto entry = timings_.lower_bound({row.op, row_dtype, row.call, ""});
       entry != timings_.end(); ++entry) {
    const auto& [op, dtype, call, plugin] = entry->first;
    if (op != row.op || dtype != row_dtype || call != row.call) break;
    const auto place = std::ranges::find(plugins.names, plugin);
    const bool is_absent = place == plugins.names.end();
    const Timing& before = entry->second;
    const Timing now =
        is_absent ? Timing() : row.timings.at(static_cast<size_t>(place - plugins.names.begin()));
    if ((is_absent && plugins.were_chosen) || !now.fault.empty()) continue;
    changes.push_back({plugin, before.seconds, now.seconds,
                       std::clamp(before.noise, kLeastNoise, kMostNoise), now.fastest});
  }
  return changes;
}

std::vector<std::string> Baseline::differences(int threads, const std::string& cpu) const {
  std::vector<std::string> found;
  if (threads != threads_)
    found.push_back(
        text("the baseline was timed on ", threads_, " threads, and this on ", threads));
  if (!cpu_.empty() && cpu != cpu_)
    found.push_back(text("the baseline was timed on ", cpu_, ", and this on ", cpu));
  return found;
}

}  // namespace opmux::bench
