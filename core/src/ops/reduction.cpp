// Ops that reduce along dims.
#include "rules/reduction.hpp"

#include "rules/parts.hpp"

namespace opmux {
namespace {

constexpr Contract kSumContract{
    .given =
        "dim lists the dims to reduce in ascending order, and is never None: all dims are spelled "
        "out, and only a 0-dim self has none. self is cast to the call's dtype, and the dtype "
        "argument is always None. The kernel writes int64 for integers and bools, and otherwise "
        "the call's dtype. The sum of no elements is 0."};

void check_sum(Check& call) {
  const schema::sum_dim_IntList args{call};
  const IntList dims = normalize_reduced_dims(call, args.kDim, args.self.rank());
  output_accumulated(call, args.kDtype, reduced_shape(args.self.sizes(), dims, args.keepdim));
}

constexpr Contract kMeanContract{
    .given =
        "dim lists the dims to reduce in ascending order, and is never None: all dims are spelled "
        "out, and only a 0-dim self has none. self is cast to the call's dtype, which the kernel "
        "also writes, and the dtype argument is always None. The mean of no elements is NaN."};

void check_mean(Check& call) {
  const schema::mean_dim args{call};
  const IntList dims = normalize_reduced_dims(call, args.kDim, args.self.rank());
  // Unlike a sum's, a mean's input is not rounded to a 16-bit `dtype`: that call runs in float32.
  const DType result = args.dtype.value_or(args.self.dtype());
  const DType dtype = call.route_as(result == args.self.dtype() ? result : compute_dtype(result));
  call.cast(args.kSelf, dtype);
  call.output(result, reduced_shape(args.self.sizes(), dims, args.keepdim)).kernel_dtype = dtype;
  call.set_none(args.kDtype);
}

constexpr Contract kProdContract{
    .given =
        "self is cast to the call's dtype, and the dtype argument is always None. The kernel "
        "writes int64 for integers and bools, and otherwise the call's dtype. A 0-dim self comes "
        "with a dim of 0. The product of no elements is 1."};

void check_prod(Check& call) {
  const schema::prod_dim_int args{call};
  const int64_t dim = call.normalize_dim(args.kDim, args.self.rank());
  output_accumulated(call, args.kDtype, reduced_shape(args.self.sizes(), {dim}, args.keepdim));
}

constexpr Contract kCumsumContract{
    .given =
        "self is cast to the call's dtype, and the dtype argument is always None. The kernel "
        "writes int64 for integers and bools, and otherwise the call's dtype. A 0-dim self comes "
        "with a dim of 0. The output has self's shape."};

void check_cumsum(Check& call) {
  const schema::cumsum args{call};
  call.normalize_dim(args.kDim, args.self.rank());
  // With no addition to make, PyTorch only casts.
  const bool adds = args.self.rank() > 0 && args.self.numel() > 0;
  require(!adds || args.dtype.value_or(DType::Int64) != DType::Bool,
          "cannot accumulate in bool; leave dtype out to count in int64");
  output_accumulated(call, args.kDtype, args.self.sizes());
}

/// The result's shape, for an op that picks one element from each row that it reduces.
Dims picked_shape(TensorView self, IntList dims, bool keepdim) {
  for (const int64_t dim : dims) {
    require(self.size(dim) > 0, "there is no element to pick along dim ", dim, " of shape ",
            self.sizes());
  }
  return reduced_shape(self.sizes(), dims, keepdim);
}

constexpr Contract kExtremeContract{
    .given =
        "dim lists the dims to reduce in ascending order, and is never None: all dims are spelled "
        "out, and only a 0-dim self has none. None of them is empty. The output has self's dtype, "
        "and is NaN if any reduced element is."};

void check_extreme(Check& call) {
  const schema::amax args{call};
  const IntList dims = normalize_reduced_dims(call, args.kDim, args.self.rank());
  call.output(call.route_as(args.self.dtype()), picked_shape(args.self, dims, args.keepdim));
}

constexpr Contract kExtremeWithIndexContract{
    .given =
        "self is not empty along dim. A 0-dim self comes with a dim of 0. values has self's dtype, "
        "and indices is int64. The kernel picks the first NaN, or else the first of the extreme "
        "elements."};

void check_extreme_with_index(Check& call) {
  const schema::max_dim args{call};
  const int64_t dim = call.normalize_dim(args.kDim, args.self.rank());
  call.output(call.route_as(args.self.dtype()), picked_shape(args.self, {dim}, args.keepdim));
  call.output_again(DType::Int64);
}

constexpr Contract kIndexOfExtremeContract{
    .given =
        "dim may be None, which asks for the position among all elements, in row-major order. No "
        "reduced dim is empty, and a 0-dim self may come with a dim of 0. The output is int64, and "
        "is the index of the first NaN, or else of the first of the extreme elements."};

void check_index_of_extreme(Check& call) {
  const schema::argmax args{call};
  call.route_as(args.self.dtype());
  const Dims dims =
      args.dim ? Dims{call.normalize_dim(args.kDim, args.self.rank())} : all_dims(args.self.rank());
  call.output(DType::Int64, picked_shape(args.self, dims, args.keepdim));
}

/// Kernels write bool, though the result for uint8 is uint8.
void output_any_or_all(Check& call, IntList sizes) {
  const bool keeps_dtype = call.route_as(call.tensor(schema::kSelf).dtype()) == DType::UInt8;
  call.output(keeps_dtype ? DType::UInt8 : DType::Bool, sizes).kernel_dtype = DType::Bool;
}

constexpr Contract kAnyContract{
    .given =
        "dim lists the dims to reduce in ascending order, and is never None: all dims are spelled "
        "out. An empty list means no dims, unlike in the other reductions. self has the call's "
        "dtype, and the kernel writes bool, even for uint8."};

void check_any(Check& call) {
  const schema::any_dims args{call};
  const bool no_dims = call.has(args.kDim) && args.dim.empty();
  const IntList dims =
      no_dims ? IntList() : normalize_reduced_dims(call, args.kDim, args.self.rank());
  output_any_or_all(call, reduced_shape(args.self.sizes(), dims, args.keepdim));
}

constexpr Contract kAllContract{
    .given =
        "self has the call's dtype, and may be empty, which gives true. The output is 0-dim, and "
        "the kernel writes bool, even for uint8."};

void check_all(Check& call) { output_any_or_all(call, {}); }

constexpr Contract kVarMeanContract{
    .given =
        "dim lists the dims to reduce in ascending order, and is never None: all dims are spelled "
        "out, and only a 0-dim self has none. correction is a float, never None, and at most the "
        "number of reduced elements. The kernel divides by that number less correction, even if "
        "the difference is 0. The outputs are the variance and the mean, in self's dtype."};

void check_var_mean(Check& call) {
  const schema::var_mean_correction args{call};
  const IntList dims = normalize_reduced_dims(call, args.kDim, args.self.rank());
  if (!args.correction) call.set(args.kCorrection, 1);
  call.round_scalar(args.kCorrection, DType::Float64);
  double length = 1;
  for (const int64_t dim : dims) length *= static_cast<double>(args.self.size(dim));
  const bool divisor_is_positive = length > 0 && call.real(args.kCorrection) < length;
  if (!divisor_is_positive) call.set(args.kCorrection, length);
  call.output(call.route_as(args.self.dtype()),
              reduced_shape(args.self.sizes(), dims, args.keepdim));
  call.output_again(args.self.dtype());
}

Tensor flattened(const Parts& call) {
  return call.call<"aten::reshape">(call.arg(schema::kSelf),
                                    IntList{call.tensor(schema::kSelf).numel()});
}

template <OpName Extreme>
void index_of_extreme(Parts& call) {
  const schema::argmax args{call};
  if (args.dim) {
    return call.result(call.call_all<Extreme>(args.self, call.arg(args.kDim), args.keepdim)[1]);
  }
  const Tensor index = call.call_all<Extreme>(flattened(call), 0)[1];
  const Dims shape = Dims::filled(args.keepdim ? args.self.rank() : 0, 1);
  call.result(call.call<"aten::reshape">(index, IntList(shape)));
}

void define_accumulations(OpTable& ops) {
  ops.kernel(
         "aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, "
         "ScalarType? dtype=None) -> Tensor",
         kAllTypes, check_sum)
      .contract(kSumContract)
      .out("IntList_out");
  ops.composite("aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                {"aten::sum.dim_IntList"}, [](Parts& call) {
                  const schema::sum args{call};
                  call.forward<"aten::sum.dim_IntList">(args.self, IntList(), false,
                                                        call.arg(args.kDtype));
                });

