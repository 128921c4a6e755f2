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
  throw Error(ErrorKind::File, text("cannot read the baseline ", file,
                                    ": it is not what opmux bench --json prints: ", reason.what()));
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

std::vector<Change> Baseline::changes_in(const Row& row,
                                         const std::vector<std::string>& plugins) const {
  std::vector<Change> changes;
  for (size_t i = 0; i < plugins.size(); ++i) {
    const auto found = timings_.find({row.op, text(row.dtype), row.call, plugins[i]});
    const Timing& now = row.timings[i];
    if (found == timings_.end() || !now.fault.empty()) continue;
    const Timing& before = found->second;
    changes.push_back(
        {plugins[i], before.seconds, now.seconds, std::max(kLeastNoise, before.noise + now.noise)});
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
