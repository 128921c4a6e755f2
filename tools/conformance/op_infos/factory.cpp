// Ops that make a tensor from numbers, or fill one.
#include <cmath>

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

/// The last is large enough for threads, which split the work alike in every dtype.
std::vector<Ints> shapes(const Samples& s) {
  std::vector<Ints> all{{}, {0, 3}, {1}, {131}, {2, 3, 4, 5}};
  if (s.dtype() == DType::Float32) all.push_back({300, 301});
  return all;
}

/// Numbers of every kind that the dtype can take, with those at its edges.
std::vector<Scalar> fill_values(const Samples& s) {
  std::vector<Scalar> values{true, -3, 2.75, -0.0};
  if (s.dtype() == DType::Int64) values.emplace_back(INT64_MAX - 1);
  if (!kIntegers.contains(s.dtype()))
    values.insert(values.end(), {kNaN, lowest_of(s.dtype()), 0.1});
  if (is_complex(s.dtype())) values.emplace_back(std::complex<double>(0.1, -2));
  return values;
}

std::vector<Scalar> unfit_values(const Samples& s) {
  if (kIntegers.contains(s.dtype())) return {kNaN, 0x1p63, std::complex<double>(1, 1)};
  if (s.dtype() == DType::Float64) return {std::complex<double>(1, 1)};
  if (s.dtype() == DType::Bool || s.dtype() == DType::Complex128) return {};
  return {1e39};
}

Keywords typed(const Samples& s) { return {{"dtype", s.dtype()}}; }

void size_samples(Samples& s) {
  for (const Ints& shape : shapes(s)) s.add({shape}, typed(s));
  if (s.dtype() == DType::Float32) s.add({Ints{3}}, {{"device", "cpu"}, {"layout", "strided"}});
}

void size_errors(Samples& s) {
  s.add({Ints{2, -1}}, typed(s));
  s.add({Ints{INT64_MAX, 4}}, typed(s));
}

void register_uninitialised(OpDatabase& ops) {
  // The suite compares shape and dtype, and nothing else is specified.
  const Accuracy any_elements =
      by_property([](const OpInfo&, const Case&, const Tensors&) { return std::string(); });
  ops.add("aten::empty.memory_format", any_elements).samples(size_samples).errors([](Samples& s) {
    size_errors(s);
    s.add({Ints{2, 3}}, {{"memory_format", "channels_last"}});
    s.add({Ints{2, 3}}, {{"memory_format", "preserve_format"}});
  });
  add_brief(ops, "empty_like", any_elements, {"T[3, 5]", "T[], dtype=int16"},
            {R"(T[2], memory_format="channels_last")"});
  add_brief(ops, "new_empty", any_elements, {"T[2], [3, 5]"}, {"T[2], [-1]"});
  add_brief(ops, "new_empty_strided", any_elements, {"T[2], [3, 5], [1, 4]"}, {"T[2], [3], []"});
  add_brief(ops, "empty_permuted", any_elements, {"[2, 3, 4], [2, 0, 1], dtype=T"},
            {"[2, 3], [0, 0]", "[2, 3], [0, -1]"});
  ops.add("aten::empty_strided", any_elements)
      .samples([](Samples& s) {
        s.add({Ints{}, Ints{}}, typed(s));
        s.add({Ints{0, 3}, Ints{7, 1}}, typed(s));
        s.add({Ints{2, 3, 4}, Ints{1, 20, 3}}, typed(s));
        s.add({Ints{2, 1, 3}, Ints{0, -1, 1}});
      })
      .errors([](Samples& s) {
        s.add({Ints{2, 3}, Ints{1}});
        s.add({Ints{2, 3}, Ints{-3, 1}});
        s.add({Ints{-2}, Ints{1}});
        s.add({Ints{3}, Ints{INT64_MAX}});
      });
}

void full_samples(Samples& s) {
  for (const Ints& shape : shapes(s)) s.add({shape, s.number(7.5)}, typed(s));
  for (const Scalar& value : fill_values(s)) {
    s.add({Ints{35}, value}, typed(s));
    if (s.dtype() == DType::Complex64) s.add({Ints{35}, value});
  }
  if (kHalves.contains(s.dtype())) s.add({Ints{1}, -1e39}, typed(s));
}

