// The layers of torch.nn that are composites: activations, norms, distances and recurrent layers.
#include <opmux/sdk/schema_view.hpp>

#include "conformance/bounds/activation_tolerance.hpp"
#include "conformance/cases/composite_entries.hpp"

namespace opmux::conformance {
namespace {

void register_activations(OpDatabase& ops) {
  // x + 3 cancels near -3.
  add_brief(ops, "hardsigmoid", within(2, per_element([](const Element&) { return 0.5; })),
            {"T[35]:[-4, 4]"}, {"int32[3]"});
  // An exponential that is subnormal has few digits, and mish multiplies it by x.
  const Tolerance tail = per_element([](const Element& e) {
    return silu_underflow(std::max(e.operand(schema::kSelf), 1.0), e.call().dtype);
  });
  add_brief(ops, "softplus", within(kExponentialUlps, tail).with_wide_scalars(),
            {"T[35]:[-30, 30], 2, 5", "T[35], -0.5"}, {"int32[3]"});
  add_brief(ops, "mish", within(2 * kExponentialUlps, tail), {"T[35]:[-30, 30]"}, {"int32[3]"});
  add_brief(ops, "log_sigmoid", within(kExponentialUlps, tail), {"T[35]:[-30, 30]"}, {"int32[3]"});
  add_brief(ops, "celu", within(kExponentialUlps).with_wide_scalars(), {"T[35], 2", "T[35], -4"},
            {"int32[3]", "T[3], 0"});
  add_brief(ops, "selu", within(kExponentialUlps), {}, {"int32[3]"});
  add_brief(ops, "hardshrink", exact(), {"T[35], 2.5", "T[35], -1"}, {"int32[3]"});
  add_brief(ops, "softshrink", within(1).any_zero_sign(), {"T[35], 2.5"}, {"int32[3]", "T[3], -1"});
  add_brief(ops, "threshold", exact(), {"T[35], 2.5, 7.5"}, {"bool[3], 0, 1"})
      .keywords([](DType) -> Keywords { return {{"threshold", 1}, {"value", 5}}; });
  add_brief(ops, "_safe_softmax", within(64), {"T[3, 7], 1", "T[], 0"}, {"T[3], 1", "int32[3], 0"})
      .dtypes(kFloats);
  add_finite(ops, "_softmax_backward_data", near_largest(32),
             {"T[3, 7], T[3, 7]:[0, 0.3], 1, T", "T[], T[]:[0, 1], 0, T"}, {"T[3], T[3], 1, T"});
  add_brief(ops, "native_dropout_backward", within(1), {"T[3, 7], bool[3, 7], 2.0"},
            {"T[3], bool[2], 2.0"})
      .dtypes(kFloats);
}

void register_norms(OpDatabase& ops) {
  constexpr const char* kStatistics = "T[3], T[3], T[3], T[3]:[1, 9]";
  const std::string batch = text("T[2, 3, 11], ", kStatistics);
  add_finite(ops, "instance_norm", near_largest(32),
             {"T[2, 3, 4, 5], None, None, None, None, true, 0.1, 1e-5, false",
              "T[2, 3, 11], T[3], T[3], None, None, true, 0.1, 1e-5, false",
              batch + ", false, 0.1, 1e-5, false"},
             {"T[2, 3, 4], None, None, None, None, false, 0.1, 1e-5, false",
              "T[2, 3, 4], T[2], None, None, None, true, 0.1, 1e-5, false"});
  add_finite(ops, "native_batch_norm", near_largest(32),
             {"T[2, 3, 11], T[3], None, None, None, true, 0.1, 1e-5", batch + ", false, 0.1, 1e-5"},
             {"T[2, 3], None, None, T[3], None, true, 0.1, 1e-5"});
  add_finite(ops, "_batch_norm_with_update", near_largest(32), {batch + ", 0.1, 1e-5"},
             {text("T[3], ", kStatistics, ", 0.1, 1e-5")});
  add_finite(ops, "_weight_norm", within(16),
             {"T[3, 4, 5], T[3, 1, 1]", "T[3, 4, 5], T[1, 1, 5], 2", "T[3, 4, 5], T[1, 4, 1], 1",
              "T[3, 4], T[], -1"},
             {"T[3, 4], T[3, 1], 2"});
  add_finite(ops, "cosine_similarity", near_largest(4),
             {"T[3, 19], T[3, 19]", "T[2, 1, 5], T[3, 1], -1", "T[2, 3]:[0, 0], T[2, 3], 1, 0.5"},
             {"T[3], T[3]", "int32[2, 3], int32[2, 3]"});
  add_brief(ops, "pairwise_distance", near_largest(32),
            {"T[3, 19], T[19]", "T[3, 5], T[3, 5], 1, 0.5, true", "T[5], T[], 3"}, {"T[2], T[3]"})
      .dtypes(kFloats);
  add_finite(ops, "cdist", near_largest(16), {"T[2, 3, 5], T[4, 5]", "T[3, 5], T[4, 5], 1"},
             {"T[3, 5], T[4, 4]"})
      .dtypes(kFloats - kHalves);
  add_finite(ops, "pdist", near_largest(16), {"T[4, 5]", "T[4, 5], 1"}, {"T[4]"});
}

/// A layer with 3 units, for `inputs` features.
std::string weights(int64_t gates, int64_t inputs, bool has_biases, int64_t outputs = 3) {
  const int64_t rows = 3 * gates;
  return text("T[", rows, ", ", inputs, "], T[", rows, ", ", outputs, "]",
              has_biases ? text(", T[", rows, "], T[", rows, "]") : "");
}

/// The weights are small, so that an error does not grow from step to step.
void register_recurrent(OpDatabase& ops, const std::string& name, int64_t gates) {
  const auto state = [&](const char* sizes) {
    return gates == 4 ? text("[T", sizes, ", T", sizes, "]") : text("T", sizes);
  };
  const std::string first = weights(gates, 4, true);
  const std::string second = weights(gates, 6, true);
  std::vector<std::string> layers{
      text("T[5, 2, 4], ", state("[1, 2, 3]"), ", [", weights(gates, 4, false),
           "], false, 1, 0.0, false, false, false"),
      text("T[2, 3, 4], ", state("[4, 2, 3]"), ", [", first, ", ", first, ", ", second, ", ",
           second, "], true, 2, 0.5, false, true, true")};
  if (gates == 4) {
    layers.push_back(text("T[3, 2, 4], [T[1, 2, 2], T[1, 2, 3]], [", weights(gates, 4, true, 2),
                          ", T[2, 3]], true, 1, 0.0, false, false, false"));
  }
  const std::string rest = text(", [", first, "], true, 1, 0.0, false, false, false");
  add_finite(ops, name + ".input", near_largest(64), layers,
             {text("T[0, 2, 4], ", state("[1, 2, 3]"), rest),
              text("float16[5, 2, 4], ", state("[1, 7, 3]"), rest)})
      .domain({-0.5, 0.5});
  add_finite(ops, name + "_cell", near_largest(32),
             {text("T[2, 4], ", state("[2, 3]"), ", ", first),
              text("T[1, 4], ", state("[1, 3]"), ", ", weights(gates, 4, false))},
             {text("T[2, 5], ", state("[2, 3]"), ", ", first)})
      .domain({-0.5, 0.5});
}

}  // namespace

void register_layers(OpDatabase& ops) {
  register_activations(ops);
  register_norms(ops);
  register_recurrent(ops, "rnn_tanh", 1);
  register_recurrent(ops, "rnn_relu", 1);
  register_recurrent(ops, "gru", 3);
  register_recurrent(ops, "lstm", 4);
}

}  // namespace opmux::conformance
