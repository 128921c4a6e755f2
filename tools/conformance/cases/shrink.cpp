#include "conformance/cases/shrink.hpp"

#include <algorithm>
#include <cmath>
#include <opmux/sdk/dims.hpp>
#include <set>

#include "conformance/cases/constants.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

/// The part of this shape at the start, or the end, of each dim. A broadcast dim keeps its stride
/// of 0.
Tensor cropped(const Tensor& tensor, IntList sizes, bool keeps_end) {
  int64_t offset = tensor.storage_offset();
  for (int64_t dim = 0; keeps_end && dim < tensor.rank(); ++dim)
    offset += (tensor.sizes()[dim] - sizes[dim]) * tensor.strides()[dim];
  const Tensor part = tensor.as_strided(sizes, tensor.strides(), offset);
  return tensor.is_contiguous() ? as_constant_as(part, part.copy_as(part.dtype())) : part;
}

/// Above this, to run a case takes long enough that the order of the candidates matters.
constexpr int64_t kManyElements = 1 << 15;

/// A deep cut at least halves a dim, so its case is cheap to run and gains much.
enum class Cuts : std::uint8_t { Deep, Any };

/// Sizes to try, smallest first. The remainders keep the tail that a vector loop leaves.
Ints smaller_than(int64_t size, Cuts cuts) {
  Ints sizes{1, 2, size % 8, size % 64, size % 1024};
  for (int64_t step = size / 2; step > 0; step /= 2) {
    sizes.push_back(size - step);
    if (cuts == Cuts::Deep) break;
  }
  // A fault that starts at a power of two shows just past it.
  for (int64_t edge = 256; edge < size / 2; edge *= 4) sizes.push_back(edge + 1);
  std::erase_if(sizes, [&](int64_t smaller) {
    return smaller < 1 || smaller >= size || (cuts == Cuts::Deep && smaller > size - (size / 2));
  });
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  return sizes;
}

class Shrinker {
 public:
  Shrinker(SavedCase failing, const StillFails& still_fails, const std::function<bool()>& has_time)
      : best_(std::move(failing)),
        op_(op_named(best_.op)),
        still_fails_(still_fails),
        has_time_(has_time) {}

  void run() {
    // Each step makes the case strictly simpler, so this ends.
    while (has_time() &&
           (simplify_check() || (is_large() && cut_dims(Cuts::Deep)) || drop_argument() ||
            cut_dims(Cuts::Any) || drop_leading_dim() || simplify_layout())) {
    }
    // Nobody reads the values of a large case.
    for (size_t number = 0; !is_large() && number < tensors_of(op_, best_.call).size(); ++number)
      simplify_values(number);
  }

 private:
  bool has_time() const { return has_time_(); }

  bool is_large() const { return largest_in(op_, best_.call) > kManyElements; }

  bool cut_dims(Cuts cuts) { return shrink_together(cuts) || shrink_one_tensor(cuts); }

  bool accept(const Case& call, std::string_view check = {}) {
    SavedCase candidate = best_;
    candidate.call = call;
    if (!check.empty()) candidate.check = check;
    if (!has_time() || !still_fails_(candidate)) return false;
    best_ = std::move(candidate);
    return true;
  }

  bool simplify_check() {
    const std::string_view plainest = all_checks().front().name;
    if (std::exchange(tried_plainest_, true) || best_.check == plainest ||
        check_named(best_.check).group == kMustFail)
      return false;
    return accept(best_.call, plainest);
  }

  bool drop_argument() {
    const Case call = best_.call;
    for (size_t i = 0; i < call.keywords.size(); ++i) {
      Case fewer = call;
      fewer.keywords.erase(fewer.keywords.begin() + static_cast<std::ptrdiff_t>(i));
      if (accept(fewer)) return true;
    }
    for (size_t arg_index = std::min(call.args.size(), op_.arguments.size()); arg_index-- > 0;) {
      const OpInfo::Argument& argument = op_.arguments[arg_index];
      Case fewer = call;
      const auto* list = call.args[arg_index].get_if<Tensors>();
      if (arg_index + 1 == call.args.size() && !argument.default_value.empty()) {
        fewer.args.pop_back();
      } else if (list != nullptr && list->size() > 1) {
        fewer.args[arg_index] = Tensors(list->begin(), list->end() - 1);
      } else if (argument.type.ends_with('?') && !call.args[arg_index].is_none()) {
        fewer.args[arg_index] = Value();
      } else {
        continue;
      }
      if (accept(fewer)) return true;
    }
    return false;
  }

