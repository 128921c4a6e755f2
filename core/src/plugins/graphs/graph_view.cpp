#include "plugins/graphs/graph_view.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "memory/device_context.hpp"
#include "memory/observer.hpp"
#include "memory/prepared.hpp"
#include "rules/operands.hpp"
#include "tensor/layout.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// The size of an item of a list that holds no tensors, or 0 for any other kind of value.
int64_t item_bytes_of(const opmux_value& value) {
  if (value.kind == OPMUX_VALUE_STRING) return 1;
  return value.kind == OPMUX_VALUE_INT_LIST || value.kind == OPMUX_VALUE_FLOAT_LIST ? 8 : 0;
}

std::string_view bytes_at(const void* data, int64_t count) {
  return {static_cast<const char*>(data), static_cast<size_t>(count)};
}

}  // namespace

GraphView::GraphView(Device device, int threads) {
  raw_.struct_size = sizeof(opmux_graph);
  raw_.threads = threads;
  raw_.device = device;
}

template <class T>
T* GraphView::copy_of(const T* items, int64_t count) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
  const size_t bytes = static_cast<size_t>(std::max<int64_t>(count, 1)) * sizeof(T);
  auto* copy = static_cast<T*>(memory_.allocate(bytes, alignof(std::max_align_t)));
  std::uninitialized_copy_n(items, count, copy);
  return copy;
}

opmux_tensor* GraphView::new_value(DType dtype, IntList sizes) {
  const Dims strides = dense_strides(sizes);
  const opmux_tensor value{nullptr,
                           copy_of(sizes.data(), sizes.size()),
                           copy_of(strides.data(), strides.size()),
                           product(sizes),
                           static_cast<std::int32_t>(sizes.size()),
                           static_cast<opmux_dtype>(dtype),
                           raw_.device,
                           OPMUX_TENSOR_CONTIGUOUS};
  return copy_of(&value, 1);
}

const opmux_tensor* GraphView::add_value(DType dtype, IntList sizes) {
  return new_value(dtype, sizes);
}

const opmux_tensor* GraphView::add_input(DType dtype, IntList sizes) {
  return inputs_.emplace_back(new_value(dtype, sizes));
}

const opmux_tensor* GraphView::add_constant(const Tensor& elements) {
  opmux_tensor* value = new_value(elements.dtype(), elements.sizes());
  value->data = elements.data();
  value->device = kCpu;
  value->flags |= OPMUX_TENSOR_CONSTANT;
  return value;
}

opmux_node GraphView::make_node(const OpDef& op, DType dtype, const opmux_value* args,
                                const ValueFor& value_for, TensorViews outputs) {
  const int64_t count = std::ssize(op.schema.parameters);
  opmux_value* own = copy_of(args, count);
  for (int index = 0; index < count; ++index) {
    opmux_value& value = own[index];
    opmux_list& list = value.as.list;
    if (value.kind == OPMUX_VALUE_TENSOR) {
      value.as.tensor = value_for(index, value.as.tensor);
    } else if (value.kind == OPMUX_VALUE_TENSOR_LIST) {
      const opmux_tensor** items = copy_of(tensors_in(value).data(), list.size);
      for (int64_t i = 0; i < list.size; ++i) {
        if (items[i] != nullptr) items[i] = value_for(index, items[i]);
      }
      list.items = static_cast<const void*>(items);
    } else if (const int64_t bytes = item_bytes_of(value); bytes > 0) {
      list.items = copy_of(static_cast<const char*>(list.items), list.size * bytes);
    }
  }
  return {op.kernel_op->name().c_str(),
          own,
          count,
          copy_of(outputs.data(), outputs.size()),
          outputs.size(),
          static_cast<opmux_dtype>(dtype),
          0};
}

void GraphView::add_node(const opmux_node& node, const OpDef& op) {
  nodes_.push_back(node);
  ops_.push_back(op.kernel_op);
}

void GraphView::finish(TensorViews outputs) {
  std::unordered_set<const opmux_tensor*> needed(outputs.begin(), outputs.end());
  size_t first_kept = nodes_.size();
  for (size_t i = nodes_.size(); i-- > 0;) {
    const opmux_node node = nodes_[i];
    // The list is this graph's own copy.
    auto* results = const_cast<const opmux_tensor**>(node.outputs);
    std::replace_if(
        results, results + node.output_count,
        [&](const opmux_tensor* result) { return !needed.contains(result); }, nullptr);
    if (std::count(results, results + node.output_count, nullptr) == node.output_count) continue;
    for (const opmux_value& value : List<opmux_value>(node.args, node.arg_count)) {
      for (const opmux_tensor* input : tensors_in(value)) needed.insert(input);
    }
    nodes_[--first_kept] = node;
    ops_[first_kept] = ops_[i];
  }
  nodes_.erase(nodes_.begin(), nodes_.begin() + static_cast<std::ptrdiff_t>(first_kept));
  ops_.erase(ops_.begin(), ops_.begin() + static_cast<std::ptrdiff_t>(first_kept));
  raw_.nodes = nodes_.data();
  raw_.node_count = std::ssize(nodes_);
  raw_.inputs = inputs_.data();
  raw_.input_count = std::ssize(inputs_);
  raw_.outputs = copy_of(outputs.data(), outputs.size());
  raw_.output_count = outputs.size();
}