  ops.kernel(
         "aten::mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, "
         "ScalarType? dtype=None) -> Tensor",
         kFloats, check_mean)
      .contract(kMeanContract)
      .out("out");
  ops.composite("aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor", {"aten::mean.dim"},
                [](Parts& call) {
                  const schema::mean args{call};
                  call.forward<"aten::mean.dim">(args.self, IntList(), false,
                                                 call.arg(args.kDtype));
                })
      .out("dtype_out");

  ops.kernel(
         "aten::prod.dim_int(Tensor self, int dim, bool keepdim=False, *, "
         "ScalarType? dtype=None) -> Tensor",
         kReals, check_prod)
      .contract(kProdContract)
      .out("int_out");
  ops.composite("aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                {"aten::prod.dim_int"}, [](Parts& call) {
                  call.forward<"aten::prod.dim_int">(flattened(call), 0, false,
                                                     call.arg(schema::prod::kDtype));
                });

  ops.kernel("aten::cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", kReals,
             check_cumsum)
      .contract(kCumsumContract);
}

void define_extremes(OpTable& ops) {
  ops.kernel("aten::amax(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", kReals,
             check_extreme)
      .contract(kExtremeContract);
  ops.kernel("aten::amin(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", kReals,
             check_extreme)
      .contract(kExtremeContract);
  ops.composite("aten::max(Tensor self) -> Tensor", {"aten::amax"},
                [](Parts& call) { call.forward<"aten::amax">(call.arg(schema::kSelf)); })
      .out("unary_out");
  ops.composite("aten::min(Tensor self) -> Tensor", {"aten::amin"},
                [](Parts& call) { call.forward<"aten::amin">(call.arg(schema::kSelf)); })
      .out("unary_out");

  ops.kernel(
         "aten::max.dim(Tensor self, int dim, bool keepdim=False) -> "
         "(Tensor values, Tensor indices)",
         kReals, check_extreme_with_index)
      .contract(kExtremeWithIndexContract)
      .out("dim_max", {"max", "max_values"});
  ops.kernel(
         "aten::min.dim(Tensor self, int dim, bool keepdim=False) -> "
         "(Tensor values, Tensor indices)",
         kReals, check_extreme_with_index)
      .contract(kExtremeWithIndexContract)
      .out("dim_min", {"min", "min_indices"});
  ops.composite("aten::argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
                {"aten::max.dim"}, index_of_extreme<"aten::max.dim">)
      .checked_by(check_index_of_extreme, kNumbers)
      .contract(kIndexOfExtremeContract);
  ops.composite("aten::argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
                {"aten::min.dim"}, index_of_extreme<"aten::min.dim">)
      .checked_by(check_index_of_extreme, kNumbers)
      .contract(kIndexOfExtremeContract);
}

