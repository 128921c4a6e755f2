// Calls in which the arguments, the sizes, the values and the layouts are all drawn at random.
#include <algorithm>
#include <cmath>
#include <memory>
#include <span>

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/choices.hpp"
#include "conformance/cases/combinations.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/deep/deep_plan.hpp"
#include "conformance/deep/hard_values.hpp"
#include "conformance/large/variants.hpp"

namespace opmux::conformance {
namespace {

using Numbers = std::span<double>;

template <class T>
const T& one_of(Samples& s, const std::vector<T>& all) {
  return all[static_cast<size_t>(s.integer(0, std::ssize(all)))];
}

/// Keeps the strides. A complex element is two of the numbers that `change` gets.
template <class Change>
Tensor with_numbers(const Tensor& tensor, const Change& change) {
  const bool is_pair = is_complex(tensor.dtype());
  const Tensor wide = Tensor::empty(tensor.sizes(), is_pair ? DType::Complex128 : DType::Float64);
  wide.copy_from(tensor);
  change(Numbers(static_cast<double*>(wide.data()),
                 static_cast<size_t>(wide.numel() * (is_pair ? 2 : 1))));
  Tensor changed = duplicate(tensor);
  changed.copy_from(wide);
  return changed;
}

/// One element, one row along the last dim, or all of them.
Numbers some_of(Samples& s, Numbers all, const Tensor& tensor) {
  const int64_t row = tensor.rank() == 0 ? 1 : tensor.sizes().back();
  const int64_t length = one_of(s, Ints{1, 1, 1, row, row, std::ssize(all)});
  const int64_t places = std::ssize(all) / length;
  const int64_t place = one_of(s, Ints{0, places - 1, s.integer(0, places), s.integer(0, places)});
  return all.subspan(static_cast<size_t>(place * length), static_cast<size_t>(length));
}

/// Far enough to leave the range of a narrower type, while squares stay within that of the type
/// that the op computes in.
double far_scale(Samples& s, Numbers numbers, bool may_shrink) {
  if (s.dtype() != DType::Float16) {
    const int exponent = real_dtype(s.dtype()) == DType::Float64 ? 300 : 40;
    return std::ldexp(1.0, one_of(s, std::vector{exponent, -exponent, 14}));
  }
  if (may_shrink && s.integer(0, 2) == 0) return one_of(s, Floats{0x1p-10, 0x1p-18});
  double largest = 1;
  for (const double x : numbers)
    largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  return std::ldexp(1.0, one_of(s, std::vector{15, 11}) - 1 - exponent_of(largest));
}

class RandomCalls {
 public:
  RandomCalls(const DeepPlan& plan, std::vector<Case> templates)
      : op_(plan.op),
        test_info_(plan.test_info),
        ranges_(ranges_of(plan.op, plan.dtype)),
        templates_(std::move(templates)),
        is_exact_(test_info_.accuracy.kind != Accuracy::Kind::Bounded),
        takes_specials_(!test_info_.derives_finite_cases && !templates_.empty()) {
    if (ranges_ != nullptr && !ranges_->writer && !op_.elementwise) ranges_ = nullptr;
  }

  bool has_ranges() const { return ranges_ != nullptr; }
  bool has_any() const { return has_ranges() || !templates_.empty(); }

  Case draw(Samples& s, int64_t room) const {
    Case call = has_ranges() ? random_case(op_, *ranges_, s, room) : resized_template(s);
    if (s.integer(0, 2) == 0 && !op_.own && (has_ranges() || !op_.random))
      call = with_other_values(s, call);
    const int64_t layout = call.takes_any_layout ? s.integer(0, 9) : -1;
    if (layout == 0 && (has_ranges() || op_.own)) return with_shared_elements(s, call);
    return layout > 5 ? in_random_layouts(op_, call, s) : call;
  }

 private:
  Case resized_template(Samples& s) const {
    constexpr int64_t kMostElements = 6000;
    Case call = one_of(s, templates_);
    // The reference of a plugin's own op may not check its shapes.
    for (int64_t left = op_.own || test_info_.needs_distinct_indices ? 0 : 3; left > 0; --left) {
      const Ints sizes = sizes_in(op_, call);
      if (sizes.empty()) break;
      const int64_t from = one_of(s, sizes);
      const int64_t to = any_size_up_to(s, 300);
      if (to > test_info_.longest_dim || largest_after(op_, call, from, to) > kMostElements)
        continue;
      call = resized(op_, call, from, to, [&](size_t, const Tensor& like, const Ints& to_sizes) {
        return s.tensor_like(like, to_sizes);
      });
    }
    return call;
  }

  /// The bounds count on masks and coordinates that are as the ranges made them.
  bool may_change(Samples& s, size_t arg_index, const Tensor& tensor) const {
    const std::string& name = op_.arguments[arg_index].name;
    return holds_data(op_, arg_index, tensor) && tensor.dtype() == s.dtype() &&
           tensor.numel() > 0 && name != "attn_mask" && name != "grid";
  }

