// Turns a dtype known at run time into a C++ type.
#pragma once

#include <cstddef>
#include <opmux/dtype.hpp>
#include <opmux/sdk/text.hpp>
#include <utility>

namespace opmux::sdk {

namespace detail {
template <DTypeSet Types, DType D, class Body>
[[gnu::always_inline]] inline bool run_if(DType dtype, const Body& body) {
  if constexpr (Types.contains(D)) {
    if (dtype == D) {
      body.template operator()<TypeOf<D>>();
      return true;
    }
  }
  return false;
}

template <DTypeSet Types, class Body, std::size_t... I>
bool run_matching(DType dtype, const Body& body, std::index_sequence<I...> /*indices*/) {
  return (run_if<Types, kDTypes[I]>(dtype, body) || ...);
}
}  // namespace detail

/// Runs `body`, a `[&]<class T>() {...}`, with the type that stores `dtype`.
template <DTypeSet Types, class Body>
void dispatch(DType dtype, const Body& body) {
  const bool ran =
      detail::run_matching<Types>(dtype, body, std::make_index_sequence<kDTypes.size()>{});
  require(ran, "the kernel was not built for ", dtype);
}

/// The same, with the type that `dtype` is computed in: float for the narrower floats.
template <DTypeSet Types, class Body>
void dispatch_compute(DType dtype, const Body& body) {
  constexpr DTypeSet kNarrow = kHalves | kFloat8s;
  constexpr DTypeSet kWidened = (Types & kNarrow).empty() ? Types : Types | DType::Float32;
  dispatch<kWidened - kNarrow>(compute_dtype(dtype), body);
}

}  // namespace opmux::sdk
