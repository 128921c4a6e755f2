// Scatters slices whose destinations may collide. The result is the same on every run, and the same
// as on the CPU.
#pragma once

#include <bit>
#include <utility>

#include "selection.hpp"

namespace opmux::cuda::loops {

/// A hash table that holds, for each destination, the last of the slices that go there.
class LastSlices {
 public:
  /// With no table, every slice counts as the last.
  explicit LastSlices(const Slices& slices) : slices_(slices.starts) {}

  void make_table(const Call& call, const Queue& queue, int64_t count) {
    const std::uint64_t size = std::bit_ceil(2 * static_cast<std::uint64_t>(count));
    table_ = call.scratch<Ticket>(static_cast<int64_t>(size));
    last_slot_ = size - 1;
    shift_ = std::countl_zero(last_slot_);
    check(cudaMemsetAsync(table_, 0, size * sizeof(Ticket), queue.stream), "cudaMemsetAsync");
    for_each_index(queue, count, *this);
  }

  /// Enters one slice. Which slot a destination gets depends on the threads' order, but not who
  /// wins it.
  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const {
    const int64_t destination = slices_[at[0]].whole;
    if (destination == kBadOffset) return;
    const auto ticket = static_cast<Ticket>(at[0]) + 1;
    for (std::uint64_t slot = first_slot(destination);; slot = (slot + 1) & last_slot_) {
      const Ticket holder = take_if_free(table_ + slot, ticket);
      if (holder == 0) return;
      if (slices_[holder - 1].whole == destination) return raise_to(table_ + slot, ticket);
    }
  }

  /// Whether slice `number` is the last that goes to `destination`, which must not be kBadOffset.
  OPMUX_DEVICE bool is_last(int64_t number, int64_t destination) const {
    if (table_ == nullptr) return true;
    for (std::uint64_t slot = first_slot(destination);; slot = (slot + 1) & last_slot_) {
      const auto holder = static_cast<int64_t>(table_[slot] - 1);
      if (holder == number) return true;
      if (slices_[holder].whole == destination) return false;
    }
  }

 private:
  /// A slice's number plus one, in the type of CUDA's 64-bit atomics.
  using Ticket = unsigned long long;

  /// Fibonacci hashing, which spreads evenly spaced destinations.
  OPMUX_DEVICE std::uint64_t first_slot(int64_t destination) const {
    return (static_cast<std::uint64_t>(destination) * 0x9E3779B97F4A7C15U) >> shift_;
  }

  /// Returns what the slot held.
  static OPMUX_DEVICE Ticket take_if_free(Ticket* slot, Ticket ticket) {
#ifdef __CUDA_ARCH__
    return atomicCAS(slot, Ticket{0}, ticket);
#else
    return *slot == 0 ? std::exchange(*slot, ticket) : *slot;
#endif
  }

  static OPMUX_DEVICE void raise_to(Ticket* slot, Ticket ticket) {
#ifdef __CUDA_ARCH__
    atomicMax(slot, ticket);
#else
    *slot = std::max(*slot, ticket);
#endif
  }

  const Slice* slices_;
  Ticket* table_ = nullptr;
  std::uint64_t last_slot_ = 0;
  int shift_ = 0;
};

struct WriteSlices {
  WordCopier copy_word;
  const Slice* slices;
  LastSlices last;

  OPMUX_DEVICE void operator()(const OffsetsAt<3>& at) const {
    const Slice slice = slices[at[2]];
    if (slice.whole != kBadOffset && last.is_last(at[2], slice.whole))
      copy_word({slice.whole + at[0], slice.part + at[1]});
  }
};

/// Of the slices that go to one destination, the last wins.
inline void write_slices(const Call& call, const Queue& queue, const Selection& selection,
                         Slices& slices) {
  // Slices can meet only along the dims that the indices alone move through. If those all hold the
  // same elements, any of them may win.
  bool may_differ = false;
  for (int64_t dim = 0; dim < selection.sizes.size(); ++dim) {
    may_differ = may_differ || (selection.sizes[dim] > 1 && selection.whole_strides[dim] == 0 &&
                                selection.part.stride(dim) != 0);
  }
  LastSlices last(slices);
  if (may_differ) last.make_table(call, queue, slices.count);
  const WordCopier copy_word = slices.copier(selection.whole, selection.part);
  for_each_position<3>(queue, slices.iter, WriteSlices{copy_word, slices.starts, last});
}

/// One pass of a stable merge sort by destination. Each slice finds its rank in the neighbouring
/// run.
struct MergeRuns {
  Slice* to;
  const Slice* from;
  int64_t count;
  int64_t run;  ///< a power of two

  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const {
    const Slice slice = from[at[0]];
    const int64_t own = at[0] & ~(run - 1);
    const int64_t other = own ^ run;
    const bool is_later = other < own;
    int64_t low = other;
    int64_t high = other + run < count ? other + run : count;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      const int64_t destination = from[middle].whole;
      if (destination < slice.whole || (is_later && destination == slice.whole)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    to[(is_later ? other : own) + (at[0] - own) + (low - other)] = slice;
  }
};

enum class Combination : std::uint8_t { Sum, Mean, Product, Largest, Smallest };

/// The slices are sorted by destination. The thread that has the first slice for a destination
/// combines all of them, in order.
template <class W>
struct CombineSlices {
  /// Floats are combined in double, so that a long sum does not stall.
  using Total = std::conditional_t<std::is_integral_v<W>, int64_t, double>;

