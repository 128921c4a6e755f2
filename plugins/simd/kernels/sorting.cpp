// sort and topk.
#include <hwy/cache_control.h>

#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "common/workspace.hpp"
#include "reductions/long_rows.hpp"
#include "sorting/argsort.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sorting.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "sorting/keys-inl.hpp"
#include "sorting/network-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using Offsets = StridedWalk<3>::Offsets;

/// Keys are compared 64 at a time, giving one bit of a word each, so their arrays are padded to a
/// multiple of this.
constexpr int64_t kWord = 64;

constexpr int64_t in_whole_words(int64_t count) { return ceil_div(count, kWord) * kWord; }

/// Beyond this, an index leaves too few of an entry's 32 bits for its key.
constexpr int64_t kLongestInNetwork = 4096;

/// Values come from the input, since keys have lost the signs of zeros and the bits of NaNs.
template <int64_t Bytes>
void write_row_of(const SortJob& job, const Offsets& at, const int64_t* order) {
  const std::byte* const from = job.input.address(at[0]);
  std::byte* to = job.values.address(at[1]);
  int64_t* index = job.indices.data<int64_t>() + at[2];
  const Offsets strides = job.strides;
  if (order == index && strides == Offsets{1, 1, 1}) {
    const int64_t count = job.wanted;
    HWY_UNROLL(4)
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + (i * Bytes), from + (order[i] * Bytes), Bytes);
    return;
  }
  for (const int64_t picked : IntList(order, job.wanted)) {
    std::memcpy(to, from + (picked * strides[0] * Bytes), Bytes);
    *index = picked;
    to += strides[1] * Bytes;
    index += strides[2];
  }
}

void write_row(const SortJob& job, const Offsets& at, const int64_t* order) {
  const int64_t bytes = item_size(job.input.dtype());
  if (bytes >= 4) return (bytes == 4 ? write_row_of<4> : write_row_of<8>)(job, at, order);
  (bytes == 1 ? write_row_of<1> : write_row_of<2>)(job, at, order);
}

/// Whether a row's indices can be sorted directly in the output.
bool orders_in_output(const SortJob& job) { return job.wanted == job.size && job.strides[2] == 1; }

template <class Key>
void sort_one_by_one(const SortJob& job, int64_t begin, int64_t end) {
  Workspace workspace(job.call);
  Key* const keys = workspace.take<Key>(job.size);
  auto* const spare = workspace.take<int64_t>(orders_in_output(job) ? 0 : job.size);
  job.rows.for_each(begin, end, [&](const Offsets& at) HWY_ATTR {
    int64_t* const order = orders_in_output(job) ? job.indices.data<int64_t>() + at[2] : spare;
    make_keys(job, at[0], job.size, keys);
    if (job.size > kLongestInNetwork) {
      const auto [least, most] = range_of(keys, job.size);
      // With several rows, this runs inside a parallel_for, and must not start another.
      argsort_by_buckets(job.rows.count() == 1 ? &job.call : nullptr, keys, job.size, least, most,
                         order);
    } else {
      argsort(keys, job.size, order);
    }
    write_row(job, at, order);
  });
}

/// Writes a row's entries into a table whose tiles are transposed.
template <class Key>
HWY_INLINE void pack_column(const Key* keys, int64_t size, KeyPacking<Key> packing,
                            std::uint32_t* column) {
  using Unsigned = KeyPacking<Key>::Unsigned;
  const hn::Repartition<Unsigned, NetworkTag> wide;
  const hn::Rebind<std::uint32_t, decltype(wide)> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto index = hn::Iota(d, 0);
  for (int64_t i = 0; i < size; i += lanes) {
    const auto key = hn::BitCast(wide, hn::Load(hn::RebindToSigned<decltype(wide)>(), keys + i));
    const auto coarse =
        hn::ShiftRightSame(hn::Sub(key, hn::Set(wide, packing.low)), packing.dropped);
    auto entry = hn::Zero(d);
    if constexpr (sizeof(Key) == 4) {
      entry = coarse;
    } else {
      entry = hn::TruncateTo(d, coarse);
    }
    entry = hn::Or(hn::ShiftLeftSame(entry, packing.index_bits), index);
    if (HWY_UNLIKELY(i + lanes > size))
      entry = hn::IfThenElse(hn::FirstN(d, static_cast<size_t>(size - i)), entry, hn::Set(d, ~0U));
    hn::StoreU(entry, d, column + offset_in_tiles(i));
    index = hn::Add(index, hn::Set(d, static_cast<std::uint32_t>(lanes)));
  }
}

