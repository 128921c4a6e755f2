// Python's arithmetic, which graphs use on sizes and on other numbers that vary.
#pragma once

#include <opmux/scalar.hpp>
#include <string_view>

namespace opmux::program {

struct NumberFunction {
  std::string_view name;
  std::int64_t operands;
  /// Throws where Python would, and where an integer leaves 64 bits.
  Scalar (*apply)(List<Scalar>);
};

/// Finds a function by the last part of its Python name, such as "floordiv" or "sym_max". Returns
/// null if there is none.
const NumberFunction* find_number_function(std::string_view name);

}  // namespace opmux::program
