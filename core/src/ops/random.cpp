// Random tensors and dropout.
#include <limits>
#include <opmux/sdk/dispatch.hpp>

#include "rules/parts.hpp"

namespace opmux {
namespace {

constexpr Contract kRandomTensorContract{
    .given =
        "Read the dtype and the shape from the output, and ignore the arguments. Draw from the "
        "call's seed and offset, as sdk::Philox does. A uniform number must be below 1 even after "
        "it is rounded to the dtype."};

void check_random_tensor(Check& call) {
  const schema::rand args{call};
  checked_numel(args.size);
  call.output(call.route_as(requested_dtype(args, DType::Float32)), args.size);
}

/// Returns the largest n - 1 that randperm allows in `dtype`. PyTorch sets no limit for bfloat16,
/// and lets it round.
int64_t largest_in_permutation(DType dtype) {
  if (dtype == DType::Float16) return int64_t{1} << 11;
  int64_t largest = std::numeric_limits<int64_t>::max();
  if (dtype == DType::BFloat16) return largest;
  sdk::dispatch<kNumbers - kHalves>(dtype, [&]<class T>() {
    largest >>= std::numeric_limits<int64_t>::digits - std::numeric_limits<T>::digits;
  });
  return is_float(dtype) ? largest + 1 : largest;
}

constexpr Contract kRandpermContract{
    .given =
        "The output is [n], in the call's dtype, which holds every number below n; only bfloat16 "
        "may round them. Ignore the other arguments. Draw from the call's seed and offset, as "
        "sdk::Philox does."};

void check_randperm(Check& call) {
  const schema::randperm args{call};
  const int64_t count = args.n;
  const DType dtype = call.route_as(requested_dtype(args, DType::Int64));
  require(count >= 0, "n must not be negative, but is ", count);
  require(count - 1 <= largest_in_permutation(dtype), dtype, " cannot hold every number below ",
          count);
  call.output(dtype, {count});
}

void check_probability(double p) {
  require(p >= 0 && p <= 1, "p must be between 0 and 1, but is ", p);
}

constexpr Contract kNativeDropoutContract{
    .given =
        "train is never None. If it is true, input is a float and p is in [0, 1]. The first output "
        "is then input * mask / (1 - p), with a factor of 0 if p is 1, so a dropped NaN or "
        "infinity gives NaN. The second is the mask, as bool, true where an element is kept. Draw "
        "from the call's seed and offset, as sdk::Philox does. If train is false, the outputs are "
        "a copy of input and a mask that is all true."};

void check_native_dropout(Check& call) {
  const schema::native_dropout args{call};
  const DType dtype = call.route_as(args.input.dtype());
  const bool train = args.train.value_or(true);
  if (train && args.input.numel() > 0) {
    if (!is_float(dtype)) raise(ErrorKind::UnsupportedDType, "does not take ", dtype, " to train");
    check_probability(args.p);
  }
  call.set(args.kTrain, train);
  call.output_like(dtype, args.input);
  // PyTorch gives an empty mask the input's dtype.
  call.output_like(args.input.numel() == 0 ? dtype : DType::Bool, args.input);
}

/// Returns the input itself if nothing can be dropped.
Tensor dropout_result(const Parts& call) {
  const schema::dropout args{call};
  call.require_supported(args.input.dtype());
  check_probability(args.p);
  if (args.p == 0 || !args.train || args.input.numel() == 0) return call.handle(args.kInput);
  // This needs no random numbers, and so works in every dtype.
  if (args.p == 1) return call.call<"aten::mul.Scalar">(args.input, false);
  return call.call<"aten::native_dropout">(args.input, args.p, true);
}

void dropout_in_place(Parts& call) {
  const schema::dropout_inplace args{call};
  const Tensor result = dropout_result(call);
  if (result.raw() != args.self.raw()) call.call_all<"aten::copy_">(args.self, result);
  call.result(call.handle(args.kSelf));
}

}  // namespace

void define_random(OpTable& ops) {
  for (const char* name : {"aten::rand", "aten::randn"}) {
    ops.kernel(text(name,
                    "(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, "
                    "Device? device=None, bool? pin_memory=None) -> Tensor"),
               kFloats, check_random_tensor)
        .contract(kRandomTensorContract)
        .random();
  }
  ops.kernel(
         "aten::randperm(SymInt n, *, ScalarType? dtype=long, Layout? layout=None, "
         "Device? device=None, bool? pin_memory=None) -> Tensor",
         kNumbers, check_randperm)
      .contract(kRandpermContract)
      .random();
  ops.kernel("aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
             kAllTypes, check_native_dropout)
      .contract(kNativeDropoutContract)
      .random();
  ops.composite("aten::dropout(Tensor input, float p, bool train) -> Tensor",
                {"aten::native_dropout"}, [](Parts& call) { call.result(dropout_result(call)); })
      .unnamed_out()
      .aliases_inputs()
      .random()
      .dtypes = kEveryDType;
  ops.composite("aten::dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
                {"aten::native_dropout"}, dropout_in_place)
      .random()
      .dtypes = kEveryDType;
}

}  // namespace opmux