  /// Expands some dims of one tensor, or lets its slices overlap as sliding windows do.
  Case with_shared_elements(Samples& s, const Case& call) const {
    const auto tensors = tensors_of(op_, call);
    if (tensors.empty()) return call;
    const auto number = static_cast<size_t>(s.integer(0, std::ssize(tensors)));
    const auto& [arg_index, tensor] = tensors[number];
    if (!may_change(s, arg_index, tensor) || op_.arguments[arg_index].mutated) return call;
    const Tensor dense = tensor.copy_as(tensor.dtype());
    Ints strides(dense.strides().begin(), dense.strides().end());
    // More copies of a value would make its rounding errors look like a bias.
    int64_t copies_left = is_exact_ || op_.elementwise ? INT64_MAX : 12;
    const int64_t shared_stride = s.integer(0, 4) == 0 ? 1 : 0;
    const int64_t one_in = s.integer(1, 4);
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      const int64_t size = dense.sizes()[static_cast<int64_t>(dim)];
      if (size > copies_left || s.integer(0, one_in) != 0) continue;
      copies_left /= size;
      strides[dim] = shared_stride;
    }
    return with_tensor(op_, call, number, dense.as_strided(dense.sizes(), strides, 0));
  }

  /// In one tensor, or now and then in two.
  Case with_other_values(Samples& s, Case call) const {
    const auto tensors = tensors_of(op_, call);
    for (int64_t turn = s.integer(0, 4) == 0 ? 0 : 1; turn < 2 && !tensors.empty(); ++turn) {
      const auto number = static_cast<size_t>(s.integer(0, std::ssize(tensors)));
      const auto& [arg_index, tensor] = tensors[number];
      if (!may_change(s, arg_index, tensor) ||
          (op_.elementwise && test_info_.domain_of(number).nonzero))
        continue;
      const bool has_positive_domain =
          number > 0 && std::ranges::none_of(elements_of(tensor), [](double x) { return x < 0; });
      if (is_integral(s.dtype())) {
        call = with_tensor(op_, call, number, other_integers(s, call, tensor));
      } else if (!has_positive_domain) {
        const std::string& name = op_.arguments[arg_index].name;
        call = with_tensor(op_, call, number, other_floats(s, call, name, tensor, turn == 1));
      }
    }
    return call;
  }

  /// A few notable values, or only one.
  static Tensor of_notable_values(Samples& s, const Tensor& like) {
    const Tensor few = drawn_from(s, notable_values(like.dtype()), {one_of(s, Ints{1, 2, 5, 60})});
    Tensor changed = duplicate(like);
    changed.copy_from(drawn_from(s, few, like.sizes()));
    return changed;
  }

  Tensor other_integers(Samples& s, const Case& call, const Tensor& tensor) const {
    const bool stays_whole = find_argument(op_, call, "dtype") == nullptr;
    return stays_whole && takes_specials_ ? of_notable_values(s, tensor) : tensor;
  }

  Tensor other_floats(Samples& s, const Case& call, const std::string& name, const Tensor& tensor,
                      bool is_last) const {
    const bool is_cast = find_argument(op_, call, "dtype") != nullptr;
    const bool takes_specials =
        takes_specials_ && call.takes_specials && !is_cast && is_float(s.dtype());
    // Without ranges, an op may need its inputs to be in order or within a domain.
    if (is_cast || (!has_ranges() && !takes_specials)) return tensor;
    if (is_exact_ && takes_specials && s.integer(0, 2) == 0) return of_notable_values(s, tensor);
    // Terms that are nearly equal are all rounded the same way, which no bound allows for.
    const RowUse use = has_ranges() ? ranges_->row_use : RowUse::Sums;
    const bool takes_equal_terms = use == RowUse::Sums || use == RowUse::Compares;
    // Attention's bound holds only while the error of a score is below 1. And a weight that
    // underflows makes an infinite value NaN.
    const bool may_scale = is_last && name != "query" && name != "key";
    const Floats specials = name == "value" ? Floats{kNaN} : Floats{kNaN, kInfinity, -kInfinity};
    const int64_t kind = has_ranges() ? s.integer(takes_specials ? 0 : 3, 9) : 0;
    return with_numbers(tensor, [&](Numbers all) {
      if (kind < 3) {
        std::ranges::fill(some_of(s, all, tensor), one_of(s, specials));
      } else if (kind == 3) {
        std::ranges::fill(takes_equal_terms ? some_of(s, all, tensor) : all,
                          one_of(s, Floats{0.0, -0.0}));
      } else if (kind == 4 && takes_equal_terms) {
        const double sign = one_of(s, Floats{1, -1});
        for (double& x : all) x = std::copysign(x, sign);
      } else if (kind == 5 && takes_equal_terms) {
        const bool is_rectified = s.integer(0, 2) == 0;
        for (double& x : all) x = is_rectified ? std::max(x, 0.0) : std::round(x / 2);
      } else if (may_scale && ranges_->takes_far_values) {
        const double scale = far_scale(s, all, use != RowUse::Scores);
        for (double& x : all) x *= scale;
      }
    });
  }

  const OpInfo& op_;
  const OpTestInfo& test_info_;
  const OpRanges* ranges_;
  std::vector<Case> templates_;
  bool is_exact_;
  bool takes_specials_;
};

}  // namespace

void add_random_calls(DeepPlan& plan, const std::vector<Case>& templates) {
  const auto calls = std::make_shared<const RandomCalls>(plan, templates);
  // Other cases have the statistics of a random op.
  if (!calls->has_any() || (plan.op.random && !calls->has_ranges())) return;
  const bool has_few_paths = plan.op.elementwise || !calls->has_ranges();
  const auto add = [&](int count, int64_t room, unsigned groups) {
    for (int i = 0; i < (has_few_paths ? count / 5 : count); ++i)
      plan.add(groups, [calls, room](Samples& s) { return calls->draw(s, room); });
  };
  add(1500, 1, kPlain);
  add(50, 1, kPlain | kBounds | kLayouts | kMoreLayouts);
  add(40, 1, kFarApart);
  add(15, 1, kPlain | kState);
  if (!has_few_paths) add(120, 8, kPlain);
}

}  // namespace opmux::conformance
