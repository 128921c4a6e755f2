#include "conformance/cases/plan.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/schema_view.hpp>

#include "conformance/cases/combinations.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/cases/samples.hpp"
#include "conformance/cases/subsets.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/deep/deep_plan.hpp"
#include "conformance/large/large_plan.hpp"
#include "conformance/large/variants.hpp"

namespace opmux::conformance {
namespace {

constexpr unsigned kQuick = kPlain | kBounds;
constexpr unsigned kThorough = kQuick | kLayouts;

/// Lengths beside every multiple of a vector's width, unrolled or not, and of the usual block
/// sizes.
constexpr std::array<int64_t, 25> kLengths{1,  2,  3,  4,  5,  7,  8,  9,   12,  15,  16,  17, 24,
                                           31, 32, 33, 48, 63, 64, 65, 127, 128, 129, 256, 257};
constexpr std::array<int64_t, 18> kLongLengths{96,  127,  128,  129,  255,  256,  257,  511,  512,
                                               513, 1023, 1024, 1025, 2048, 4095, 4096, 4097, 8209};
constexpr int64_t kEveryLengthUpTo = 72;
/// Above the sizes at which kernels start to use threads, and at which 16-bit counters wrap.
constexpr int64_t kLargeCount = 140000;
constexpr int64_t kSmallCount = 6000;

/// Equal terms round the same way at each addition, which a random walk's bound does not allow for.
/// Eighths add up without rounding.
Tensor in_eighths(const Tensor& tensor) {
  if (is_integral(tensor.dtype())) return tensor.copy_as(tensor.dtype());
  Floats values = elements_of(tensor);
  for (double& value : values) value = std::ceil(value * 8) / 8;
  return Samples::values(tensor.sizes(), values, tensor.dtype());
}

class Planner {
 public:
  Planner(const OpInfo& op, const Job& job, std::uint64_t seed)
      : op_(op), test_info_(test_info_of(op)), job_(job), seed_(seed) {}

  Plan plan() {
    if (kFloat8s.contains(job_.dtype) && !op_.own) return plan_float8();
    add_samples(job_.dtype);
    for (const DType dtype : kDTypes) {
      if (dtype != job_.dtype) add_samples(dtype);
    }
    if (test_info_.is_brief && !job_.is_own_kernel) return std::move(plan_);
    if (op_.elementwise && job_.input_dtypes.contains(job_.dtype)) add_elementwise_cases();
    if (!job_.is_own_kernel) return std::move(plan_);
    add_threads_checks();
    for (size_t i = 0; i < templates_.size(); ++i) {
      // The first two templates get every derived case, and the others a sample of them.
      const bool is_first = i < 2;
      if (!op_.elementwise) add_lengths(templates_[i], is_first);
      if (is_first || !op_.elementwise) add_broadcasts(templates_[i]);
      if (!op_.elementwise) add_integer_extremes(templates_[i]);
      if (is_first) add_bad_indices(templates_[i]);
      if (is_first || !op_.elementwise) add_equal_operands(templates_[i]);
    }
    plan_combinations(op_, job_, seed_, plan_);
    if (!op_.elementwise) add_threaded_cases();
    return std::move(plan_);
  }

  /// The samples from which `plan` derived other cases.
  const std::vector<Case>& templates() const { return templates_; }

 private:
  /// `make(samples)` gets random numbers of its own, so a case is the same whichever others were
  /// made before it.
  void add(unsigned groups, bool may_be_invalid, std::function<Case(Samples&)> make) {
    const std::uint64_t seed = (seed_ * 1000003) + plan_.size() + 1;
    plan_.push_back(
        {seeded_case(op_, test_info_, job_.dtype, seed, std::move(make)), groups, may_be_invalid});
  }

  void add_given(const Case& call, unsigned groups, bool may_be_invalid = false) {
    plan_.push_back({[call] { return call; }, groups, may_be_invalid});
  }

  /// Built-in ops only move and cast 8-bit floats, and the other dtypes already try every length
  /// and the large sizes. So these get only the small samples, and the calls that must fail.
  Plan plan_float8() {
    for (const Case& call : sample_cases(op_, test_info_, job_.dtype, seed_)) {
      if (largest_in(op_, call) > kSmallCount) continue;
      const unsigned groups = job_.is_own_kernel ? kThorough : kQuick;
      add_given(call, call.has_specials ? unsigned{kPlain} : groups);
    }
    for (const Case& call : error_cases(op_, test_info_, job_.dtype, seed_))
      add_given(call, kMustFail);
    return std::move(plan_);
  }

