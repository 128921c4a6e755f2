// What the kernels that follow indices share.
#pragma once

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "wide.hpp"

namespace opmux::portable {

/// Runs `body(move)`. `move(to_offset, from_offset)` copies one element, bit for bit.
template <class Body>
void with_element_mover(TensorView to, TensorView from, const Body& body) {
  const auto run = [&]<int64_t Bytes>() {
    body([target = to.data<std::byte>(), source = from.data<const std::byte>()](
             int64_t to_offset, int64_t from_offset) {
      std::memcpy(target + (to_offset * Bytes), source + (from_offset * Bytes), Bytes);
    });
  };
  switch (item_size(to.dtype())) {
    case 1:
      return run.template operator()<1>();
    case 2:
      return run.template operator()<2>();
    case 4:
      return run.template operator()<4>();
    case 8:
      return run.template operator()<8>();
    default:
      return run.template operator()<16>();
  }
}

inline Dims row_major_strides(IntList sizes) {
  Dims strides = Dims::filled(sizes.size(), 1);
  for (int64_t dim = sizes.size() - 1; dim > 0; --dim) strides[dim - 1] = strides[dim] * sizes[dim];
  return strides;
}

/// `input`, or a copy of it if it is also the output. The copy lasts until the kernel returns.
inline TensorView unaliased_input(const Call& call, TensorView input) {
  if (input.numel() == 0 || input.data() != call.output().data()) return input;
  auto* strides = call.scratch<int64_t>(input.rank() + 1);
  std::ranges::copy(row_major_strides(input.sizes()), strides);
  auto* spare = new (call.scratch<opmux_tensor>(1)) opmux_tensor(*input.raw());
  spare->data = call.scratch<std::byte>(input.numel() * item_size(input.dtype()));
  spare->strides = strides;
  spare->flags = OPMUX_TENSOR_CONTIGUOUS;
  copy(call, spare, input);
  return spare;
}

/// Copies `self` to the output, and returns the output. An in-place call copies nothing.
inline TensorView copy_self_to_output(const Call& call, TensorView self) {
  if (call.output().data() != self.data()) copy(call, call.output(), self);
  return call.output();
}

/// Sources, grouped by the target that they go to. Each target can then be summed by one thread, in
/// a wide type and in a fixed order, with room only for the sources.
class Groups {
 public:
  struct Member {
    int64_t target;
    int64_t source;
  };

  void clear() { members_.clear(); }
  void add(int64_t target, int64_t source) { members_.push_back({target, source}); }

  /// Call it after the last `add`. Within a group, members keep the order they were added in.
  void sort() {
    std::ranges::stable_sort(members_, {}, &Member::target);
    starts_.clear();
    for (size_t i = 0; i < members_.size(); ++i) {
      if (i == 0 || members_[i].target != members_[i - 1].target) starts_.push_back(i);
    }
    starts_.push_back(members_.size());
  }

  int64_t size() const { return std::ssize(starts_) - 1; }

  /// The members of one group. It has at least one.
  List<Member> operator[](int64_t group) const {
    const size_t start = starts_[static_cast<size_t>(group)];
    return List<Member>(&members_[start], starts_[static_cast<size_t>(group) + 1] - start);
  }

  /// Calls `body(members)` for each group, on the call's threads. `cost` is that of one member.
  template <class Body>
  void parallel_for_each(const Call& call, int64_t cost, const Body& body) const {
    const int64_t usual_size = std::ssize(members_) / std::max<int64_t>(size(), 1);
    call.parallel_for(size(), grain_for(usual_size * cost), [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) body((*this)[group]);
    });
  }

 private:
  std::vector<Member> members_;
  std::vector<size_t> starts_;
};

}  // namespace opmux::portable