/// For full_like and its kin, which take `rest` after self.
void like_samples(Samples& s, const Values& rest) {
  const auto add = [&](IntList shape, Keywords keywords) {
    Case& call = s.add(rest, std::move(keywords));
    call.args.insert(call.args.begin(), s.tensor(shape));
  };
  for (const Ints& shape : shapes(s)) add(shape, {});
  add({3, 5}, {{"dtype", DType::Int16}});
  add({2, 3, 4, 5}, {{"memory_format", "channels_last"}});
  add({2, 3, 4, 5}, {{"memory_format", "contiguous_format"}});
}

void register_constants(OpDatabase& ops) {
  ops.add("aten::full", exact()).samples(full_samples).errors([](Samples& s) {
    s.add({Ints{2, -1}, 1}, typed(s));
    for (const Scalar& value : unfit_values(s)) s.add({Ints{2}, value}, typed(s));
  });
  ops.add("aten::zeros", same_bits()).samples(size_samples).errors(size_errors);
  ops.add("aten::ones", same_bits()).samples(size_samples).errors(size_errors);
  for (const char* op : {"aten::new_zeros", "aten::new_ones"}) {
    ops.add(op, same_bits())
        .samples([](Samples& s) {
          for (const Ints& shape : shapes(s)) s.add({s.tensor({2, 3}), shape});
          s.add({s.tensor({0}), Ints{5}}, {{"dtype", DType::Int16}});
        })
        .errors([](Samples& s) { s.add({s.tensor({2}), Ints{-1}}); });
  }
  ops.add("aten::new_full", exact())
      .samples([](Samples& s) {
        for (const Scalar& value : fill_values(s)) s.add({s.tensor({2}), Ints{5, 7}, value});
        s.add({s.tensor({0}), Ints{}, 7.5}, {{"dtype", DType::Int16}});
      })
      .errors([](Samples& s) { s.add({s.tensor({2}), Ints{-1}, 1}); });
  ops.add("aten::scalar_tensor", exact())
      .samples([](Samples& s) {
        for (const Scalar& value : fill_values(s)) s.add({value}, typed(s));
        if (s.dtype() == DType::Float16) s.add({70000}, typed(s));
        if (s.dtype() == DType::Float32) s.add({3});
      })
      .errors([](Samples& s) { s.add({std::complex<double>(1, 1)}); });
}

void register_fills(OpDatabase& ops) {
  const auto add_values = [](Samples& s) {
    for (const Scalar& value : fill_values(s)) s.add({s.tensor({35}), value});
  };
  const auto add_unfit_values = [](Samples& s) {
    for (const Scalar& value : unfit_values(s)) s.add({s.tensor({2}), value});
  };
  ops.add("aten::full_like", exact()).errors(add_unfit_values).samples([add_values](Samples& s) {
    like_samples(s, {s.number(7.5)});
    add_values(s);
  });
  for (const char* op : {"aten::zeros_like", "aten::ones_like"}) {
    ops.add(op, same_bits())
        .samples([](Samples& s) { like_samples(s, {}); })
        .errors(
            [](Samples& s) { s.add({s.tensor({2, 3})}, {{"memory_format", "channels_last"}}); });
  }
  ops.add("aten::fill.Scalar", exact()).errors(add_unfit_values).samples([add_values](Samples& s) {
    for (const Ints& shape : shapes(s)) s.add({s.tensor(shape), s.number(7.5)});
    add_values(s);
  });
  ops.add("aten::fill.Tensor", exact())
      .samples([](Samples& s) {
        for (const Ints& shape : shapes(s)) s.add({s.tensor(shape), s.tensor({})});
        s.add({s.tensor({35}), Samples::values({}, {2.75}, DType::Float64)}).finite_only();
        s.add({s.tensor({35}), Samples::values({}, {300}, DType::Int64)});
      })
      .errors([](Samples& s) { s.add({s.tensor({3}), s.tensor({1})}); });
}

