// The parameters of elementwise ops, and casts. Their tensors follow from the schema.
#include <algorithm>

#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

/// Numbers of every magnitude that has a specified cast to the target.
void cast_numbers(Choices& c) {
  constexpr int64_t kLength = 700;
  Values targets;
  for (const DType dtype : kDTypes) {
    if (!kFloat8s.contains(dtype)) targets.emplace_back(dtype);
  }
  const auto target = c.pick_value("dtype", targets).get<DType>();
  Samples& s = c.samples();
  Tensor source;
  if (is_integral(c.dtype())) {
    source = large_integers(s, {kLength}, {value_bits(c.dtype()), true}, c.dtype());
  } else if (kIntegers.contains(target)) {
    const int64_t bits =
        std::min(value_bits(target), int64_t{c.dtype() == DType::Float16 ? 16 : 64}) - 1;
    source = large_integers(s, {kLength}, {bits, true, target != DType::UInt8}, DType::Int64)
                 .copy_as(c.dtype());
  } else {
    source = floats_of_every_size(s, {kLength}, 140, true);
  }
  c.set({{"self", source}, {"dtype", target}});
}

}  // namespace

void state_elementwise(RangeTable& table) {
  table.add({"_to_copy"}, cast_numbers).with("non_blocking", {false});
  table.add({"add.Tensor", "sub.Tensor", "rsub.Tensor"})
      .with_floats("alpha", {1, -1, 0, 2, 0.3, -1e-3, 300.7});
  table.add({"div.Tensor_mode"}).with("rounding_mode", {"floor", "trunc"});
  table.add({"pow.Tensor_Scalar"}).with("exponent", {2, 3, 4, 5, 7, 11, 31});
  table.add({"gelu"}).with("approximate", {"none", "tanh"});
  table.add({"leaky_relu"}).with("negative_slope", {0.01, 0.2, 0, 1, -0.5, 3.0, 1e-7});
  table.add({"elu"})
      .with("alpha", {1, 0.3, 0, -2, 50.5})
      .with("scale", {1, 1.05, -3})
      .with("input_scale", {1, 0.25, 2, 1.7});
  table.add({"polygamma"}).with("n", {0, 1, 2, 4, 7});
  // For these, 1 - eps is exact in every dtype.
  table.add({"logit"}).with("eps", {kNone, 0x1p-8, 0.125, 0.5, 0.75});
}

}  // namespace opmux::conformance
