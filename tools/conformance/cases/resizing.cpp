#include "conformance/cases/resizing.hpp"

#include <algorithm>
#include <array>

namespace opmux::conformance {
namespace {

/// ATen's names for the arguments that repeat, or give, a tensor's sizes.
constexpr std::array<std::string_view, 6> kShapeArguments{
    "size", "normalized_shape", "N", "C", "HxW", "n"};

/// Empty unless it is such an argument.
Ints shape_in(const OpInfo::Argument& argument, const Value& value) {
  if (std::ranges::count(kShapeArguments, argument.name) == 0) return {};
  if (const auto* sizes = value.get_if<Ints>()) return *sizes;
  const auto* size = value.get_if<Scalar>();
  return size != nullptr ? Ints{size->to<int64_t>()} : Ints();
}

Ints replaced(IntList sizes, int64_t from, int64_t to) {
  Ints changed(sizes.begin(), sizes.end());
  std::ranges::replace(changed, from, to);
  return changed;
}

std::vector<Ints> shapes_in(const OpInfo& op, const Case& call) {
  std::vector<Ints> shapes;
  for (const auto& [arg_index, tensor] : tensors_of(op, call))
    shapes.emplace_back(tensor.sizes().begin(), tensor.sizes().end());
  map_arguments(op, call, [&](size_t arg_index, const Value& value) {
    shapes.push_back(shape_in(op.arguments[arg_index], value));
    return value;
  });
  return shapes;
}

}  // namespace

Ints sizes_in(const OpInfo& op, const Case& call) {
  Ints sizes;
  for (const Ints& shape : shapes_in(op, call)) {
    for (const int64_t size : shape) {
      if (size > 1 && std::ranges::count(sizes, size) == 0) sizes.push_back(size);
    }
  }
  return sizes;
}

int64_t largest_after(const OpInfo& op, const Case& call, int64_t from, int64_t to) {
  double largest = 0;
  for (const Ints& shape : shapes_in(op, call)) {
    double count = 1;
    for (const int64_t size : replaced(shape, from, to)) count *= static_cast<double>(size);
    largest = std::max(largest, count);
  }
  return static_cast<int64_t>(std::min(largest, 0x1p62));
}

Case resized(const OpInfo& op, const Case& call, int64_t from, int64_t to,
             const std::function<Tensor(size_t, const Tensor&, const Ints&)>& refill) {
  const Case refilled = map_tensors(op, call, [&](size_t arg_index, const Tensor& tensor) {
    return tensor.sizes().contains(from)
               ? refill(arg_index, tensor, replaced(tensor.sizes(), from, to))
               : tensor;
  });
  return map_arguments(op, refilled, [&](size_t arg_index, const Value& value) -> Value {
    const Ints shape = replaced(shape_in(op.arguments[arg_index], value), from, to);
    if (shape.empty()) return value;
    return value.get_if<Ints>() != nullptr ? Value(shape) : Value(shape[0]);
  });
}

}  // namespace opmux::conformance