  /// `make(size, keeps_end)` gives the case with a dim cut to that size.
  template <class Make>
  bool cut(int64_t size, Cuts cuts, const Make& make) {
    const auto accept_new = [&](int64_t smaller, bool keeps_end) {
      const Case call = make(smaller, keeps_end);
      if (!is_large()) return accept(call);
      // A large case has no time to try the same shapes again after every cut.
      return tried_.emplace(describe(call), keeps_end).second && accept(call);
    };
    return std::ranges::any_of(smaller_than(size, cuts), [&](int64_t smaller) {
      return has_time() && (accept_new(smaller, false) || accept_new(smaller, true));
    });
  }

  bool shrink_together(Cuts cuts) {
    const Case call = best_.call;
    Ints sizes = sizes_in(op_, call);
    std::ranges::sort(sizes, std::greater<>());
    return std::ranges::any_of(sizes, [&](int64_t size) {
      return cut(size, cuts, [&](int64_t smaller, bool keeps_end) {
        return resized(op_, call, size, smaller,
                       [&](size_t, const Tensor& tensor, const Ints& shape) {
                         return cropped(tensor, shape, keeps_end);
                       });
      });
    });
  }

  /// Where dims are equal only by chance: one dim of one tensor, or that dim of all of its shape.
  bool shrink_one_tensor(Cuts cuts) {
    const Case call = best_.call;
    for (const auto& [arg_index, lead] : tensors_of(op_, call)) {
      for (int64_t dim = 0; dim < lead.rank(); ++dim) {
        const auto make = [&](int64_t smaller, bool keeps_end) {
          sdk::Dims shape = lead.sizes();
          shape[dim] = smaller;
          return map_tensors(op_, call, [&](size_t, const Tensor& tensor) {
            const bool follows =
                tensor.raw() == lead.raw() || (op_.elementwise && tensor.sizes() == lead.sizes());
            return follows ? cropped(tensor, shape, keeps_end) : tensor;
          });
        };
        if (cut(lead.sizes()[dim], cuts, make)) return true;
      }
    }
    return false;
  }

  bool drop_leading_dim() {
    bool changed = false;
    const Case fewer = map_tensors(op_, best_.call, [&](size_t, const Tensor& tensor) {
      if (tensor.rank() < 2 || tensor.sizes()[0] != 1) return tensor;
      changed = true;
      return tensor.as_strided(tensor.sizes().drop(1), tensor.strides().drop(1),
                               tensor.storage_offset());
    });
    return changed && accept(fewer);
  }

  bool simplify_layout() {
    const auto tensors = tensors_of(op_, best_.call);
    for (size_t number = 0; number < tensors.size(); ++number) {
      const Tensor& tensor = tensors[number].second;
      // A copy is contiguous, and no constant.
      if ((!tensor.is_contiguous() || is_constant(tensor)) &&
          accept(with_tensor(op_, best_.call, number, tensor.copy_as(tensor.dtype()))))
        return true;
    }
    return false;
  }

  /// Sets ever shorter runs of elements to 1, and rounds those that must stay.
  void simplify_values(size_t number) {
    constexpr int64_t kMostRuns = 16;
    const auto [arg_index, tensor] = tensors_of(op_, best_.call)[number];
    const int64_t count = tensor.numel();
    if (!holds_data(op_, arg_index, tensor) || !tensor.is_contiguous() || count == 0) return;
    const auto try_value = [&](int64_t first, int64_t length, double value) {
      const Tensor before = tensors_of(op_, best_.call)[number].second;
      const Tensor changed = before.copy_as(before.dtype());
      changed.as_strided({length}, {1}, first).copy_from(scalar_tensor(value, before.dtype()));
      if (first_bit_difference(changed, before) >= 0)
        accept(with_tensor(op_, best_.call, number, as_constant_as(before, changed)));
    };
    for (int64_t length = count; has_time() && count / length <= kMostRuns;
         length = (length + 1) / 2) {
      for (int64_t first = 0; first < count; first += length)
        try_value(first, std::min(length, count - first), 1);
      if (length == 1) break;
    }
    for (int64_t i = 0; is_float(tensor.dtype()) && count <= kMostRuns && i < count; ++i)
      try_value(i, 1, std::round(tensors_of(op_, best_.call)[number].second.at(i).to<double>()));
  }

  SavedCase best_;
  const OpInfo& op_;
  const StillFails& still_fails_;
  const std::function<bool()>& has_time_;
  bool tried_plainest_ = false;
  std::set<std::pair<std::string, bool>> tried_;
};

}  // namespace

void shrink(SavedCase failing, const StillFails& still_fails,
            const std::function<bool()>& has_time) {
  Shrinker(std::move(failing), still_fails, has_time).run();
}

}  // namespace opmux::conformance
