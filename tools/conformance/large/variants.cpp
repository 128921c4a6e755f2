#include "conformance/large/variants.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "conformance/cases/choices.hpp"
#include "conformance/cases/constants.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

constexpr int64_t kHighestRank = 5;
constexpr int64_t kMostElements = 2500;
constexpr int64_t kElementwiseShare = 3;

enum class Order : std::uint8_t { RowMajor, Reversed, ChannelsLast, Transposed, HeadsInside };

/// From the outermost dim in memory.
Ints dims_in(Order order, int64_t rank) {
  Ints dims = counting(0, rank);
  if (order == Order::Reversed) std::ranges::reverse(dims);
  if (order == Order::Transposed && rank > 1) std::swap(dims.back(), dims[dims.size() - 2]);
  if (order == Order::ChannelsLast && rank > 2)
    std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
  if (order == Order::HeadsInside && rank > 2) std::swap(dims[1], dims[2]);
  return dims;
}

/// A slice of a larger tensor, which has a gap after the `inner_dims` that are innermost in memory.
struct Layout {
  Order order;
  int64_t inner_dims;
  bool is_aligned;

  Tensor holding(const Tensor& values) const {
    Ints strides(static_cast<size_t>(values.rank()));
    Ints dims = dims_in(order, values.rank());
    std::ranges::reverse(dims);
    int64_t extent = 1;
    for (int64_t inside = 0; const int64_t dim : dims) {
      // A kernel may have a path for strides that are multiples of its vectors.
      if (inside++ == inner_dims)
        extent = is_aligned && inner_dims > 0 ? ((extent / 16) + 1) * 16 : extent + 1;
      strides[static_cast<size_t>(dim)] = extent;
      extent *= std::max<int64_t>(values.sizes()[dim], 1);
    }
    Tensor view = Tensor::empty({extent}, values.dtype()).as_strided(values.sizes(), strides, 0);
    view.copy_from(values);
    return as_constant_as(values, view);
  }
};

/// The stride of a dim of size 1 means nothing, so it may be anything.
Tensor corner_of(const Tensor& tensor, IntList sizes, int64_t turn) {
  Tensor corner = tensor.as_strided(sizes, tensor.strides(), tensor.storage_offset());
  if (turn % 4 == 0) return corner;
  corner = corner.copy_as(corner.dtype());
  Ints strides(corner.strides().begin(), corner.strides().end());
  for (int64_t dim = 0; turn % 2 == 1 && dim < sizes.size(); ++dim) {
    if (sizes[dim] == 1) strides[static_cast<size_t>(dim)] = turn % 4 / 2;
  }
  return corner.as_strided(sizes, strides, 0);
}

class VariantPlanner {
 public:
  VariantPlanner(const OpInfo& op, const Job& job, std::uint64_t seed)
      : op_(op),
        test_info_(test_info_of(op)),
        job_(job),
        samples_(op, test_info_, job.dtype, seed) {
    // Most kernels are one template for all dtypes, and an elementwise one has few paths.
    if (job.dtype != DType::Float32) keeps_one_in_ = kHalves.contains(job.dtype) ? 3 : 12;
    if (op.elementwise) keeps_one_in_ *= kElementwiseShare;
    if (job.coverage.is_deep) keeps_one_in_ = 1;
  }

  Plan plan(const Plan& others) {
    for (const auto& [rank, bases] : bases_by_rank(others)) {
      add_layouts(rank, bases);
      const size_t count = std::min<size_t>(bases.size(), rank <= 2 ? 10 : 4);
      // The reference of a plugin's own op may not check its shapes.
      for (size_t i = 0; i < count && !op_.own; ++i) {
        add_smaller_sizes(bases[i]);
        add_single_dims(bases[i]);
      }
    }
    if (op_.elementwise) add_broadcasts();
    return std::move(plan_);
  }

