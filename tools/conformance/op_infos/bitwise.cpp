// Ops on the bits of integers, and on the truth of any numbers.
#include <opmux/sdk/schema_view.hpp>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

/// Fills every byte of the narrow dtypes, and more than half of int64.
constexpr Domain kWide{-1e15, 1e15};

void binary_errors(Samples& s) {
  s.add({s.tensor({2, 3}), s.tensor({2})});
  s.add({s.tensor({2}), s.tensor({2}, DType::Float32)});
}

void fraction(Samples& s) { s.add({s.tensor({2}), 1.5}); }

Keywords other_keyword(DType dtype) {
  return {{"other", dtype == DType::Bool ? Scalar(true) : Scalar(5)}};
}

/// Numbers that the dtype cannot hold wrap around.
void with_numbers(Samples& s) {
  for (const int number : {0, -1, 7, 31, 64, 257}) s.add({s.tensor({35}), number});
}

void register_logic(OpDatabase& ops) {
  for (const char* op : {"aten::logical_and", "aten::logical_or", "aten::logical_xor"}) {
    ops.add(op, exact())
        .samples([](Samples& s) {
          // Random floats are never 0, and a cast to an integer would make 0.25 false.
          s.add({s.values({70}, {0, 0.25, 2}), s.values({70}, {0, 1})});
          s.add({s.values({70}, {0, 0.25, 2}), Samples::values({70}, {0, 0.25}, DType::Float32)});
        })
        .errors([](Samples& s) { s.add({s.tensor({2, 3}), s.tensor({2})}); });
  }
  ops.add("aten::logical_not", exact()).samples([](Samples& s) {
    s.add({s.values({70}, {0, 0.25, 2})});
  });
}

}  // namespace

void register_bitwise(OpDatabase& ops) {
  for (const char* stem : {"aten::bitwise_and", "aten::bitwise_or", "aten::bitwise_xor"}) {
    ops.add(text(stem, ".Tensor"), exact()).domain(kWide).errors(binary_errors);
    ops.add(text(stem, ".Scalar"), exact())
        .domain(kWide)
        .keywords(other_keyword)
        .samples(with_numbers)
        .errors(fraction);
  }
  ops.add("aten::__and__.Tensor", exact()).domain(kWide).errors(binary_errors);
  ops.add("aten::bitwise_not", exact()).domain(kWide).errors([](Samples& s) {
    s.add({s.tensor({2}, DType::Float32)});
  });

  for (const char* stem : {"aten::bitwise_left_shift", "aten::bitwise_right_shift"}) {
    ops.add(text(stem, ".Tensor"), exact())
        .domain(kWide)
        .domain({0, 9}, schema::kOther)
        .samples([](Samples& s) {
          // The processor's own shifts take the count modulo 32 or 64.
          s.add({s.tensor({7, 13}),
                 s.values({13}, {-1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127})});
        })
        .errors([](Samples& s) {
          binary_errors(s);
          s.add({s.mask({2}), s.mask({2})});
        });
    ops.add(text(stem, ".Tensor_Scalar"), exact())
        .domain(kWide)
        .keywords(other_keyword)
        .samples(with_numbers)
        .errors(fraction);
  }
  register_logic(ops);
}

}  // namespace opmux::conformance
