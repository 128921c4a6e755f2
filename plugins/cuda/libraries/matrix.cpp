// Matrix products, on cuBLASLt. Its matrices are column-major, so it computes the transpose of a *
// b as the product of their transposes, in the other order.
#include <cublasLt.h>

#include <memory>
#include <opmux/sdk/schema.hpp>
#include <optional>

#include "library_calls.hpp"
#include "staged_tensor.hpp"
#include "vendor_library.hpp"

namespace opmux::cuda {
namespace {

/// Many threads may use the handle at once.
struct Blas {
  Blas() {
    if (library.is_usable()) check(cublasLtCreate(&handle), "cublasLtCreate");
  }
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas() {
    if (library.is_usable()) cublasLtDestroy(handle);
  }

  void check(cublasStatus_t status, const char* what) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail(what, " failed: ", cublasLtGetStatusString(status));
  }

  VendorLibrary library{kBlasLibraries};
  OPMUX_VENDOR_FUNCTION(cublasLtCreate);
  OPMUX_VENDOR_FUNCTION(cublasLtDestroy);
  OPMUX_VENDOR_FUNCTION(cublasLtGetStatusString);
  OPMUX_VENDOR_FUNCTION(cublasLtMatmul);
  OPMUX_VENDOR_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  OPMUX_VENDOR_FUNCTION(cublasLtMatmulDescCreate);
  OPMUX_VENDOR_FUNCTION(cublasLtMatmulDescDestroy);
  OPMUX_VENDOR_FUNCTION(cublasLtMatmulDescSetAttribute);
  OPMUX_VENDOR_FUNCTION(cublasLtMatmulPreferenceCreate);
  OPMUX_VENDOR_FUNCTION(cublasLtMatmulPreferenceDestroy);
  OPMUX_VENDOR_FUNCTION(cublasLtMatmulPreferenceSetAttribute);
  OPMUX_VENDOR_FUNCTION(cublasLtMatrixLayoutCreate);
  OPMUX_VENDOR_FUNCTION(cublasLtMatrixLayoutDestroy);
  OPMUX_VENDOR_FUNCTION(cublasLtMatrixLayoutSetAttribute);
  cublasLtHandle_t handle = nullptr;
};

/// One of cuBLASLt's descriptors.
template <class Handle, class Attribute>
class BlasDescriptor {
 public:
  using Setter = cublasStatus_t (*)(Handle, Attribute, const void*, size_t);

  BlasDescriptor(const Blas& blas, Handle handle, cublasStatus_t (*destroy)(Handle), Setter setter)
      : blas_(blas), handle_(handle, destroy), setter_(setter) {}

  Handle get() const { return handle_.get(); }

  /// T must be the type that the attribute is documented to have.
  template <class T>
  void set(Attribute attribute, std::type_identity_t<T> value) const {
    blas_.check(setter_(get(), attribute, &value, sizeof(T)), "setting a cuBLASLt attribute");
  }

 private:
  const Blas& blas_;
  std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)> handle_;
  Setter setter_;
};

using Operation = BlasDescriptor<cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t>;
using Layout = BlasDescriptor<cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t>;
using Preference = BlasDescriptor<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t>;

/// Matrices as runs of neighbouring elements, `pitch` apart.
struct Operand {
  void* data;
  bool runs_are_rows;
  int64_t run_length;
  int64_t runs;
  int64_t pitch;
  int64_t batch = 1;
  int64_t batch_stride = 0;
};

/// The distance between a matrix's runs along `dim`, -1 or -2, if BLAS can take it that way.
std::optional<int64_t> pitch_along(TensorView matrix, int64_t dim) {
  const int64_t across = -3 - dim;
  if (matrix.size(dim) > 1 && matrix.stride(dim) != 1) return std::nullopt;
  if (matrix.size(across) == 1) return matrix.size(dim);
  const int64_t pitch = matrix.stride(across);
  return pitch >= matrix.size(dim) && pitch <= INT32_MAX ? std::optional(pitch) : std::nullopt;
}

bool has_pitch(TensorView matrix) { return pitch_along(matrix, -1) || pitch_along(matrix, -2); }

Operand operand_of(TensorView matrix) {
  const int64_t along = pitch_along(matrix, -1) || !pitch_along(matrix, -2) ? -1 : -2;
  Operand operand{matrix.data(), along == -1, matrix.size(along), matrix.size(-3 - along),
                  pitch_along(matrix, along).value_or(matrix.size(along))};
  if (matrix.rank() == 3 && matrix.size(0) > 1) {
    operand.batch = matrix.size(0);
    operand.batch_stride = matrix.stride(0);
  }
  return operand;
}

cudaDataType_t blas_type(DType dtype) {
  if (dtype == DType::Float16) return CUDA_R_16F;
  if (dtype == DType::BFloat16) return CUDA_R_16BF;
  return dtype == DType::Float32 ? CUDA_R_32F : CUDA_R_64F;
}