  void add_samples(DType dtype) {
    if (!job_.input_dtypes.contains(dtype)) return;
    const bool is_own = dtype == job_.dtype;
    for (const Case& call : sample_cases(op_, test_info_, dtype, seed_)) {
      if (call.has_specials) {
        add_given(call, kPlain);
        continue;
      }
      const int64_t elements = largest_in(op_, call);
      const bool keeps_state =
          is_own && job_.is_own_kernel && (elements <= kSmallCount || dtype == DType::Float32);
      if (is_own && elements <= kLargeCount / 4) by_size_.emplace_back(elements, plan_.size());
      add_given(call, kThorough | (keeps_state ? unsigned{kState} : 0U));
      if (!is_own) continue;
      const bool is_small = elements <= kSmallCount;
      if (is_small && (op_.own ? elements >= 8 : is_template(call))) {
        templates_.push_back(call);
      } else if (op_.own) {
        templates_.push_back(resized_to_template(call));
      }
    }
    for (const Case& call : error_cases(op_, test_info_, dtype, seed_)) add_given(call, kMustFail);
  }

  /// Resizes a plugin's own case, which may have any size, to suit a template. Halving and doubling
  /// keep most dims the multiples that the op needs.
  Case resized_to_template(Case call) const {
    Samples samples(op_, test_info_, job_.dtype, seed_);
    const auto refill = [&](size_t, const Tensor& like, const Ints& sizes) {
      return samples.tensor_like(like, sizes);
    };
    for (int step = 0; step < 64 && !sizes_in(op_, call).empty(); ++step) {
      const int64_t elements = largest_in(op_, call);
      if (elements >= 8 && elements <= kSmallCount / 8) break;
      const Ints sizes = sizes_in(op_, call);
      const int64_t longest = std::ranges::max(sizes);
      int64_t next = elements < 8 ? longest * 2 : longest / 2;
      // Dims of one size are taken to belong together, so two sizes must stay distinct.
      while (std::ranges::count(sizes, next) > 0 && next > 1) next = next * 3 / 4;
      call = resized(op_, call, longest, next, refill);
    }
    return call;
  }

  /// Whether other cases can be derived from it: its values are ordinary, and its result depends on
  /// no exact value or layout.
  bool is_template(const Case& call) const {
    const auto is_ordinary = [](const auto& entry) {
      const std::vector<double> values = elements_of(entry.second);
      return !values.empty() &&
             std::ranges::all_of(values, [](double x) { return std::abs(x) < 1e4; });
    };
    return (call.takes_specials || test_info_.derives_finite_cases) && call.takes_any_layout &&
           largest_in(op_, call) >= 8 && std::ranges::all_of(tensors_of(op_, call), is_ordinary);
  }

  /// The largest cases keep the threads inside the kernel for longest.
  void add_threads_checks() {
    std::ranges::sort(by_size_, std::greater<>());
    const size_t count = std::min<size_t>(by_size_.size(), op_.elementwise ? 1 : 2);
    for (size_t i = 0; i < count; ++i) plan_[by_size_[i].second].groups |= kThreads;
  }

  size_t operand_count() const { return Samples(op_, test_info_, job_.dtype, 0).operand_count(); }

