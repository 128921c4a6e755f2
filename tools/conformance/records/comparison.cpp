// Ops that compare their operands, or choose among them.
#include "samples.hpp"

namespace opmux::conformance {

void describe_comparison(Database& ops) {
  ops.add("aten::clamp", exact().any_zero_sign())
      .keywords([](DType dtype) -> Keywords {
        if (is_float(dtype)) return {{"min", -2.1}, {"max", 3.3}};
        return {{"min", dtype == DType::UInt8 ? 2 : -2}, {"max", 5}};
      })
      .samples([](Samples& s) {
        s.elementwise({{"min", s.number(1.5)}});
        s.elementwise({{"max", s.number(1.5)}});
        s.add({s.tensor({35}), 4, 2});
        s.add({s.tensor({35}), 2.75});
        s.add({s.tensor({35}), kNaN, 1});
        s.add({s.tensor({35}), kNone, kNaN});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({3})});
        if (s.dtype() == DType::Int8) s.add({s.tensor({3}), 300});
      });
}

}  // namespace opmux::conformance