/// out = alpha * a * b + beta * out + bias, where the bias is a row or null.
class Product {
 public:
  Product(const Call& call, const Queue& queue, const Blas& blas, const Operand& a,
          const Operand& b, const Operand& out, const void* bias)
      : call_(call),
        queue_(queue),
        blas_(blas),
        a_(a),
        b_(b),
        out_(out),
        a_layout_(describe(a)),
        b_layout_(describe(b)),
        out_layout_(describe(out)),
        operation_(describe_operation(bias)) {
    // The library keeps what it has chosen for each problem, so there is no cache here.
    int found = 0;
    const cublasStatus_t status = blas.cublasLtMatmulAlgoGetHeuristic(
        blas.handle, operation_.get(), b_layout_.get(), a_layout_.get(), out_layout_.get(),
        out_layout_.get(), preference().get(), 1, &choice_, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return;
    blas.check(status, "cublasLtMatmulAlgoGetHeuristic");
    is_possible_ = found > 0 && choice_.state == CUBLAS_STATUS_SUCCESS;
  }

  bool is_possible() const { return is_possible_; }

  /// With a beta of 0, the output is not read.
  void run(double alpha, double beta) const {
    if (call_.dtype() == DType::Float64) return run_with(&alpha, &beta);
    const auto narrow_alpha = static_cast<float>(alpha);
    const auto narrow_beta = static_cast<float>(beta);
    run_with(&narrow_alpha, &narrow_beta);
  }

 private:
  void run_with(const void* alpha, const void* beta) const {
    void* const workspace = workspace_of(call_, static_cast<int64_t>(choice_.workspaceSize));
    blas_.check(blas_.cublasLtMatmul(blas_.handle, operation_.get(), alpha, b_.data,
                                     b_layout_.get(), a_.data, a_layout_.get(), beta, out_.data,
                                     out_layout_.get(), out_.data, out_layout_.get(), &choice_.algo,
                                     workspace, choice_.workspaceSize, queue_.stream),
                "cublasLtMatmul");
  }

  Layout describe(const Operand& operand) const {
    cublasLtMatrixLayout_t made = nullptr;
    blas_.check(blas_.cublasLtMatrixLayoutCreate(&made, blas_type(call_.dtype()),
                                                 operand.run_length, operand.runs, operand.pitch),
                "cublasLtMatrixLayoutCreate");
    Layout layout(blas_, made, blas_.cublasLtMatrixLayoutDestroy,
                  blas_.cublasLtMatrixLayoutSetAttribute);
    if (operand.batch > 1) {
      layout.set<std::int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                               static_cast<std::int32_t>(operand.batch));
      layout.set<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
    }
    return layout;
  }

  Operation describe_operation(const void* bias) const {
    const DType dtype = call_.dtype();
    cublasComputeType_t computed =
        dtype == DType::Float64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (dtype == DType::Float32 && queue_.gpu.allows_tf32())
      computed = CUBLAS_COMPUTE_32F_FAST_TF32;
    cublasLtMatmulDesc_t made = nullptr;
    blas_.check(blas_.cublasLtMatmulDescCreate(&made, computed, blas_type(compute_dtype(dtype))),
                "cublasLtMatmulDescCreate");
    Operation operation(blas_, made, blas_.cublasLtMatmulDescDestroy,
                        blas_.cublasLtMatmulDescSetAttribute);
    operation.set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA,
                                b_.runs_are_rows ? CUBLAS_OP_N : CUBLAS_OP_T);
    operation.set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSB,
                                a_.runs_are_rows ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (bias != nullptr) {
      operation.set<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      operation.set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    return operation;
  }

  Preference preference() const {
    constexpr std::uint64_t kMaxWorkspace = std::uint64_t{32} << 20U;
    cublasLtMatmulPreference_t made = nullptr;
    blas_.check(blas_.cublasLtMatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
    Preference preferences(blas_, made, blas_.cublasLtMatmulPreferenceDestroy,
                           blas_.cublasLtMatmulPreferenceSetAttribute);
    preferences.set<std::uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    // The other ways to split a sum round its parts to the output's type.
    if (kHalves.contains(call_.dtype())) {
      preferences.set<std::uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                     CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    }
    const auto align = [&](cublasLtMatmulPreferenceAttributes_t attribute, const Operand& operand) {
      const int64_t alignment =
          alignment_of(operand.data, 256, operand.batch_stride * item_size(call_.dtype()));
      preferences.set<std::uint32_t>(attribute, static_cast<std::uint32_t>(alignment));
    };
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b_);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a_);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out_);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out_);
    return preferences;
  }

  const Call& call_;
  const Queue& queue_;
  const Blas& blas_;
  Operand a_;
  Operand b_;
  Operand out_;
  Layout a_layout_;
  Layout b_layout_;
  Layout out_layout_;
  Operation operation_;
  cublasLtMatmulHeuristicResult_t choice_{};
  bool is_possible_ = false;
};

