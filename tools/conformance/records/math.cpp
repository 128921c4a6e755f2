// Mathematical functions of one operand.
#include "samples.hpp"

namespace opmux::conformance {

void describe_math(Database& ops) {
  ops.add("aten::exp", within(4)).samples([](Samples& s) {
    // Where float32 and float64 overflow, and where their results turn subnormal.
    for (const Domain range :
         {Domain{85, 90}, Domain{-105, -85}, Domain{705, 712}, Domain{-747, -705}}) {
      s.add({s.tensor({200}, range)});
    }
  });
  ops.add("aten::tanh", within(4)).samples([](Samples& s) {
    for (const double limit : {1e-4, 0.1, 1.0, 25.0}) s.add({s.tensor({200}, {-limit, limit})});
  });
  ops.add("aten::frexp.Tensor", within(0))
      .samples([](Samples& s) {
        for (const double limit : {1e-310, 1e-39, 1e-5, 6e4})
          s.add({s.tensor({70}, {-limit, limit})});
      })
      .errors([](Samples& s) { s.add({s.tensor({3}, DType::Int32)}); });
}

}  // namespace opmux::conformance
