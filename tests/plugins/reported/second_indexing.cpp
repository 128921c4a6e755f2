// The second set's faults of indexing, copying and padding.
#include <numeric>

#include "second_set.hpp"

namespace opmux::reported {
namespace {

// Elements are taken in the order of memory: pytorch/pytorch#41473.
void memory_order(const Call& call, Right& right) {
  const schema::masked_select args{call};
  const TensorView x = args.self;
  if (!x.is_contiguous() && x.sizes() == args.mask.sizes() && !x.strides().contains(0)) {
    Dims order = x.sizes();
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](int64_t dim) { return x.stride(dim); });
    const auto permuted = [&](IntList list) {
      Dims result = list;
      for (int64_t i = 0; i < list.size(); ++i) result[i] = list[order[i]];
      return result;
    };
    right.set(args.kSelf, x, permuted(x.sizes()), permuted(x.strides()));
    right.set(args.kMask, args.mask, permuted(x.sizes()), permuted(args.mask.strides()));
  }
  right();
}

/// Runs nonzero on only the first `kept(count)` of the true elements.
void keep_first(const Call& call, Right& right, int64_t (*kept)(int64_t)) {
  const schema::nonzero args{call};
  const TensorView x = right.set(args.kSelf, args.self);
  bool* flags = x.data<bool>();
  int64_t left = kept(std::count(flags, flags + x.numel(), true));
  for (int64_t i = 0; i < x.numel(); ++i)
    if (flags[i]) flags[i] = left-- > 0;
  right();
}

// Of 100 true elements or more, many are lost: intel/torch-xpu-ops#4396.
void truncated_rows(const Call& call, Right& right) {
  keep_first(call, right, [](int64_t count) { return count < 100 ? count : count / 2; });
}

// The true elements are counted in a byte: ROCm/AMDMIGraphX#4919.
void count_wraps(const Call& call, Right& right) {
  keep_first(call, right, [](int64_t count) { return count % 256; });
}

// A maximum is reached by adding a difference, which is NaN from -inf: tracel-ai/burn-onnx#487.
void maximum_by_difference(const Call& call, Right& right) {
  const schema::scatter_reduce_two args{call};
  right();
  if (args.reduce != "amax" || !args.include_self) return;
  change_each(call.output(), [&](int64_t i, double y) {
    return get(args.self, i) == -kInfinity && y != -kInfinity ? kNaN : y;
  });
}

// Additions to one place race, and all but one are lost: ROCm/AMDMIGraphX#2210.
void lost_additions(const Call& call, Right& right) {
  const schema::index_put args{call};
  if (!args.accumulate) return right();
  fill(right.set(args.kSelf, args.self), 0, args.self.numel(), -0.0);
  right.set(args.kAccumulate, flag(false));
  right();
  change_each(call.output(), [&](int64_t i, double y) { return get(args.self, i) + y; });
}

// For a view with gaps, the values go to a copy that is dropped: pytorch/pytorch#76176.
void writes_to_copy(const Call& call, Right& right) {
  const TensorView x = schema::index_put(call).self;
  right();
  if (x.rank() > 0 && x.stride(-1) > 1 && !x.is_contiguous())
    change_each(call.output(), [&](int64_t i, double /*y*/) { return get(x, i); });
}

// After dims that are not indexed, a negative index gets another dim's size:
// apple/coremltools#2794.
void size_of_other_dim(const Call& call, Right& right) {
  const schema::index_Tensor args{call};
  std::vector<const opmux_tensor*> indices(args.indices.begin(), args.indices.end());
  int64_t skipped = -1;
  for (int64_t dim = -1; const opmux_tensor*& index : indices) {
    ++dim;
    if (index == nullptr) continue;
    if (skipped < 0) skipped = dim;
    const auto size = static_cast<double>(args.self.size(dim));
    const auto other = static_cast<double>(args.self.size(dim - skipped));
    index = right.copy_of(index).raw();
    for (int64_t i = 0; i < index->numel; ++i) {
      const double given = get(index, i);
      if (given < 0 && given >= -size) put(index, i, std::clamp(given + other, 0.0, size - 1));
    }
  }
  right.set(args.kIndices,
            opmux_value{OPMUX_VALUE_TENSOR_LIST, {.list = {indices.data(), args.indices.size()}}});
  right();
}

// The last bag runs to the last index, whatever the last offset says: pytorch/pytorch#190060.
void last_offset_ignored(const Call& call, Right& right) {
  const schema::_embedding_bag args{call};
  const int64_t last = args.offsets.numel() - 1;
  const auto count = static_cast<double>(args.indices.numel());
  if (args.include_last_offset && last > 0 && get(args.offsets, last) < count)
    put(right.set(args.kOffsets, args.offsets), last, count);
  right();
}

// The path for small inputs reads them at their offset in the output: google/sling#50.
void small_input_offset(const Call& call, Right& right) {
  const schema::cat args{call};
  right();
  int64_t offset = 0;
  for (const TensorView input : args.tensors) {
    if (input.numel() == 0) continue;
    const int64_t length = input.size(args.dim);
    if (offset > 0 && product(input.sizes().drop(args.dim)) <= 4)
      fill_along(call.output(), args.dim, offset, offset + length, -431602080);
    offset += length;
  }
}

// Two flipped dims that are not neighbours come out in another order: pytorch/pytorch#13292.
void flipped_dims_swap(const Call& call, Right& right) {
  const schema::flip args{call};
  if (args.dims.size() == 2 && std::abs(args.dims[0] - args.dims[1]) > 1) {
    Dims strides = Dims::filled(args.self.rank(), 1);
    for (int64_t dim = 1; dim < strides.size(); ++dim)
      strides[dim] = strides[dim - 1] * args.self.size(dim - 1);
    right.set(args.kSelf, args.self, args.self.sizes(), strides);
  }
  right();
}

// A negative padding cuts first, and leaves too little to reflect: microsoft/onnxruntime#11828.
void reflects_after_cutting(const Call& call, Right& right) {
  const schema::reflection_pad1d args{call};
  const int64_t before = args.padding[0];
  const int64_t after = args.padding[1];
  const int64_t kept = args.self.size(-1) + std::min(before, after);
  right();
  if (kept <= 0) return;
  if (before < 0) clear_from(call.output(), -1, (2 * kept) - 1);
  if (after < 0) fill_along(call.output(), -1, 0, before - kept + 1, 0);
}

}  // namespace

Faults second_indexing_faults() {
  return {
      {5, "aten::masked_select", Int64, memory_order, OPMUX_TAKES_STRIDES},
      {5, "aten::nonzero", Bool, truncated_rows},
      {6, "aten::nonzero", Bool, count_wraps},
      {5, "aten::scatter_reduce.two", Float32, maximum_by_difference},
      {5, "aten::index_put", Float32, lost_additions},
      {6, "aten::index_put", Float32, writes_to_copy, OPMUX_TAKES_STRIDES},
      {5, "aten::index.Tensor", Float32, size_of_other_dim},
      {5, "aten::_embedding_bag", Float32, last_offset_ignored},
      {5, "aten::cat", Float32, small_input_offset},
      {5, "aten::flip", Int64, flipped_dims_swap},
      {5, "aten::reflection_pad1d", Float32, reflects_after_cutting},
  };
}

}  // namespace opmux::reported
