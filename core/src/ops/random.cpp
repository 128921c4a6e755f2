// Random tensors and dropout.
#include <limits>
#include <opmux/sdk/dispatch.hpp>

#include "rules/parts.hpp"

namespace opmux {
namespace {

void check_random_tensor(Check& call) {
  checked_numel(call.ints(0));
  call.output(call.route_as(call.tensor_options(1, DType::Float32)), call.ints(0));
}

/// The largest number that a permutation may hold. PyTorch lets bfloat16 round them.
int64_t largest_in_permutation(DType dtype) {
  if (dtype == DType::Float16) return int64_t{1} << 11;
  int64_t largest = std::numeric_limits<int64_t>::max();
  if (dtype == DType::BFloat16) return largest;
  sdk::dispatch<kNumbers - kHalves>(dtype, [&]<class T>() {
    largest >>= std::numeric_limits<int64_t>::digits - std::numeric_limits<T>::digits;
  });
  return is_float(dtype) ? largest + 1 : largest;
}

void check_randperm(Check& call) {
  const int64_t count = call.integer(0);
  const DType dtype = call.route_as(call.tensor_options(1, DType::Int64));
  require(count >= 0, "n must not be negative, but is ", count);
  require(count - 1 <= largest_in_permutation(dtype), dtype, " cannot hold every number below ",
          count);
  call.output(dtype, {count});
}

void check_probability(double p) {
  require(p >= 0 && p <= 1, "p must be between 0 and 1, but is ", p);
}

/// Kernels get train as a bool, and if it is true, floats and a p in [0, 1]. They multiply by the
/// mask, so a dropped NaN or infinity gives NaN.
void check_native_dropout(Check& call) {
  const TensorView input = call.tensor(0);
  const DType dtype = call.route_as(input.dtype());
  const bool train = !call.has(2) || call.flag(2);
  if (train && input.numel() > 0) {
    if (!is_float(dtype)) raise(ErrorKind::UnsupportedDType, "does not take ", dtype, " to train");
    check_probability(call.real(1));
  }
  call.set(2, train);
  call.output_like(dtype, input);
  // PyTorch gives an empty mask the input's dtype.
  call.output_like(input.numel() == 0 ? dtype : DType::Bool, input);
}

/// The input itself, if nothing can be dropped.
Tensor dropped(const Parts& call) {
  const TensorView input = call.tensor(0);
  const double p = call.real(1);
  check_probability(p);
  if (p == 0 || !call.flag(2) || input.numel() == 0) return call.handle(0);
  // This needs no random numbers, and so works in every dtype.
  if (p == 1) return call.call<"aten::mul.Scalar">(input, false);
  return call.call<"aten::native_dropout">(input, p, true);
}

void dropout_in_place(Parts& call) {
  const Tensor result = dropped(call);
  if (result.raw() != call.tensor(0).raw()) call.call_all<"aten::copy_">(call.tensor(0), result);
  call.result(call.handle(0));
}

}  // namespace

void define_random(OpTable& ops) {
  for (const char* name : {"aten::rand", "aten::randn"}) {
    ops.kernel(text(name,
                    "(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, "
                    "Device? device=None, bool? pin_memory=None) -> Tensor"),
               kFloats, check_random_tensor)
        .random();
  }
  ops.kernel(
         "aten::randperm(SymInt n, *, ScalarType? dtype=long, Layout? layout=None, "
         "Device? device=None, bool? pin_memory=None) -> Tensor",
         kNumbers, check_randperm)
      .random();
  ops.kernel("aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
             kAllTypes, check_native_dropout)
      .random();
  ops.composite("aten::dropout(Tensor input, float p, bool train) -> Tensor",
                {"aten::native_dropout"}, [](Parts& call) { call.result(dropped(call)); })
      .unnamed_out()
      .random();
  ops.composite("aten::dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
                {"aten::native_dropout"}, dropout_in_place)
      .random();
}

}  // namespace opmux
