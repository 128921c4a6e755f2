// Other names for kernel ops, which a plain export keeps, and Python's operators. The kernels of
// the op that each stands for serve it.
#include <initializer_list>
#include <utility>

#include "rules/check.hpp"

namespace opmux {
namespace {

/// Each synonym's stem, and the stem that it stands for.
using Stems = std::initializer_list<std::pair<const char*, const char*>>;

constexpr std::string_view kUnary = "(Tensor self) -> Tensor";
constexpr std::string_view kOfTensors = "(Tensor self, Tensor other) -> Tensor";
constexpr std::string_view kOfScalar = "(Tensor self, Scalar other) -> Tensor";

OpDef& define_synonym(OpTable& ops, const std::string& name, std::string_view signature,
                      const std::string& op) {
  return ops.scalar_form(text("aten::", name, signature), "aten::" + op);
}

void define_functions(OpTable& ops) {
  for (const auto& [stem, op] : Stems{{"absolute", "abs"},
                                      {"negative", "neg"},
                                      {"fix", "trunc"},
                                      {"sgn", "sign"},
                                      {"arccos", "acos"},
                                      {"arcsin", "asin"},
                                      {"arctan", "atan"},
                                      {"arccosh", "acosh"},
                                      {"arcsinh", "asinh"},
                                      {"arctanh", "atanh"}}) {
    define_synonym(ops, stem, kUnary, op).in_place();
  }
  for (const auto& [stem, op] :
       Stems{{"special_expit", "sigmoid"}, {"special_erf", "erf"}, {"special_erfc", "erfc"}}) {
    define_synonym(ops, stem, kUnary, op);
  }
  define_synonym(ops, "arctan2", kOfTensors, "atan2").in_place();
  define_synonym(ops, "max.other", kOfTensors, "maximum").out("out");
  ops.scalar_form("aten::clip(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor",
                  "aten::clamp")
      .in_place();
  ops.scalar_form("aten::clip.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
                  "aten::clamp.Tensor")
      .in_place();
  ops.scalar_form("aten::concat(Tensor[] tensors, int dim=0) -> Tensor", "aten::cat");
  ops.scalar_form("aten::concatenate(Tensor[] tensors, int dim=0) -> Tensor", "aten::cat");
}

void define_arithmetic_synonyms(OpTable& ops) {
  for (const auto& [stem, op] :
       Stems{{"multiply", "mul"}, {"divide", "div"}, {"true_divide", "div"}}) {
    define_synonym(ops, text(stem, ".Tensor"), kOfTensors, text(op, ".Tensor"))
        .out("out")
        .in_place();
    define_synonym(ops, text(stem, ".Scalar"), kOfScalar, text(op, ".Tensor"))
        .unnamed_out()
        .in_place();
  }
  ops.scalar_form(
         "aten::divide.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
         "aten::div.Tensor_mode")
      .out("out_mode")
      .in_place();
  ops.scalar_form(
         "aten::divide.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor",
         "aten::div.Tensor_mode")
      .unnamed_out()
      .in_place();
  ops.scalar_form("aten::subtract.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
                  "aten::sub.Tensor")
      .out("out")
      .in_place();
  ops.scalar_form("aten::subtract.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::sub.Tensor")
      .unnamed_out()
      .in_place();
  ops.scalar_form("aten::remainder.Scalar_Tensor(Scalar self, Tensor other) -> Tensor",
                  "aten::remainder.Tensor");
}

void define_relation_synonyms(OpTable& ops) {
  for (const auto& [stem, op] : Stems{{"greater", "gt"},
                                      {"greater_equal", "ge"},
                                      {"less", "lt"},
                                      {"less_equal", "le"},
                                      {"not_equal", "ne"}}) {
    define_synonym(ops, text(stem, ".Tensor"), kOfTensors, text(op, ".Tensor")).in_place();
    define_synonym(ops, text(stem, ".Scalar"), kOfScalar, text(op, ".Tensor")).in_place();
  }
}

void define_operators(OpTable& ops) {
  for (const auto& [stem, op] : Stems{{"and", "bitwise_and"},
                                      {"or", "bitwise_or"},
                                      {"xor", "bitwise_xor"},
                                      {"lshift", "bitwise_left_shift"},
                                      {"rshift", "bitwise_right_shift"}}) {
    const std::string_view name = stem;
    const auto define = [&](const char* overload, std::string_view signature) {
      OpDef& form =
          define_synonym(ops, text("__", name, "__.", overload), signature, text(op, ".Tensor"));
      form.in_place(text("aten::__i", name, "__.", overload));
      if (!name.ends_with("shift")) form.unnamed_out();
    };
    // `__and__.Tensor` is a composite, which a plugin may register whole.
    if (name != "and") define("Tensor", kOfTensors);
    define("Scalar", kOfScalar);
    define_synonym(ops, text(op, ".Scalar_Tensor"), "(Scalar self, Tensor other) -> Tensor",
                   text(op, ".Tensor"));
  }
}

}  // namespace

void define_synonyms(OpTable& ops) {
  define_functions(ops);
  define_arithmetic_synonyms(ops);
  define_relation_synonyms(ops);
  define_operators(ops);
}

}  // namespace opmux