 private:
  /// Shuffled, but those whose first tensor has no dim of size 1 come first.
  std::map<int64_t, std::vector<Case>> bases_by_rank(const Plan& others) {
    std::map<int64_t, std::vector<Case>> all;
    const auto add = [&](const Case& call) {
      int64_t rank = 0;
      for (const auto& [arg_index, tensor] : tensors_of(op_, call)) {
        if (tensor.numel() == 0 || tensor.numel() > kMostElements) return;
        rank = std::max(rank, tensor.rank());
      }
      if (rank == 0 || rank > kHighestRank || call.has_specials || !call.takes_any_layout) return;
      std::vector<Case>& bases = all[rank];
      bases.push_back(call);
      std::swap(bases.back(), bases[static_cast<size_t>(samples_.integer(0, std::ssize(bases)))]);
    };
    for (const Planned& planned : others) {
      const bool is_sample = (planned.groups & (kLayouts | kLarge)) == kLayouts;
      if (is_sample || (planned.groups == kPlain && !op_.elementwise)) add(planned.make());
    }
    if (op_.elementwise) {
      for (const Ints& shape : {Ints{3, 5, 16}, Ints{2, 8, 3, 5}})
        add(samples_.call_on(samples_.operands({shape}), test_info_.keywords_of(job_.dtype)));
    }
    for (auto& [rank, bases] : all) {
      const auto rest = std::ranges::stable_partition(bases, [&](const Case& call) {
        return !tensors_of(op_, call).front().second.sizes().contains(1);
      });
      if (rest.begin() - bases.begin() >= 3) bases.erase(rest.begin(), rest.end());
    }
    return all;
  }

  void add(const Case& base, const std::function<Case(const Case&)>& vary) {
    if (samples_.integer(0, keeps_one_in_) != 0) return;
    if (largest_in(op_, base) > job_.coverage.max_elements) return;
    plan_.push_back({[base, vary] { return vary(base); }, kPlain, true, RunsIf::NoneFailed});
  }

  void add_with(const Case& base, size_t number, const Tensor& changed) {
    add(base, [=, &op = op_](const Case& call) { return with_tensor(op, call, number, changed); });
  }

  /// Each order of the dims with a gap at each depth: in all tensors, the first, and one other.
  void add_layouts(int64_t rank, const std::vector<Case>& bases) {
    std::set<Ints> seen;
    size_t turn = 0;
    for (const Order order : {Order::RowMajor, Order::Reversed, Order::ChannelsLast,
                              Order::Transposed, Order::HeadsInside}) {
      if (!seen.insert(dims_in(order, rank)).second) continue;
      for (int64_t inner_dims = 0; inner_dims <= rank; ++inner_dims) {
        for (const int which : {0, 1, 2}) {
          const Case& base = bases[turn++ % bases.size()];
          const int64_t count = std::ssize(tensors_of(op_, base));
          const int64_t only = which == 2 && count > 1 ? samples_.integer(1, count) : 0;
          const Layout layout{order, inner_dims, samples_.integer(0, 2) == 0};
          add(base, [=, &op = op_](const Case& call) {
            int64_t number = 0;
            return map_tensors(op, call, [&](size_t, const Tensor& tensor) {
              return number++ == only || which == 0 ? layout.holding(tensor) : tensor;
            });
          });
        }
      }
    }
  }

  /// Each size becomes 1, alone and with another, and each becomes equal to a smaller one.
  void add_smaller_sizes(const Case& base) {
    const auto add_cuts = [&](const std::map<int64_t, int64_t>& cuts) {
      add(base, [cuts, turn = samples_.integer(0, 4), &op = op_](Case call) {
        for (const auto& [from, to] : cuts) {
          call = resized(op, call, from, to, [&](size_t, const Tensor& tensor, const Ints& sizes) {
            return corner_of(tensor, sizes, turn);
          });
        }
        return call;
      });
    };
    Ints sizes = sizes_in(op_, base);
    sizes.resize(std::min<size_t>(sizes.size(), kHighestRank));
    for (const int64_t size : sizes) {
      add_cuts({{size, 1}});
      if (job_.coverage.is_deep) add_cuts({{size, 0}});
      for (const int64_t smaller : sizes) {
        if (smaller >= size) continue;
        add_cuts({{size, 1}, {smaller, 1}});
        add_cuts({{size, smaller}});
      }
    }
  }