  void add_elementwise_cases() {
    const Keywords keywords = test_info_.keywords_of(job_.dtype);
    const auto add_shape = [&](const Ints& shape, unsigned groups, bool has_specials) {
      add(groups, false, [=, &op = op_](Samples& s) {
        const Case call = s.call_on(s.operands({shape}), keywords);
        return has_specials ? map_tensors(op, call,
                                          [&](size_t, const Tensor& tensor) {
                                            return s.with_specials(tensor);
                                          })
                            : call;
      });
    };
    for (int64_t length = 2; length <= kEveryLengthUpTo; ++length)
      add_shape({length}, kQuick, length % 3 == 0);
    for (const int64_t length : kLongLengths) add_shape({length}, kQuick, length % 2 == 1);
    add_shape({67, 35}, kThorough, false);
    if (job_.is_own_kernel) add_shape({2, 3, 1, 2, 2, 3, 2}, kThorough, false);
    // Each combination of special values in a vector's body, and in each of its lanes.
    add(kPlain, false, [=, &op = op_](Samples& s) {
      return map_tensors(op, s.special_combinations(keywords), [](size_t, const Tensor& grid) {
        const int64_t copies = std::max<int64_t>(1024 / grid.numel(), 1);
        return grid.as_strided({copies, grid.numel()}, {0, 1}, 0).copy_as(grid.dtype());
      });
    });
    if (job_.is_own_kernel && operand_count() > 1) {
      add_mixed_dtypes(keywords);
      add(kQuick, true, [=](Samples& s) {
        return s.call_on(s.operands({{2, 1, 3, 1, 2, 3}, {1, 2, 3, 2, 1, 3}}), keywords);
      });
      if (job_.dtype == DType::Float32)
        add(kPlain, true,
            [=](Samples& s) { return s.call_on(s.operands({{137, 1021}, {1021}}), keywords); });
    }
    if (test_info_.domain_of(schema::kOther).nonzero && is_integral(job_.dtype))
      add_zero_divisors(keywords);
    // In float32 it is worth the reference's time, to try the large paths in every layout.
    if (job_.is_own_kernel && job_.dtype == DType::Float32) {
      add_shape({141, 1021}, kThorough | kLarge, true);
    } else if (job_.is_own_kernel || job_.dtype == DType::Float32) {
      add_shape({141, 1021}, kBatch | kLarge, true);
    }
  }

  void add_mixed_dtypes(const Keywords& keywords) {
    const size_t count = operand_count();
    const bool is_wide = job_.dtype == DType::Float32 || job_.dtype == DType::Float64;
    for (const DType other : {DType::Bool, DType::Int8, DType::Int32, DType::Float16,
                              DType::BFloat16, DType::Float32}) {
      const bool is_narrower =
          is_float(other) ? is_wide && item_size(other) < item_size(job_.dtype)
                          : is_float(job_.dtype) || item_size(other) < item_size(job_.dtype);
      for (size_t operand = 0; is_narrower && operand < count; ++operand) {
        if (test_info_.fixed_dtypes.contains(operand)) continue;
        add(kThorough, true, [=, &test_info = test_info_](Samples& s) {
          Values operands = s.operands({{2, 19}});
          operands[operand] = s.tensor({2, 19}, test_info.domain_of(operand), other);
          return s.call_on(operands, keywords);
        });
      }
    }
  }

  void add_zero_divisors(const Keywords& keywords) {
    for (const int64_t position : {0, 40, 70}) {
      add(kMustFail, true, [=](Samples& s) {
        const Values operands = s.operands({{71}});
        set_element(operands.back().tensor(), position, 0);
        return s.call_on(operands, keywords);
      });
    }
  }

  bool can_grow(const Case& base, int64_t size) const {
    return !test_info_.needs_distinct_indices ||
           std::ranges::none_of(tensors_of(op_, base), [&](const auto& entry) {
             return is_index(op_, entry.first) && entry.second.sizes().contains(size);
           });
  }

  void add_resized(const Case& base, int64_t from, int64_t to, unsigned groups, bool has_specials) {
    if (to == from || to > test_info_.longest_dim || !can_grow(base, from)) return;
    add(groups, true, [=, &op = op_](Samples& s) {
      return resized(op, base, from, to, [&](size_t, const Tensor& like, const Ints& sizes) {
        const Tensor filled = s.tensor_like(like, sizes);
        return has_specials ? s.with_specials(filled) : filled;
      });
    });
  }

  void add_lengths(const Case& base, bool all) {
    for (const int64_t size : sizes_in(op_, base)) {
      const size_t sampled = (plan_.size() + seed_) % kLengths.size();
      for (size_t i = 0; i < kLengths.size(); ++i) {
        if ((!all && i != sampled) || largest_after(op_, base, size, kLengths[i]) > kSmallCount)
          continue;
        add_resized(base, size, kLengths[i], kQuick,
                    i % 3 == 2 && !test_info_.derives_finite_cases);
      }
    }
  }

  /// Threads split a call alike in every dtype, so float32 tries more dims than the others.
  void add_threaded_cases() {
    constexpr size_t kFloat32Dims = 4;
    size_t left = job_.dtype == DType::Float32 ? kFloat32Dims : 1;
    for (const Case& base : templates_) {
      for (const int64_t size : sizes_in(op_, base)) {
        int64_t grown = size;
        while (largest_after(op_, base, size, grown) < kLargeCount) grown += (grown / 8) + 1;
        add_resized(base, size, std::min(grown | 1, test_info_.longest_dim),
                    kPlain | kLarge |
                        (job_.dtype == DType::Float32 && left == kFloat32Dims ? kThorough : 0),
                    false);
        if (--left == 0) return;
      }
    }
  }

