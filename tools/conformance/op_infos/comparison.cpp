// Ops that compare their operands, or choose among them.
#include <opmux/sdk/schema.hpp>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

void mismatched_shapes(Samples& s) { s.add({s.tensor({2, 3}), s.tensor({2})}); }

void register_relations(OpDatabase& ops) {
  for (const char* stem :
       {"aten::eq", "aten::ne", "aten::lt", "aten::le", "aten::gt", "aten::ge"}) {
    ops.add(text(stem, ".Tensor"), exact())
        .samples([](Samples& s) {
          // Random floats are never equal.
          s.add({s.values({70}, {0, 1, 2.5}), s.values({70}, {0, 1, 2.5, 1})});
          s.add({s.values({35}, {1, 2, 3}), Samples::values({35}, {1, 1.5}, DType::Float32)});
        })
        .errors(mismatched_shapes);
    ops.add(text(stem, ".Scalar"), exact())
        .keywords([](DType dtype) -> Keywords {
          return {{"other", dtype == DType::Bool ? Scalar(true) : Scalar(1)}};
        })
        .samples([](Samples& s) {
          // The number is cast to the promoted dtype first: 0.1 is rounded, and 257 may wrap.
          for (const Scalar number : {Scalar(0.1), Scalar(1.5), Scalar(257), Scalar(kNaN)}) {
            s.add({s.values({35}, {0.1, 1, 1.5, 2}), number});
          }
        });
  }
  ops.add("aten::isinf", exact());
  ops.add("aten::isnan", exact());
}

void register_choices(OpDatabase& ops) {
  ops.add("aten::where.self", same_bits())
      .operand_dtype(schema::where_self::kCondition, DType::Bool)
      .samples([](Samples& s) {
        s.add({s.mask({4, 1, 1}), s.tensor({5, 1}), s.tensor({7})});
        s.add({s.mask({}), s.tensor({35}), s.tensor({})});
        s.add({s.tensor({35}, {0, 2}, DType::UInt8), s.tensor({35}), s.tensor({35})});
        if (s.is_float8()) return;
        s.add({s.mask({35}), s.tensor({35}), s.tensor({35}, DType::Int16)}).finite_only();
      })
      .errors([](Samples& s) {
        s.add({s.mask({2}), s.tensor({3}), s.tensor({3})});
        s.add({s.tensor({3}, DType::Int32), s.tensor({3}), s.tensor({3})});
        if (s.is_float8()) s.add({s.mask({3}), s.tensor({3}), s.tensor({3}, DType::Float32)});
      });
  ops.add("aten::where.ScalarOther", same_bits())
      .operand_dtype(schema::where_self::kCondition, DType::Bool)
      .keywords([](DType dtype) -> Keywords {
        return {{"other", dtype == DType::Bool ? Scalar(true) : Scalar(3)}};
      })
      .samples([](Samples& s) {
        s.add({s.mask({35}), s.tensor({35}), 0.1});
        if (s.is_float8()) return;
        for (const double number : {-1e9, -kInfinity})
          s.add({s.mask({35}), s.tensor({35}), number});
      })
      .errors([](Samples& s) {
        if (s.dtype() == DType::Int8) s.add({s.mask({3}), s.tensor({3}), 300});
      });

  ops.add("aten::masked_fill.Scalar", same_bits())
      .operand_dtype(schema::masked_fill_Scalar::kMask, DType::Bool)
      .keywords([](DType) -> Keywords { return {{"value", 2.7}}; })
      .samples([](Samples& s) {
        s.add({s.tensor({7}), s.mask({5, 1}), 0});
        if (is_float(s.dtype())) s.add({s.tensor({2, 5, 7}), s.mask({5, 7}), -kInfinity});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({3}), s.mask({2}), 1});
        s.add({s.tensor({3}), s.tensor({3}, DType::UInt8), 1});
        if (s.dtype() == DType::Int8 || s.dtype() == DType::Float16) {
          s.add({s.tensor({3}), s.mask({3}), -1e9});
        }
      });
}

}  // namespace

void register_comparison(OpDatabase& ops) {
  register_relations(ops);
  register_choices(ops);
  for (const char* op : {"aten::maximum", "aten::minimum", "aten::min.other"}) {
    ops.add(op, exact().any_zero_sign()).errors(mismatched_shapes);
  }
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
        s.add({s.values({}, {2}), 2.75});
        s.add({s.tensor({35}), kNaN, 1});
        s.add({s.tensor({35}), kNone, kNaN});
      })
      .errors([](Samples& s) {
        s.add({s.tensor({3})});
        if (s.dtype() == DType::Int8) s.add({s.tensor({3}), 300});
      });
  ops.add("aten::clamp.Tensor", exact().any_zero_sign())
      .dtypes(kNumbers)
      .samples([](Samples& s) {
        s.add({s.tensor({5, 7}), s.tensor({7})});
        s.add({s.tensor({5, 1}), kNone, s.tensor({5, 7})});
        s.add({s.tensor({35}), Samples::values({}, {2.75}, DType::Float64)});
        s.add({s.mask({35}), s.mask({35})});
        s.add({s.mask({35}), kNone, s.mask({35})});
      })
      .errors([](Samples& s) {
        mismatched_shapes(s);
        s.add({s.tensor({3})});
        s.add({s.mask({3}), s.mask({3}), s.mask({3})});
      });
}

}  // namespace opmux::conformance
