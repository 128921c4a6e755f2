// Reads and writes files of arrays. Every failure is a File error that names the file.
#pragma once

#include <opmux/tensor.hpp>
#include <optional>
#include <string>
#include <vector>

namespace opmux::arrays {

struct NamedArray {
  std::string name;  ///< empty in an .npy file
  Tensor tensor;
};

enum class Format : std::uint8_t { Npy, Npz, Safetensors };

/// By the name's ending, in any letter case.
std::optional<Format> format_named_by(std::string_view file);

/// The same, but a stream takes an .npz, and any other name is an error.
Format format_to_write(const std::string& file);

/// All the arrays of an .npy, .npz or .safetensors file, whatever it is called, or just the one
/// named `only`. The others then take no memory.
std::vector<NamedArray> read_arrays(const std::string& file,
                                    const std::optional<std::string>& only = {});

/// The file appears whole or not at all.
void write_arrays(const std::string& file, const std::vector<NamedArray>& arrays);

/// An .npz file's bytes. These two throw the bare reason.
std::string encode_npz(const std::vector<NamedArray>& arrays);
std::vector<NamedArray> decode_npz(const std::string& bytes);

}  // namespace opmux::arrays