  /// One dim of one tensor gets a size of 1, or a stride of 0.
  void add_single_dims(const Case& base) {
    // More copies of a value would make its rounding errors look like a bias.
    constexpr int64_t kMostCopies = 3;
    const auto tensors = tensors_of(op_, base);
    for (size_t number = 0; number < std::min<size_t>(tensors.size(), 4); ++number) {
      const auto& [arg_index, tensor] = tensors[number];
      // An index that is broadcast names its elements twice.
      if (test_info_.needs_distinct_indices && is_index(op_, arg_index)) continue;
      for (size_t dim = 0; std::cmp_less(dim, tensor.rank()); ++dim) {
        Ints sizes(tensor.sizes().begin(), tensor.sizes().end());
        const int64_t size = std::exchange(sizes[dim], 1);
        if (size == 1) continue;
        add_with(base, number, corner_of(tensor, sizes, samples_.integer(0, 4)));
        const bool may_repeat =
            is_index(op_, arg_index) ||
            (holds_data(op_, arg_index, tensor) &&
             (size <= kMostCopies || test_info_.accuracy.kind == Accuracy::Kind::Bits));
        if (!may_repeat || op_.arguments[arg_index].mutated) continue;
        const Tensor slice = corner_of(tensor, sizes, 1);
        add_with(base, number, slice.as_strided(tensor.sizes(), slice.strides(), 0));
      }
    }
  }

  /// Each operand is broadcast along each set of dims, such as all but the channels.
  void add_broadcasts() {
    const Ints whole{2, 3, 4, 16};
    const Case base =
        samples_.call_on(samples_.operands({whole}), test_info_.keywords_of(job_.dtype));
    const auto tensors = tensors_of(op_, base);
    // These are so small that every dtype gets them all.
    keeps_one_in_ = 1;
    for (size_t number = 0; tensors.size() > 1 && number < tensors.size(); ++number) {
      for (size_t dims = 1; dims < 1U << whole.size(); ++dims) {
        Ints sizes = whole;
        for (size_t dim = 0; dim < sizes.size(); ++dim) {
          if ((dims >> dim) % 2 == 1) sizes[dim] = 1;
        }
        const Tensor corner = corner_of(tensors[number].second, sizes, 2);
        add_with(base, number, corner);
        // The same operand, with a lower rank in place of its first dim.
        if (sizes[0] != 1) continue;
        add_with(base, number,
                 corner.as_strided(corner.sizes().drop(1), corner.strides().drop(1), 0));
      }
    }
  }

  const OpInfo& op_;
  const OpTestInfo& test_info_;
  const Job& job_;
  Samples samples_;
  int64_t keeps_one_in_ = 1;
  Plan plan_;
};

}  // namespace

Case in_random_layouts(const OpInfo& op, const Case& call, Samples& samples) {
  constexpr int64_t kOrders = static_cast<int64_t>(Order::HeadsInside) + 1;
  return map_tensors(op, call, [&](size_t, const Tensor& tensor) {
    if (samples.integer(0, 2) == 0) return tensor;
    // Padding a few elements to whole vectors would multiply a large tensor's memory.
    const bool may_align = tensor.numel() < 100'000;
    const Layout layout{static_cast<Order>(samples.integer(0, kOrders)),
                        samples.integer(0, tensor.rank() + 1),
                        may_align && samples.integer(0, 2) == 0};
    return layout.holding(tensor);
  });
}

Plan plan_variants(const OpInfo& op, const Job& job, std::uint64_t seed, const Plan& others) {
  if (!job.is_own_kernel || !job.input_dtypes.contains(job.dtype) ||
      job.coverage.max_elements == 0 || kFloat8s.contains(job.dtype))
    return {};
  return VariantPlanner(op, job, seed).plan(others);
}

}  // namespace opmux::conformance
