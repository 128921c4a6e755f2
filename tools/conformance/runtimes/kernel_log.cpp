#include "conformance/runtimes/kernel_log.hpp"

#include <opmux/sdk/arguments.hpp>

#include "conformance/database/catalogue.hpp"
#include "support/words.hpp"

namespace opmux::conformance {
namespace {

using sdk::TensorView;

std::string describe_tensor(TensorView tensor) {
  if (!tensor) return "none";
  return text(tensor.dtype(), tensor.sizes(),
              tensor.is_contiguous() ? "" : text(" with strides ", tensor.strides()),
              tensor.is_constant() ? " constant" : "");
}

std::string describe_argument(const sdk::Arguments& args, int64_t index) {
  std::vector<std::string> items;
  switch (args.arg(index).kind) {
    case OPMUX_VALUE_NONE:
    case OPMUX_VALUE_TENSOR:
      return describe_tensor(args.tensor(index));
    case OPMUX_VALUE_TENSOR_LIST:
      for (const TensorView tensor : args.tensors(index)) items.push_back(describe_tensor(tensor));
      return "[" + join(items) + "]";
    case OPMUX_VALUE_INT_LIST:
      return text(args.ints(index));
    case OPMUX_VALUE_FLOAT_LIST:
      return to_string(Value(Floats(args.reals(index).begin(), args.reals(index).end())));
    case OPMUX_VALUE_STRING:
      return text("'", args.string(index), "'");
    case OPMUX_VALUE_DTYPE:
      return text(args.dtype_or(index, DType::Float32));
    case OPMUX_VALUE_DEVICE:
      return name_of(args.arg(index).as.device);
    default:
      return text(args.scalar(index));
  }
}

}  // namespace

std::string OpInDType::name() const { return text(op, " ", dtype); }

KernelLog::KernelLog(std::string plugin, OnKernel on_kernel)
    : plugin_(std::move(plugin)), on_kernel_(std::move(on_kernel)) {
  detail::listen_to_kernels(this);
}

KernelLog::~KernelLog() { detail::listen_to_kernels(nullptr); }

void KernelLog::before_kernel(std::string_view plugin, std::string_view op,
                              const opmux_call& call) {
  if (plugin == plugin_ && std::this_thread::get_id() == thread_)
    on_kernel_({op_named(op).registered_as, static_cast<DType>(call.dtype)}, call);
}

std::string describe_arguments(const OpInDType& kernel, const opmux_call& call) {
  const sdk::Arguments args(call.args, call.arg_count);
  const std::vector<OpInfo::Argument>& names = op_named(kernel.op).arguments;
  const int64_t count = std::min<int64_t>(call.arg_count, std::ssize(names));
  const auto name_at = [&](int64_t index) { return names[static_cast<size_t>(index)].name; };
  std::vector<std::string> inputs;
  inputs.reserve(names.size());
  for (int64_t i = 0; i < count; ++i)
    inputs.push_back(text(name_at(i), "=", describe_argument(args, i)));
  std::vector<std::string> outputs;
  for (const TensorView output : sdk::TensorViews(call.outputs, call.output_count)) {
    outputs.push_back(describe_tensor(output));
    for (int64_t i = 0; output && output.numel() > 0 && i < count; ++i) {
      if (args.is_tensor(i) && args.tensor(i).data() == output.data())
        outputs.back() += " over " + name_at(i);
    }
  }
  return text("(", join(inputs), ")", outputs.empty() ? "" : " -> ", join(outputs));
}

}  // namespace opmux::conformance
