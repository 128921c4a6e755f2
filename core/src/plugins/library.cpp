#include "plugins/library.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <string>

#include "base/common.hpp"
#include "plugins/host.hpp"
#include "plugins/loaded_libraries.hpp"

namespace opmux {
namespace {

constexpr const char* kEntryPoint = "opmux_plugin_entry";

bool is_valid_name(const char* name) {
  constexpr size_t kLongest = 64;
  const std::string_view view = name == nullptr ? "" : name;
  return !view.empty() && view.size() <= kLongest && std::ranges::all_of(view, [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '_' || letter == '-';
  });
}

}  // namespace

const opmux_plugin& open_plugin(const std::filesystem::path& file) {
  std::error_code error;
  require(std::filesystem::exists(file, error), "there is no such file");
  require(std::filesystem::is_regular_file(file, error), "it is not a file");
  const LibraryFacts facts = inspect_library(file, kEntryPoint);
  // Installers replace a file rather than write over it, so installed plugins are spared the copy.
  const bool detaches =
      !std::filesystem::equivalent(file.parent_path(), installed_plugin_folder(), error);
  void* entry =
      facts.exports_symbol ? dlsym(load_library(file, facts, detaches), kEntryPoint) : nullptr;
  if (entry == nullptr)
    throw NotAPlugin(text("it has no entry point: it does not export ", kEntryPoint));
  const opmux_plugin* plugin = nullptr;
  try {
    plugin = reinterpret_cast<decltype(&opmux_plugin_entry)>(entry)(&kHost);
  } catch (const std::exception& cause) {
    fail("its entry point failed: ", cause.what());
  }
  require(plugin != nullptr, "its entry point returned no descriptor");
  require(plugin->abi_major == OPMUX_ABI_MAJOR, "it was built for ABI version ", plugin->abi_major,
          ".", plugin->abi_minor, ", and this opmux has ", OPMUX_ABI_MAJOR, ".", OPMUX_ABI_MINOR,
          ": the major versions must match");
  require(plugin->struct_size >= sizeof(opmux_plugin), "its descriptor's struct_size is ",
          plugin->struct_size, ", not at least ", sizeof(opmux_plugin));
  require(is_valid_name(plugin->name), "its name must be 1 to 64 letters, digits, '_' and '-'");
  require(plugin->create != nullptr, "its descriptor has no create function");
  return *plugin;
}

std::filesystem::path installed_plugin_folder() {
  // The library's path may be relative, so it is resolved once, before any change of folder.
  static const std::filesystem::path kFolder = [] {
    Dl_info own{};
    dladdr(&kHost, &own);
    return std::filesystem::weakly_canonical(own.dli_fname).parent_path() / "opmux" / "plugins";
  }();
  return kFolder;
}

}  // namespace opmux