HWY_INLINE void unpack_column(const std::uint32_t* column, int64_t size, int64_t mask,
                              int64_t* order) {
  const hn::Repartition<int64_t, NetworkTag> d;
  const hn::Rebind<std::uint32_t, decltype(d)> narrow;
  for_each_span(d, size, [&](auto span) HWY_ATTR {
    const auto entry = hn::LoadU(narrow, column + offset_in_tiles(span.start));
    span.store(hn::And(hn::PromoteTo(d, entry), hn::Set(d, mask)), d, order);
  });
}

template <class Key>
void sort_side_by_side(const SortJob& job, int64_t begin, int64_t end) {
  const int64_t size = job.size;
  const int index_bits = bits_of_indices(size);
  const int64_t entries = kNetworkColumns << std::max(index_bits, 3);
  const int64_t pitch = ceil_div(size, 16) * 16;
  Workspace workspace(job.call);
  auto* const spare = workspace.take<int64_t>(orders_in_output(job) ? 0 : size);
  auto* const table = workspace.take<std::uint32_t>(entries);
  Key* const all_keys = workspace.take<Key>(pitch * kNetworkColumns);
  std::fill_n(table, entries, ~0U);
  struct Column {
    Offsets at;
    KeyPacking<Key> packing;
  };
  std::array<Column, kNetworkColumns> columns;
  int64_t filled = 0;
  int64_t left = end - begin;
  job.rows.for_each(begin, end, [&](const Offsets& at) HWY_ATTR {
    Key* const keys = all_keys + (filled * pitch);
    make_keys(job, at[0], size, keys);
    const auto [least, most] = range_of(keys, size);
    const KeyPacking<Key> packing(least, most, index_bits, 32);
    pack_column(keys, size, packing, table + (filled * kNetworkColumns));
    columns[static_cast<size_t>(filled++)] = {at, packing};
    if (--left > 0 && filled < kNetworkColumns) return;

    transpose_tiles(table, size);
    sort_columns(table, size);
    transpose_tiles(table, size);
    for (int64_t column = 0; column < filled; ++column) {
      const Column& own = columns[static_cast<size_t>(column)];
      int64_t* const order =
          orders_in_output(job) ? job.indices.data<int64_t>() + own.at[2] : spare;
      unpack_column(table + (column * kNetworkColumns), size, own.packing.index_mask(), order);
      finish_argsort(all_keys + (column * pitch), order, size, own.packing);
      write_row(job, own.at, order);
    }
    filled = 0;
  });
}

/// Finds the few smallest keys of a long row, in one sweep that keeps only those up to a bound.
template <class Key>
class Selection {
 public:
  Selection(const SortJob& job, Workspace& workspace)
      : job_(job),
        piece_(in_whole_words(std::min(job.size, std::max<int64_t>(2048, 8 * job.wanted)))),
        groups_(ceil_div(3 * job.wanted, 32) * 32),
        capacity_(2 * (job.wanted + kWord)),
        keys_(workspace.take<Key>(piece_)),
        minima_(workspace.take<Key>(groups_)),
        kept_keys_(workspace.take<Key>(capacity_)),
        spare_keys_(workspace.take<Key>(capacity_)),
        kept_(workspace.take<int64_t>(capacity_)),
        spare_(workspace.take<int64_t>(capacity_)) {}

  /// The wanted keys of the last sweep, in order.
  const Key* keys() const { return kept_keys_; }

