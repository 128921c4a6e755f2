// The nesting of a model's arguments or results, as an export saves it.
#pragma once

#include <map>

#include "program/read/json.hpp"
#include "program/size_expression.hpp"

namespace opmux::program {

/// A tuple, a dict, a class that PyTorch can take apart, or a leaf: one input or output.
struct Pytree {
  /// `named_tuples` has the field names of each named tuple's type.
  static Pytree read(const std::string& spec, std::optional<Json> named_tuples);

  /// Null if there is none.
  const Pytree* child(const PathStep& step) const;

  /// The key, field or position that it has in its parent.
  std::string key;
  bool key_is_position = true;
  bool is_leaf = false;
  /// False for a class that has its own way to name its children. Their keys are then only likely.
  bool has_exact_keys = true;
  /// How many leaves come before it.
  std::size_t first_leaf = 0;
  std::size_t leaf_count = 0;
  std::vector<Pytree> children;
  std::map<PathStep, std::size_t> places;
};

}  // namespace opmux::program
