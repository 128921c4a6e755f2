// The cuda plugin's search for cuDNN, by itself, since the plugin makes it only on a GPU.
#include "libraries/nvidia/vendor_library.hpp"

/// Returns what is missing, or an empty text.
extern "C" [[gnu::visibility("default")]] const char* load_cudnn() {
  opmux::cuda::VendorLibrary cudnn({std::string("libcudnn.so.9")});
  static const std::string problem = load_parts_of_cudnn(cudnn);
  return problem.c_str();
}
