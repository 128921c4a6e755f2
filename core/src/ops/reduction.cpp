// Ops that reduce along dims. Kernels get a single dim wrapped, and a list of dims wrapped, in
// ascending order and with "all dims" spelled out. A `dtype` has been applied to the input.
#include "rules/reduction.hpp"

#include "rules/parts.hpp"

namespace opmux {
namespace {

void check_sum(Check& call) {
  const TensorView self = call.tensor(0);
  const IntList dims = normalize_reduced_dims(call, 1, self.rank());
  output_accumulated(call, 3, reduced_shape(self.sizes(), dims, call.flag(2)));
}

/// Unlike a sum's, a mean's input is not rounded to a 16-bit `dtype`: that call runs in float32.
void check_mean(Check& call) {
  const TensorView self = call.tensor(0);
  const IntList dims = normalize_reduced_dims(call, 1, self.rank());
  const DType result = call.dtype_or(3, self.dtype());
  const DType dtype = call.route_as(result == self.dtype() ? result : compute_dtype(result));
  call.cast(0, dtype);
  call.output(result, reduced_shape(self.sizes(), dims, call.flag(2))).kernel_dtype = dtype;
  call.set_none(3);
}

void check_prod(Check& call) {
  const TensorView self = call.tensor(0);
  const int64_t dim = call.normalize_dim(1, self.rank());
  output_accumulated(call, 3, reduced_shape(self.sizes(), {dim}, call.flag(2)));
}

void check_cumsum(Check& call) {
  const TensorView self = call.tensor(0);
  call.normalize_dim(1, self.rank());
  // With no addition to make, PyTorch only casts.
  const bool adds = self.rank() > 0 && self.numel() > 0;
  require(!adds || call.dtype_or(2, DType::Int64) != DType::Bool,
          "cannot accumulate in bool; leave dtype out to count in int64");
  output_accumulated(call, 2, self.sizes());
}

/// The result's shape, for an op that picks one element from each lane.
Dims picked_shape(TensorView self, IntList dims, bool keepdim) {
  for (const int64_t dim : dims) {
    require(self.size(dim) > 0, "there is no element to pick along dim ", dim, " of shape ",
            self.sizes());
  }
  return reduced_shape(self.sizes(), dims, keepdim);
}

void check_extreme(Check& call) {
  const TensorView self = call.tensor(0);
  const IntList dims = normalize_reduced_dims(call, 1, self.rank());
  call.output(call.route_as(self.dtype()), picked_shape(self, dims, call.flag(2)));
}

/// The index is that of the first NaN, or else of the first of the extreme elements.
void check_extreme_with_index(Check& call) {
  const TensorView self = call.tensor(0);
  const int64_t dim = call.normalize_dim(1, self.rank());
  call.output(call.route_as(self.dtype()), picked_shape(self, {dim}, call.flag(2)));
  call.output_again(DType::Int64);
}

/// A dim of None stays None, and means the place among all elements in row-major order.
void check_index_of_extreme(Check& call) {
  const TensorView self = call.tensor(0);
  call.route_as(self.dtype());
  const Dims dims = call.has(1) ? Dims{call.normalize_dim(1, self.rank())} : all_dims(self.rank());
  call.output(DType::Int64, picked_shape(self, dims, call.flag(2)));
}

/// Kernels write bool, though the result for uint8 is uint8.
void output_truth(Check& call, IntList sizes) {
  const bool keeps_dtype = call.route_as(call.tensor(0).dtype()) == DType::UInt8;
  call.output(keeps_dtype ? DType::UInt8 : DType::Bool, sizes).kernel_dtype = DType::Bool;
}

/// Here alone, an empty list means no dims.
void check_any(Check& call) {
  const TensorView self = call.tensor(0);
  const bool no_dims = call.has(1) && call.ints(1).empty();
  const IntList dims = no_dims ? IntList() : normalize_reduced_dims(call, 1, self.rank());
  output_truth(call, reduced_shape(self.sizes(), dims, call.flag(2)));
}

void check_all(Check& call) { output_truth(call, {}); }

/// Kernels get a float correction, and may divide by the lane's length less it whatever it is.
void check_var_mean(Check& call) {
  const TensorView self = call.tensor(0);
  const IntList dims = normalize_reduced_dims(call, 1, self.rank());
  if (!call.has(2)) call.set(2, 1);
  call.round_scalar(2, DType::Float64);
  double length = 1;
  for (const int64_t dim : dims) length *= static_cast<double>(self.size(dim));
  const bool has_freedom = length > 0 && call.real(2) < length;
  if (!has_freedom) call.set(2, length);
  call.output(call.route_as(self.dtype()), reduced_shape(self.sizes(), dims, call.flag(3)));
  call.output_again(self.dtype());
}

Tensor flattened(const Parts& call) {
  return call.call<"aten::reshape">(call.arg(0), IntList{call.tensor(0).numel()});
}

template <OpName Extreme>
void index_of_extreme(Parts& call) {
  if (call.has(1)) {
    return call.result(call.call_all<Extreme>(call.arg(0), call.arg(1), call.arg(2))[1]);
  }
  const Tensor index = call.call_all<Extreme>(flattened(call), 0)[1];
  const Dims shape = Dims::filled(call.flag(2) ? call.tensor(0).rank() : 0, 1);
  call.result(call.call<"aten::reshape">(index, IntList(shape)));
}

void define_accumulations(OpTable& ops) {
  ops.kernel(
         "aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, "
         "ScalarType? dtype=None) -> Tensor",
         kAllTypes, check_sum)
      .out("IntList_out");
  ops.composite("aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                {"aten::sum.dim_IntList"}, [](Parts& call) {
                  call.forward<"aten::sum.dim_IntList">(call.arg(0), IntList(), false, call.arg(1));
                });

