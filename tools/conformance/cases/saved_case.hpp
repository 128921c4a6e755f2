// A failing case as one .npz file: its tensors, and the array "case", which holds JSON as bytes.
#pragma once

#include <string>

#include "conformance/cases/case.hpp"

namespace opmux::conformance {

struct SavedCase {
  std::string op;
  DType dtype = DType::Float32;
  std::string check;
  Case call;
  // How it ran, and what was seen.
  std::string plugin{};
  std::string device{};
  std::string reference{};
  std::uint64_t seed = 0;
  int threads = 1;
  std::string message{};
  /// The profiles that it was judged by, beyond those that the kernel declares.
  Precision precision{};
};

std::string encode_case(const SavedCase& saved);
/// Throws the reason if the bytes are no case that this version can read.
SavedCase decode_case(const std::string& bytes);
/// Throws a File error.
SavedCase read_case(const std::string& file);

}  // namespace opmux::conformance