void define_any_and_all(OpTable& ops) {
  ops.kernel("aten::any.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor", kReals,
             check_any)
      .contract(kAnyContract);
  ops.composite("aten::any.dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
                {"aten::any.dims"},
                [](Parts& call) {
                  const schema::any_dim args{call};
                  call.forward<"aten::any.dims">(args.self, IntList{args.dim}, args.keepdim);
                })
      .out("out");
  ops.composite("aten::any(Tensor self) -> Tensor", {"aten::any.dims"},
                [](Parts& call) { call.forward<"aten::any.dims">(call.arg(schema::kSelf)); })
      .out("all_out");
  ops.kernel("aten::all(Tensor self) -> Tensor", kReals, check_all)
      .contract(kAllContract)
      .out("all_out");
}

void define_variances(OpTable& ops) {
  ops.kernel(
         "aten::var_mean.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
         "bool keepdim=False) -> (Tensor, Tensor)",
         kFloats, check_var_mean)
      .contract(kVarMeanContract);
  ops.composite(
      "aten::var.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
      "bool keepdim=False) -> Tensor",
      {"aten::var_mean.correction"}, [](Parts& call) {
        const schema::var_correction args{call};
        call.result(call.call<"aten::var_mean.correction">(
            args.self, call.arg(args.kDim), call.arg(args.kCorrection), args.keepdim));
      });
  ops.composite(
         "aten::var.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> "
         "Tensor",
         {"aten::var.correction"},
         [](Parts& call) {
           const schema::var_dim args{call};
           call.forward<"aten::var.correction">(args.self, call.arg(args.kDim),
                                                args.unbiased ? 1 : 0, args.keepdim);
         })
      .out("out");
}

}  // namespace

void define_reduction(OpTable& ops) {
  define_accumulations(ops);
  define_extremes(ops);
  define_any_and_all(ops);
  define_variances(ops);
}

}  // namespace opmux
