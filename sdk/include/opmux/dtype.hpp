// Element types: their names, sizes and C++ types, sets of them, and casts between them.
#pragma once

#include <opmux/abi.h>

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <opmux/float16.hpp>
#include <string_view>
#include <type_traits>

namespace opmux {

enum class DType : std::int32_t {
  Bool = OPMUX_BOOL,
  UInt8 = OPMUX_UINT8,
  Int8 = OPMUX_INT8,
  Int16 = OPMUX_INT16,
  Int32 = OPMUX_INT32,
  Int64 = OPMUX_INT64,
  Float16 = OPMUX_FLOAT16,
  BFloat16 = OPMUX_BFLOAT16,
  Float32 = OPMUX_FLOAT32,
  Float64 = OPMUX_FLOAT64,
  Complex64 = OPMUX_COMPLEX64,
  Complex128 = OPMUX_COMPLEX128,
};

inline constexpr std::array kDTypes{DType::Bool,    DType::UInt8,     DType::Int8,
                                    DType::Int16,   DType::Int32,     DType::Int64,
                                    DType::Float16, DType::BFloat16,  DType::Float32,
                                    DType::Float64, DType::Complex64, DType::Complex128};

namespace detail {
inline constexpr std::array<std::string_view, kDTypes.size()> kDTypeNames{
    "bool",    "uint8",    "int8",    "int16",   "int32",     "int64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};
inline constexpr std::array<std::int64_t, kDTypes.size()> kItemSizes{1, 1, 1, 2, 4, 8,
                                                                     2, 2, 4, 8, 8, 16};
}  // namespace detail

constexpr std::string_view name_of(DType dtype) {
  return detail::kDTypeNames[static_cast<std::size_t>(dtype)];
}

constexpr std::int64_t item_size(DType dtype) {
  return detail::kItemSizes[static_cast<std::size_t>(dtype)];
}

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
inline constexpr DTypeSet kAllTypes = kReals | kComplexes;

constexpr bool is_float(DType dtype) { return kFloats.contains(dtype); }
constexpr bool is_complex(DType dtype) { return kComplexes.contains(dtype); }
/// True for bool too.
constexpr bool is_integral(DType dtype) { return (kBool | kIntegers).contains(dtype); }

/// The dtype that arithmetic on `dtype` is done in.
constexpr DType compute_dtype(DType dtype) {
  return kHalves.contains(dtype) ? DType::Float32 : dtype;
}

/// The dtype of a complex number's parts; any other dtype itself.
constexpr DType real_dtype(DType dtype) {
  if (dtype == DType::Complex64) return DType::Float32;
  return dtype == DType::Complex128 ? DType::Float64 : dtype;
}

namespace detail {
template <DType>
struct TypeOf;
template <class>
struct DTypeOf;

#define OPMUX_BIND_DTYPE(NAME, TYPE)            \
  template <>                                   \
  struct TypeOf<DType::NAME> {                  \
    using type = TYPE;                          \
  };                                            \
  template <>                                   \
  struct DTypeOf<TYPE> {                        \
    static constexpr DType value = DType::NAME; \
  };
OPMUX_BIND_DTYPE(Bool, bool)
OPMUX_BIND_DTYPE(UInt8, std::uint8_t)
OPMUX_BIND_DTYPE(Int8, std::int8_t)
OPMUX_BIND_DTYPE(Int16, std::int16_t)
OPMUX_BIND_DTYPE(Int32, std::int32_t)
OPMUX_BIND_DTYPE(Int64, std::int64_t)
OPMUX_BIND_DTYPE(Float16, Half)
OPMUX_BIND_DTYPE(BFloat16, BFloat16)
OPMUX_BIND_DTYPE(Float32, float)
OPMUX_BIND_DTYPE(Float64, double)
OPMUX_BIND_DTYPE(Complex64, std::complex<float>)
OPMUX_BIND_DTYPE(Complex128, std::complex<double>)
#undef OPMUX_BIND_DTYPE
}  // namespace detail

template <DType D>
using TypeOf = detail::TypeOf<D>::type;

template <class T>
inline constexpr DType kDTypeOf = detail::DTypeOf<std::remove_cv_t<T>>::value;

template <class T>
inline constexpr bool kIsComplex =
    std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

/// Casts one element as PyTorch does. Integers wrap around. For a float that is out of the
/// integer's range, kernels may give any value; this gives PyTorch's on x86.
template <class To, class From>
constexpr To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return To(value);
  } else if constexpr (kIsComplex<From>) {
    return cast<To>(value.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<To::value_type>(value));
  } else if constexpr (kIsHalf<To>) {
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
