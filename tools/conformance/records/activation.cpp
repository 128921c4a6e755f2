// The activation functions of neural networks.
#include <algorithm>

#include "samples.hpp"

namespace opmux::conformance {

void describe_activation(Database& ops) {
  ops.add("aten::relu", exact().any_zero_sign()).errors([](Samples& s) { s.add({s.mask({3})}); });

  // x / 2 * (1 + erf) cancels in the negative tail, until erf is -1 and the result is 0.
  const auto gelu_tail = [](const Element& e) { return 2 * std::min(e.operand(0), 9.0); };
  ops.add("aten::gelu", within(4, per_element(gelu_tail)))
      .samples([](Samples& s) { s.elementwise({{"approximate", "tanh"}}); })
      .errors([](Samples& s) {
        s.add({s.tensor({3})}, {{"approximate", "fast"}});
        s.add({s.tensor({3}, DType::Int32)});
      });
}

}  // namespace opmux::conformance
