// A thread group is a set of threads that cooperate: part of a warp, a warp, or a block.
//
// A group's kernel is a sequence of phases, each of them a lambda that takes a thread's index in
// the group. On the GPU each thread runs every phase for itself. In the simulation, a loop runs a
// phase for every thread before the next phase starts.
//
// Outside a phase, a kernel computes only what is the same for all threads of the group. All groups
// of a block must make the same calls of `all_reduce`, `exclusive_scan` and
// `for_each_thread_then_sync`, because those use the block's barrier.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "launch.hpp"

namespace opmux::cuda::thread_groups {

inline constexpr int kWarpSize = 32;
inline constexpr int kMaxGroupSize = 512;

/// The groups of one launch: `count` groups of `size` threads each.
struct GroupGrid {
  int64_t count;
  int size;  ///< a power of two
  /// Whether neighbouring threads of a block belong to different groups, rather than to the same.
  bool interleaved = false;

  constexpr int per_block() const {
    return std::max(kBlockThreads / size, interleaved ? int{kWarpSize} : 1);
  }
};

constexpr int64_t ceil_div(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

/// The smallest power of two that is at least `wanted`, but no more than `most`.
inline int group_size_for(int64_t wanted, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(wanted, most))));
}

/// How many threads the GPU can hold at once.
inline int64_t resident_threads(const Queue& queue) {
  return int64_t{2048} * queue.gpu.multiprocessors();
}

#ifdef __CUDACC__

class ThreadGroup {
 public:
  OPMUX_DEVICE explicit ThreadGroup(const GroupGrid& grid) : size_(grid.size) {
    const int in_block = static_cast<int>(threadIdx.x);
    const int size_bits = __ffs(size_) - 1;
    const int per_block = static_cast<int>(blockDim.x) >> size_bits;
    const int group_in_block =
        grid.interleaved ? in_block & (per_block - 1) : in_block >> size_bits;
    index_ = (int64_t{blockIdx.x} * per_block) + group_in_block;
    thread_ = grid.interleaved ? in_block >> (__ffs(per_block) - 1) : in_block & (size_ - 1);
    thread_stride_ = grid.interleaved ? per_block : 1;
    lanes_per_warp_ = grid.interleaved ? 1 : (size_ < kWarpSize ? size_ : kWarpSize);
  }

  OPMUX_DEVICE int64_t index() const { return index_; }
  OPMUX_DEVICE int size() const { return size_; }

  /// Runs a phase with no barrier, so the threads do not see each other's writes.
  template <class Phase>
  OPMUX_DEVICE void for_each_thread(const Phase& phase) const {
    phase(thread_);
  }

  /// Runs a phase, and then waits at a barrier.
  template <class Phase>
  OPMUX_DEVICE void for_each_thread_then_sync(const Phase& phase) const {
    phase(thread_);
    __syncthreads();
  }

  template <class Phase>
  OPMUX_DEVICE void on_first_thread(const Phase& phase) const {
    if (thread_ == 0) phase();
  }

  /// Combines what `phase(thread)` returns, in a fixed order. All threads get the same bits.
  template <class Phase, class Combine>
  OPMUX_DEVICE auto all_reduce(const Phase& phase, const Combine& combine) const {
    auto value = phase(thread_);
    for (int distance = 1; distance < lanes_per_warp_; distance *= 2)
      value = combine(value, shuffle(value, lane_id() ^ distance));
    if (size_ == 1) return value;
    if (size_ == lanes_per_warp_) return shuffle(value, lane_id() - thread_);
    auto* const slots = shared_slots<decltype(value)>();
    if ((thread_ & (lanes_per_warp_ - 1)) == 0) slots[thread_ * thread_stride_] = value;
    __syncthreads();
    value = slots[0];
#pragma unroll 1
    for (int other = lanes_per_warp_; other < size_; other += lanes_per_warp_)
      value = combine(value, slots[other * thread_stride_]);
    __syncthreads();
    return value;
  }

