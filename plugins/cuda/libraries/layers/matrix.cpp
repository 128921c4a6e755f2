// Matrix products and the fused linear layer, laid out for cuBLASLt.
#include <opmux/sdk/schema.hpp>

#include "libraries/blas.hpp"
#include "libraries/passes.hpp"
#include "library_calls.hpp"
#include "staged_tensor.hpp"

namespace opmux::cuda {
namespace {

/// The distance between a matrix's runs along `dim`, -1 or -2, if BLAS can take it that way.
std::optional<int64_t> pitch_along(TensorView matrix, int64_t dim) {
  const int64_t across = -3 - dim;
  if (matrix.size(dim) > 1 && matrix.stride(dim) != 1) return std::nullopt;
  if (matrix.size(across) == 1) return matrix.size(dim);
  const int64_t pitch = matrix.stride(across);
  return pitch >= matrix.size(dim) && pitch <= INT32_MAX ? std::optional(pitch) : std::nullopt;
}

bool has_pitch(TensorView matrix) { return pitch_along(matrix, -1) || pitch_along(matrix, -2); }

BlasMatrices blas_matrices(TensorView matrix) {
  const int64_t along = pitch_along(matrix, -1) || !pitch_along(matrix, -2) ? -1 : -2;
  BlasMatrices operand{matrix.data(), along == -1, matrix.size(along), matrix.size(-3 - along),
                       pitch_along(matrix, along).value_or(matrix.size(along))};
  if (matrix.rank() == 3 && matrix.size(0) > 1) {
    operand.batch = matrix.size(0);
    operand.batch_stride = matrix.stride(0);
  }
  return operand;
}

/// Whether the library may add `added` as a bias. For a vector, or for runs that its vector loads
/// do not fit, it may do that in a kernel of its own, after rounding the product to 16 bits.
bool is_fusable_row(TensorView added, const std::array<BlasMatrices, 3>& operands) {
  const int64_t item = item_size(added.dtype());
  const int64_t columns = operands.back().run_length;
  const bool is_row = added.rank() > 0 && added.size(-1) == columns && added.numel() == columns &&
                      added.stride(-1) == 1 &&
                      alignment_of(added.data(), kVectorBytes) == kVectorBytes;
  return is_row && std::ranges::all_of(operands, [&](const BlasMatrices& operand) {
           const int64_t strides = (operand.pitch | operand.run_length) * item;
           return operand.runs > 1 &&
                  alignment_of(operand.data, kVectorBytes, strides) == kVectorBytes;
         });
}

/// The same elements, repeated to the shape of the matrix `out`.
void broadcast_into(const Queue& queue, TensorView out, TensorView added) {
  const auto stride = [&](int64_t dim) {
    return -dim <= added.rank() && added.size(dim) > 1 ? added.stride(dim) : 0;
  };
  copy_tensor(queue, out, SubView(added, out.sizes(), {stride(-2), stride(-1)}).at(0));
}

/// A column and a row of zeros, whose product stands for one that is left out.
std::array<BlasMatrices, 2> zero_factors(const Call& call, const Queue& queue,
                                         const BlasMatrices& out) {
  const int64_t bytes = std::max(out.runs, out.run_length) * item_size(call.dtype());
  void* const zeros = workspace_of(call, bytes);
  check(cudaMemsetAsync(zeros, 0, static_cast<size_t>(bytes), queue.stream), "cudaMemsetAsync");
  return {BlasMatrices{zeros, true, 1, out.runs, 1},
          BlasMatrices{zeros, true, out.run_length, 1, out.run_length}};
}

/// alpha * a * b + beta * added. A term whose factor is 0 is not read.
struct Terms {
  TensorView a;
  TensorView b;
  double alpha = 1;
  TensorView added;
  double beta = 0;
  bool allows_tf32 = true;  ///< if the plugin's option does
};

/// The part of a batch that starts at matrix `first`, and that one call can take.
BlasProduct part_of_batch(BlasProduct product, int64_t first) {
  for (BlasMatrices* matrices : {&product.a, &product.b, &product.out}) {
    const int64_t bytes = first * matrices->batch_stride * item_size(product.dtype);
    matrices->data = static_cast<std::byte*>(matrices->data) + bytes;
    matrices->batch = std::min(matrices->batch - first, kMaxBlasBatch);
  }
  return product;
}

/// Writes `terms` to the matrices `out`, whose runs are rows. It takes those parts out of
/// `epilogue` that the library does as well. `residual` is null unless the epilogue's residual is
/// laid out as `out` is.
Refusal multiply_add(const Call& call, const Queue& queue, TensorView out, const Terms& terms,
                     Epilogue& epilogue, const void* residual) {
  if (std::max(std::ranges::max(out.sizes()), terms.a.size(-1)) > INT32_MAX)
    return "cuBLASLt takes sizes below 2^31";
  const bool has_product = terms.alpha != 0 && terms.a.size(-1) > 0;
  if (!has_product && terms.beta == 0 && out.is_contiguous()) {
    const auto bytes = static_cast<size_t>(out.numel() * item_size(out.dtype()));
    check(cudaMemsetAsync(out.data(), 0, bytes, queue.stream), "cudaMemsetAsync");
    return std::nullopt;
  }
  const StagedTensor a(call, queue, terms.a, !has_product || has_pitch(terms.a));
  const StagedTensor b(call, queue, terms.b, !has_product || has_pitch(terms.b));
  const auto [left, right] = has_product
                                 ? std::array{blas_matrices(a.read()), blas_matrices(b.read())}
                                 : zero_factors(call, queue, blas_matrices(out));
  BlasProduct plain{out.dtype(), left, right, blas_matrices(out)};
  plain.allows_tf32 = terms.allows_tf32 && queue.gpu.options().tf32;
  plain.alpha = has_product ? terms.alpha : 1;

  if (terms.beta == 0 ||
      (terms.beta == 1 && is_fusable_row(terms.added, {left, right, plain.out}))) {
    BlasProduct fused = plain;
    fused.bias = terms.beta == 0 ? nullptr : terms.added.data();
    fused.added = residual;
    fused.beta = residual == nullptr ? 0 : 1;
    fused.relu = queue.gpu.options().library_relu && epilogue.activation == "relu" &&
                 (!epilogue.residual || residual != nullptr);
    const bool fuses = fused.bias != nullptr || fused.added != nullptr || fused.relu;
    if (fuses && !run_on_blas(call, queue, fused, [] {})) {
      if (residual != nullptr) epilogue.residual = {};
      if (fused.relu) epilogue.activation = "none";
      return std::nullopt;
    }
  }
  if (terms.beta != 0) {
    plain.beta = terms.beta;
    plain.added = out.data();
    return run_on_blas(call, queue, plain, [&] { broadcast_into(queue, out, terms.added); });
  }
  for (int64_t first = 0; first < plain.out.batch; first += kMaxBlasBatch) {
    Refusal refusal = run_on_blas(call, queue, part_of_batch(plain, first), [] {});
    if (!refusal) continue;
    // It is too late to decline once a part has been written.
    require(first == 0, *refusal);
    return refusal;
  }
  return std::nullopt;
}

StagedTensor staged_output(const Call& call, const Queue& queue, TensorView output) {
  return {call, queue, output, output.rank() == 2 && pitch_along(output, -1)};
}

Status multiply_into(const Call& call, const Queue& queue, TensorView output, const Terms& terms) {
  const StagedTensor result = staged_output(call, queue, output);
  Epilogue none;
  if (const Refusal refusal = multiply_add(call, queue, result.view(), terms, none, nullptr))
    return call.unsupported(refusal->c_str());
  result.write_back();
  return Status::Ok;
}

/// Serves bmm too.
Status mm(const Call& call, const Queue& queue) {
  const schema::mm args{call};
  return multiply_into(call, queue, call.output(), {args.self, args.mat2, 1, {}, 0});
}

/// Core turns linear into this, with the bias as a row.
Status addmm(const Call& call, const Queue& queue) {
  const schema::addmm args{call};
  return multiply_into(
      call, queue, call.output(),
      {args.mat1, args.mat2, args.alpha.to<double>(), args.self, args.beta.to<double>()});
}

/// A matrix, or a contiguous tensor whose first dims are taken as `rows` rows.
SubView as_matrix(TensorView tensor, int64_t rows) {
  if (tensor.rank() == 2) return {tensor, tensor.sizes(), tensor.strides()};
  return {tensor, {rows, tensor.size(-1)}, {tensor.size(-1), 1}};
}

/// The library adds the bias and the residual. Its GELU is an approximation, and its ReLU may lose
/// a NaN, so the activation gets a pass of its own.
Status fused_linear(const Call& call, const Queue& queue) {
  const schema::opmux_fused_linear args{call};
  const TensorView weight = args.weight;
  const TensorView bias = args.bias;
  if (weight.rank() != 2 || (bias && bias.rank() > 0 && bias.numel() != bias.size(-1)))
    return call.unsupported("it takes a matrix as the weight, and a row as the bias");
  const int64_t rows = call.output().numel() / weight.size(0);
  const StagedTensor input(call, queue, args.input, args.input.rank() == 2);
  const StagedTensor result = staged_output(call, queue, call.output());
  SubView transposed(weight, {weight.size(1), weight.size(0)},
                     {weight.stride(1), weight.stride(0)});
  Epilogue epilogue{{}, args.residual, args.activation};
  const bool residual_fits =
      args.residual && is_laid_out_as(args.residual, result.view().strides());
  const Refusal refusal =
      multiply_add(call, queue, as_matrix(result.view(), rows).at(0),
                   {as_matrix(input.read(), rows).at(0), transposed.at(0), 1, bias, bias ? 1. : 0.},
                   epilogue, residual_fits ? args.residual.data() : nullptr);
  if (refusal) return call.unsupported(refusal->c_str());
  if (epilogue.is_empty()) {
    result.write_back();
  } else {
    apply_epilogue(call, queue, result.view(), epilogue);
  }
  return Status::Ok;
}

}  // namespace

Status multiply_matrices(const Call& call, const Queue& queue, TensorView out, TensorView a,
                         TensorView b) {
  return multiply_into(call, queue, out, {a, b, 1, {}, 0, false});
}

void register_matrix(Kernels& kernels) {
  kernels.add_product("aten::mm", mm);
  kernels.add_product("aten::bmm", mm);
  kernels.add_product("aten::addmm", addmm);
  kernels.add_product("opmux::fused_linear", fused_linear);
}

}  // namespace opmux::cuda
