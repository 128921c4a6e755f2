// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <opmux/tensor.hpp>
#include <string>
#include <string_view>

namespace opmux::arrays {

bool looks_like_npy(std::string_view bytes);

/// A static tensor that takes over `bytes`. Throws the reason if they are no array that opmux can
/// hold.
Tensor decode_npy(std::string bytes);

/// NumPy has no bfloat16 or 8-bit floats, so those are written as float32, which holds them
/// exactly.
std::string encode_npy(const Tensor& tensor);

}  // namespace opmux::arrays
