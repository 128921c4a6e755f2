// Faults that real kernels have had, each written from a thread on a public bug tracker, and with
// no sight of the suite's cases. A fault runs portable's kernel, and under its condition spoils the
// arguments or the result. Where a thread gives only an example or a symptom, the condition and the
// wrong values are a plain reading of that.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <opmux/sdk/call.hpp>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/schema.hpp>
#include <vector>

namespace opmux::reported {

using namespace sdk;
using std::int64_t;
using enum DType;

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Portable's kernel for one call, whose arguments may be changed before it runs.
class Right {
 public:
  /// Portable has given its reason to the host already.
  struct Stopped {
    Status status;
  };

  Right(const opmux_kernel& kernel, const Call& call);

  /// Runs the kernel, on copies if it takes no strides. Throws `Stopped` if that fails or declines.
  void operator()();

  /// Passes a contiguous copy of `tensor` as an argument, and returns it to be changed.
  TensorView set(int position, TensorView tensor);
  /// The same, for `tensor`'s memory read with other sizes and strides.
  TensorView set(int position, TensorView tensor, IntList sizes, IntList strides);
  void set(int position, opmux_value value) { args_[static_cast<std::size_t>(position)] = value; }
  void set_seed(std::uint64_t seed);

  /// A contiguous copy that lasts as long as this does.
  TensorView copy_of(TensorView tensor);

 private:
  struct Copy {
    Dims sizes;
    Dims strides;
    opmux_tensor tensor;
    std::vector<std::byte> bytes;
  };

  const opmux_kernel& kernel_;
  opmux_call call_;
  std::vector<opmux_value> args_;
  std::list<Copy> copies_;
};

struct Fault {
  /// A plugin has one kernel for an op and dtype, so faults that share those go to several.
  int plugin;
  const char* op;
  DType dtype;
  void (*run)(const Call& call, Right& right);
  std::uint32_t takes = 0;
};
using Faults = std::vector<Fault>;

Faults attention_faults();
Faults convolution_faults();
Faults elementwise_faults();
Faults indexing_faults();
Faults normalization_faults();
Faults pooling_faults();
Faults product_faults();
Faults random_faults();
Faults reduction_faults();
Faults sorting_faults();

/// A real tensor's elements, by their position in row-major order, whatever its strides.
double get(TensorView tensor, int64_t position);
void put(TensorView tensor, int64_t position, double value);
void fill(TensorView tensor, int64_t begin, int64_t end, double value);

Dims contiguous_strides(IntList sizes);

/// The same memory, as a kernel reads it that takes every tensor for contiguous. That is the tensor
/// itself where such a read would leave its memory.
opmux_tensor as_if_contiguous(TensorView tensor, const Dims& strides);

/// The rows of a tensor along one dim.
struct Rows {
  Rows(TensorView tensor, int64_t dim)
      : length(tensor.size(dim)),
        step(tensor.rank() == 0 ? 1 : product(tensor.sizes().drop(dim + 1))),
        count(length == 0 ? 0 : tensor.numel() / length) {}

  /// The position of a row's element `i`.
  int64_t at(int64_t row, int64_t i) const {
    return ((((row / step) * length) + i) * step) + (row % step);
  }

  int64_t length;
  int64_t step;
  int64_t count;
};

}  // namespace opmux::reported
