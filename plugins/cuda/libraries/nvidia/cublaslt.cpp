// Matrix products, on cuBLASLt. Its matrices are column-major, so it computes the transpose of a *
// b as the product of their transposes, in the other order.
#include <cublasLt.h>

#include <memory>

#include "capture.hpp"
#include "libraries/blas.hpp"
#include "vendor_library.hpp"

namespace opmux::cuda {
namespace {

/// Many threads may use the handle at once.
struct Blas {
  Blas() {
    const OutsideCapture outside;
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

  /// These versions have all that is used here.
  VendorLibrary library{{std::string("libcublasLt.so.13"), std::string("libcublasLt.so.12")}};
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

cudaDataType_t blas_type(DType dtype) {
  if (dtype == DType::Float16) return CUDA_R_16F;
  if (dtype == DType::BFloat16) return CUDA_R_16BF;
  return dtype == DType::Float32 ? CUDA_R_32F : CUDA_R_64F;
}

Layout describe(const Blas& blas, DType dtype, const BlasMatrices& matrices) {
  cublasLtMatrixLayout_t made = nullptr;
  blas.check(blas.cublasLtMatrixLayoutCreate(&made, blas_type(dtype), matrices.run_length,
                                             matrices.runs, matrices.pitch),
             "cublasLtMatrixLayoutCreate");
  Layout layout(blas, made, blas.cublasLtMatrixLayoutDestroy,
                blas.cublasLtMatrixLayoutSetAttribute);
  if (matrices.batch > 1) {
    layout.set<std::int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                             static_cast<std::int32_t>(matrices.batch));
    layout.set<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
  }
  return layout;
}

cublasLtEpilogue_t epilogue_of(const BlasProduct& product) {
  if (product.bias == nullptr)
    return product.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  return product.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
}

Operation describe_operation(const Blas& blas, const BlasProduct& product) {
  const DType dtype = product.dtype;
  cublasComputeType_t computed = dtype == DType::Float64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (dtype == DType::Float32 && product.allows_tf32) computed = CUBLAS_COMPUTE_32F_FAST_TF32;
  cublasLtMatmulDesc_t made = nullptr;
  blas.check(blas.cublasLtMatmulDescCreate(&made, computed, blas_type(compute_dtype(dtype))),
             "cublasLtMatmulDescCreate");
  Operation operation(blas, made, blas.cublasLtMatmulDescDestroy,
                      blas.cublasLtMatmulDescSetAttribute);
  operation.set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA,
                              product.b.runs_are_rows ? CUBLAS_OP_N : CUBLAS_OP_T);
  operation.set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSB,
                              product.a.runs_are_rows ? CUBLAS_OP_N : CUBLAS_OP_T);
  operation.set<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(product));
  if (product.bias != nullptr)
    operation.set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  return operation;
}

/// The library wants a matrix to add even where beta is 0, and then does not read it.
const void* added_matrix(const BlasProduct& product) {
  return product.added == nullptr ? product.out.data : product.added;
}

Preference preference_for(const Blas& blas, const BlasProduct& product) {
  constexpr std::uint64_t kMaxWorkspace = std::uint64_t{32} << 20U;
  cublasLtMatmulPreference_t made = nullptr;
  blas.check(blas.cublasLtMatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
  Preference preference(blas, made, blas.cublasLtMatmulPreferenceDestroy,
                        blas.cublasLtMatmulPreferenceSetAttribute);
  preference.set<std::uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
  // The other ways to split a sum round its parts to the output's type.
  if (kHalves.contains(product.dtype)) {
    preference.set<std::uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  const auto align = [&](cublasLtMatmulPreferenceAttributes_t attribute, const void* data,
                         const BlasMatrices& layout) {
    const int64_t alignment =
        alignment_of(data, 256, layout.batch_stride * item_size(product.dtype));
    preference.set<std::uint32_t>(attribute, static_cast<std::uint32_t>(alignment));
  };
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product.b.data, product.b);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product.a.data, product.a);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, added_matrix(product), product.out);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product.out.data, product.out);
  return preference;
}

}  // namespace

Refusal run_on_blas(const Call& call, const Queue& queue, const BlasProduct& product,
                    const Prepare& prepare) {
  const Blas& blas = queue.gpu.shared<Blas>();
  if (!blas.library.problem().empty()) return blas.library.problem();
  const Layout a = describe(blas, product.dtype, product.a);
  const Layout b = describe(blas, product.dtype, product.b);
  const Layout out = describe(blas, product.dtype, product.out);
  const Operation operation = describe_operation(blas, product);

  // The library keeps what it has chosen for each problem, so there is no cache here.
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  const cublasStatus_t status = blas.cublasLtMatmulAlgoGetHeuristic(
      blas.handle, operation.get(), b.get(), a.get(), out.get(), out.get(),
      preference_for(blas, product).get(), 1, &choice, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) blas.check(status, "cublasLtMatmulAlgoGetHeuristic");
  if (status != CUBLAS_STATUS_SUCCESS || found == 0 || choice.state != CUBLAS_STATUS_SUCCESS)
    return "cuBLASLt has no algorithm for this product";

  void* const workspace = workspace_of(call, static_cast<int64_t>(choice.workspaceSize));
  prepare();
  const auto run = [&](auto alpha, auto beta) {
    blas.check(blas.cublasLtMatmul(blas.handle, operation.get(), &alpha, product.b.data, b.get(),
                                   product.a.data, a.get(), &beta, added_matrix(product), out.get(),
                                   product.out.data, out.get(), &choice.algo, workspace,
                                   choice.workspaceSize, queue.stream),
               "cublasLtMatmul");
  };
  if (product.dtype == DType::Float64) {
    run(product.alpha, product.beta);
  } else {
    run(static_cast<float>(product.alpha), static_cast<float>(product.beta));
  }
  return std::nullopt;
}

}  // namespace opmux::cuda