  /// An input with a stride of 0, along its first or its last dim.
  void add_broadcasts(const Case& base) {
    const auto tensors = tensors_of(op_, base);
    for (size_t number = 0; number < std::min<size_t>(tensors.size(), 3); ++number) {
      const auto& [arg_index, tensor] = tensors[number];
      if (!holds_data(op_, arg_index, tensor) || op_.arguments[arg_index].mutated ||
          tensor.numel() < 2)
        continue;
      // Over a longer dim, functions of so few distinct values would round one way too.
      constexpr int64_t kLongest = 64;
      if (std::ranges::max(tensor.sizes()) > kLongest) continue;
      const Tensor values = op_.elementwise ? tensor.copy_as(tensor.dtype()) : in_eighths(tensor);
      Ints strides(values.strides().begin(), values.strides().end());
      (plan_.size() % 2 == 0 ? strides.front() : strides.back()) = 0;
      add_given(with_tensor(op_, base, number, values.as_strided(values.sizes(), strides, 0)),
                kQuick, true);
    }
  }

  void add_equal_operands(const Case& base) {
    const auto tensors = tensors_of(op_, base);
    if (tensors.size() < 2 || !holds_data(op_, tensors[1].first, tensors[1].second) ||
        test_info_.domains.size() > 1)
      return;
    const Tensor& first = tensors[0].second;
    if (first.sizes() == tensors[1].second.sizes() && first.dtype() == tensors[1].second.dtype())
      add_given(with_tensor(op_, base, 1, first), kOneTensor, true);
  }

  void add_integer_extremes(const Case& base) {
    const auto tensors = tensors_of(op_, base);
    if (!kIntegers.contains(job_.dtype) || tensors.empty() ||
        find_argument(op_, base, "dtype") != nullptr ||
        !holds_data(op_, tensors[0].first, tensors[0].second))
      return;
    add(kPlain, true, [base, &op = op_, first = tensors[0].second](Samples& s) {
      return with_tensor(op, base, 0, s.with_extremes(first));
    });
  }

  /// One index just out of range, or far out, first or last.
  void add_bad_indices(const Case& base) {
    const auto tensors = tensors_of(op_, base);
    Ints values{int64_t{1} << 32, -1000003};
    for (const int64_t size : sizes_in(op_, base)) values.insert(values.end(), {size, -size - 1});
    for (size_t number = 0; number < tensors.size(); ++number) {
      const auto& [arg_index, tensor] = tensors[number];
      if (!is_index(op_, arg_index) || tensor.dtype() != DType::Int64) continue;
      for (const int64_t value : values) {
        for (const int64_t position : {int64_t{0}, tensor.numel() - 1}) {
          const Tensor spoiled = tensor.copy_as(DType::Int64);
          set_element(spoiled, position, value);
          add_given(with_tensor(op_, base, number, spoiled), kMustFail, true);
        }
      }
    }
  }

  const OpInfo& op_;
  const OpTestInfo& test_info_;
  const Job& job_;
  std::uint64_t seed_;
  Plan plan_;
  std::vector<Case> templates_;
  /// Each sample's elements, and its index in the plan.
  std::vector<std::pair<int64_t, size_t>> by_size_;
};

}  // namespace

bool Planned::is_due(const Tally& so_far) const {
  if (runs_if == RunsIf::NoneFailed) return so_far.counts.failed == 0;
  return runs_if == RunsIf::Always || so_far.counts.executed() == so_far.rejected_inputs;
}

Plan plan_for(const OpInfo& op, const Job& job, std::uint64_t seed) {
  if (job.sweep_part >= 0) return shard_of(job, plan_sweep(op, job));
  Planner planner(op, job, seed);
  Plan plan = planner.plan();
  if (job.coverage.is_quick) return shard_of(job, quick_subset(op, job, plan));
  std::ranges::move(plan_variants(op, job, seed, plan), std::back_inserter(plan));
  std::ranges::move(plan_deep(op, job, seed, planner.templates()), std::back_inserter(plan));
  std::ranges::move(plan_large(op, job, seed, planner.templates()), std::back_inserter(plan));
  return shard_of(job, std::move(plan));
}

}  // namespace opmux::conformance
