// Sets of dtypes, their C++ types, and casts between those.
#pragma once

#include <opmux/abi.h>

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <opmux/dtype_table.hpp>
#include <string_view>
#include <type_traits>

namespace opmux {

/// A set of dtypes. Usable as a template argument.
struct DTypeSet {
  std::uint64_t bits = 0;

  constexpr DTypeSet() = default;
  constexpr explicit DTypeSet(std::uint64_t mask) : bits(mask) {}
  constexpr DTypeSet(DType dtype) : bits(OPMUX_DTYPE_BIT(static_cast<unsigned>(dtype))) {}

  constexpr bool contains(DType dtype) const { return (bits & DTypeSet(dtype).bits) != 0; }
  constexpr bool empty() const { return bits == 0; }
  constexpr bool operator==(const DTypeSet&) const = default;
};

constexpr DTypeSet operator|(DTypeSet a, DTypeSet b) { return DTypeSet(a.bits | b.bits); }
constexpr DTypeSet operator|(DType a, DType b) { return DTypeSet(a) | DTypeSet(b); }
constexpr DTypeSet operator&(DTypeSet a, DTypeSet b) { return DTypeSet(a.bits & b.bits); }
constexpr DTypeSet operator-(DTypeSet a, DTypeSet b) { return DTypeSet(a.bits & ~b.bits); }

// These sets never grow: a plugin that names one must not claim a dtype that it has not seen.
inline constexpr DTypeSet kBool = DType::Bool;
inline constexpr DTypeSet kIntegers =
    DType::UInt8 | DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64;
inline constexpr DTypeSet kHalves = DType::Float16 | DType::BFloat16;
inline constexpr DTypeSet kFloats = kHalves | DType::Float32 | DType::Float64;
inline constexpr DTypeSet kComplexes = DType::Complex64 | DType::Complex128;
inline constexpr DTypeSet kNumbers = kIntegers | kFloats;
inline constexpr DTypeSet kReals = kBool | kNumbers;
inline constexpr DTypeSet kAllTypes = kReals | kComplexes;  ///< the twelve of ABI 1.0
inline constexpr DTypeSet kFloat8s = DType::Float8E4M3FN | DType::Float8E5M2;

/// The dtypes of this header in a category. Unlike the sets above, these two grow with the table.
constexpr DTypeSet dtypes_in(DTypeCategory category) {
  DTypeSet found;
  for (const DType dtype : kDTypes) {
    if (dtype_info(dtype).category == category) found = found | dtype;
  }
  return found;
}
inline constexpr DTypeSet kEveryDType{(std::uint64_t{1} << kDTypes.size()) - 1};

constexpr bool is_float(DType dtype) {
  constexpr DTypeSet kSet = dtypes_in(DTypeCategory::Float);
  return kSet.contains(dtype);
}
constexpr bool is_complex(DType dtype) {
  constexpr DTypeSet kSet = dtypes_in(DTypeCategory::Complex);
  return kSet.contains(dtype);
}
/// True for bool too.
constexpr bool is_integral(DType dtype) {
  constexpr DTypeSet kSet = kBool | dtypes_in(DTypeCategory::Integer);
  return kSet.contains(dtype);
}

/// The dtype that arithmetic on `dtype` is done in.
constexpr DType compute_dtype(DType dtype) {
  return (kHalves | kFloat8s).contains(dtype) ? DType::Float32 : dtype;
}

/// The dtype of a complex number's parts; any other dtype itself.
constexpr DType real_dtype(DType dtype) {
  if (dtype == DType::Complex64) return DType::Float32;
  return dtype == DType::Complex128 ? DType::Float64 : dtype;
}

template <DType D>
using TypeOf = detail::TypeOf<D>::type;

template <class T>
inline constexpr DType kDTypeOf = detail::DTypeOf<std::remove_cv_t<T>>::value;

template <class T>
inline constexpr bool kIsComplex =
    std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class T>
inline constexpr bool kIsFloat8 = std::is_same_v<T, Float8E4M3FN> || std::is_same_v<T, Float8E5M2>;

/// Casts one element as PyTorch does. Integers wrap around. For a float that is out of the
/// integer's range, kernels may give any value; this gives PyTorch's on x86.
template <class To, class From>
constexpr To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From> || kIsFloat8<From>) {
    return cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return To(value);
  } else if constexpr (kIsComplex<From>) {
    return cast<To>(value.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<To::value_type>(value));
  } else if constexpr (kIsHalf<To> || kIsFloat8<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // As x86 converts: through 32 bits where they suffice, and to the lowest value if it cannot.
    using Through =
        std::conditional_t<std::is_signed_v<To> && sizeof(To) <= 4, std::int32_t, std::int64_t>;
    constexpr Through kLowest = std::numeric_limits<Through>::min();
    const bool fits = value >= static_cast<From>(kLowest) && value < -static_cast<From>(kLowest);
    return static_cast<To>(fits ? static_cast<Through>(value) : kLowest);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace opmux
