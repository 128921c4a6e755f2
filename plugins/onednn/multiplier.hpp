// Runs oneDNN's matmul primitive, for the products of floats and of bytes alike.
#pragma once

#include <string>
#include <string_view>

#include "plan_cache.hpp"
#include "primitive.hpp"

namespace opmux::onednn {

inline constexpr const char* kNoProductKernel = "oneDNN has no kernel for these matrices";

/// Whether the matrices are row-major (`dim` is -1) or column-major (-2), and do not overlap, as
/// oneDNN's fast kernels need.
bool has_unit_stride_along(TensorView matrices, int64_t dim);
/// Whether the matrices are either row-major or column-major.
bool has_blas_layout(TensorView matrices);

/// Where a right operand comes from: the call's argument at `position`, from this row on.
struct Origin {
  int64_t position;
  int64_t first_row = 0;
};

struct MatmulPlan {
  Primitive product;
  Relayout left;
  Relayout right;
  Relayout output;
  memory::desc bias;
  std::string implementation;

  /// Such as "brg_matmul". On AVX-512, oneDNN takes that kernel's AVX2 version for a single row.
  std::string_view kernel() const {
    return std::string_view(implementation).substr(0, implementation.find(':'));
  }
};

/// Keeps a plan for each shape that it has multiplied. Threads may share it.
class Multiplier {
 public:
  /// Computes `left` times `right` into `output`, and adds `row` to each row unless it is None.
  /// Returns false if oneDNN has no kernel for that. The caller must write `output` back.
  bool multiply(const Call& call, StagedTensor& left, StagedTensor& right, Origin origin,
                TensorView row, StagedTensor& output);

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  PlanCache<MatmulPlan> plans_;
};

}  // namespace opmux::onednn
