// The activation functions of neural networks.
#include "rules/elementwise.hpp"

namespace opmux {
namespace {

void check_gelu(Check& call) {
  const std::string_view approximate = call.string(1);
  require(approximate == "none" || approximate == "tanh",
          "approximate must be 'none' or 'tanh', not '", approximate, "'");
  check_unary(call);
}

}  // namespace

void define_activation(OpTable& ops) {
  ops.kernel("aten::relu(Tensor self) -> Tensor", kNumbers, check_unary).elementwise().in_place();
  ops.kernel(R"(aten::gelu(Tensor self, *, str approximate="none") -> Tensor)", kFloats, check_gelu)
      .elementwise()
      .in_place();
}

}  // namespace opmux
