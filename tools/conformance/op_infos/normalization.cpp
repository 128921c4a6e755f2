// Layer, RMS, group and batch norm.
#include <functional>
#include <opmux/sdk/schema.hpp>
#include <span>

#include "conformance/bounds/normalization_tolerance.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {
namespace {

constexpr double kEps = 1e-5;
constexpr Domain kPositive{0.25, 3};

/// One input to normalise, with parameters of one dtype.
struct Problem {
  Tensor input;
  Value weight;
  Value bias;
  DType parameter_dtype;
  double eps;
  Domain means;  ///< for statistics that are given rather than computed
};

using AddProblem = std::function<void(const Problem&)>;

Problem problem(Samples& s, const Tensor& input, IntList parameter_shape, DType dtype) {
  return {input, s.tensor(parameter_shape, dtype), s.tensor(parameter_shape, dtype), dtype, kEps,
          {}};
}

/// Adds the problems that vary the data and the parameters of an input of `shape`.
void vary(Samples& s, IntList shape, IntList parameter_shape, const AddProblem& add) {
  const auto on = [&](const Tensor& input) {
    return problem(s, input, parameter_shape, s.dtype());
  };
  for (const int absent : {1, 2, 3}) {
    Problem partial = on(s.tensor(shape));
    if (absent != 1) partial.weight = kNone;
    if (absent != 2) partial.bias = kNone;
    partial.eps = 0.5;
    add(partial);
  }
  if (kHalves.contains(s.dtype())) {
    Problem mixed = problem(s, s.tensor(shape), parameter_shape, DType::Float32);
    add(mixed);
    mixed.bias = kNone;
    add(mixed);
  }
  Problem offset = on(s.tensor(shape, with_large_mean(s.dtype())));
  offset.means = with_large_mean(s.dtype());
  add(offset);
  add(on(s.values(shape, {1.5})));
  // The squares overflow float16, and eps outweighs the variance.
  add(on(s.tensor(shape, {-900, 900})));
  add(on(s.tensor(shape, {-1e-3, 1e-3})));
}

/// Adds a backward call with several masks as its last argument, and with one NaN in its input.
void add_masks(Samples& s, Values args) {
  for (const Ints& mask : std::vector<Ints>{{1, 1, 1}, {1, 0, 0}, {0, 1, 0}, {0, 0, 1}}) {
    args.back() = mask;
    s.add(args);
  }
  // Group norm's backward has its input in the same position.
  Value& argument = args[schema::native_layer_norm_backward::kInput];
  Floats input = elements_of(argument.tensor());
  input.back() = kNaN;
  argument = s.values(argument.tensor().sizes(), input);
  args.back() = Ints{1, 1, 1};
  s.add(args).finite_only();
}

// Layer norm.

using AddLayers = std::function<void(const Problem&, const Ints& normalized_shape)>;

void layer_problems(Samples& s, const AddLayers& add) {
  const std::vector<std::pair<Ints, Ints>> shapes{
      {{7}, {7}},    {{4, 1}, {1}},  {{2, 3, 5, 7}, {5, 7}}, {{2, 3, 4}, {2, 3, 4}}, {{0, 3}, {3}},
      {{2, 0}, {0}}, {{35, 4}, {4}}, {{37, 257}, {257}},     {{1, 17001}, {17001}}};
  for (const auto& [shape, normalized] : shapes)
    add(problem(s, s.tensor(shape), normalized, s.dtype()), normalized);
  vary(s, {5, 37}, {37}, [&](const Problem& varied) { add(varied, {37}); });
}

void layer_norm_samples(Samples& s) {
  layer_problems(s, [&](const Problem& p, const Ints& shape) {
    s.add({p.input, shape, p.weight, p.bias, p.eps});
  });
  s.add({s.values({2, 19}, {0, 7, 3, 10, 6, 2, 9, 5, 1, 8, 4}), Ints{19}, kNone, kNone, kEps});
  s.add({s.values({1, 4}, {8190.5, 8191.5, 8192.5, 8193.5}), Ints{4}, kNone, kNone, kEps});
  // About the longest rows that a kernel can keep in registers.
  for (const int64_t length : {4099, 16384})
    s.add({s.tensor({1, length}), Ints{length}, kNone, kNone, kEps});
}

void layer_norm_errors(Samples& s) {
  s.add({s.tensor({2, 3}), Ints{}, kNone, kNone, kEps});
  s.add({s.tensor({2, 3}), Ints{2}, kNone, kNone, kEps});
  s.add({s.tensor({}), Ints{1}, kNone, kNone, kEps});
  s.add({s.tensor({2, 3}), Ints{3}, s.tensor({4}), kNone, kEps});
  s.add({s.tensor({2, 3}), Ints{3}, kNone, s.tensor({1, 3}), kEps});
  s.add({s.tensor({2, 3}), Ints{3}, s.tensor({3}, DType::Int32), kNone, kEps});
  s.add({s.tensor({2, 3}, DType::Int64), Ints{3}, kNone, kNone, kEps});
  if (!kHalves.contains(s.dtype())) return;
  s.add({s.tensor({2, 3}), Ints{3}, s.tensor({3}), s.tensor({3}, DType::Float32), kEps});
}

void layer_norm_backward_samples(Samples& s) {
  layer_problems(s, [&](const Problem& p, const Ints& shape) {
    Ints rows(p.input.sizes().begin(), p.input.sizes().end());
    std::fill(rows.end() - std::ssize(shape), rows.end(), 1);
    s.add({s.tensor(p.input.sizes()), p.input, shape, s.tensor(rows, p.means, p.parameter_dtype),
           s.tensor(rows, kPositive, p.parameter_dtype), p.weight, p.bias,
           Ints{1, p.weight.is_none() ? 0 : 1, p.bias.is_none() ? 0 : 1}});
  });
  add_masks(s, {s.tensor({3, 19}), s.tensor({3, 19}), Ints{19}, s.tensor({3, 1}),
                s.tensor({3, 1}, kPositive), s.tensor({19}), s.tensor({19}), kNone});
}

void layer_norm_backward_errors(Samples& s) {
  const Tensor x = s.tensor({2, 3});
  const Tensor row = s.tensor({2, 1});
  s.add({x, x, Ints{2}, row, row, kNone, kNone, Ints{1, 0, 0}});
  s.add({x, x, Ints{3}, row, row, kNone, kNone, Ints{1, 1, 0}});
  s.add({x, x, Ints{3}, row, row, kNone, kNone, Ints{1, 0, 1}});
  s.add({x, x, Ints{3}, row, row, s.tensor({4}), kNone, Ints{1, 1, 0}});
  s.add({x, x, Ints{3}, s.tensor({2, 1}, DType::Int32), row, kNone, kNone, Ints{1, 0, 0}});
}

// RMS norm.

/// The default eps is the computing type's epsilon, so the reference in float64 has another. This
/// is by how many epsilons that scales a row.
double default_eps_gap(const WidenedCall& call, std::span<const double> row) {
  if (!call.argument("eps").is_none() || call.dtype == DType::Float64) return 0;
  const double epsilon = computing_epsilon(call);
  double mean = 0;
  for (const double x : row) mean += x * x / static_cast<double>(row.size());
  return finite_or_zero((1 - std::sqrt(mean / (mean + epsilon))) / epsilon);
}

/// The squares are positive, so their sum's error is relative, and the root halves it. Then come
/// the roundings of the mean, eps and two products, and rsqrt's 4 ulps. A subnormal x * scale has
/// lost digits that the weight magnifies, and if it has lost them all, an infinite weight gives
/// NaN.
std::vector<double> rms_tolerance(const WidenedCall& call, size_t output) {
  const Tensor input = call.argument("input").tensor();
  const Value shape = call.argument("normalized_shape");
  const int64_t length = shape.is_none() ? input.sizes().back() : sdk::product(shape.get<Ints>());
  const double tiny = smallest_normal_of(compute_dtype(call.dtype));
  const std::vector<double> x = magnitudes_of(input);
  const std::vector<double> weight = elements_or(call, "weight", static_cast<size_t>(length), 1);
  std::vector<double> tolerance = magnitudes_of(call.results[output]);
  double relative = 0;
  for (size_t i = 0; i < tolerance.size(); ++i) {
    const size_t column = i % weight.size();
    if (column == 0)
      relative = (sum_growth(length) / 2) + 6 + default_eps_gap(call, {&x[i], weight.size()});
    const double factor = std::abs(weight[column]);
    tolerance[i] = std::isinf(factor) && x[i] > 0 && x[i] < tiny
                       ? kInfinity
                       : finite_or_zero((tolerance[i] * relative) + (tiny * factor));
  }
  return tolerance;
}

void rms_norm_samples(Samples& s) {
  layer_problems(s, [&](const Problem& p, const Ints& shape) {
    if (shape.size() == 1) s.add({p.input, p.weight, p.eps});
  });
  s.add({s.tensor({2, 3, 19}), s.tensor({19}), 0.0});
}

void rms_norm_errors(Samples& s) {
  s.add({s.tensor({}), kNone, kEps});
  s.add({s.tensor({2, 3}), s.tensor({2}), kEps});
  s.add({s.tensor({2, 3}), s.tensor({3}, DType::Int32), kEps});
  s.add({s.tensor({2, 3}, DType::Int64), kNone, kEps});
}

void aten_rms_norm_samples(Samples& s) {
  s.add({s.tensor({3, 19}), Ints{19}, s.tensor({19}), kEps});
  s.add({s.tensor({3, 19}, {-1e-3, 1e-3}), Ints{19}});
  s.add({s.tensor({2, 3, 5, 7}), Ints{5, 7}, s.tensor({5, 7}, DType::Float32), 0.5});
  s.add({s.tensor({0, 3}), Ints{3}});
  s.add({s.tensor({2, 0}), Ints{0}});
}

void aten_rms_norm_errors(Samples& s) {
  s.add({s.tensor({2, 3}), Ints{}});
  s.add({s.tensor({2, 3}), Ints{2}});
  s.add({s.tensor({2, 3}), Ints{3}, s.tensor({4})});
  s.add({s.tensor({2, 3}, DType::Int64), Ints{3}});
}

// Group norm.

using AddGroups = std::function<void(const Problem&, int64_t groups)>;

void group_problems(Samples& s, const AddGroups& add) {
  const std::vector<std::pair<Ints, int64_t>> shapes{
      {{3, 6}, 2},    {{2, 4, 19}, 4},      {{2, 4, 19}, 1},  {{2, 6, 2, 3, 2}, 3},
      {{0, 4, 3}, 2}, {{2, 38, 11, 11}, 2}, {{1, 2, 8501}, 1}};
  for (const auto& [shape, groups] : shapes)
    add(problem(s, s.tensor(shape), {shape[1]}, s.dtype()), groups);
  vary(s, {2, 6, 3, 5}, {6}, [&](const Problem& varied) { add(varied, 3); });
}

/// Appends N, C, HxW and group, and then `last`.
Values with_geometry(Values args, const Tensor& input, int64_t groups, const Value& last) {
  const IntList sizes = input.sizes();
  args.insert(args.end(), {sizes[0], sizes[1], sdk::product(sizes.drop(2)), groups, last});
  return args;
}

void native_group_norm_samples(Samples& s) {
  group_problems(s, [&](const Problem& p, int64_t groups) {
    s.add(with_geometry({p.input, p.weight, p.bias}, p.input, groups, p.eps));
  });
}

void native_group_norm_errors(Samples& s) {
  const Tensor x = s.tensor({2, 4, 3});
  s.add({x, kNone, kNone, 2, 4, 3, 3, kEps});
  s.add({x, kNone, kNone, 2, 4, 3, 0, kEps});
  s.add({x, kNone, kNone, 2, 4, 5, 2, kEps});
  s.add({x, s.tensor({2}), kNone, 2, 4, 3, 2, kEps});
  s.add({s.tensor({2, 4, 0}), kNone, kNone, 2, 4, 0, 2, kEps});
}

void group_norm_samples(Samples& s) {
  group_problems(s, [&](const Problem& p, int64_t groups) {
    s.add({p.input, groups, p.weight, p.bias, p.eps});
  });
}

void group_norm_errors(Samples& s) {
  s.add({s.tensor({4}), 2});
  s.add({s.tensor({2, 4, 3}), 3});
  s.add({s.tensor({2, 4, 3}), -2});
  s.add({s.tensor({2, 4, 3}), 2, kNone, s.tensor({2})});
}

void group_norm_backward_samples(Samples& s) {
  const auto arguments = [&](const Problem& p, int64_t groups) {
    const Ints statistics{p.input.sizes()[0], groups};
    return with_geometry(
        {s.tensor(p.input.sizes()), p.input, s.tensor(statistics, p.means, p.parameter_dtype),
         s.tensor(statistics, kPositive, p.parameter_dtype), p.weight},
        p.input, groups, Ints{1, 1, 1});
  };
  group_problems(s, [&](const Problem& p, int64_t groups) { s.add(arguments(p, groups)); });
  add_masks(s, arguments(problem(s, s.tensor({2, 4, 19}), {4}, s.dtype()), 2));
}

void group_norm_backward_errors(Samples& s) {
  const Tensor x = s.tensor({2, 4, 3});
  const Tensor statistics = s.tensor({2, 2});
  s.add({x, x, statistics, statistics, kNone, 2, 4, 5, 2, Ints{1, 1, 1}});
  s.add({s.tensor({2, 4}), x, statistics, statistics, kNone, 2, 4, 3, 2, Ints{1, 1, 1}});
  s.add({x, x, s.tensor({2}), statistics, kNone, 2, 4, 3, 2, Ints{1, 1, 1}});
  s.add({x, x, statistics, statistics, s.tensor({2}), 2, 4, 3, 2, Ints{1, 1, 1}});
}

// Batch norm. Its forms differ in which of these arguments they have.

enum class Running : std::uint8_t { Absent, None, Given };

struct BatchForm {
  Running running;
  std::optional<bool> training;  ///< none if the op has no such argument
  bool has_cudnn_flag = false;
};

Values batch_arguments(Samples& s, const BatchForm& form, const Problem& p) {
  Values args{p.input, p.weight, p.bias};
  const int64_t channels = p.input.rank() > 1 ? p.input.sizes()[1] : 1;
  if (form.running == Running::None) args.resize(5);
  if (form.running == Running::Given) {
    args.emplace_back(s.tensor({channels}, p.means, p.parameter_dtype));
    args.emplace_back(s.tensor({channels}, kPositive, p.parameter_dtype));
  }
  if (form.training) args.emplace_back(*form.training);
  args.insert(args.end(), {p.eps == kEps ? 0.1 : 0.75, p.eps});
  if (form.has_cudnn_flag) args.emplace_back(false);
  return args;
}

void register_batch_norm(OpDatabase& ops, const char* op, const std::vector<BatchForm>& forms) {
  const auto plain = [](Samples& s, const BatchForm& form, const Ints& shape) {
    s.add(batch_arguments(s, form, problem(s, s.tensor(shape), {shape.back()}, s.dtype())));
  };
  const auto samples = [forms, plain](Samples& s) {
    for (const BatchForm& form : forms) {
      const auto add = [&](const Problem& p) { s.add(batch_arguments(s, form, p)); };
      for (const Ints& shape : std::vector<Ints>{
               {37, 19}, {1, 3}, {3, 2, 37}, {2, 3, 2, 3, 2}, {2, 35, 11, 11}, {3, 1, 5701}}) {
        add(problem(s, s.tensor(shape), {shape[1]}, s.dtype()));
      }
      vary(s, {3, 5, 3, 7}, {5}, add);
      if (form.has_cudnn_flag || !form.training.value_or(false)) plain(s, form, {0, 3});
    }
    if (!forms[0].has_cudnn_flag) return;
    // By its schema batch_norm changes no argument, which in training takes a momentum of 0.
    s.add({s.tensor({7, 3, 5}), s.tensor({3}), s.tensor({3}), s.tensor({3}),
           s.tensor({3}, kPositive), true, 0.0, kEps, false})
        .finite_only();
  };
  const auto errors = [forms, plain](Samples& s) {
    for (const BatchForm& form : forms) {
      plain(s, form, {1});
      s.add(batch_arguments(s, form, problem(s, s.tensor({2, 3}), {3}, DType::Int32)));
      if (form.has_cudnn_flag) {
        s.add(batch_arguments(s, form, problem(s, s.tensor({2, 3}), {4}, s.dtype())));
        plain(s, {Running::None, false, true}, {2, 3});
      } else if (form.training.value_or(false)) {
        plain(s, form, {0, 3});
      }
    }
  };
  ops.add(op, forward_accuracy(batch_grouping)).dtypes(kFloats).samples(samples).errors(errors);
}

}  // namespace

