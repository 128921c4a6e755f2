// Takes the place of cudnn.cpp in a build that lacks cuDNN's headers or cudnn-frontend's.
#include "libraries/cudnn.hpp"

namespace opmux::cuda {

constexpr const char* kReason = "the plugin was built without cuDNN and cudnn-frontend";

Refusal run_on_cudnn(const Call& /*call*/, const Queue& /*queue*/,
                     const CudnnConvolution& /*problem*/, const Prepare& /*prepare*/) {
  return kReason;
}

Refusal run_on_cudnn(const Call& /*call*/, const Queue& /*queue*/,
                     const CudnnAttention& /*problem*/, const Prepare& /*prepare*/) {
  return kReason;
}

}  // namespace opmux::cuda
