// Copies and casts.
#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/samples.hpp"
#include "conformance/cases/value_patterns.hpp"

namespace opmux::conformance {
namespace {

/// Adds a case that casts `source` to `target`.
using CastWriter = std::function<Case&(const Tensor& source, DType target)>;

/// All 256 values of an 8-bit float, in the order of their bits.
Tensor every_float8(DType dtype) { return bit_patterns(dtype, 0, 256); }

void add_casts_from_float8(Samples& s, const CastWriter& add) {
  for (const DType target : kDTypes) {
    // A plugin may have registered only one of the two.
    if (kFloat8s.contains(target) && target != s.dtype()) continue;
    // Both dtypes hold 96, so no value is rounded out of an integer's range.
    const Domain in_range{target == DType::UInt8 ? 0.0 : -96.0, 96};
    add(kIntegers.contains(target) ? s.tensor({45}, in_range) : every_float8(s.dtype()), target)
        .finite_only();
  }
}

/// These are cases of the 8-bit float and not of their source's dtype, so that they run only on a
/// plugin that has registered the 8-bit float.
void add_casts_to_float8(Samples& s) {
  const Keywords target{{"dtype", s.dtype()}};
  for (const DType source : kDTypes) {
    if (!kFloat8s.contains(source)) s.add({s.tensor({45}, {-500, 500}, source)}, target);
  }
  // Each value, the tie between it and the next, and a number just to either side of that tie.
  Floats edges{kNaN, kInfinity, -kInfinity, 1e9, -1e9};
  for (const double value : elements_of(every_float8(s.dtype()))) {
    if (!std::isfinite(value)) continue;
    const double tie = value + std::copysign(ulp_of(s.dtype(), value) / 2, value);
    edges.insert(edges.end(), {value, tie * (1 - 0x1p-20), tie, tie * (1 + 0x1p-20)});
  }
  s.add({Samples::values({std::ssize(edges)}, edges, DType::Float32)}, target).finite_only();
}

/// Calls `add` for each target dtype, with values that have a specified cast to it.
void add_casts(Samples& s, const CastWriter& add) {
  if (s.is_float8()) {
    add_casts_from_float8(s, add);
    return;
  }
  for (const DType target : kDTypes) {
    if (kFloat8s.contains(target)) continue;
    // A float outside an integer's range has no specified cast.
    const bool clips = !is_integral(s.dtype()) && kIntegers.contains(target);
    const Domain domain =
        clips ? Domain{target == DType::UInt8 ? 0.0 : -127.0, 127} : Domain{-70000, 70000};
    Case& call = add(s.tensor({3, 45}, domain), target);
    if (clips) call.finite_only();
    // Between one and two vectors of the narrower dtype.
    for (const int64_t length : {11, 23}) add(s.tensor({length}, domain), target).finite_only();
  }
}

void cast_samples(Samples& s) {
  add_casts(s, [&](const Tensor& source, DType target) -> Case& {
    return s.add({source}, {{"dtype", target}});
  });
  if (s.is_float8()) add_casts_to_float8(s);
  // Halfway between neighbours in bfloat16 and in float16: ties go to the even one.
  for (const DType target : {DType::Float16, DType::BFloat16}) {
    s.add({s.values({35}, {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 0x1p-25, 0x3p-25})},
          {{"dtype", target}});
  }
  s.add({s.tensor({2, 3, 4, 5})}, {{"memory_format", "channels_last"}});
}

void format_samples(Samples& s) {
  for (const Ints& shape : std::vector<Ints>{{}, {0, 2}, {37}, {2, 3, 4, 5}})
    s.add({s.tensor(shape)});
  s.add({s.tensor({2, 19, 4, 5})}, {{"memory_format", "channels_last"}});
  s.add({s.tensor({2, 3, 2, 4, 5})}, {{"memory_format", "channels_last_3d"}});
  s.add({s.tensor({2, 3, 4, 5})}, {{"memory_format", "contiguous_format"}});
  if (s.dtype() == DType::Float32) s.add({s.tensor({300, 301})});
}

void format_errors(Samples& s) {
  s.add({s.tensor({2, 3})}, {{"memory_format", "channels_last"}});
  s.add({s.tensor({2, 3, 4, 5})}, {{"memory_format", "channels_last_3d"}});
}

void copy_samples(Samples& s) {
  add_casts(s, [&](const Tensor& source, DType target) -> Case& {
    return s.add({s.tensor(source.sizes(), target), source});
  });
  s.add({s.tensor({}), s.tensor({})});
  s.add({s.tensor({0, 3}), s.tensor({3})});
  s.add({s.tensor({2, 3, 2, 3}), s.tensor({2, 1, 2, 3})});
  s.add({s.tensor({5, 19}), s.tensor({5, 1}), true});
  s.add({s.tensor({7}), s.number(2.5)});
}

void copy_errors(Samples& s) {
  s.add({s.tensor({3}), s.tensor({4})});
  s.add({s.tensor({3}), s.tensor({1, 3})});
  s.add({s.tensor({1}), s.tensor({0})});
}

/// For an overload of `to`, which takes these keywords too.
void register_to(OpDatabase& ops, const char* op, const Keywords& required) {
  const auto add = [required](Samples& s, const Tensor& self, Keywords keywords) -> Case& {
    keywords.insert(keywords.end(), required.begin(), required.end());
    return s.add({self}, std::move(keywords));
  };
  ops.add(op, exact())
      .samples([add](Samples& s) {
        add_casts(s, [&](const Tensor& source, DType target) -> Case& {
          return add(s, source, {{"dtype", target}});
        });
        add(s, s.tensor({}), {{"dtype", s.dtype()}, {"copy", true}});
        add(s, s.tensor({0, 2}), {{"dtype", DType::Float64}});
        for (const char* format : {"contiguous_format", "channels_last", "preserve_format"})
          add(s, s.tensor({2, 3, 4, 5}), {{"dtype", s.dtype()}, {"memory_format", format}});
      })
      .errors([add](Samples& s) {
        add(s, s.tensor({2, 3}), {{"dtype", s.dtype()}, {"memory_format", "channels_last"}});
      });
}

void type_as_samples(Samples& s) {
  add_casts(s, [&](const Tensor& source, DType target) -> Case& {
    return s.add({source, s.tensor({2}, target)});
  });
  s.add({s.tensor({}), s.tensor({0}, DType::Float64)});
  s.add({s.tensor({0, 2}), s.tensor({}, DType::Bool)});
}

}  // namespace

void register_copy(OpDatabase& ops) {
  ops.add("aten::_to_copy", exact())
      .keywords([](DType dtype) -> Keywords {
        return {{"dtype", dtype == DType::Float32 ? DType::BFloat16 : DType::Float32}};
      })
      .samples(cast_samples)
      .errors(format_errors);

  ops.add("aten::clone", same_bits()).samples(format_samples).errors(format_errors);
  ops.add("aten::contiguous", same_bits()).samples(format_samples).errors(format_errors);
  // In the generic cases src is int16, whose every value has a specified cast to any dtype.
  ops.add("aten::copy", exact())
      .operand_dtype(schema::copy::kSrc, DType::Int16)
      .samples(copy_samples)
      .errors(copy_errors);
  register_to(ops, "aten::to.dtype", {});
  register_to(ops, "aten::to.device", {{"device", "cpu"}});
  register_to(ops, "aten::to.dtype_layout", {{"layout", "strided"}});
  ops.add("aten::type_as", exact()).samples(type_as_samples);

  ops.add("aten::detach_copy", same_bits()).samples([](Samples& s) {
    for (const Ints& shape : std::vector<Ints>{{}, {0, 2}, {37}, {2, 3, 4, 5}, {300, 301}})
      s.add({s.tensor(shape)});
  });

  ops.add("aten::unbind_copy.int", same_bits())
      .grows_up_to(20001)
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
