// Ops that ask what kind of number each element is, or choose by the answer.
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {

void register_classification(OpDatabase& ops) {
  for (const char* op : {"isfinite", "isposinf", "isneginf", "signbit", "copysign.Tensor"})
    add_brief(ops, op, exact());
  add_brief(ops, "copysign.Scalar", exact(), {"T[19], -0.0", "T[19], 2"});
  add_brief(ops, "nextafter", exact(), {}, {"int32[2], int32[2]"});
  add_brief(ops, "heaviside", exact(), {}, {"int16[2], int32[2]"});
  add_brief(ops, "nan_to_num", exact()).keywords([](DType) -> Keywords {
    return {{"nan", 2.5}, {"posinf", 7}};
  });
  // A complex difference's magnitude is rounded, so a result at the limit could go either way.
  add_brief(ops, "isclose", exact(),
            {"T[5, 7], T[7], 0.25, 2, true", "T[7]:[0, 1], T[7]:[0, 1], 0, 0"},
            {"T[2], T[2], -1", "int16[2], int32[2]"})
      .dtypes(kReals);
  const Accuracy extreme = exact().any_zero_sign();
  for (const char* op : {"fmax", "fmin"}) add_brief(ops, op, extreme, {"T[5, 7], uint8[7]"});
  for (const std::string bound : {"min", "max"}) {
    add_brief(ops, "clamp_" + bound, extreme).keywords([bound](DType) -> Keywords {
      return {{bound, 2}};
    });
    add_brief(ops, text("clamp_", bound, ".Tensor"), extreme, {"T[5, 7], T[7]"}, {"T[2], T[3]"});
  }
  add_brief(ops, "masked_fill.Tensor", same_bits(), {"T[5, 7], bool[7], uint8[]"},
            {"T[2], bool[2], T[1]"});
}

}  // namespace opmux::conformance
