// Bags of a table's rows, with a thread for each column of each bag.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "loops/access.hpp"
#include "loops/compensated_sum.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

/// Where the bags lie among the indices.
struct Bags {
  const int64_t* offsets;
  int64_t offset_count;
  int64_t count;
  int64_t index_count;

  /// It stays within the indices even if the offsets are bad.
  OPMUX_DEVICE int64_t start(int64_t bag) const {
    const int64_t offset = bag < offset_count ? offsets[bag] : index_count;
    if (offset < 0) return 0;
    return offset < index_count ? offset : index_count;
  }
};

struct CheckOffsets {
  Bags bags;
  Faults bad_start;
  Faults decrease;
  Faults excess;

  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const {
    const int64_t offset = bags.offsets[at[0]];
    if (at[0] == 0 && offset != 0) bad_start.report(offset);
    if (at[0] > 0 && offset < bags.offsets[at[0] - 1])
      decrease.report(offset, bags.offsets[at[0] - 1]);
    if (offset > bags.index_count) excess.report(offset, bags.index_count);
  }
};

/// An index belongs to the last bag that starts at or before it.
struct FindBags {
  Bags bags;
  int64_t* to;

  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const {
    int64_t started = 0;
    for (int64_t high = bags.count; started < high;) {
      const int64_t middle = (started + high) / 2;
      if (bags.start(middle) <= at[0]) {
        started = middle + 1;
      } else {
        high = middle;
      }
    }
    to[at[0]] = started - 1;
  }
};

/// `at` holds a bag and a column. Column 0 also counts the bag, even if the table has no columns.
struct ReduceBags {
  enum class Mode : std::uint8_t { Sum, Mean, Max };

  Bags bags;
  const int64_t* indices;
  std::byte* table;
  std::byte* sample_weights;  ///< may be null
  std::byte* results;
  int64_t* sizes;
  int64_t* winners;
  int64_t rows;
  int64_t columns;
  int64_t item;
  int64_t padding;
  DType dtype;
  Mode mode;
  Faults faults;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    const int64_t bag = at[0];
    const int64_t column = at[1];
    CompensatedSum sum;
    double largest = 0;
    int64_t size = 0;
    int64_t winner = 0;
    for (int64_t i = bags.start(bag), end = bags.start(bag + 1); i < end; ++i) {
      const int64_t row = indices[i];
      if (!faults.in_range(row, rows) || row == padding) continue;
      const double value =
          columns > 0 ? load_as_double(table + (((row * columns) + column) * item), dtype) : 0;
      if (mode != Mode::Max) {
        sum.add(sample_weights != nullptr
                    ? value * load_as_double(sample_weights + (i * item), dtype)
                    : value);
      } else if (size == 0 || value > largest) {
        largest = value;
        winner = row;
      }
      ++size;
    }
    if (column == 0) {
      sizes[bag] = mode == Mode::Sum ? 0 : size;
      if (mode != Mode::Max) winners[bag] = sizes[bag];
    }
    if (columns == 0) return;
    double result = mode == Mode::Max ? largest : sum.value();
    if (mode == Mode::Mean && size > 0) result /= static_cast<double>(size);
    if (mode == Mode::Max) winners[(bag * columns) + column] = winner;
    store_cast(results + (((bag * columns) + column) * item), dtype, result);
  }
};

inline void embedding_bag(const Call& call, const Queue& queue) {
  const schema::_embedding_bag args{call};
  const int64_t columns = args.weight.size(1);
  const Bags bags{args.offsets.data<const int64_t>(), args.offsets.numel(), call.output().size(0),
                  args.indices.numel()};
  for_each_index(queue, bags.offset_count,
                 CheckOffsets{bags, Faults(queue, "offsets must start at 0, not at {}"),
                              Faults(queue, "offsets must not decrease, but {} follows {}"),
                              Faults(queue, "the offset {} is beyond the {} indices")});
  for_each_index(queue, call.output(1).numel(), FindBags{bags, call.output(1).data<int64_t>()});
  StridedIterator iter;
  iter.add_dim(std::max<int64_t>(columns, 1), {0, 1});
  iter.add_dim(bags.count, {1, 0});
  for_each_position<2>(
      queue, iter,
      ReduceBags{bags, args.indices.data<const int64_t>(), args.weight.data<std::byte>(),
                 args.per_sample_weights ? args.per_sample_weights.data<std::byte>() : nullptr,
                 call.output(0).data<std::byte>(), call.output(2).data<int64_t>(),
                 call.output(3).data<int64_t>(), args.weight.size(0), columns,
                 item_size(call.dtype()), args.padding_idx, call.dtype(),
                 static_cast<ReduceBags::Mode>(args.mode), Faults(queue)});
}

inline void register_embedding_bag(Kernels& kernels) {
  kernels.add("aten::_embedding_bag", kFloats, 0, embedding_bag);
}

}  // namespace opmux::cuda::loops
