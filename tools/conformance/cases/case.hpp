// One call that the suite makes, and the tensors in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <opmux/detail/tool_options.hpp>
#include <opmux/sdk/text.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opmux::conformance {

using detail::ToolOptions;

using sdk::text;
using std::int64_t;
using std::size_t;

struct Case {
  Values args;
  Keywords keywords;
  /// False where NaN or an infinity would make the result unspecified.
  bool takes_specials = true;
  /// False where the result depends on the inputs' strides, as that of `as_strided` does.
  bool takes_any_layout = true;
  /// True for a case that was made from another, by putting special values in its tensors.
  bool has_specials = false;
  /// True where every partial sum is a small whole number, so that no order of addition rounds.
  bool sums_exactly = false;

  Case& exact_sums() {
    sums_exactly = true;
    return finite_only();
  }
  Case& layout_matters() {
    takes_any_layout = false;
    return *this;
  }
  Case& finite_only() {
    takes_specials = false;
    return *this;
  }
};

/// Such as "(float32[2, 3], 1, alpha=2)".
std::string describe(const Case& call);

/// Null if the case leaves the argument to its default.
const Value* find_argument(const OpInfo& op, const Case& call, std::string_view name);

/// A copy of the case in which each argument is `change(its index in the schema, its value)`.
Case map_arguments(const OpInfo& op, const Case& call,
                   const std::function<Value(size_t, const Value&)>& change);

/// The same for each tensor, alone or in a list.
Case map_tensors(const OpInfo& op, const Case& call,
                 const std::function<Tensor(size_t, const Tensor&)>& change);

/// Each tensor, alone or in a list, with its argument's index in the schema.
std::vector<std::pair<size_t, Tensor>> tensors_of(const OpInfo& op, const Case& call);
/// A copy of the case with another tensor for the one that has this number in `tensors_of`.
Case with_tensor(const OpInfo& op, const Case& call, size_t number, const Tensor& tensor);

/// Whether the argument holds indices into another tensor.
bool is_index(const OpInfo& op, size_t arg_index);
/// Whether its elements are the op's data, rather than indices, offsets, counts or a mask.
bool holds_data(const OpInfo& op, size_t arg_index, const Tensor& tensor);

/// The tensors in these values, in order. A number becomes a 0-dim tensor, and None an undefined
/// one.
Tensors flatten(const Values& values);

/// Calls the op on copies of the arguments that it mutates. Returns its results, then those copies.
Tensors evaluate(const Runtime& runtime, const OpInfo& op, const Case& call,
                 Trace* trace = nullptr);

/// The same elements and strides in new memory.
Tensor duplicate(const Tensor& tensor);

/// The elements, in row-major order. Of a complex tensor, the real parts.
std::vector<double> elements_of(const Tensor& tensor);
/// The same, once the tensor is broadcast to `sizes`.
std::vector<double> broadcast_elements(const Tensor& tensor, IntList sizes);
/// The elements' absolute values.
std::vector<double> magnitudes_of(const Tensor& tensor);
/// The largest of those that is finite, or 0 if none is.
double largest_finite_magnitude(const Tensor& tensor);

/// How many elements lie from a tensor's first to its last.
int64_t extent_of(IntList sizes, IntList strides);

/// `tensor` must be contiguous.
void set_element(const Tensor& tensor, int64_t position, const Scalar& value);

Tensor scalar_tensor(const Scalar& number, DType dtype);

}  // namespace opmux::conformance
