// A depthwise convolution, with the pointwise one that expands its image.
#include <array>

#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

constexpr std::array<std::string_view, 7> kActivations{"none", "relu6", "hardswish", "relu",
                                                       "silu", "gelu",  "gelu_tanh"};

void block(Choices& c) {
  const int64_t channels = c.pick("channels", {16, 24, 19, 3, 48, 67});
  const int64_t expanded_from = c.pick("expanded from", {4, 0, 1, 9});
  const Ints kernel = c.per_dim("kernel", 2, {3, 5, 3, 7, 1, 4});
  const Ints stride = c.per_dim("stride", 2, {1, 2, 1, 2, 3});
  const int64_t height = c.pick("height", {3, 1, 4, 7, 12});
  const int64_t width = c.pick("width", {4, 1, 7, 8, 10, 17});
  const int64_t before = c.pick("padding before", {1, 0, 2, 3, 9});
  const int64_t after = c.pick("padding after", {1, 0, 2, 3, 9});
  const int64_t batch = c.pick("batch", {1, 2, 3});
  c.costs({batch, channels, height + before + after, width + before + after},
          expanded_from + sdk::product(kernel));
  c.set({{"input", c.tensor({batch, expanded_from > 0 ? expanded_from : channels, height, width})},
         {"weight", c.tensor(joined({channels, 1}, kernel))},
         {"bias", c.optional("bias", {channels})},
         {"stride", stride},
         {"pad", c.flag("same pads for both dims") ? Ints{before, after, before, after}
                                                   : Ints{after, before, 1, after}},
         {"activation", std::string(c.pick_word("activation", kActivations))}});
  if (expanded_from == 0) return;
  c.set({{"expand_weight", c.tensor({channels, expanded_from, 1, 1})},
         {"expand_bias", c.optional("expand_bias", {channels})},
         {"expand_activation", std::string(c.pick_word("expand_activation", kActivations))}});
}

}  // namespace

void state_depthwise_block(RangeTable& table) { table.add({"opmux::depthwise_block"}, block); }

}  // namespace opmux::conformance