  /// The indices of the wanted keys, in order, among those at [begin, end) in a row.
  HWY_NOINLINE const int64_t* sweep(int64_t offset, int64_t begin, int64_t end) {
    const Key* const keys = keys_;
    const int64_t item = item_size(job_.input.dtype());
    Key bound = hwy::LimitsMax<Key>();
    int64_t count = 0;
    for (int64_t first = begin; first < end; first += piece_) {
      const int64_t length = std::min(piece_, end - first);
      make_keys(job_, offset + (first * job_.strides[0]), length, keys_);
      // What follows in memory is most often the next piece, or the next row.
      const std::byte* const next = job_.input.address(offset + first + length);
      if (length >= groups_) bound = std::min(bound, bound_for_piece(length));
      for (int64_t start = 0; start < length; start += kWord) {
        Key* const kept_keys = kept_keys_;
        int64_t* const kept = kept_;
        for (int64_t line = 0; line < kWord * int64_t{sizeof(Key)}; line += 64)
          hwy::Prefetch(next + (start * item) + line);
        std::uint64_t bits = at_most(bound, keys + start);
        if (length - start < kWord) bits &= (1ULL << (length - start)) - 1;
        // One is written even if there is none, since a branch on that could not be predicted.
        do {
          const int64_t i = start + std::countr_zero(bits | (1ULL << 63));
          kept_keys[count] = keys[i];
          kept[count] = first + i;
          count += bits != 0 ? 1 : 0;
          bits &= bits - 1;
        } while (bits != 0);
        if (HWY_LIKELY(count + kWord <= capacity_)) continue;
        keep_smallest(std::exchange(count, job_.wanted));
        const Key last = kept_keys_[count - 1];
        if (last == hwy::LimitsMin<Key>()) return kept_;
        bound = std::min<Key>(bound, last - 1);
      }
    }
    keep_smallest(count);
    return kept_;
  }

 private:
  using D = hn::ScalableTag<Key>;
  static constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(D()));

  static HWY_INLINE std::uint64_t at_most(Key bound, const Key* keys) {
    const D d;
    std::uint64_t above = 0;
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kWord; i += kLanes)
      above |= hn::BitsFromMask(d, hn::Gt(hn::Load(d, keys + i), hn::Set(d, bound))) << i;
    return ~above;
  }

  /// A key that the wanted number of the piece's keys do not exceed, and seldom many more. It is
  /// found by bisection among the minima of interleaved groups.
  Key bound_for_piece(int64_t length) {
    const D d;
    for (int64_t group = 0; group < groups_; group += 2 * kLanes) {
      auto a = hn::Set(d, hwy::LimitsMax<Key>());
      auto b = a;
      for (int64_t i = group; i + (2 * kLanes) <= length; i += groups_) {
        a = hn::Min(a, hn::Load(d, keys_ + i));
        b = hn::Min(b, hn::Load(d, keys_ + i + kLanes));
      }
      hn::Store(a, d, minima_ + group);
      hn::Store(b, d, minima_ + group + kLanes);
    }
    auto [low, high] = range_of(minima_, groups_);
    while (low < high) {
      const Key middle = std::midpoint(low, high);
      size_t above = 0;
      for (int64_t i = 0; i < groups_; i += kLanes)
        above += hn::CountTrue(d, hn::Gt(hn::Load(d, minima_ + i), hn::Set(d, middle)));
      const int64_t surplus = groups_ - static_cast<int64_t>(above) - job_.wanted;
      if (surplus >= 0 && surplus <= (job_.wanted / 4) + 1) return middle;
      low = surplus < 0 ? middle + 1 : low;
      high = surplus < 0 ? high : middle;
    }
    return high;
  }

  void keep_smallest(int64_t count) {
    argsort(kept_keys_, count, spare_);
    for (int64_t i = 0; i < job_.wanted; ++i) {
      spare_keys_[i] = kept_keys_[spare_[i]];
      spare_[i] = kept_[spare_[i]];
    }
    std::swap(kept_keys_, spare_keys_);
    std::swap(kept_, spare_);
  }

  const SortJob& job_;
  int64_t piece_;
  int64_t groups_;
  int64_t capacity_;
  Key* keys_;
  Key* minima_;
  Key* kept_keys_;
  Key* spare_keys_;
  int64_t* kept_;
  int64_t* spare_;
};

