// Sorting, on CUB's radix sort, which is stable. A row is the elements along the sorted dim.
// Many rows are sorted as one list, with each row's number above the bits of its keys.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "library_calls.hpp"
#include "loops/ordering.hpp"

namespace opmux::cuda {
namespace {

using loops::Key;
using loops::Ordering;
using loops::Rows;

/// An element's number among those of the rows that are sorted together.
using Item = std::uint32_t;

struct MakeKeys {
  Rows input;
  Ordering ordering;
  Key* keys;
  Item* items;
  int64_t count;

  OPMUX_DEVICE void operator()(Thread thread) const {
    for (int64_t item = thread.index; item < count; item += thread.count) {
      const int64_t row = item / input.length;
      const Key key = ordering.key_of(input.read(input.offset(row, item % input.length)));
      keys[item] = ordering.bits < 64 ? (static_cast<Key>(row) << ordering.bits) | key : key;
      items[item] = static_cast<Item>(item);
    }
  }
};

/// For a second sort, where the keys had no room for the rows' numbers.
struct MakeRowKeys {
  Key* keys;
  const Item* items;
  int64_t length;
  int64_t count;

  OPMUX_DEVICE void operator()(Thread thread) const {
    for (int64_t index = thread.index; index < count; index += thread.count)
      keys[index] = static_cast<Key>(items[index] / length);
  }
};

/// The values come from the input, since a key has lost a zero's sign and a NaN's payload.
struct WriteFirst {
  Rows input;
  Rows values;
  int64_t* indices;
  const Item* items;
  int64_t count;

  OPMUX_DEVICE void operator()(Thread thread) const {
    for (int64_t result = thread.index; result < count; result += thread.count) {
      const int64_t row = result / values.length;
      const int64_t rank = result % values.length;
      const int64_t position = items[(row * input.length) + rank] - (row * input.length);
      const int64_t at = values.offset(row, rank);
      values.write(at, input.read(input.offset(row, position)));
      indices[at] = position;
    }
  }
};

class Sorter {
 public:
  Sorter(const Call& call, const Queue& queue, int64_t room)
      : keys(call.scratch<Key>(room), call.scratch<Key>(room)),
        items(call.scratch<Item>(room), call.scratch<Item>(room)),
        call_(call),
        queue_(queue) {}

  /// By the lowest `bits` of the keys.
  void sort(int64_t count, int bits) {
    size_t bytes = 0;
    const auto run = [&](void* workspace) {
      check(cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, items, static_cast<Item>(count),
                                            0, bits, queue_.stream),
            "CUB's radix sort");
    };
    // Without a workspace, it only says how large one must be.
    run(nullptr);
    if (workspace_ == nullptr || bytes > workspace_bytes_) {
      workspace_ = call_.scratch<std::byte>(static_cast<int64_t>(bytes) + 1);
      workspace_bytes_ = bytes;
    }
    run(workspace_);
  }

  cub::DoubleBuffer<Key> keys;
  cub::DoubleBuffer<Item> items;

 private:
  const Call& call_;
  const Queue& queue_;
  void* workspace_ = nullptr;
  size_t workspace_bytes_ = 0;
};

}  // namespace

Status sort_along(const Call& call, const Queue& queue, TensorView self, int64_t dim,
                  bool descending) {
  // Enough to fill the GPU, in 400 MB of scratch memory.
  constexpr int64_t kMaxAtOnce = int64_t{1} << 24U;
  const TensorView values = call.output(0);
  if (values.numel() == 0) return Status::Ok;
  const int64_t length = self.size(dim);
  if (length > INT32_MAX) return call.unsupported("it sorts fewer than 2^31 elements in a row");
  const int64_t inner = self.rank() == 0 ? 1 : product(self.sizes().drop(dim + 1));
  const int64_t rows = self.numel() / length;
  const int64_t at_once = std::clamp<int64_t>(kMaxAtOnce / length, 1, rows);
  const Ordering ordering = loops::ordering_of(self.dtype(), descending);
  Sorter sorter(call, queue, at_once * length);
  for (int64_t first = 0; first < rows; first += at_once) {
    const int64_t taken = std::min(at_once, rows - first);
    const int64_t count = taken * length;
    const int row_bits = std::bit_width(static_cast<Key>(taken - 1));
    const Rows input{self.data(), ordering.bits, length, inner, first};
    launch(queue, grid_for(queue, count),
           MakeKeys{input, ordering, sorter.keys.Current(), sorter.items.Current(), count});
    sorter.sort(count, std::min(ordering.bits + row_bits, 64));
    if (ordering.bits == 64 && taken > 1) {
      launch(queue, grid_for(queue, count),
             MakeRowKeys{sorter.keys.Current(), sorter.items.Current(), length, count});
      sorter.sort(count, row_bits);
    }
    const Rows output{values.data(), ordering.bits, values.size(dim), inner, first};
    launch(queue, grid_for(queue, taken * output.length),
           WriteFirst{input, output, call.output(1).data<int64_t>(), sorter.items.Current(),
                      taken * output.length});
  }
  return Status::Ok;
}

/// kernels/ registers sort and topk, so that the simulation has them too.
void register_sorting(Kernels& /*kernels*/) {}

}  // namespace opmux::cuda
