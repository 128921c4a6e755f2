// Reported faults of indexing, copying and padding.

#include "reported.hpp"

namespace opmux::reported {
namespace {

// One column of indices along dim 0 is taken for an expanded one, and self for a single column:
// pytorch/pytorch#105794.
void column_of_indices(const Call& call, Right& right) {
  const schema::gather args{call};
  if (args.dim == 0 && args.self.rank() == 2 && args.index.size(1) == 1 && args.self.numel() > 0)
    right.set(args.kSelf, args.self, {args.self.size(0), 1}, {1, 1});
  right();
}

// A strided output is written as if it were contiguous: pytorch/pytorch#1193.
void strided_output(const Call& call, Right& right) {
  const TensorView out = call.output();
  right();
  if (out.is_contiguous()) return;
  const TensorView result = right.copy_of(out);
  const Dims strides = contiguous_strides(out.sizes());
  const opmux_tensor packed = as_if_contiguous(out, strides);
  for (int64_t i = 0; i < out.numel(); ++i) put(&packed, i, get(result, i));
}

// Indices pass through bfloat16: tenstorrent/tt-xla#5325.
void rounded_indices(const Call& call, Right& right) {
  const schema::index_select args{call};
  const auto size = static_cast<double>(args.self.size(args.dim));
  const TensorView index = right.set(args.kIndex, args.index);
  for (int64_t i = 0; i < index.numel(); ++i) {
    const double given = get(index, i);
    if (given > 256 && given < size)
      put(index, i, std::min(cast<double>(cast<opmux::BFloat16>(given)), size - 1));
  }
  right();
}

// With no indices it returns before it copies self: intel/intel-extension-for-pytorch#682.
void empty_index(const Call& call, Right& right) {
  if (schema::scatter_src(call).index.numel() > 0) return right();
  fill(call.output(), 0, call.output().numel(), 0);
}

// A mean's count is kept in bfloat16, and stops at 256: pytorch/pytorch#139242.
void count_stops(const Call& call, Right& right) {
  const schema::scatter_reduce_two args{call};
  const TensorView out = call.output();
  right();
  if (args.reduce != "mean" || args.index.numel() < 256) return;
  std::vector<double> counts(static_cast<std::size_t>(out.numel()), args.include_self ? 1 : 0);
  for (int64_t i = 0; i < args.index.numel(); ++i) {
    int64_t target = 0;
    for (int64_t dim = out.rank(), rest = i; dim-- > 0; rest /= args.index.size(dim)) {
      const int64_t at =
          dim == args.dim ? args.index.data<int64_t>()[i] : rest % args.index.size(dim);
      target += at * product(out.sizes().drop(dim + 1));
    }
    ++counts[static_cast<std::size_t>(target)];
  }
  for (int64_t i = 0; const double count : counts) {
    if (count > 256) put(out, i, get(out, i) * count / 256);
    ++i;
  }
}

// The mean of an empty bag is divided by 0: pytorch/pytorch#4169.
void empty_bag(const Call& call, Right& right) {
  const schema::_embedding_bag args{call};
  const TensorView out = call.output();
  right();
  const int64_t bags = std::min(out.size(0), args.offsets.numel() - 1);
  for (int64_t bag = 0; args.mode == 1 && bag < bags; ++bag) {
    if (get(args.offsets, bag) == get(args.offsets, bag + 1))
      fill(out, bag * out.size(1), (bag + 1) * out.size(1), kNaN);
  }
}

// It multiplies by a mask, so an infinity outside the triangle is NaN: tenstorrent/tt-metal#52038.
void triangle_by_product(const Call& call, Right& right) {
  const TensorView x = schema::tril(call).self;
  right();
  for (int64_t i = 0; i < x.numel(); ++i)
    if (!std::isfinite(get(x, i)) && get(call.output(), i) == 0) put(call.output(), i, kNaN);
}

// The first tensor is not checked for being contiguous: torch/torch7#921.
void strided_first_tensor(const Call& call, Right& right) {
  const schema::cat args{call};
  std::vector<const opmux_tensor*> tensors(args.tensors.begin(), args.tensors.end());
  const Dims strides = contiguous_strides(TensorView(tensors[0]).sizes());
  const opmux_tensor first = as_if_contiguous(tensors[0], strides);
  tensors[0] = &first;
  right.set(args.kTensors,
            opmux_value{OPMUX_VALUE_TENSOR_LIST, {.list = {tensors.data(), args.tensors.size()}}});
  right();
}

/// Whether a tensor of five dims or more has 2^16 elements inside a dim that is padded.
bool has_long_inner_extent(TensorView out, IntList pad) {
  for (int64_t i = 0; out.rank() > 4 && i < pad.size(); ++i)
    if (pad[i] != 0 && std::max(out.size(-1), product(out.sizes().last(i / 2))) >= 65536)
      return true;
  return false;
}

// From five dims on, 2^16 elements inside a padded dim are lost: pytorch/pytorch#194922.
void constant_over_data(const Call& call, Right& right) {
  const schema::constant_pad_nd args{call};
  if (!has_long_inner_extent(call.output(), args.pad)) return right();
  fill(call.output(), 0, call.output().numel(), args.value.to<double>());
}

// Reflection loses them too: pytorch/pytorch#195147.
void zeros_over_data(const Call& call, Right& right) {
  if (!has_long_inner_extent(call.output(), schema::reflection_pad3d(call).padding)) return right();
  fill(call.output(), 0, call.output().numel(), 0);
}

}  // namespace

Faults indexing_faults() {
  return {
      {1, "aten::gather", Float32, column_of_indices},
      {1, "aten::index_select", Float32, strided_output, OPMUX_TAKES_STRIDES},
      {2, "aten::index_select", Float32, rounded_indices},
      {1, "aten::scatter.src", Float32, empty_index},
      {1, "aten::scatter_reduce.two", DType::BFloat16, count_stops},
      {1, "aten::_embedding_bag", Float32, empty_bag},
      {1, "aten::tril", Float32, triangle_by_product},
      {1, "aten::cat", Float32, strided_first_tensor, OPMUX_TAKES_STRIDES},
      {1, "aten::constant_pad_nd", Float32, constant_over_data},
      {1, "aten::reflection_pad3d", Float32, zeros_over_data},
  };
}

}  // namespace opmux::reported