void register_normalization(OpDatabase& ops) {
  for (const char* op : {"aten::native_layer_norm", "aten::layer_norm"}) {
    ops.add(op, forward_accuracy(layer_grouping))
        .dtypes(kFloats)
        .samples(layer_norm_samples)
        .errors(layer_norm_errors);
  }
  ops.add("aten::native_layer_norm_backward", backward_accuracy(layer_grouping))
      .samples(layer_norm_backward_samples)
      .errors(layer_norm_backward_errors);

  ops.add("opmux::rms_norm", within(1, rms_tolerance))
      .samples(rms_norm_samples)
      .errors(rms_norm_errors);
  ops.add("aten::rms_norm", within(1, rms_tolerance))
      .samples(aten_rms_norm_samples)
      .errors(aten_rms_norm_errors);

  ops.add("aten::native_group_norm", forward_accuracy(group_grouping))
      .samples(native_group_norm_samples)
      .errors(native_group_norm_errors);
  ops.add("aten::group_norm", forward_accuracy(group_grouping))
      .dtypes(kFloats)
      .samples(group_norm_samples)
      .errors(group_norm_errors);
  ops.add("aten::native_group_norm_backward", backward_accuracy(group_grouping))
      .samples(group_norm_backward_samples)
      .errors(group_norm_backward_errors);

  register_batch_norm(ops, "aten::_native_batch_norm_legit",
                      {{Running::Given, true}, {Running::Given, false}});
  register_batch_norm(ops, "aten::_native_batch_norm_legit.no_stats", {{Running::Absent, true}});
  register_batch_norm(ops, "aten::_native_batch_norm_legit_no_training",
                      {{Running::Given, std::nullopt}});
  register_batch_norm(ops, "aten::batch_norm",
                      {{Running::Given, false, true}, {Running::None, true, true}});
}

}  // namespace opmux::conformance
