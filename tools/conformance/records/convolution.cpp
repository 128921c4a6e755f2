// Convolutions in 1 to 3 dims.
#include <algorithm>

#include "samples.hpp"

namespace opmux::conformance {
namespace {

struct Convolution {
  Ints input;
  Ints weight;
  Ints stride{1};
  Ints padding{0};
  Ints dilation{1};
  int64_t groups = 1;
  bool transposed = false;
  Ints output_padding{0};
  bool bias = true;
};

Case& add(Samples& s, const Convolution& c) {
  const int64_t channels = c.transposed ? c.weight[1] * c.groups : c.weight[0];
  return s.add({s.tensor(c.input), s.tensor(c.weight), c.bias ? s.tensor({channels}) : Tensor(),
                c.stride, c.padding, c.dilation, c.transposed, c.output_padding, c.groups});
}

int64_t terms_per_result(const Widened& call) {
  return 1 + (call.argument("weight").tensor().numel() /
              std::max<int64_t>(call.results[0].sizes()[1], 1));
}

void convolution_samples(Samples& s) {
  add(s, {.input = {2, 3, 11}, .weight = {4, 3, 3}});
  add(s, {.input = {1, 3, 7, 8}, .weight = {5, 3, 3, 2}, .bias = false});
  add(s, {.input = {2, 19, 5, 6}, .weight = {17, 19, 1, 1}});
  add(s, {.input = {0, 3, 5, 5}, .weight = {2, 3, 3, 3}});
  // Whether padding times an infinite weight is NaN depends on the algorithm, in PyTorch too.
  const auto padded = [&](const Convolution& c) { add(s, c).finite_only(); };
  padded({.input = {2, 4, 9, 8},
          .weight = {6, 2, 3, 3},
          .stride = {2, 1},
          .padding = {1, 2},
          .groups = 2});
  padded({.input = {1, 9, 7, 7}, .weight = {9, 1, 3, 3}, .padding = {1}, .groups = 9});
  padded({.input = {1, 2, 3, 3}, .weight = {2, 2, 2, 2}, .padding = {3}});
  padded({.input = {1, 2, 4, 5, 6},
          .weight = {3, 2, 2, 3, 2},
          .stride = {1, 2, 3},
          .padding = {1, 0, 1}});
  padded({.input = {1, 16, 20, 20}, .weight = {16, 16, 3, 3}, .padding = {1}});
  // PyTorch has the other modes in no narrower integer.
  if (is_integral(s.dtype()) && s.dtype() != DType::Int64) return;
  add(s, {.input = {2, 2, 9, 10}, .weight = {3, 2, 3, 2}, .dilation = {2, 3}});
  padded({.input = {2, 4, 7}, .weight = {4, 3, 3}, .stride = {2}, .groups = 2, .transposed = true});
  padded({.input = {1, 3, 4, 5},
          .weight = {3, 2, 3, 2},
          .stride = {2, 3},
          .padding = {1, 0},
          .transposed = true,
          .output_padding = {1, 2}});
  padded({.input = {1, 2, 4, 4},
          .weight = {2, 3, 2, 2},
          .dilation = {3},
          .transposed = true,
          .output_padding = {2}});
  padded({.input = {1, 2, 3, 3, 2},
          .weight = {2, 2, 2, 3, 2},
          .stride = {2},
          .transposed = true,
          .bias = false});
}

void convolution_errors(Samples& s) {
  add(s, {.input = {1, 3, 5, 5}, .weight = {2, 4, 3, 3}});
  add(s, {.input = {1, 3, 2, 5}, .weight = {2, 3, 3, 3}});
  add(s, {.input = {1, 3, 5}, .weight = {2, 3, 3, 3}});
  add(s, {.input = {1, 3, 5, 5}, .weight = {2, 3, 3, 3}, .stride = {0}});
  add(s, {.input = {1, 3, 5, 5}, .weight = {2, 3, 3, 3}, .padding = {-1}});
  add(s, {.input = {1, 3, 5, 5}, .weight = {2, 3, 3, 3}, .stride = {1, 1, 1}});
  add(s, {.input = {1, 4, 5, 5}, .weight = {3, 2, 3, 3}, .groups = 2});
  add(s, {.input = {1, 4, 5, 5}, .weight = {3, 4, 3, 3}, .groups = 0});
}

}  // namespace

void describe_convolution(Database& ops) {
  ops.add("aten::convolution", within(1, sum_of_terms(terms_per_result)))
      .samples(convolution_samples)
      .errors(convolution_errors);
}

}  // namespace opmux::conformance