  /// Sums `term(thread)` over the group, and returns the total. Each thread also runs `use(thread,
  /// sum)`, with the sum over the threads before it. The group must not be interleaved.
  template <class Term, class Use>
  OPMUX_DEVICE auto exclusive_scan(const Term& term, const Use& use) const {
    auto inclusive = term(thread_);
    using T = decltype(inclusive);
    const int lane = thread_ & (lanes_per_warp_ - 1);
    for (int distance = 1; distance < lanes_per_warp_; distance *= 2) {
      const T earlier = shuffle(inclusive, lane_id() - distance);
      if (lane >= distance) inclusive += earlier;
    }
    T before = shuffle(inclusive, lane_id() - 1);
    if (lane == 0) before = 0;
    T total = shuffle(inclusive, lane_id() - lane + lanes_per_warp_ - 1);
    if (size_ > lanes_per_warp_) {
      T* const slots = shared_slots<T>();
      if (lane == 0) slots[thread_] = total;
      __syncthreads();
      total = 0;
      for (int first = 0; first < size_; first += lanes_per_warp_) {
        if (first == thread_ - lane) before += total;
        total += slots[first];
      }
      __syncthreads();
    }
    use(thread_, before);
    return total;
  }

 private:
  static OPMUX_DEVICE int lane_id() { return static_cast<int>(threadIdx.x % kWarpSize); }

  /// Returns the `value` of another lane of the warp. `lane` is taken modulo the warp's size.
  template <class T>
  static OPMUX_DEVICE T shuffle(T value, int lane) {
    static_assert(sizeof(T) % sizeof(unsigned) == 0);
    unsigned words[sizeof(T) / sizeof(unsigned)];
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (unsigned& word : words) word = __shfl_sync(~0U, word, lane & (kWarpSize - 1));
    memcpy(&value, words, sizeof(T));
    return value;
  }

  /// The group's part of a shared array. Thread t's slot is at `t * thread_stride_`.
  template <class T>
  OPMUX_DEVICE T* shared_slots() const {
    __shared__ T slots[kMaxGroupSize];
    return slots + (static_cast<int>(threadIdx.x) - (thread_ * thread_stride_));
  }

  int64_t index_;
  int size_;
  int thread_;
  int thread_stride_;   ///< the distance in threadIdx.x between two of the group's threads
  int lanes_per_warp_;  ///< how many of the group's threads share a warp
};

/// Registers that last from phase to phase. A thread may use only its own.
template <class T>
class PerThread {
 public:
  OPMUX_DEVICE explicit PerThread(const ThreadGroup& /*group*/) {}
  OPMUX_DEVICE T& operator[](int /*thread*/) { return value_; }

 private:
  T value_;
};

/// Shared memory. Only a group that has a block to itself may use it.
template <class T>
class SharedMemory {
 public:
  OPMUX_DEVICE T& operator*() const {
    __shared__ T memory;
    return memory;
  }
};

template <class Kernel>
__global__ void __launch_bounds__(kMaxGroupSize)
    run_groups(const GroupGrid grid, const __grid_constant__ Kernel kernel) {
  const ThreadGroup group(grid);
  // Barriers and shuffles do not wait for threads that have ended.
  if (group.index() < grid.count) kernel(group);
}

#else

class ThreadGroup {
 public:
  ThreadGroup(const GroupGrid& grid, int64_t index) : grid_(grid), index_(index) {}

  int64_t index() const { return index_; }
  int size() const { return grid_.size; }
  int64_t barriers() const { return barriers_; }

  /// The order alternates from group to group, so that a race within a phase shows.
  template <class Phase>
  void for_each_thread(const Phase& phase) const {
    for (int i = 0; i < size(); ++i) phase(index_ % 2 == 0 ? size() - 1 - i : i);
  }