constexpr int64_t kVectorBytes = 16;

/// Whether the library may add `added` as a bias. For a vector, or for runs that its vector loads
/// do not fit, it may do that in a kernel of its own, after rounding the product to 16 bits.
bool is_fusable_row(TensorView added, const std::array<Operand, 3>& operands) {
  const int64_t item = item_size(added.dtype());
  const int64_t columns = operands.back().run_length;
  const bool is_row = added.size(-1) == columns && added.numel() == columns &&
                      added.stride(-1) == 1 &&
                      alignment_of(added.data(), kVectorBytes) == kVectorBytes;
  return is_row && std::ranges::all_of(operands, [&](const Operand& operand) {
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
std::array<Operand, 2> zero_factors(const Call& call, const Queue& queue, const Operand& out) {
  const int64_t bytes = std::max(out.runs, out.run_length) * item_size(call.dtype());
  void* const zeros = workspace_of(call, bytes);
  check(cudaMemsetAsync(zeros, 0, static_cast<size_t>(bytes), queue.stream), "cudaMemsetAsync");
  return {Operand{zeros, true, 1, out.runs, 1},
          Operand{zeros, true, out.run_length, 1, out.run_length}};
}

/// out = alpha * a * b + beta * added. A term whose factor is 0 is not read.
Status multiply_add(const Call& call, const Queue& queue, TensorView a, TensorView b, double alpha,
                    TensorView added, double beta) {
  const Blas& blas = queue.gpu.shared<Blas>();
  if (!blas.library.problem().empty()) return call.unsupported(blas.library.problem().c_str());
  const TensorView output = call.output();
  if (std::max(std::ranges::max(output.sizes()), a.size(-1)) > INT32_MAX)
    return call.unsupported("cuBLASLt takes sizes below 2^31");
  const StagedTensor result(call, queue, output, output.rank() == 2 && pitch_along(output, -1));
  const Operand out = operand_of(result.view());
  const bool has_product = alpha != 0 && a.size(-1) > 0;
  if (!has_product && beta == 0 && result.view().is_contiguous()) {
    const auto bytes = static_cast<size_t>(output.numel() * item_size(output.dtype()));
    check(cudaMemsetAsync(out.data, 0, bytes, queue.stream), "cudaMemsetAsync");
    result.write_back();
    return Status::Ok;
  }
  const StagedTensor staged_a(call, queue, a, !has_product || has_pitch(a));
  const StagedTensor staged_b(call, queue, b, !has_product || has_pitch(b));
  const auto [left, right] =
      has_product ? std::array{operand_of(staged_a.read()), operand_of(staged_b.read())}
                  : zero_factors(call, queue, out);
  if (!has_product) alpha = 1;

  if (beta == 1 && is_fusable_row(added, {left, right, out})) {
    const Product fused(call, queue, blas, left, right, out, added.data());
    if (fused.is_possible()) {
      fused.run(alpha, 0);
      result.write_back();
      return Status::Ok;
    }
  }
  const Product plain(call, queue, blas, left, right, out, nullptr);
  if (!plain.is_possible()) return call.unsupported("cuBLASLt has no algorithm for this product");
  if (beta != 0) broadcast_into(queue, result.view(), added);
  plain.run(alpha, beta);
  result.write_back();
  return Status::Ok;
}

/// Serves bmm too.
Status mm(const Call& call, const Queue& queue) {
  const schema::mm args{call};
  return multiply_add(call, queue, args.self, args.mat2, 1, {}, 0);
}

/// Core turns linear into this, with the bias as a row.
Status addmm(const Call& call, const Queue& queue) {
  const schema::addmm args{call};
  return multiply_add(call, queue, args.mat1, args.mat2, args.alpha.to<double>(), args.self,
                      args.beta.to<double>());
}

}  // namespace

Status multiply_matrices(const Call& call, const Queue& queue, TensorView out, TensorView a,
                         TensorView b) {
  if (out.dtype() == DType::Float32 && queue.gpu.allows_tf32())
    return call.unsupported("the product would use TF32");
  opmux_call product = call.raw();
  const opmux_tensor* const output = out.raw();
  product.outputs = &output;
  product.output_count = 1;
  product.dtype = static_cast<opmux_dtype>(out.dtype());
  return multiply_add(Call(product), queue, a, b, 1, {}, 0);
}

void register_matrix(Kernels& kernels) {
  kernels.add_product("aten::mm", mm);
  kernels.add_product("aten::bmm", mm);
  kernels.add_product("aten::addmm", addmm);
}

}  // namespace opmux::cuda
