// Copies and casts.
#include "samples.hpp"

namespace opmux::conformance {
namespace {

void cast_samples(Samples& s) {
  for (const DType target : kDTypes) {
    // A float outside an integer's range has no specified cast.
    const bool clips = !is_integral(s.dtype()) && kIntegers.contains(target);
    const Domain domain =
        clips ? Domain{target == DType::UInt8 ? 0.0 : -127.0, 127} : Domain{-70000, 70000};
    Case& call = s.add({s.tensor({3, 45}, domain)}, {{"dtype", target}});
    if (clips) call.finite_only();
  }
  // Halfway between neighbours in bfloat16 and in float16: ties go to the even one.
  for (const DType target : {DType::Float16, DType::BFloat16}) {
    s.add({s.values({35}, {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 0x1p-25, 0x3p-25})},
          {{"dtype", target}});
  }
  s.add({s.tensor({2, 3, 4, 5})}, {{"memory_format", "channels_last"}});
}

}  // namespace

void describe_copy(Database& ops) {
  ops.add("aten::_to_copy", exact())
      .keywords([](DType dtype) -> Keywords {
        return {{"dtype", dtype == DType::Float32 ? DType::BFloat16 : DType::Float32}};
      })
      .samples(cast_samples)
      .errors([](Samples& s) { s.add({s.tensor({2, 3})}, {{"memory_format", "channels_last"}}); });

  ops.add("aten::detach_copy", same_bits()).samples([](Samples& s) {
    for (const Ints& shape : std::vector<Ints>{{}, {0, 2}, {37}, {2, 3, 4, 5}, {300, 301}})
      s.add({s.tensor(shape)});
  });

  ops.add("aten::unbind_copy.int", same_bits())
      .samples([](Samples& s) {
        s.add({s.tensor({3})});
        for (int dim = -3; dim < 3; ++dim) {
          s.add({s.tensor({2, 19, 4}), dim});
          s.add({s.tensor({1, 0, 2}), dim});
        }
        s.add({s.tensor({270, 260, 2}), 2});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({})});
        s.add({s.tensor({2, 3}), 2});
      });
}

}  // namespace opmux::conformance
