// What every family of kernels includes.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <opmux/sdk.hpp>
#include <opmux/sdk/schema.hpp>

namespace opmux::portable {

using namespace sdk;
using std::int64_t;
using std::size_t;

/// The rough cost of a libm function, in simple operations.
inline constexpr int64_t kLibmCost = 16;

/// Unlike std::isnan, it takes any type. An integer is never NaN.
template <class T>
bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// Calls each family's `register_FAMILY`. The build writes it, from the files in kernels/.
void register_all(Registry& registry);

}  // namespace opmux::portable
