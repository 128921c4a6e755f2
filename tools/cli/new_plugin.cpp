// opmux new-plugin
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "files.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

namespace fs = std::filesystem;

constexpr auto kFiles = std::to_array<std::pair<std::string_view, std::string_view>>({
#include "new_plugin_files.inc"
});

/// The name that the files in new_plugin/ are written with.
constexpr std::string_view kStandIn = "acme";

std::string replaced(std::string_view text, std::string_view from, const std::string& to) {
  std::string result(text);
  for (std::size_t at = 0; (at = result.find(from, at)) != std::string::npos; at += to.size())
    result.replace(at, from.size(), to);
  return result;
}

std::string renamed(std::string_view content, const std::string& name) {
  // A Python package cannot have a hyphen in its name. No file has a NUL.
  const std::string mark(1, '\0');
  const std::string marked = replaced(content, text("opmux_", kStandIn), mark);
  return replaced(replaced(marked, kStandIn, name), mark, "opmux_" + replaced(name, "-", "_"));
}

/// This code is in a library in PREFIX/lib.
std::string installed_prefix() {
  Dl_info own{};
  dladdr(&kFiles, &own);
  return fs::weakly_canonical(own.dli_fname).parent_path().parent_path().string();
}

void check_name(const Common& common, const std::string& name) {
  const auto is_alphanumeric = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  const auto is_allowed = [&](unsigned char letter) {
    return is_alphanumeric(letter) || letter == '_' || letter == '-';
  };
  if (name.empty() || name.size() > 64 || !std::ranges::all_of(name, is_allowed) ||
      std::ranges::any_of(std::array{name.front(), name.back()}, std::not_fn(is_alphanumeric))) {
    throw Error(ErrorKind::Usage,
                text("'", name, "' cannot name a plugin: use up to 64 letters and ",
                     "digits, with '_' or '-' between them"));
  }
  for (const PluginInfo& plugin : common.runtime().plugins()) {
    if (lower_case(plugin.name) == lower_case(name))
      throw Error(ErrorKind::Usage, text("the name ", name, " is taken by ", plugin.path));
  }
}

}  // namespace

int new_plugin(const Common& common, const NewPluginRequest& request) {
  fs::path folder = fs::path(request.folder).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  const std::string name = folder.filename().string();
  check_name(common, name);
  std::error_code error;
  if (fs::exists(folder, error) && !(fs::is_directory(folder) && fs::is_empty(folder, error)))
    throw Error(ErrorKind::File, text(folder.string(), " exists already, and is no empty folder"));
  if (fs::create_directories(folder, error); error)
    throw Error(ErrorKind::File, text("cannot make ", folder.string(), ": ", error.message()));
  const bool is_python = request.kind == "python";
  Json files = Json::array();
  for (const auto& [source, content] : kFiles) {
    // Each kind has a folder for the files that are its own. The rest are for the kinds in C++.
    const fs::path kind = fs::path(source).parent_path();
    if (kind.empty() ? is_python : kind != request.kind) continue;
    const std::string file = renamed(fs::path(source).filename().string(), name);
    save_file((folder / file).string(), renamed(content, name));
    files.push_back(file);
  }

  const std::string prefix = installed_prefix();
  if (common.json) {
    print_json(
        {{"plugin", name}, {"folder", folder.string()}, {"files", files}, {"prefix", prefix}});
    return kFine;
  }
  if (is_python) {
    const std::string module = renamed("opmux_acme.py", name);
    print_line(text("Wrote ", folder.string(), ". Its kernels are in ", module,
                    ". To check it, and to install it:"));
    print_line("  python -m opmux conform --load " + shell_word((folder / module).string()) +
               " --plugin " + name);
    // Without a slash, pip would take the folder's name for that of a package to download.
    print_line("  python -m pip install " + shell_word((fs::path(".") / folder).string()));
    return kFine;
  }
  const std::string build = shell_word((folder / "build").string());
  print_line(text("Wrote ", folder.string(), ". Its ",
                  request.kind == "graph" ? "compiler is" : "kernels are",
                  " in plugin.cpp. To build and check it:"));
  print_line(text("  cmake -S ", shell_word(folder.string()), " -B ", build,
                  " -DCMAKE_PREFIX_PATH=", shell_word(prefix)));
  print_line("  cmake --build " + build);
  print_line(text("  ctest --test-dir ", build, " --output-on-failure"));
  return kFine;
}

}  // namespace opmux::cli
