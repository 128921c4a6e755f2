// An ATen schema, such as "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) ->
// Tensor".
#pragma once

#include <cstdint>
#include <opmux/value.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace opmux {

enum class ArgType : std::uint8_t {
  Tensor,
  Tensors,
  Scalar,
  Int,
  Ints,
  Float,
  Floats,
  Bool,
  String,
  DType,
  Layout,
  Device,
  MemoryFormat,
  Generator,  ///< always None: random numbers come from the runtime's seed
};

struct Parameter {
  std::string name;
  std::string declaration;   ///< all of it, as written
  std::string type_name;     ///< without alias marks
  std::string default_text;  ///< empty if there is none
  ArgType type = ArgType::Tensor;
  std::int64_t list_size = 0;  ///< N of int[N], to which a single integer is repeated
  bool optional = false;
  bool optional_items = false;
  bool keyword_only = false;
  bool mutated = false;
  Value default_value;  ///< as kernels see it

  bool has_default() const { return !default_text.empty(); }
  bool holds_tensors() const { return type == ArgType::Tensor || type == ArgType::Tensors; }
};

struct Schema {
  std::string name;
  std::string text;
  std::vector<Parameter> parameters;
  std::vector<Parameter> returns;

  /// -1 if there is none.
  std::int64_t index_of(std::string_view parameter) const;
  bool returns_list() const { return returns.size() == 1 && returns[0].type == ArgType::Tensors; }
  /// Whether it has dtype, layout, device and pin_memory, which its out form takes from `out`.
  bool has_tensor_options() const { return index_of("pin_memory") >= 0; }
};

Schema parse_schema(std::string_view text);

/// "aten::add" for "aten::add.Tensor".
std::string_view stem_of(std::string_view name);
/// "Tensor" for "aten::add.Tensor".
std::string_view overload_of(std::string_view name);

/// The schemas of an op's other forms, as ATen writes them.
std::string out_schema(const Schema& schema, std::string_view name,
                       const std::vector<std::string>& outs);
std::string in_place_schema(const Schema& schema, std::string_view name);

}  // namespace opmux
