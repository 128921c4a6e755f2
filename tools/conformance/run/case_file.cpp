#include "conformance/run/case_file.hpp"

#include <algorithm>
#include <filesystem>

#include "conformance/runtimes/given_plugins.hpp"
#include "support/output_file.hpp"
#include "support/words.hpp"

namespace opmux::conformance {

namespace fs = std::filesystem;

std::string save_case(const SavedCase& saved, const std::string& folder,
                      const std::string& suffix) {
  return save_case(saved, {saved.op, saved.dtype}, folder, suffix);
}

std::string save_case(const SavedCase& saved, const OpInDType& name, const std::string& folder,
                      const std::string& suffix) {
  return write_case(encode_case(saved), saved.plugin, name, folder, suffix);
}

std::string write_case(const std::string& bytes, const std::string& plugin, const OpInDType& name,
                       const std::string& folder, const std::string& suffix) {
  std::string op = name.op.substr(name.op.starts_with("aten::") ? 6 : 0);
  std::ranges::replace(op, ':', '_');
  const fs::path file =
      fs::absolute(folder) / text(plugin, "-", op, "-", name.dtype, suffix, ".npz");
  fs::create_directories(file.parent_path());
  write_file(file, bytes);
  return file.lexically_normal();
}

std::string replay_command(const std::string& file, const ToolOptions& options) {
  std::string command =
      text(may_load_python(options) ? "python -m " : "", "opmux replay ", shell_word(file));
  for (const std::string& plugin : options.load)
    command += " --load " + shell_word(fs::absolute(plugin).string());
  const std::string config = options.config.value_or("");
  if (config.empty()) return command;
  if (!is_stream(config)) return command + " --config " + shell_word(fs::absolute(config).string());
  // A pipe cannot be read again. Through standard input, the copy's relative paths mean the same.
  const std::string copy = fs::path(file).replace_extension(".toml");
  write_file(copy, options.config_text.value_or(""));
  return command + " --config - < " + shell_word(copy);
}

}  // namespace opmux::conformance
