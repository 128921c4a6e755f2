// Ops that pick or replace elements by tensors of indices.
#pragma once

#include <opmux/sdk/schema.hpp>
#include <optional>
#include <string_view>

#include "collisions.hpp"
#include "factory.hpp"

namespace opmux::cuda::loops {

inline void gather(const Call& call, const Queue& queue) {
  const schema::gather args{call};
  const TensorView out = call.output();
  read_selection(call, queue,
                 select_along(queue, args.self, args.dim, args.index, out, out.sizes(), 0));
}

struct CheckIndices {
  IndexReader reader;

  OPMUX_DEVICE void operator()(const OffsetsAt<1>& at) const { static_cast<void>(reader(at[0])); }
};

inline void index_select(const Call& call, const Queue& queue) {
  const schema::index_select args{call};
  const TensorView out = call.output();
  if (out.numel() == 0) {
    return for_each_position<1>(
        queue, StridedIterator::over({args.index}),
        CheckIndices{IndexReader(queue, args.index, args.self, args.dim, false)});
  }
  read_selection(call, queue,
                 select_along(queue, args.self, args.dim, args.index, out, out.sizes(), args.dim));
}

inline void index_tensor(const Call& call, const Queue& queue) {
  const schema::index_Tensor args{call};
  read_selection(call, queue, select_by(queue, args.self, args.indices, call.output()));
}

/// The values that an op scatters. They are copied if they are on the host, or alias the output.
class NewValues {
 public:
  NewValues(const Call& call, const Queue& queue, TensorView given) : view_(given) {
    if (given.is_on_cpu()) {
      const TensorView element = copy_.emplace(call, IntList{}, given.dtype()).view();
      fill(queue, element, FillPattern(call, given, given.dtype()));
      view_ = expanded_.emplace(element, given.sizes(), Dims::filled(given.rank(), 0)).at(0);
    } else if (given.data() == call.output().data()) {
      view_ = copy_.emplace(call, given.sizes(), given.dtype()).view();
      copy_tensor(queue, view_, given);
    }
  }

  TensorView view() const { return view_; }

 private:
  std::optional<ScratchTensor> copy_;
  std::optional<SubView> expanded_;
  TensorView view_;
};

/// Copies self to the output. An in-place op skips the copy.
inline void start_from_self(const Call& call, const Queue& queue) {
  if (call.output().data() != call.tensor(schema::kSelf).data()) copy_self(call, queue);
}

/// Copies self to the output, and then replaces the selection, or combines it with the new values.
inline void update(const Call& call, const Queue& queue, const Selection& selection,
                   std::optional<Combination> how, bool includes_self) {
  // The indices are read first, since one of them may be the output.
  Slices slices(call, queue, selection);
  start_from_self(call, queue);
  if (how) return combine_slices(call, queue, selection, slices, *how, includes_self);
  write_slices(call, queue, selection, slices);
}

inline Status index_put(const Call& call, const Queue& queue) {
  const schema::index_put args{call};
  if (args.accumulate && kFloat8s.contains(call.dtype()))
    return call.unsupported("a sum of 8-bit floats");
  if (args.values.numel() == 0) {
    start_from_self(call, queue);
    return Status::Ok;
  }
  const NewValues values(call, queue, args.values);
  update(call, queue, select_by(queue, call.output(), args.indices, values.view()),
         args.accumulate ? std::optional(Combination::Sum) : std::nullopt, true);
  return Status::Ok;
}

inline void scatter_with(const Call& call, const Queue& queue, std::optional<Combination> how,
                         bool includes_self) {
  const schema::scatter_src args{call};
  if (args.index.numel() == 0) return start_from_self(call, queue);
  const NewValues src(call, queue, args.src);
  update(
      call, queue,
      select_along(queue, call.output(), args.dim, args.index, src.view(), args.index.sizes(), 0),
      how, includes_self);
}

inline void scatter(const Call& call, const Queue& queue) {
  scatter_with(call, queue, std::nullopt, true);
}

inline Combination combination_named(std::string_view name) {
  if (name == "sum") return Combination::Sum;
  if (name == "mean") return Combination::Mean;
  if (name == "prod") return Combination::Product;
  return name == "amax" ? Combination::Largest : Combination::Smallest;
}

inline void scatter_reduce(const Call& call, const Queue& queue) {
  const schema::scatter_reduce_two args{call};
  scatter_with(call, queue, combination_named(args.reduce), args.include_self);
}

inline void register_indexing(Kernels& kernels) {
  constexpr std::uint32_t kInPlace = kTakesStrides | kTakesAliasing;
  kernels.add("aten::gather", kAllTypes, kTakesStrides, gather);
  kernels.add("aten::index_select", kMovable, kTakesStrides, index_select);
  kernels.add("aten::index.Tensor", kMovable, kTakesStrides, index_tensor);
  kernels.add("aten::index_put", kMovable, kInPlace, index_put);
  // Only scatter.value's src is ever a host number.
  kernels.add("aten::scatter.src", kAllTypes, kInPlace | kTakesHostNumbers, scatter);
  kernels.add("aten::scatter_reduce.two", kReals, kInPlace, scatter_reduce);
}

}  // namespace opmux::cuda::loops