/// Rounding start, step, their product with i and the sum each costs half an epsilon of a term, and
/// a 16-bit result is rounded once more. Judging by the formula keeps the count as it is, which
/// rounding the arguments for a float64 reference would not.
std::string follows_formula(const OpInfo& op, const Case& call, const Tensors& results) {
  const auto number = [&](std::string_view name, Scalar fallback) {
    const Value* value = find_argument(op, call, name);
    return value == nullptr ? fallback : value->get<Scalar>();
  };
  const Scalar start = number("start", 0);
  const Scalar step = number("step", 1);
  const DType dtype = results[0].dtype();
  const Tensor wide = results[0].copy_as(is_integral(dtype) ? DType::Int64 : DType::Float64);
  for (int64_t i = 0; i < wide.numel(); ++i) {
    if (is_integral(dtype)) {
      const Scalar sum =
          start.to<std::uint64_t>() + (static_cast<std::uint64_t>(i) * step.to<std::uint64_t>());
      const Scalar wanted = scalar_tensor(sum, dtype).at(0);
      if (wide.at(i) == wanted) continue;
      return text("element ", i, " is ", wide.at(i), ", but should be ", wanted);
    }
    const double travelled = static_cast<double>(i) * step.to<double>();
    const double wanted = start.to<double>() + travelled;
    const double terms = std::abs(start.to<double>()) + std::abs(travelled);
    const double allowed = (2 * terms * epsilon_of(compute_dtype(dtype))) +
                           (kHalves.contains(dtype) ? ulp_of(dtype, wanted) : 0);
    if (std::abs(wide.data<double>()[i] - wanted) <= allowed) continue;
    return text("element ", i, " is ", wide.at(i), ", but should be ", wanted, ", within ",
                allowed);
  }
  return {};
}

void range_samples(Samples& s) {
  for (const Values& range : std::vector<Values>{{3, 3},
                                                 {3, 3, -1},
                                                 {false, true},
                                                 {2, 39},
                                                 {90, -41, -7},
                                                 {250, 270},
                                                 {0, 5.5},
                                                 {-2.5, 40, 1.5},
                                                 {1, 1.3, 0.1},
                                                 {3.0, -3.0, -0.07}}) {
    s.add(range, typed(s));
    if (s.dtype() == DType::Float32) s.add(range);
  }
  // A running sum would drift in float32, and stick in the 16-bit floats.
  if (is_float(s.dtype())) s.add({0, 7001, 0.1}, typed(s));
  if (s.dtype() == DType::Int32) s.add({-5, 70001}, typed(s));
  // Doubles cannot tell these apart.
  if (s.dtype() == DType::Int64) s.add({(int64_t{1} << 62) + 1, (int64_t{1} << 62) + 40, 2});
}

void range_errors(Samples& s) {
  for (const Values& range : std::vector<Values>{{0, 5, 0},
                                                 {0, 5, -1},
                                                 {5, 0.5},
                                                 {0, 5, kNaN},
                                                 {kNaN, 5},
                                                 {0, kInfinity},
                                                 {0, 1e30},
                                                 {0, std::complex<double>(1, 1)}}) {
    s.add(range, typed(s));
  }
  s.add({0, 2}, {{"dtype", DType::Bool}});
}

}  // namespace

void register_factory(OpDatabase& ops) {
  register_uninitialised(ops);
  add_brief(ops, "zero", same_bits(), {"T[]", "T[3, 5]"});
  register_constants(ops);
  register_fills(ops);
  ops.add("aten::arange.start_step", by_property(follows_formula))
      .samples(range_samples)
      .errors(range_errors);
  ops.add("aten::arange.start", by_property(follows_formula))
      .samples([](Samples& s) {
        for (const Values& range : std::vector<Values>{{3, 3}, {2, 39}, {0.5, 7}}) {
          s.add(range, typed(s));
          if (s.dtype() == DType::Float32) s.add(range);
        }
      })
      .errors([](Samples& s) { s.add({5, 0}, typed(s)); });
  ops.add("aten::arange", by_property(follows_formula))
      .samples([](Samples& s) {
        for (const Scalar end : {Scalar(0), Scalar(1), Scalar(37.5), Scalar(641)}) {
          s.add({end}, typed(s));
          if (s.dtype() == DType::Float32) s.add({end});
        }
      })
      .errors([](Samples& s) {
        s.add({-1}, typed(s));
        s.add({kInfinity}, typed(s));
      });
}

}  // namespace opmux::conformance
