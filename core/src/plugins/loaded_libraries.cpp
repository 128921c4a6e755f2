#include "plugins/loaded_libraries.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "base/common.hpp"
#include "plugins/detach.hpp"
#include "support/fork.hpp"

namespace opmux {
namespace {

namespace fs = std::filesystem;

/// Without it, a second thread could start to use a library that the first is still detaching.
ForkSafeMutex loading;

/// One version of a file.
struct FileVersion {
  std::string path;
  std::pair<dev_t, ino_t> inode;
  std::tuple<off_t, time_t, long> content;

  bool operator==(const FileVersion&) const = default;

  static std::optional<FileVersion> of(const std::string& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return std::nullopt;
    return FileVersion{path,
                       {status.st_dev, status.st_ino},
                       {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
  }
};

struct Loaded {
  FileVersion file;
  void* handle;
  std::vector<FileVersion> dependencies;  ///< those that it brought into the process
};

/// Call it under `hold_off_forks`. It is never destroyed, since a thread may outlive main.
std::list<Loaded>& history() {
  static auto* const kHistory = new std::list<Loaded>;
  return *kHistory;
}

template <class... Pieces>
[[noreturn]] void need_restart(const std::string& plugin, const Pieces&... pieces) {
  raise(ErrorKind::File, "cannot run the new code of the plugin ", plugin, ": ", pieces...,
        "; restart the process");
}

struct EarlierLoads {
  void* handle = nullptr;  ///< if this very file is loaded
  int older_builds = 0;    ///< that were loaded from its path
};

EarlierLoads find_earlier_loads(const FileVersion& file) {
  const auto held = hold_off_forks();
  EarlierLoads found;
  for (const Loaded& earlier : history()) {
    const bool is_same_inode = earlier.file.inode == file.inode;
    if (!is_same_inode && earlier.file.path != file.path) continue;
    if (is_same_inode && earlier.file.content != file.content)
      need_restart(file.path, "its file was written over while this process had it loaded");
    for (const FileVersion& dependency : earlier.dependencies) {
      if (FileVersion::of(dependency.path).value_or(dependency) != dependency)
        need_restart(file.path, "this process has loaded an older ", dependency.path);
    }
    if (is_same_inode) return {earlier.handle};
    ++found.older_builds;
  }
  return found;
}

/// The libraries that have just been loaded for the one with this handle.
std::vector<FileVersion> dependencies_of(void* handle) {
  link_map* library = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library));
  // The loader lists libraries in the order in which it loaded them.
  struct Search {
    const char* library;
    bool is_past = false;
    std::vector<FileVersion> files{};
  } search{library->l_name};
  const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* data) {
    auto& own = *static_cast<Search*>(data);
    if (const auto file = own.is_past ? FileVersion::of(info->dlpi_name) : std::nullopt)
      own.files.push_back(*file);
    own.is_past = own.is_past || std::string_view(info->dlpi_name) == own.library;
    return 0;
  };
  // The C library does not free this function's lock in a forked child.
  const auto held = hold_off_forks();
  dl_iterate_phdr(visit, &search);
  return search.files;
}

}  // namespace

void* load_library(const fs::path& file, const LibraryFacts& facts, bool detaches) {
  const std::scoped_lock lock(loading);
  const std::optional<FileVersion> version = FileVersion::of(file);
  if (!version) fail("there is no such file");
  const EarlierLoads earlier = find_earlier_loads(*version);
  if (earlier.handle != nullptr) return earlier.handle;
  if (earlier.older_builds > 0 && facts.has_unique_variables) {
    need_restart(file,
                 "unless it is compiled with -fvisibility=hidden, it shares static variables with "
                 "the build that this process has loaded");
  }
  // The loader answers a name that it has seen with the old library, so each build gets its own.
  fs::path name = file.parent_path();
  for (int i = 0; i < earlier.older_builds; ++i) name /= ".";
  name /= file.filename();
  // All symbols are bound now, so that a missing one is an error here and not a crash later.
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  const bool was_loaded = dlopen(name.c_str(), kFlags | RTLD_NOLOAD) != nullptr;
  std::list<Loaded> entry{{*version, nullptr, {}}};
  Loaded& loaded = entry.front();
  loaded.handle = dlopen(name.c_str(), kFlags);
  if (loaded.handle == nullptr) fail("it cannot be loaded: ", dlerror());
  if (!was_loaded) loaded.dependencies = dependencies_of(loaded.handle);
  if (!was_loaded && detaches) detach_from_file(loaded.handle);
  const auto held = hold_off_forks();
  history().splice(history().end(), entry);
  return loaded.handle;
}

}  // namespace opmux