  template <class Phase>
  void for_each_thread_then_sync(const Phase& phase) const {
    ++barriers_;
    for_each_thread(phase);
  }

  template <class Phase>
  void on_first_thread(const Phase& phase) const {
    phase();
  }

  /// Combines in the GPU's order: a tree within each warp, and then warp by warp.
  template <class Phase, class Combine>
  auto all_reduce(const Phase& phase, const Combine& combine) const {
    std::array<decltype(phase(0)), kMaxGroupSize> values;
    for_each_thread_then_sync([&](int thread) { values[thread] = phase(thread); });
    const int lanes_per_warp = grid_.interleaved ? 1 : std::min(size(), kWarpSize);
    for (int distance = 1; distance < lanes_per_warp; distance *= 2) {
      for (int thread = 0; thread < size(); thread += 2 * distance)
        values[thread] = combine(values[thread], values[thread + distance]);
    }
    for (int other = lanes_per_warp; other < size(); other += lanes_per_warp)
      values[0] = combine(values[0], values[other]);
    return values[0];
  }

  template <class Term, class Use>
  auto exclusive_scan(const Term& term, const Use& use) const {
    std::array<decltype(term(0)), kMaxGroupSize + 1> before;
    for_each_thread_then_sync([&](int thread) { before[thread + 1] = term(thread); });
    before[0] = 0;
    for (int thread = 0; thread < size(); ++thread) before[thread + 1] += before[thread];
    for_each_thread([&](int thread) { use(thread, before[thread]); });
    return before[size()];
  }

 private:
  GroupGrid grid_;
  int64_t index_;
  mutable int64_t barriers_ = 0;
};

/// The simulated registers start as NaNs, so that a read of one that was never written shows.
template <class T>
class PerThread {
 public:
  explicit PerThread(const ThreadGroup& group) : all_(static_cast<size_t>(group.size())) {
    std::memset(static_cast<void*>(all_.data()), 0xFF, all_.size() * sizeof(T));
  }
  T& operator[](int thread) { return all_[thread]; }

 private:
  std::vector<T> all_;
};

template <class T>
class SharedMemory {
 public:
  SharedMemory() { std::memset(static_cast<void*>(&memory_), 0xFF, sizeof(T)); }
  T& operator*() { return memory_; }

 private:
  T memory_;
};

#endif

/// Queues `kernel(ThreadGroup)` for each group. A block has `per_block` of them.
template <class Kernel>
void launch_groups(const Queue& queue, GroupGrid grid, const Kernel& kernel, int per_block) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) + sizeof(GroupGrid) <= 4096,
                "a kernel travels as a launch's parameters");
  if (grid.count == 0) return;
  const int64_t blocks = ceil_div(grid.count, per_block);
  const int threads = per_block * grid.size;
  require(blocks <= INT32_MAX && threads <= kMaxGroupSize && threads >= kWarpSize &&
              std::has_single_bit(static_cast<unsigned>(threads)),
          "cannot launch ", grid.count, " groups of ", grid.size, " threads");
#ifdef __CUDACC__
  run_groups<<<static_cast<unsigned>(blocks), static_cast<unsigned>(threads), 0, queue.stream>>>(
      grid, kernel);
  check(cudaGetLastError(), "launching a kernel");
#else
  static_cast<void>(queue);
  int64_t barriers = 0;
  for (int64_t index = grid.count; index-- > 0;) {
    const ThreadGroup group(grid, index);
    kernel(group);
    const bool begins_block = index + 1 == grid.count || (index + 1) % per_block == 0;
    require(begins_block || group.barriers() == barriers,
            "the groups of a block reach different numbers of barriers");
    barriers = group.barriers();
  }
#endif
}

template <class Kernel>
void launch_groups(const Queue& queue, GroupGrid grid, const Kernel& kernel) {
  launch_groups(queue, grid, kernel, grid.per_block());
}

}  // namespace opmux::cuda::thread_groups
