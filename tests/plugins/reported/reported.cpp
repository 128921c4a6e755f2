#include "reported.hpp"

#include <opmux/sdk/block_loop.hpp>
#include <opmux/sdk/dispatch.hpp>
#include <opmux/sdk/sub_view.hpp>

namespace opmux::reported {
namespace {

int64_t offset_of(TensorView tensor, int64_t position) {
  if (tensor.is_contiguous()) return position;
  int64_t offset = 0;
  for (int64_t dim = tensor.rank(); dim-- > 0; position /= tensor.size(dim))
    offset += (position % tensor.size(dim)) * tensor.stride(dim);
  return offset;
}

}  // namespace

Right::Right(const opmux_kernel& kernel, const Call& call)
    : kernel_(kernel), call_(call.raw()), args_(call_.args, call_.args + call_.arg_count) {
  call_.args = args_.data();
  call_.kernel_data = kernel.data;
}

void Right::operator()() {
  require(kernel_.run != nullptr, "portable has no kernel for this op and dtype");
  const Call call(call_);
  std::vector<const opmux_tensor*> outputs(call.outputs().begin(), call.outputs().end());
  if ((kernel_.takes & OPMUX_TAKES_STRIDES) == 0) {
    for (int i = 0; i < call.arg_count(); ++i)
      if (call.is_tensor(i) && !call.tensor(i).is_contiguous()) set(i, call.tensor(i));
    for (const opmux_tensor*& out : outputs)
      if (out != nullptr && !TensorView(out).is_contiguous()) out = copy_of(out).raw();
  }
  opmux_call inner = call_;
  inner.outputs = outputs.data();
  const opmux_status status = kernel_.run(&inner);
  if (status != OPMUX_OK) throw Stopped{static_cast<Status>(status)};
  for (int64_t i = 0; i < call.outputs().size(); ++i)
    if (inner.outputs[i] != nullptr && inner.outputs[i] != call_.outputs[i])
      copy(call, call.output(i), inner.outputs[i]);
}

TensorView Right::copy_of(TensorView tensor) {
  Copy& made = copies_.emplace_back();
  made.sizes = tensor.sizes();
  made.strides = contiguous_strides(tensor.sizes());
  made.bytes.resize(static_cast<std::size_t>(tensor.numel() * item_size(tensor.dtype())));
  made.tensor = *tensor.raw();
  made.tensor.data = made.bytes.data();
  made.tensor.sizes = made.sizes.data();
  made.tensor.strides = made.strides.data();
  made.tensor.flags = OPMUX_TENSOR_CONTIGUOUS;
  if (tensor.numel() > 0) copy(Call(call_), &made.tensor, tensor);
  return &made.tensor;
}

TensorView Right::set(int position, TensorView tensor) {
  const TensorView made = copy_of(tensor);
  set(position, opmux_value{OPMUX_VALUE_TENSOR, {.tensor = made.raw()}});
  return made;
}

TensorView Right::set(int position, TensorView tensor, IntList sizes, IntList strides) {
  return set(position, SubView(tensor, sizes, strides).at(0));
}

void Right::set_seed(std::uint64_t seed) {
  call_.seed = seed;
  call_.offset = 0;
}

double get(TensorView tensor, int64_t position) {
  double value = 0;
  dispatch<kReals>(tensor.dtype(), [&]<class T>() {
    value = cast<double>(tensor.data<T>()[offset_of(tensor, position)]);
  });
  return value;
}

void put(TensorView tensor, int64_t position, double value) {
  dispatch<kReals>(tensor.dtype(), [&]<class T>() {
    tensor.data<T>()[offset_of(tensor, position)] = cast<T>(value);
  });
}

void fill(TensorView tensor, int64_t begin, int64_t end, double value) {
  for (int64_t i = begin; i < end; ++i) put(tensor, i, value);
}

Dims contiguous_strides(IntList sizes) {
  Dims strides = Dims::filled(sizes.size(), 1);
  for (int64_t dim = sizes.size() - 1; dim > 0; --dim) strides[dim - 1] = strides[dim] * sizes[dim];
  return strides;
}

opmux_tensor as_if_contiguous(TensorView tensor, const Dims& strides) {
  opmux_tensor result = *tensor.raw();
  if (tensor.numel() == 0 || offset_of(tensor, tensor.numel() - 1) < tensor.numel() - 1)
    return result;
  result.strides = strides.data();
  result.flags = OPMUX_TENSOR_CONTIGUOUS;
  return result;
}

}  // namespace opmux::reported