/// Into how many parts each row is cut, so that every thread has one to select from.
int64_t parts_of_each_row(const SortJob& job) {
  const int64_t rows = job.rows.count();
  if (!are_too_few_rows(job.call, rows)) return 1;
  const int64_t threads = job.call.threads();
  const int64_t shortest = std::max(grain_for(2), 32 * job.wanted);
  return std::clamp<int64_t>(job.size / shortest, 1, threads / std::gcd(rows, threads));
}

/// Selects from each part of a row, and merges what the parts give. Among equal keys the first
/// wins, as in one sweep, so the result does not depend on the parts.
template <class Key>
void select_in_parts(const SortJob& job, int64_t parts) {
  const int64_t wanted = job.wanted;
  const int64_t tasks = job.rows.count() * parts;
  Key* const keys = job.call.scratch<Key>(tasks * wanted);
  auto* const indices = job.call.scratch<int64_t>(tasks * wanted);
  job.call.parallel_for(tasks, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
    Workspace workspace(job.call);
    Selection<Key> selection(job, workspace);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task % parts;
      const int64_t* const found =
          selection.sweep(job.rows.offsets_at(task / parts)[0], job.size * part / parts,
                          job.size * (part + 1) / parts);
      std::copy_n(found, wanted, indices + (task * wanted));
      std::copy_n(selection.keys(), wanted, keys + (task * wanted));
    }
  });
  const auto merge_rows = [&](int64_t begin, int64_t end) {
    auto* const order = job.call.scratch<int64_t>(wanted + parts);
    int64_t* const heads = order + wanted;
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t part = 0; part < parts; ++part) heads[part] = ((row * parts) + part) * wanted;
      // No part runs out, since each has as many as are wanted in all.
      for (int64_t i = 0; i < wanted; ++i) {
        int64_t& head = *std::min_element(heads, heads + parts,
                                          [&](int64_t a, int64_t b) { return keys[a] < keys[b]; });
        order[i] = indices[head++];
      }
      write_row(job, job.rows.offsets_at(row), order);
    }
  };
  job.call.parallel_for(job.rows.count(), grain_for(8 * wanted * parts), merge_rows);
}

template <class Key>
void sort_rows(const SortJob& job) {
  const bool selects = job.size >= 48 && 8 * job.wanted <= job.size;
  if (const int64_t parts = selects ? parts_of_each_row(job) : 1; parts > 1)
    return select_in_parts<Key>(job, parts);
  const int64_t grain = grain_for((job.size + 32) * (selects ? 2 : 16));
  job.call.parallel_for(job.rows.count(), grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    if (selects) {
      Workspace workspace(job.call);
      Selection<Key> selection(job, workspace);
      job.rows.for_each(begin, end, [&](const Offsets& at) HWY_ATTR {
        write_row(job, at, selection.sweep(at[0], 0, job.size));
      });
    } else if (job.size <= kLongestInNetwork && end - begin >= kNetworkColumns) {
      sort_side_by_side<Key>(job, begin, end);
    } else {
      sort_one_by_one<Key>(job, begin, end);
    }
  });
}

void order_along(const Call& call, int64_t dim, bool descending) {
  const TensorView input = call.tensor(schema::kSelf);
  const TensorView values = call.output(0);
  const TensorView indices = call.output(1);
  const SortJob job{call,
                    input,
                    values,
                    indices,
                    input.size(dim),
                    values.size(dim),
                    {input.stride(dim), values.stride(dim), indices.stride(dim)},
                    descending,
                    walk_across<3>({input, values, indices}, {dim})};
  (item_size(input.dtype()) == 8 ? sort_rows<int64_t> : sort_rows<std::int32_t>)(job);
}

void sort(const Call& call) {
  const schema::sort args{call};
  order_along(call, args.dim, args.descending);
}

void topk(const Call& call) {
  const schema::topk args{call};
  order_along(call, args.dim, args.largest);
}

void register_sorting(Registry& registry) {
  registry.add("aten::sort", kReals, kTakesStrides, sort);
  registry.add("aten::topk", kNumbers, kTakesStrides, topk);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(sorting)
#endif
