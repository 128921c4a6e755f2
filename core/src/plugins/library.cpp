#include "plugins/library.hpp"

#include <algorithm>
#include <boost/dll/library_info.hpp>
#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>
#include <fstream>
#include <string>

#include "common.hpp"
#include "plugins/host.hpp"

namespace opmux {
namespace {

constexpr const char* kEntryPoint = "opmux_plugin_entry";

/// Reads the file without running it. dlopen would die of SIGBUS on a truncated one.
void inspect(const std::filesystem::path& file) {
  std::error_code error;
  require(std::filesystem::exists(file, error), "there is no such file");
  require(std::filesystem::is_regular_file(file, error), "it is not a file");
  std::ifstream stream(file, std::ios::binary);
  require(stream.is_open(), "it cannot be read");
  std::string magic(4, '\0');
  stream.read(magic.data(), std::ssize(magic));
  require(magic == "\177ELF", "it is not a shared library");
  std::vector<std::string> symbols;
  try {
    boost::dll::library_info info(file);
    info.sections();  // their headers are at the very end of the file
    symbols = info.symbols();
  } catch (const std::exception& cause) {
    fail("it is truncated, damaged or built for another machine (", cause.what(), ")");
  }
  require(std::ranges::count(symbols, kEntryPoint) > 0,
          "it has no entry point: it does not export ", kEntryPoint);
}

/// Never destroyed: unmapping a library that has used OpenMP crashes its idle threads.
union MappedForGood {
  boost::dll::shared_library library;

  // All symbols are bound now, so that a missing one is an error here and not a crash later.
  explicit MappedForGood(const std::filesystem::path& file)
      : library(file, boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local) {}
  ~MappedForGood() {}  // NOLINT(modernize-use-equals-default)
};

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
  inspect(file);
  const opmux_plugin* plugin = nullptr;
  try {
    const MappedForGood mapped(file);
    plugin = mapped.library.get<decltype(opmux_plugin_entry)>(kEntryPoint)(&kHost);
  } catch (const std::exception& cause) {
    fail("it cannot be loaded: ", cause.what());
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
  static const std::filesystem::path kFolder =
      std::filesystem::weakly_canonical(boost::dll::this_line_location()).parent_path() / "opmux" /
      "plugins";
  return kFolder;
}

}  // namespace opmux