std::string GraphView::digest(Detail detail) const {
  const bool is_whole = detail == Detail::Whole;
  std::string key;
  std::unordered_map<const opmux_tensor*, int64_t> numbers;
  const auto add_value = [&](TensorView value) {
    const auto [entry, is_new] = numbers.emplace(value.raw(), std::ssize(numbers));
    add_to_key(key, {value ? entry->second : -1});
    if (!is_new || !value) return;
    add_to_key(key, {value.raw()->dtype, value.rank(), value.is_constant() ? 1 : 0});
    if (is_whole || value.is_constant()) add_to_key(key, value.sizes());
    if (value.is_constant() && (is_whole || value.numel() == 1))
      key += digest_of(bytes_at(value.data(), value.numel() * item_size(value.dtype())));
    // A view of a weight may start at a place that depends on the sizes.
    if (value.is_constant() && !is_whole && value.numel() > 1)
      add_to_key(key, {reinterpret_cast<std::intptr_t>(value.data())});
  };
  add_to_key(key, {raw_.threads, raw_.device.type, raw_.input_count, raw_.node_count});
  std::ranges::for_each(inputs_, add_value);
  for (const opmux_node& node : nodes_) {
    key.append(node.op).push_back('\0');
    add_to_key(key, {node.dtype, node.output_count});
    // These two ops have their result's shape as an argument.
    const std::string_view op = node.op;
    const bool holds_sizes = op == "aten::view_copy" || op == "aten::expand_copy";
    for (const opmux_value& value :
         List<opmux_value>(node.args, holds_sizes && !is_whole ? 1 : node.arg_count))
      add_to_key(key, value, add_value);
    std::for_each_n(node.outputs, node.output_count, add_value);
  }
  std::for_each_n(raw_.outputs, raw_.output_count, add_value);
  return digest_of(key);
}

void add_to_key(std::string& key, IntList numbers) {
  const int64_t count = numbers.size();
  key += bytes_at(&count, sizeof(count));
  key += bytes_at(numbers.data(), count * int64_t{sizeof(int64_t)});
}

void add_to_key(std::string& key, const opmux_value& value,
                const std::function<void(TensorView)>& add_tensor) {
  const auto bits = [](double number) { return std::bit_cast<int64_t>(number); };
  switch (value.kind) {
    case OPMUX_VALUE_NONE:
      return add_to_key(key, {value.kind});
    case OPMUX_VALUE_FLOAT:
      return add_to_key(key, {value.kind, bits(value.as.real)});
    case OPMUX_VALUE_COMPLEX:
      return add_to_key(key, {value.kind, bits(value.as.parts[0]), bits(value.as.parts[1])});
    case OPMUX_VALUE_DEVICE:
      return add_to_key(key, {value.kind, value.as.device.type, value.as.device.index});
    case OPMUX_VALUE_TENSOR:
    case OPMUX_VALUE_TENSOR_LIST:
      add_to_key(key, {value.kind, tensors_in(value).size()});
      for (const TensorView tensor : tensors_in(value)) add_tensor(tensor);
      return;
    default:
      break;
  }
  const int64_t bytes = item_bytes_of(value);
  add_to_key(key, {value.kind, bytes == 0 ? value.as.integer : value.as.list.size});
  if (bytes > 0) key += bytes_at(value.as.list.items, value.as.list.size * bytes);
}

std::string digest_of(std::string_view bytes) {
  XXH128_canonical_t digest;
  XXH128_canonicalFromHash(&digest, XXH3_128bits(bytes.data(), bytes.size()));
  return std::string(bytes_at(&digest, sizeof(digest)));
}

Tensor as_graph_constant(const Tensor& tensor, DType dtype, bool shares) {
  /// Stands for a kernel's serial number in the keys of the copies.
  constexpr std::uint64_t kSerial = UINT64_MAX - 1;
  const TensorView view = tensor.raw();
  if (view.is_on_cpu() && view.is_contiguous() && view.dtype() == dtype &&
      (view.raw()->flags & kIrregular) == 0)
    return tensor;
  PreparedStates* states = view.is_constant() ? TensorImpl::of(view).storage->prepared : nullptr;
  const std::array own{static_cast<int64_t>(dtype)};
  const PreparedStates::Key key{kSerial, view, own};
  if (const Tensor* kept = states == nullptr ? nullptr : states->find_copy(key)) return *kept;
  const ObserverScope unseen(nullptr);
  Tensor copy = on_cpu(tensor).copy_as(dtype);
  if (shares && states != nullptr && states->count(kSerial) < PreparedStates::kMostCopies)
    states->keep_copy(key, copy);
  return copy;
}

}  // namespace opmux
