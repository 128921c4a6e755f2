// Other names for kernel ops. Each has the bound and the domain of the op that serves it.
#include <initializer_list>
#include <utility>

#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

OpTestInfo& add_like(OpDatabase& ops, const std::string& name, const std::string& op) {
  OpTestInfo like = ops.at("aten::" + op);
  like.op = "aten::" + name;
  like.sample_writer = {};
  return (ops.add(like.op, like.accuracy) = like).brief();
}

using Stems = std::initializer_list<std::pair<std::string, std::string>>;

/// For an op whose first operand is a number.
Keywords number_first(DType dtype) {
  return {{"self", dtype == DType::Bool ? Scalar(true) : Scalar(77)}};
}

void register_operators(OpDatabase& ops) {
  for (const auto& [name, op] : Stems{{"and", "bitwise_and"},
                                      {"or", "bitwise_or"},
                                      {"xor", "bitwise_xor"},
                                      {"lshift", "bitwise_left_shift"},
                                      {"rshift", "bitwise_right_shift"}}) {
    if (name != "and") add_like(ops, text("__", name, "__.Tensor"), op + ".Tensor");
    add_like(ops, text("__", name, "__.Scalar"),
             op + (name.ends_with("shift") ? ".Tensor_Scalar" : ".Scalar"));
    add_brief(ops, op + ".Scalar_Tensor", exact()).keywords(number_first);
  }
}

}  // namespace

void register_synonyms(OpDatabase& ops) {
  for (const auto& [name, op] : Stems{{"absolute", "abs"},
                                      {"negative", "neg"},
                                      {"fix", "trunc"},
                                      {"sgn", "sign"},
                                      {"arccos", "acos"},
                                      {"arcsin", "asin"},
                                      {"arctan", "atan"},
                                      {"arccosh", "acosh"},
                                      {"arcsinh", "asinh"},
                                      {"arctanh", "atanh"},
                                      {"arctan2", "atan2"},
                                      {"special_expit", "sigmoid"},
                                      {"special_erf", "erf"},
                                      {"special_erfc", "erfc"},
                                      {"max.other", "maximum"},
                                      {"clip", "clamp"},
                                      {"clip.Tensor", "clamp.Tensor"},
                                      {"divide.Tensor_mode", "div.Tensor_mode"},
                                      {"divide.Scalar_mode", "div.Scalar_mode"}}) {
    add_like(ops, name, op);
  }
  for (const auto& [name, op] : Stems{{"multiply", "mul"},
                                      {"divide", "div"},
                                      {"true_divide", "div"},
                                      {"subtract", "sub"},
                                      {"greater", "gt"},
                                      {"greater_equal", "ge"},
                                      {"less", "lt"},
                                      {"less_equal", "le"},
                                      {"not_equal", "ne"}}) {
    for (const char* overload : {".Tensor", ".Scalar"})
      add_like(ops, name + overload, op + overload);
  }
  for (const char* op : {"concat", "concatenate"})
    add_brief(ops, op, same_bits(), {"[T[2, 3], T[2, 5]], -1"}, {"[T[2, 3], T[2, 5]]"});
  add_brief(ops, "remainder.Scalar_Tensor", ops.at("aten::remainder.Tensor").accuracy)
      .domain({-9, 9, true})
      .keywords(number_first);
  add_brief(ops, "where.ScalarSelf", same_bits())
      .operand_dtype(0, DType::Bool)
      .keywords(number_first);
  add_brief(ops, "where.Scalar", same_bits(), {"bool[7], 1, 2", "bool[7], true, false"})
      .dtypes(DType::Float32)
      .operand_dtype(0, DType::Bool)
      .keywords([](DType) -> Keywords { return {{"self", 0.1}, {"other", 2}}; });
  register_operators(ops);
}

}  // namespace opmux::conformance
