// The parts of a saved case's file: arrays, and one of them that describes the rest in JSON.
#pragma once

#include <string>
#include <vector>

#include "arrays/array_file.hpp"
#include "conformance/cases/case.hpp"
#include "support/strict_json.hpp"

namespace opmux::conformance {

using NamedArrays = std::vector<arrays::NamedArray>;

/// Adds the elements to `arrays`, under `name`. None is null.
StrictOrderedJson encode_tensor(const Tensor& tensor, const std::string& name, NamedArrays& arrays);
Tensor decode_tensor(const StrictOrderedJson& entry, const NamedArrays& arrays);

/// null, or an object whose one key names the type.
StrictOrderedJson encode_value(const Value& value, const std::string& name, NamedArrays& arrays);
Value decode_value(const StrictOrderedJson& entry, const NamedArrays& arrays);

/// An .npz file, with the header as the bytes of the array `name`.
std::string encode_file(const StrictOrderedJson& header, const char* name, NamedArrays arrays);
/// Throws the reason if there is no such array, or if its version is newer.
StrictOrderedJson header_of(const NamedArrays& arrays, const char* name, int newest_version);

}  // namespace opmux::conformance
