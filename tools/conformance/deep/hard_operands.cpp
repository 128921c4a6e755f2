// An elementwise op on the hard values of its dtype.
#include <algorithm>
#include <cmath>
#include <opmux/sdk/dims.hpp>
#include <set>
#include <utility>

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/choices.hpp"
#include "conformance/cases/combinations.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/deep/deep_plan.hpp"
#include "conformance/deep/hard_values.hpp"

namespace opmux::conformance {
namespace {

constexpr int64_t kValuesInCase = 8191;
constexpr size_t kMostSets = 20;
/// The first sets of arguments are those that choose another formula, such as a rounding mode.
constexpr size_t kUsualSets = 2;
/// Whatever a vector's width, this leaves a tail after whole vectors.
constexpr int64_t kWithTail = 71;

/// A call with tensors as all of its operands, and the values that each of them may take.
struct ArgumentSet {
  const OpInfo& op;
  Case call;
  Tensors notable{};
  Tensors hard{};

  size_t operand_count() const { return hard.size(); }

  template <class Make>
  Case with(const Make& operand) const {
    size_t next = 0;
    return map_tensors(op, call, [&](size_t, const Tensor&) { return operand(next++); });
  }
};

Tensor only_where(const Tensor& values, const std::function<bool(double)>& keeps) {
  Ints kept;
  for (int64_t position = 0; const double x : elements_of(values)) {
    if (keeps(x)) kept.push_back(position);
    ++position;
  }
  return taken_from(values, kept, {std::ssize(kept)});
}

/// Leaves out what the op gives no result for: an integer divisor of 0, and a float that does not
/// fit the integer that it is cast to.
Tensor specified(const DeepPlan& plan, const Case& call, size_t operand, const Tensor& values) {
  const Value* target = find_argument(plan.op, call, "dtype");
  const DType* cast_to = target == nullptr ? nullptr : target->get_if<DType>();
  const bool is_whole = is_integral(values.dtype());
  const bool must_fit = !is_whole && cast_to != nullptr && kIntegers.contains(*cast_to);
  if (!must_fit && !(is_whole && plan.test_info.domain_of(operand).nonzero)) return values;
  const double end = must_fit ? std::ldexp(1.0, static_cast<int>(value_bits(*cast_to))) : 0;
  const double start = must_fit && *cast_to != DType::UInt8 ? -end : 0;
  return only_where(values, [&](double x) { return must_fit ? x >= start && x < end : x != 0; });
}

/// Beside a signalling NaN, a library's pow(1, x) or hypot(inf, x) may give NaN or a number.
Tensor without_nans(const Tensor& values) {
  return only_where(values, [](double x) { return !std::isnan(x); });
}

/// One factor may make such a value subnormal, and another then magnify its rounding.
Tensor without_tiny(const Tensor& values) {
  const double limit = 16 * smallest_normal_of(compute_dtype(values.dtype()));
  return only_where(values,
                    [&](double x) { return x == 0 || std::isnan(x) || std::abs(x) > limit; });
}

/// One for each set of the other arguments that the op's cases have. The usual set comes first.
std::vector<ArgumentSet> argument_sets_of(const DeepPlan& plan) {
  const OpInfo& op = plan.op;
  Samples s(op, plan.test_info, plan.dtype, plan.seed);
  const Values operands = s.operands({{}});
  std::vector<Case> calls{s.call_on(operands, plan.test_info.keywords_of(plan.dtype))};
  std::ranges::copy(sample_cases(op, plan.test_info, plan.dtype, plan.seed),
                    std::back_inserter(calls));
  std::ranges::copy(generated_cases(op, plan.dtype, plan.seed), std::back_inserter(calls));
  Tensors hard;
  for (const Value& operand : operands) hard.push_back(hard_values(s, operand.tensor().dtype()));
  if (hard.size() > 1) std::ranges::transform(hard, hard.begin(), without_nans);
  const auto is_like = [](const auto& entry, const Tensor& values) {
    return entry.second.dtype() == values.dtype();
  };
  std::vector<ArgumentSet> sets;
  std::set<std::string> seen;
  for (const Case& call : calls) {
    const bool is_cast = find_argument(op, call, "dtype") != nullptr;
    if (sets.size() == kMostSets || !(call.takes_specials || is_cast) ||
        !std::ranges::equal(tensors_of(op, call), hard, is_like))
      continue;
    std::string arguments;
    for (const OpInfo::Argument& argument : op.arguments) {
      const Value* value = find_argument(op, call, argument.name);
      if (value != nullptr && value->get_if<Tensor>() == nullptr)
        arguments += argument.name + to_string(*value);
    }
    if (!seen.insert(arguments).second) continue;
    const bool has_factors = sets.size() >= kUsualSets && is_float(plan.dtype) &&
                             plan.test_info.accuracy.kind == Accuracy::Kind::Bounded;
    const auto allowed = [&](size_t operand, const Tensor& values) {
      return specified(plan, call, operand, has_factors ? without_tiny(values) : values);
    };
    ArgumentSet& set = sets.emplace_back(ArgumentSet{op, call});
    for (size_t i = 0; i < hard.size(); ++i) {
      set.notable.push_back(allowed(i, notable_values(hard[i].dtype())));
      set.hard.push_back(allowed(i, hard[i]));
    }
  }
  return sets;
}

Tensor copies_of(const Tensor& values, int64_t position, IntList sizes) {
  return taken_from(values, Ints(static_cast<size_t>(sdk::product(sizes)), position), sizes);
}

/// Each hard value of each operand in turn, beside random ones of the others. Neighbours come from
/// all over the list, since a value that takes a slow path may spoil the rest of its vector.
void add_every_value(DeepPlan& plan, const ArgumentSet& set, bool takes_all) {
  for (size_t swept = 0; swept < set.operand_count(); ++swept) {
    const int64_t count = set.hard[swept].numel();
    const int64_t cases = (count + kValuesInCase - 1) / kValuesInCase;
    for (int64_t first = 0; first < (takes_all ? cases : 1); ++first) {
      plan.add(kPlain, [=](Samples& s) {
        Ints positions;
        for (int64_t at = first; at < count; at += cases) positions.push_back(at);
        for (size_t i = positions.size(); first % 2 == 1 && i > 1; --i)
          std::swap(positions[i - 1],
                    positions[static_cast<size_t>(s.integer(0, std::ssize(positions)))]);
        const Ints sizes{std::ssize(positions)};
        return set.with([&](size_t operand) {
          if (operand == swept) return taken_from(set.hard[swept], positions, sizes);
          return drawn_from(s, (first % 3 == 0 ? set.notable : set.hard)[operand], sizes);
        });
      });
    }
  }
}

/// Every pair of notable values in the last two operands, as whole tensors or by broadcasting. A
/// dtype of 8 bits has so few values that it gets all their pairs.
void add_pairs(DeepPlan& plan, const ArgumentSet& set, bool is_usual) {
  const size_t last = set.operand_count() - 1;
  const Tensors values = is_usual && item_size(plan.dtype) == 1 ? set.hard : set.notable;
  for (const bool is_broadcast : {false, true}) {
    plan.add(kPlain, [=](Samples& s) {
      const Ints sizes{values[last - 1].numel(), values[last].numel()};
      return set.with([&](size_t operand) {
        if (operand < last - 1) return drawn_from(s, values[operand], sizes);
        Ints own = sizes;
        own[operand == last ? 0 : 1] = 1;
        const Tensor line = values[operand].as_strided(own, {1, 1}, 0);
        Tensor whole = Tensor::empty(is_broadcast ? own : sizes, line.dtype());
        whole.copy_from(line);
        return whole;
      });
    });
  }
}

/// Kernels have paths for an operand that is a single value, and for some such values, like 2.
void add_single_operands(DeepPlan& plan, const ArgumentSet& set, int64_t one_in) {
  for (size_t single = 0; single < set.operand_count(); ++single) {
    for (int64_t position = 0; position < set.notable[single].numel(); position += one_in) {
      plan.add(kPlain, [=](Samples& s) {
        const int64_t length = s.integer(300, 400);
        return set.with([&](size_t operand) {
          if (operand == single) return copies_of(set.notable[single], position, {});
          Ints positions = counting(0, length);
          for (int64_t& at : positions) at %= set.notable[operand].numel();
          Tensor values = drawn_from(s, set.hard[operand], {2 * length});
          values.as_strided({length}, {1}, 0)
              .copy_from(taken_from(set.notable[operand], positions, {length}));
          return values;
        });
      });
    }
  }
}

/// One combination fills a whole call, and so reaches the loop after the last whole vector.
void add_tails(DeepPlan& plan, const ArgumentSet& set, const Case& grid) {
  constexpr int64_t kMostCombinations = 600;
  Tensors columns;
  for (const auto& [arg_index, tensor] : tensors_of(plan.op, grid))
    columns.push_back(tensor.as_strided({tensor.numel()}, {1}, 0));
  if (set.operand_count() == 1) columns = set.notable;
  const int64_t count = columns[0].numel();
  for (int64_t number = 0; number < std::min(count, kMostCombinations); ++number) {
    for (const int64_t length : {int64_t{1}, kWithTail}) {
      plan.add(kPlain, [=](Samples& s) {
        const int64_t position = count > kMostCombinations ? s.integer(0, count) : number;
        return set.with([&](size_t i) { return copies_of(columns[i], position, {length}); });
      });
    }
  }
}

/// The first operand is a whole multiple of the last, or beside one. Quotients are then whole or
/// nearly so, sums cancel, and comparisons are close.
void add_multiples(DeepPlan& plan, const ArgumentSet& set) {
  const size_t last = set.operand_count() - 1;
  if (plan.dtype == DType::Bool || is_complex(plan.dtype) || !plan.test_info.fixed_dtypes.empty())
    return;
  for (const int64_t most : {1, 40, 1 << 24}) {
    plan.add(kPlain, [=](Samples& s) {
      const Tensor base = drawn_from(s, set.hard[last], {kValuesInCase / 2});
      Tensor near = base.copy_as(is_float(s.dtype()) ? DType::Float64 : DType::Int64);
      for (int64_t i = 0; i < near.numel(); ++i) {
        const int64_t factor = s.integer(-most, most + 1);
        const int64_t step = s.integer(-1, 2);
        if (is_float(s.dtype())) {
          double& x = near.data<double>()[i];
          x *= static_cast<double>(factor);
          x += static_cast<double>(step) * ulp_of(s.dtype(), x);
        } else {
          auto& x = static_cast<std::uint64_t*>(near.data())[i];
          x = (x * static_cast<std::uint64_t>(factor)) + static_cast<std::uint64_t>(step);
        }
      }
      near = near.copy_as(s.dtype());
      return set.with([&](size_t operand) { return operand == 0 ? near : base; });
    });
  }
}

/// A bound holds only for the numbers that it was derived for, so this is for exact ops.
void add_notable_scalars(DeepPlan& plan, const ArgumentSet& set) {
  const OpInfo& op = plan.op;
  const Tensor numbers = notable_values(plan.dtype);
  for (size_t changed = 0; changed < op.arguments.size(); ++changed) {
    const std::string& type = op.arguments[changed].type;
    if ((type != "Scalar" && type != "Scalar?") ||
        find_argument(op, set.call, op.arguments[changed].name) == nullptr)
      continue;
    for (int64_t position = 0; position < numbers.numel(); ++position) {
      plan.add(kPlain, [=, &op](Samples& s) {
        const Case call = set.with([&](size_t i) { return drawn_from(s, set.notable[i], {301}); });
        return map_arguments(op, call, [&](size_t arg_index, const Value& value) {
          return arg_index == changed ? Value(numbers.at(position)) : value;
        });
      });
    }
  }
}

}  // namespace

void add_hard_operands(DeepPlan& plan) {
  const std::vector<ArgumentSet> sets = argument_sets_of(plan);
  const bool is_exact =
      is_integral(plan.dtype) || plan.test_info.accuracy.kind != Accuracy::Kind::Bounded;
  for (const ArgumentSet& set : sets) {
    if (set.operand_count() == 0) return;
    const bool is_usual = std::cmp_less(&set - sets.data(), kUsualSets);
    add_every_value(plan, set, is_usual || set.operand_count() == 1);
    plan.add(kPlain | kBounds | kLayouts | kMoreLayouts, [set](Samples& s) {
      return set.with([&](size_t i) { return drawn_from(s, set.notable[i], {3, 5, 37}); });
    });
    if (is_usual || set.operand_count() == 1) {
      add_tails(plan, set,
                Samples(plan.op, plan.test_info, plan.dtype, 0)
                    .special_combinations(plan.test_info.keywords_of(plan.dtype)));
    }
    if (is_usual && is_exact) add_notable_scalars(plan, set);
    if (set.operand_count() == 1) continue;
    add_pairs(plan, set, is_usual);
    add_single_operands(plan, set, is_usual ? 1 : 7);
    if (is_usual) add_multiples(plan, set);
  }
}

}  // namespace opmux::conformance
