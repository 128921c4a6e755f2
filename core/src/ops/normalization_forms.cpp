// The normalisations of torch.nn.functional that are made of other ops.
#include "rules/promotion.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

/// A batch norm in which each channel of each image is a channel of its own. With use_input_stats
/// it updates the running statistics, though ATen's schema does not say so.
void instance_norm(Parts& call) {
  const schema::instance_norm args{call};
  const Term input = checked_input(call, args.kInput);
  require(input->rank() >= 2, "the input needs a batch dim and a channel dim, but has shape ",
          input->sizes());
  const Dims planes = input->sizes().first(2);
  const auto repeated = [&](int index) {
    if (!call.has(index)) return Tensor();
    call.require_shape({index}, {planes[1]});
    return call.call<"aten::repeat">(call.arg(index), IntList{planes[0]});
  };
  require(args.use_input_stats || (args.running_mean && args.running_var),
          "without use_input_stats, running statistics are needed");
  Dims one_batch = input->sizes();
  one_batch[0] = 1;
  one_batch[1] = product(planes);
  const Tensor mean = repeated(args.kRunningMean);
  const Tensor variance = repeated(args.kRunningVar);
  const Term result = input.contiguous().reshape(one_batch).apply<"aten::batch_norm">(
      repeated(args.kWeight), repeated(args.kBias), mean, variance, args.use_input_stats,
      args.momentum, args.eps, false);
  const auto update = [&](TensorView running, const Tensor& of_planes) {
    if (!running || !args.use_input_stats || call.is_dry_run()) return;
    call.call_all<"aten::copy_">(
        running, Term(call, of_planes).reshape(planes).apply<"aten::mean.dim">(IntList{0}));
  };
  update(args.running_mean, mean);
  update(args.running_var, variance);
  call.result(result.reshape(input->sizes()).contiguous());
}

/// In training it updates the running statistics, though ATen's schema does not say so.
void native_batch_norm(Parts& call) {
  const schema::native_batch_norm args{call};
  require(call.has(args.kRunningMean) == call.has(args.kRunningVar),
          "give both running_mean and running_var, or neither");
  if (!args.running_mean) {
    call.forward<"aten::_native_batch_norm_legit.no_stats">(args.input, args.weight, args.bias,
                                                            args.training, args.momentum, args.eps);
  } else if (args.training) {
    call.forward<"aten::_native_batch_norm_legit">(args.input, args.weight, args.bias,
                                                   args.running_mean, args.running_var, true,
                                                   args.momentum, args.eps);
  } else {
    call.forward<"aten::_native_batch_norm_legit_no_training">(args.input, args.weight, args.bias,
                                                               args.running_mean, args.running_var,
                                                               args.momentum, args.eps);
  }
}

/// The last result is cuDNN's workspace, and is empty elsewhere.
void batch_norm_with_update(Parts& call) {
  const schema::_batch_norm_with_update args{call};
  for (const Tensor& result : call.call_all<"aten::_native_batch_norm_legit">(
           args.input, args.weight, args.bias, args.running_mean, args.running_var, true,
           args.momentum, args.eps))
    call.result(result);
  call.result(call.empty({0}, DType::UInt8));
}

/// Each slice of v along dim gets the norm g. A dim of -1 means the whole tensor.
void weight_norm(Parts& call) {
  const schema::_weight_norm args{call};
  const DType dtype = result_type(call, {args.kV, args.kG});
  const Term v = checked_input(call, args.kV).to(dtype).widened();
  Dims others;
  const int64_t kept = args.dim == -1 ? -1 : wrap_dim(args.dim, v->rank());
  for (int64_t dim = 0; dim < v->rank(); ++dim) {
    if (dim != kept) others.push_back(dim);
  }
  const Term norm = others.empty() ? v.abs() : euclidean_norm(v, others);
  const Term g = checked_input(call, args.kG).to(v->dtype());
  const Term lengths = g->numel() == norm->numel() ? g.reshape(norm->sizes()) : g;
  call.result((v * (lengths / norm)).laid_out(dtype));
}

}  // namespace

void define_normalization_forms(OpTable& ops) {
  // The first two cannot be registered whole, since their schemas hide what they write.
  ops.composite(
         "aten::instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
         "Tensor? running_var, bool use_input_stats, float momentum, float eps, "
         "bool cudnn_enabled) -> Tensor",
         {"aten::batch_norm"}, instance_norm)
      .unnamed_out()
      .parts_only()
      .dtypes = kFloats;
  ops.composite(
         "aten::native_batch_norm(Tensor input, Tensor? weight, Tensor? bias, "
         "Tensor? running_mean, Tensor? running_var, bool training, float momentum, float eps) -> "
         "(Tensor, Tensor, Tensor)",
         {"aten::_native_batch_norm_legit_no_training", "aten::_native_batch_norm_legit"},
         native_batch_norm)
      .out("out", {"out", "save_mean", "save_invstd"})
      .parts_only()
      .dtypes = kFloats;
  ops.composite(
         "aten::_batch_norm_with_update(Tensor input, Tensor? weight, Tensor? bias, "
         "Tensor(a!) running_mean, Tensor(b!) running_var, float momentum, float eps) -> "
         "(Tensor, Tensor, Tensor, Tensor)",
         {"aten::_native_batch_norm_legit"}, batch_norm_with_update)
      .out("out", {"out", "save_mean", "save_invstd", "reserve"})
      .dtypes = kFloats;
  ops.composite("aten::_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
                {"aten::sum.dim_IntList"}, weight_norm)
      .unnamed_out()
      .dtypes = kFloats;
}

}  // namespace opmux
