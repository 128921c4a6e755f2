// Elementwise kernels written as a functor on single elements.
#pragma once

#include <opmux/abi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <opmux/sdk/block_loop.hpp>
#include <opmux/sdk/call.hpp>
#include <opmux/sdk/dispatch.hpp>
#include <tuple>
#include <type_traits>
#include <utility>

namespace opmux::sdk {

/// An argument as a tensor: a number is seen as a 0-dim one.
class Operand {
 public:
  explicit Operand(const opmux_value& value) {
    if (value.kind == OPMUX_VALUE_TENSOR) {
      view_ = value.as.tensor;
      return;
    }
    require(value.kind >= OPMUX_VALUE_BOOL && value.kind <= OPMUX_VALUE_COMPLEX,
            "an operand is neither a tensor nor a number");
    // A bool is held as an integer.
    const DType dtype = value.kind == OPMUX_VALUE_BOOL ? DType::Int64 : Scalar(value).dtype();
    number_ = {const_cast<void*>(static_cast<const void*>(&value.as)),
               nullptr,
               nullptr,
               1,
               0,
               static_cast<opmux_dtype>(dtype),
               {OPMUX_DEVICE_CPU, 0},
               OPMUX_TENSOR_CONTIGUOUS};
    view_ = &number_;
  }
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;
  ~Operand() = default;

  TensorView view() const { return view_; }

 private:
  opmux_tensor number_;
  TensorView view_;
};

namespace detail {

template <class T>
std::tuple<T> as_tuple(T result) {
  return {result};
}
template <class... T>
std::tuple<T...> as_tuple(std::tuple<T...> results) {
  return results;
}
template <class A, class B>
std::tuple<A, B> as_tuple(std::pair<A, B> results) {
  return results;
}

/// How many arguments `Functor` takes.
template <class Functor, class T, class... Taken>
constexpr std::size_t arity() {
  if constexpr (std::is_invocable_v<const Functor&, Taken...>) {
    return sizeof...(Taken);
  } else if constexpr (sizeof...(Taken) < 6) {
    return arity<Functor, T, T, Taken...>();
  } else {
    static_assert(sizeof(Functor) == 0, "the functor must take up to 6 numbers of the call's type");
    return 0;
  }
}

template <class T, std::size_t>
using Repeat = T;

template <class T, class Functor, std::size_t... In, std::size_t... Out>
void run_functor(const Call& call, const Functor& functor, std::int64_t cost,
                 std::index_sequence<In...> /*inputs*/, std::index_sequence<Out...> /*outputs*/) {
  using Results = decltype(as_tuple(functor(Repeat<T, In>{}...)));
  constexpr std::size_t kOutputs = sizeof...(Out);
  const BlockFunction run = [](const void* state, void* const* blocks, std::int64_t count) {
    const Functor own = *static_cast<const Functor*>(state);
    [[maybe_unused]] const std::array<const T*, sizeof...(In)> inputs{
        static_cast<const T*>(blocks[kOutputs + In])...};
    const std::array<void*, kOutputs> outputs{blocks[Out]...};
    for (std::int64_t i = 0; i < count; ++i) {
      const Results results = as_tuple(own(inputs[In][i]...));
      ((static_cast<std::tuple_element_t<Out, Results>*>(outputs[Out])[i] = std::get<Out>(results)),
       ...);
    }
  };
  [[maybe_unused]] const std::array<Operand, sizeof...(In)> inputs{Operand(call.arg(In))...};
  for_each_block<kOutputs + sizeof...(In)>(
      call,
      {BlockOperand{call.output(Out), kDTypeOf<std::tuple_element_t<Out, Results>>}...,
       BlockOperand{inputs[In].view(), kDTypeOf<T>}...},
      {run, &functor, kOutputs, grain_for(cost)});
}

template <class T, class Functor, std::size_t... In>
void run_functor(const Call& call, const Functor& functor, std::int64_t cost,
                 std::index_sequence<In...> inputs) {
  using Results = decltype(as_tuple(functor(Repeat<T, In>{}...)));
  run_functor<T>(call, functor, cost, inputs,
                 std::make_index_sequence<std::tuple_size_v<Results>>{});
}

}  // namespace detail

/// What `elementwise` can take, for registering a kernel that calls it.
inline constexpr std::uint32_t kTakesAnything =
    OPMUX_TAKES_STRIDES | OPMUX_TAKES_MIXED_DTYPES | OPMUX_TAKES_ALIASING;

/// Fills the call's outputs with `functor`, element by element.
///
/// A functor of n parameters gets the op's first n arguments, tensors and numbers alike, in the
/// call's dtype (float for 16-bit floats). It returns one result, or a tuple with one per output,
/// each of any element type: it is cast to its output's dtype. `cost` is the functor's rough price
/// in simple operations, which decides when threads are worth waking.
template <DTypeSet Types, class Functor>
void elementwise(const Call& call, const Functor& functor, std::int64_t cost = 1) {
  dispatch_compute<Types>(call.dtype(), [&]<class T>() {
    detail::run_functor<T>(call, functor, cost,
                           std::make_index_sequence<detail::arity<Functor, T>()>{});
  });
}

}  // namespace opmux::sdk
