// Tensors and values as text.
#include <opmux/value.hpp>

#include "base/common.hpp"
#include "memory/device_context.hpp"

namespace opmux {
namespace {

constexpr int64_t kMostElementsShown = 1000;
constexpr int64_t kEdgeItems = 3;

std::string element_text(const Tensor& tensor, int64_t position) {
  const Scalar value = tensor.at(position);
  if (compute_dtype(tensor.dtype()) != DType::Float32) return text(value);
  // The shortest digits that tell this float apart, rather than this double.
  std::string digits = text(value.to<float>());
  if (digits.find_first_not_of("-0123456789") == std::string::npos) digits += ".0";
  return digits;
}

/// `budget` bounds the output for tensors of many short dims, which have no edges to cut.
void append_slice(std::string& out, const Tensor& tensor, int64_t dim, int64_t first,
                  int64_t& budget) {
  if (dim == tensor.rank()) {
    out += element_text(tensor, first);
    --budget;
    return;
  }
  const int64_t size = tensor.sizes()[dim];
  const int64_t step = product(tensor.sizes().drop(dim + 1));
  const bool shorten = tensor.numel() > kMostElementsShown && size > 2 * kEdgeItems;
  out += '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) out += ", ";
    if (budget <= 0) {
      out += "...";
      break;
    }
    if (shorten && i == kEdgeItems) {
      out += "..., ";
      i = size - kEdgeItems;
    }
    append_slice(out, tensor, dim + 1, first + (i * step), budget);
  }
  out += ']';
}

std::string describe(const Tensor& tensor) {
  if (!tensor.defined()) return "none";
  std::string shape = text(tensor.dtype(), tensor.sizes());
  if (tensor.device().type != OPMUX_DEVICE_CPU) shape += " on " + name_of(tensor.device());
  return tensor.is_contiguous() ? shape : text(shape, " with strides ", tensor.strides());
}

template <class Items, class Show>
std::string list_text(const Items& items, Show show) {
  std::string out;
  for (const auto& item : items) out += (out.empty() ? "" : ", ") + show(item);
  return "[" + out + "]";
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "none";
  std::string out = text(tensor.dtype(), tensor.sizes(), " ");
  if (tensor.numel() == 0) return out + "[]";
  int64_t budget = kMostElementsShown;
  append_slice(out, on_cpu(tensor), 0, 0, budget);
  return out;
}

std::string to_string(const Value& value) {
  if (const auto* number = value.get_if<Scalar>()) return text(*number);
  if (const auto* tensor = value.get_if<Tensor>()) return describe(*tensor);
  if (const auto* tensors = value.get_if<Tensors>()) return list_text(*tensors, describe);
  if (const auto* ints = value.get_if<Ints>()) return text(IntList(*ints));
  if (const auto* floats = value.get_if<Floats>()) {
    return list_text(*floats, [](double item) { return text(Scalar(item)); });
  }
  if (const auto* string = value.get_if<std::string>()) return "'" + *string + "'";
  if (const auto* dtype = value.get_if<DType>()) return text(*dtype);
  return "none";
}

}  // namespace opmux