  ops.kernel(
         "aten::mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, "
         "ScalarType? dtype=None) -> Tensor",
         kFloats, check_mean)
      .out("out");
  ops.composite("aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor", {"aten::mean.dim"},
                [](Parts& call) {
                  call.forward<"aten::mean.dim">(call.arg(0), IntList(), false, call.arg(1));
                })
      .out("dtype_out");

  ops.kernel(
         "aten::prod.dim_int(Tensor self, int dim, bool keepdim=False, *, "
         "ScalarType? dtype=None) -> Tensor",
         kReals, check_prod)
      .out("int_out");
  ops.composite("aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                {"aten::prod.dim_int"}, [](Parts& call) {
                  call.forward<"aten::prod.dim_int">(flattened(call), 0, false, call.arg(1));
                });

  ops.kernel("aten::cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", kReals,
             check_cumsum);
}

void define_extremes(OpTable& ops) {
  ops.kernel("aten::amax(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", kReals,
             check_extreme);
  ops.kernel("aten::amin(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", kReals,
             check_extreme);
  ops.composite("aten::max(Tensor self) -> Tensor", {"aten::amax"},
                [](Parts& call) { call.forward<"aten::amax">(call.arg(0)); })
      .out("unary_out");
  ops.composite("aten::min(Tensor self) -> Tensor", {"aten::amin"},
                [](Parts& call) { call.forward<"aten::amin">(call.arg(0)); })
      .out("unary_out");

  ops.kernel(
         "aten::max.dim(Tensor self, int dim, bool keepdim=False) -> "
         "(Tensor values, Tensor indices)",
         kReals, check_extreme_with_index)
      .out("dim_max", {"max", "max_values"});
  ops.kernel(
         "aten::min.dim(Tensor self, int dim, bool keepdim=False) -> "
         "(Tensor values, Tensor indices)",
         kReals, check_extreme_with_index)
      .out("dim_min", {"min", "min_indices"});
  ops.composite("aten::argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
                {"aten::max.dim"}, index_of_extreme<"aten::max.dim">)
      .checked_by(check_index_of_extreme, kNumbers);
  ops.composite("aten::argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
                {"aten::min.dim"}, index_of_extreme<"aten::min.dim">)
      .checked_by(check_index_of_extreme, kNumbers);
}

void define_truths(OpTable& ops) {
  ops.kernel("aten::any.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor", kReals,
             check_any);
  ops.composite(
         "aten::any.dim(Tensor self, int dim, bool keepdim=False) -> Tensor", {"aten::any.dims"},
         [](Parts& call) {
           call.forward<"aten::any.dims">(call.arg(0), IntList{call.integer(1)}, call.arg(2));
         })
      .out("out");
  ops.composite("aten::any(Tensor self) -> Tensor", {"aten::any.dims"},
                [](Parts& call) { call.forward<"aten::any.dims">(call.arg(0)); })
      .out("all_out");
  ops.kernel("aten::all(Tensor self) -> Tensor", kReals, check_all).out("all_out");
}

void define_variances(OpTable& ops) {
  ops.kernel(
      "aten::var_mean.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
      "bool keepdim=False) -> (Tensor, Tensor)",
      kFloats, check_var_mean);
  ops.composite(
      "aten::var.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
      "bool keepdim=False) -> Tensor",
      {"aten::var_mean.correction"}, [](Parts& call) {
        call.result(call.call<"aten::var_mean.correction">(call.arg(0), call.arg(1), call.arg(2),
                                                           call.arg(3)));
      });
  ops.composite(
         "aten::var.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> "
         "Tensor",
         {"aten::var.correction"},
         [](Parts& call) {
           call.forward<"aten::var.correction">(call.arg(0), call.arg(1), call.flag(2) ? 1 : 0,
                                                call.arg(3));
         })
      .out("out");
}

}  // namespace

void define_reduction(OpTable& ops) {
  define_accumulations(ops);
  define_extremes(ops);
  define_truths(ops);
  define_variances(ops);
}

}  // namespace opmux
