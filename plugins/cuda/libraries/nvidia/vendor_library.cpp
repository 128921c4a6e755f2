#include "vendor_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <opmux/sdk.hpp>

namespace opmux::cuda {
namespace {

namespace fs = std::filesystem;
using sdk::text;

std::atomic<bool> is_exiting{false};

/// The folders of NVIDIA's pip packages, if this file is part of opmux's Python package.
std::vector<fs::path> pip_folders() {
  Dl_info self{};
  if (dladdr(&is_exiting, &self) == 0) return {};
  // This file is PACKAGE/lib/opmux/plugins/cuda/NAME.
  const fs::path package = (fs::path(self.dli_fname) / "../../../../..").lexically_normal();
  std::error_code ignored;
  if (!package.is_absolute() || !fs::exists(package / "__init__.py", ignored)) return {};
  std::vector<fs::path> folders;
  // CUDA 13's packages share a folder, and each of CUDA 12's has its own.
  for (const char* name : {"cudnn", "cu13", "cublas", "cuda_nvrtc"})
    folders.push_back((package / "../nvidia" / name / "lib").lexically_normal());
  return folders;
}

/// An empty folder stands for the search of the system's loader.
std::vector<fs::path> folders_to_search(const fs::path& first) {
  std::vector<fs::path> folders = pip_folders();
  if (!first.empty()) folders.insert(folders.begin(), first);
  folders.emplace_back();
  for (const char* root : std::array<const char*, 3>{std::getenv("CUDA_HOME"),
                                                     std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
    // A relative one would load code from the current folder.
    if (root == nullptr || *root != '/') continue;
    for (const char* folder : {"lib64", "lib"}) folders.push_back(fs::path(root) / folder);
  }
  return folders;
}

}  // namespace

VendorLibrary::VendorLibrary(const std::vector<std::string>& names, const fs::path& first_folder) {
  std::string refusal;
  const auto open = [&](const fs::path& file, int flags) {
    if (handle_ != nullptr) return;
    handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
    std::error_code ignored;
    if (handle_ == nullptr && file.is_absolute() && fs::exists(file, ignored)) refusal = dlerror();
  };
  for (const std::string& name : names) open(name, RTLD_NOLOAD);
  for (const std::string& name : names) {
    for (const fs::path& folder : folders_to_search(first_folder)) open(folder / name, 0);
  }
  if (handle_ == nullptr) {
    problem_ = text(names[0], " cannot be loaded", refusal.empty() ? "" : text(" (", refusal, ")"),
                    "; install it with pip beside opmux, or name its folder in LD_LIBRARY_PATH or ",
                    "its toolkit in CUDA_HOME");
    return;
  }
  // Registered after the library's own handlers, so that it runs before them.
  sdk::require(std::atexit([] { is_exiting = true; }) == 0,
               "cannot register a handler for the exit");
}

bool VendorLibrary::is_usable() const { return problem_.empty() && !is_exiting; }

fs::path VendorLibrary::folder() const {
  link_map* map = nullptr;
  if (handle_ == nullptr || dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0)
    return {};
  return fs::path(map->l_name).parent_path();
}

void* VendorLibrary::address_of(const char* name) {
  if (handle_ == nullptr) return nullptr;
  void* const address = dlsym(handle_, name);
  if (address == nullptr) problem_ = text("the installed library is too old to have ", name);
  return address;
}

std::string load_parts_of_cudnn(VendorLibrary& cudnn) {
  auto* const cuda_version = cudnn.find<std::size_t()>("cudnnGetCudartVersion");
  if (!cudnn.problem().empty()) return cudnn.problem();
  for (const char* part :
       {"graph", "ops", "heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
    const VendorLibrary library({text("libcudnn_", part, ".so.9")}, cudnn.folder());
    if (!library.problem().empty()) return library.problem();
  }
  const std::size_t major = cuda_version() / 1000;
  // Without NVRTC, only the engines that are compiled at run time refuse their work.
  const VendorLibrary compiler({text("libnvrtc.so.", major)});
  return VendorLibrary({text("libcublasLt.so.", major)}).problem();
}

}  // namespace opmux::cuda
