// What the C++ tests share.
#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <limits>
#include <opmux/runtime.hpp>
#include <opmux/testing.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace opmux::testing {

using sdk::text;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline const TensorFactory kFloat32{DType::Float32};

inline std::string test_plugin(const std::string& name) {
  return OPMUX_TEST_PLUGINS "/" + name + ".so";
}

/// Removed, with its files, when the test ends.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = (std::filesystem::temp_directory_path() / "opmux-test-XXXXXX").string();
    sdk::require(mkdtemp(pattern.data()) != nullptr, "cannot make a temporary folder");
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

  std::string write(const std::string& name, const std::string& content) const {
    std::ofstream(path_ / name, std::ios::binary) << content;
    return (path_ / name).string();
  }

 private:
  std::filesystem::path path_;
};

inline std::string content_of(const std::string& file) {
  std::ostringstream content;
  content << std::ifstream(file, std::ios::binary).rdbuf();
  return content.str();
}

inline Options options_for(std::vector<std::string> backends, std::vector<std::string> load = {}) {
  return {.config = "", .load = std::move(load), .backends = std::move(backends)};
}

inline Runtime runtime_from(const std::string& config, Options options = options_for({})) {
  const TemporaryFolder folder;
  options.config = folder.write("opmux.toml", config);
  return Runtime(options);
}

inline std::string scripted_config(const std::string& mode) {
  return "[plugins.scripted]\noptions = { mode = '" + mode + "' }\n";
}

inline Runtime scripted(const std::string& mode, std::vector<std::string> backends = {}) {
  return runtime_from(scripted_config(mode),
                      options_for(std::move(backends), {test_plugin("scripted")}));
}

/// The plugin that ran the call.
inline std::string who_runs(const Runtime& runtime, const std::string& op, const Values& args) {
  Trace trace;
  runtime.call(op, args, {}, &trace);
  return trace.at(0).plugin;
}

}  // namespace opmux::testing
