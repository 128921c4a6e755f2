// The small types of PyTorch's export schema, from their JSON.
#pragma once

#include <string>

#include "program/graph.hpp"
#include "program/read/json.hpp"

namespace opmux::program {

/// The schema writes a union as an object with one key, which names the kind, as in {"as_int": 3}.
struct Union {
  std::string kind;
  Json held;

  static Union of(Json json);
};

TensorType read_tensor_type(Json json);

/// A SymInt, SymFloat or SymBool. `unknown` is its example if the file has none.
ValueInfo read_number(Json json, const Scalar& unknown);

/// An argument that names no value of the graph. Dtypes are opmux's, and formats are their names.
Value read_literal(const Union& literal);

/// The innermost module in a node's metadata.
std::string read_module(Json node);

/// Node::is_the_models_own, from a node's metadata. `target` is its op's name.
bool read_is_the_models_own(Json node, std::string_view target);

}  // namespace opmux::program
