// Loads one of NVIDIA's libraries on first use. Linking it would cost every start 100 ms.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace opmux::cuda {

/// It is never unloaded, since it leaves work with the driver and handlers for the exit.
class VendorLibrary {
 public:
  /// Takes the first of `names` that the process already has, as it may from PyTorch. Otherwise it
  /// looks for each in turn: in `first_folder`, in NVIDIA's pip packages beside opmux's, where the
  /// system's loader looks, and in the toolkit.
  explicit VendorLibrary(const std::vector<std::string>& names,
                         const std::filesystem::path& first_folder = {});

  /// Empty if the library and all the functions asked for are there.
  const std::string& problem() const { return problem_; }

  /// False also once the process is exiting: the library may then have torn itself down.
  bool is_usable() const;

  void* handle() const { return handle_; }
  /// Where it was found.
  std::filesystem::path folder() const;

  template <class Function>
  Function* find(const char* name) {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name);

  void* handle_ = nullptr;
  std::string problem_;
};

/// Declares a member that points to the function NAME of the member `library`.
#define OPMUX_VENDOR_FUNCTION(NAME) \
  decltype(::NAME)* const NAME = library.find<decltype(::NAME)>(#NAME)

/// Loads what cuDNN will ask for later, and returns what is missing, or an empty text. cuDNN itself
/// ends the process if it cannot find one of its parts, or the cuBLASLt of its version of CUDA.
std::string load_parts_of_cudnn(VendorLibrary& cudnn);

}  // namespace opmux::cuda
