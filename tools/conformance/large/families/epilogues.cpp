// Layers whose results span many blocks, in each of which an epilogue must find its own part of the
// other tensors.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {

void list_epilogues(LargeCaseTable& table) {
  constexpr const char* kScaleAndAdd = R"x(, "t0 = mul(x0, x1); t1 = add(t0, x2)")x";
  for (const char* call :
       {"T[4099/7, 24], const T[72, 24], T[72], [T[72], T[4099/7, 72]]",
        "T[3, 131/5, 30], const T[1100/13, 30], none, [T[3, 1, 1100/13], T[131/5, 1]]",
        "T[2503/7, 330], const T[100, 330], T[100], [T[100], T[2503/7, 100]]",
        "T[3, 16], const T[100003/11, 16], T[100003/11], [T[100003/11], T[3, 100003/11]]",
        "T[2111/7, 9], T[129, 9], none, [T[], T[2111/7, 129]@10]"})
    table.add({"opmux::linear_elementwise"}, text(call, kScaleAndAdd));
  for (const char* call :
       {"T[3, 8, 61/5, 37]@0231, const T[40, 8, 1, 1], T[40], [1], [0], [1], 1, "
        "[T[3, 40, 1, 1], T[3, 40, 61/5, 37]@0231]",
        "T[2, 6, 5003/7], const T[48, 3, 1], T[48], [1], [0], [1], 2, [T[48, 1], T[2, 48, 5003/7]]",
        "T[23/2, 3, 19, 21]@0231, const T[36, 3, 3, 3], T[36], [1], [1], [1], 1, "
        "[T[36, 1, 1], T[23/2, 36, 19, 21]@0231]",
        "T[19/2, 72, 17, 15]@0231, const T[72, 1, 3, 3], none, [1], [1], [1], 72, "
        "[T[19/2, 72, 1, 1], T[1, 1, 17, 15]]"})
    table.add({"opmux::convolution_elementwise"}, text(call, kScaleAndAdd));
}

}  // namespace opmux::conformance
