// The .safetensors format: the length of a JSON header, the header, and then the elements.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "array_file.hpp"
#include "support/input_file.hpp"

namespace opmux::arrays {

bool looks_like_safetensors(std::string_view bytes);

/// The arrays, in the order of their elements in the file. Throws the reason if one is damaged, or
/// of a dtype that opmux lacks.
std::vector<NamedArray> read_safetensors(const InputFile& file,
                                         const std::optional<std::string>& only);

std::string encode_safetensors(const std::vector<NamedArray>& arrays);

}  // namespace opmux::arrays
