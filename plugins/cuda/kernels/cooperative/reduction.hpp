// Ops that reduce along dims.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "cumsum.hpp"
#include "real_view.hpp"
#include "reducers.hpp"
#include "thread_groups/reduce.hpp"

namespace opmux::cuda::thread_groups {

inline int64_t row_length(TensorView input, IntList dims) {
  int64_t length = 1;
  for (const int64_t dim : dims) length *= input.size(dim);
  return length;
}

inline void write_sums(const Call& call, const Queue& queue, TensorView input, IntList dims,
                       TensorView output, SumAs kind) {
  const StagedTensor sums(call, queue, output);
  dispatch_compute_type<kReals>(input.dtype(), [&]<class W>() {
    const auto length = static_cast<W>(row_length(input, dims));
    reduce_rows(call, queue, input, dims, SumReducer<W>{Accessor<W>(sums.view()), kind, length});
  });
  sums.write_back();
}

inline void sum(const Call& call, const Queue& queue) {
  const schema::sum_dim_IntList args{call};
  if (!is_complex(call.dtype()))
    return write_sums(call, queue, args.self, args.dim, call.output(), SumAs::Total);
  RealView terms(args.self);
  RealView sums(call.output());
  for (const int64_t part : {0, 1})
    write_sums(call, queue, terms.at(part), args.dim, sums.at(part), SumAs::Total);
}

inline void mean(const Call& call, const Queue& queue) {
  const schema::mean_dim args{call};
  write_sums(call, queue, args.self, args.dim, call.output(), SumAs::Mean);
}

/// Counts the true elements, and compares the count with 0 or with the length of the row.
inline void any_or_all(const Call& call, const Queue& queue, TensorView self, IntList dims,
                       SumAs kind) {
  if (self.dtype() == DType::Bool) return write_sums(call, queue, self, dims, call.output(), kind);
  const StagedTensor truths(call, queue, self, packed_strides(self.sizes()), DType::Bool);
  write_sums(call, queue, truths.read(), dims, call.output(), kind);
}

inline void any(const Call& call, const Queue& queue) {
  const schema::any_dims args{call};
  any_or_all(call, queue, args.self, args.dim, SumAs::Any);
}

inline void all(const Call& call, const Queue& queue) {
  const schema::all args{call};
  Dims dims;
  for (int64_t dim = 0; dim < args.self.rank(); ++dim) dims.push_back(dim);
  any_or_all(call, queue, args.self, dims, SumAs::All);
}

inline void prod(const Call& call, const Queue& queue) {
  const schema::prod_dim_int args{call};
  const StagedTensor products(call, queue, call.output());
  dispatch_compute_type<kReals>(call.dtype(), [&]<class W>() {
    reduce_rows(call, queue, args.self, {args.dim},
                ProductReducer<W>{Accessor<W>(products.view())});
  });
  products.write_back();
}

inline void cumsum(const Call& call, const Queue& queue) {
  const schema::cumsum args{call};
  dispatch_compute_type<kReals>(call.dtype(), [&]<class W>() {
    write_cumsum<W>(call, queue, args.self, args.dim, call.output());
  });
}

/// Serves amax and amin, which take a list of dims, and max.dim and min.dim, which take one dim and
/// also return indices.
inline void min_or_max(const Call& call, const Queue& queue, int direction) {
  const bool has_indices = call.outputs().size() > 1;
  const Dims dims = has_indices ? Dims{schema::max_dim{call}.dim} : Dims(schema::amax{call}.dim);
  const StagedTensor values(call, queue, call.output(0));
  const StagedTensor indices(call, queue, has_indices ? call.output(1) : TensorView());
  int64_t* const positions = has_indices ? indices.view().data<int64_t>() : nullptr;
  dispatch_compute_type<kReals>(call.dtype(), [&]<class W>() {
    reduce_rows(call, queue, call.tensor(schema::kSelf), dims,
                MinMaxReducer<W>{Accessor<W>(values.view()), positions, static_cast<W>(direction)});
  });
  values.write_back();
  indices.write_back();
}

inline void largest(const Call& call, const Queue& queue) { min_or_max(call, queue, 1); }
inline void smallest(const Call& call, const Queue& queue) { min_or_max(call, queue, -1); }

inline void var_mean(const Call& call, const Queue& queue) {
  const schema::var_mean_correction args{call};
  const TensorView self = args.self;
  const double degrees_of_freedom =
      static_cast<double>(row_length(self, args.dim)) - args.correction->to<double>();
  // With 0 degrees of freedom, squares that underflow in float would give NaN instead of infinity.
  const DType dtype = degrees_of_freedom == 0 ? DType::Float64 : self.dtype();
  const auto stage = [&](TensorView tensor) {
    return StagedTensor(call, queue, tensor, packed_strides(tensor.sizes()), dtype);
  };
  const StagedTensor input =
      dtype == self.dtype() ? StagedTensor(call, queue, self, true) : stage(self);
  const StagedTensor variances = stage(call.output(0));
  const StagedTensor means = stage(call.output(1));
  dispatch_compute_type<kFloats>(dtype, [&]<class W>() {
    reduce_rows(call, queue, input.read(), args.dim,
                MomentsReducer<W>{nullptr, Accessor<W>(variances.view()), Accessor<W>(means.view()),
                                  static_cast<W>(degrees_of_freedom)});
  });
  variances.write_back();
  means.write_back();
}

inline void register_reduction(Kernels& kernels) {
  kernels.add("aten::sum.dim_IntList", kAllTypes, kTakesStrides, sum);
  kernels.add("aten::mean.dim", kFloats, kTakesStrides, mean);
  kernels.add("aten::prod.dim_int", kReals, kTakesStrides, prod);
  kernels.add("aten::cumsum", kReals, 0, cumsum);
  kernels.add("aten::amax", kReals, kTakesStrides, largest);
  kernels.add("aten::amin", kReals, kTakesStrides, smallest);
  kernels.add("aten::max.dim", kReals, kTakesStrides, largest);
  kernels.add("aten::min.dim", kReals, kTakesStrides, smallest);
  kernels.add("aten::any.dims", kReals, kTakesStrides, any);
  kernels.add("aten::all", kReals, kTakesStrides, all);
  kernels.add("aten::var_mean.correction", kFloats, kTakesStrides, var_mean);
}

}  // namespace opmux::cuda::thread_groups