  std::byte* whole;
  std::byte* part;
  DType dtype;
  const Slice* slices;
  int64_t count;
  Combination how;
  bool includes_self;

  OPMUX_DEVICE void operator()(const OffsetsAt<3>& at) const {
    const int64_t first = at[2];
    const int64_t destination = slices[first].whole;
    if (destination == kBadOffset || (first > 0 && slices[first - 1].whole == destination)) return;
    std::byte* const target = whole + destination + at[0];
    Total total = term(first, at[1]);
    Total lost = 0;
    if (includes_self) total = combined(load<W>(target, dtype), total, lost);
    int64_t next = first + 1;
    for (; next < count && slices[next].whole == destination; ++next)
      total = combined(total, term(next, at[1]), lost);
    // An infinite sum leaves a NaN in `lost`, which fails both tests.
    if (lost < 0 || lost > 0) total += lost;
    if (how == Combination::Mean) total = mean(total, next - first + int64_t{includes_self});
    store(target, dtype, static_cast<W>(total));
  }

  OPMUX_DEVICE Total term(int64_t slice, int64_t offset) const {
    return load<W>(part + slices[slice].part + offset, dtype);
  }

  /// A sum of doubles has no wider type, so it adds what it rounds away to `lost` (Knuth's method).
  OPMUX_DEVICE Total combined(Total a, Total b, Total& lost) const {
    using Wrapping = std::conditional_t<std::is_integral_v<W>, std::uint64_t, double>;
    if (how == Combination::Sum || how == Combination::Mean) {
      const auto sum = static_cast<Total>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
      if constexpr (std::is_same_v<W, double>) lost += (a - (sum - (sum - a))) + (b - (sum - a));
      return sum;
    }
    if (how == Combination::Product)
      return static_cast<Total>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    const bool is_nan = b != b;  // NOLINT(misc-redundant-expression): it serves integers too
    return is_nan || (how == Combination::Largest ? b > a : b < a) ? b : a;
  }

  /// As in PyTorch, an integer sum and count both wrap in the dtype, and the quotient rounds down.
  OPMUX_DEVICE Total mean(Total sum, int64_t terms) const {
    if constexpr (std::is_integral_v<W>) {
      sum = wrapped(sum);
      terms = wrapped(terms);
      if (terms == 0) return sum;
      return (sum / terms) - int64_t{sum % terms != 0 && (sum < 0) != (terms < 0)};
    } else {
      return sum / static_cast<double>(terms);
    }
  }

  OPMUX_DEVICE int64_t wrapped(int64_t x) const {
    if (dtype == DType::UInt8) return static_cast<std::uint8_t>(x);
    if (dtype == DType::Int8) return static_cast<std::int8_t>(x);
    if (dtype == DType::Int16) return static_cast<std::int16_t>(x);
    return dtype == DType::Int32 ? static_cast<std::int32_t>(x) : x;
  }
};

inline void combine_slices(const Call& call, const Queue& queue, const Selection& selection,
                           const Slices& slices, Combination how, bool includes_self) {
  Slice* sorted = slices.starts;
  auto* spare = call.scratch<Slice>(slices.count);
  for (int64_t run = 1; run < slices.count; run *= 2) {
    for_each_index(queue, slices.count, MergeRuns{spare, sorted, slices.count, run});
    std::swap(sorted, spare);
  }
  // Complex numbers come only to be summed, which is done for each of their parts in turn.
  const DType dtype = real_dtype(call.dtype());
  for (int64_t offset = 0; offset < item_size(call.dtype()); offset += item_size(dtype)) {
    dispatch_compute_type<kReals>(dtype, [&]<class W>() {
      for_each_position<3>(queue, slices.iter,
                           CombineSlices<W>{selection.whole.data<std::byte>() + offset,
                                            selection.part.data<std::byte>() + offset, dtype,
                                            sorted, slices.count, how, includes_self});
    });
  }
}

}  // namespace opmux::cuda::loops
