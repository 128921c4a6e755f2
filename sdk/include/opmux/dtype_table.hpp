// The one table of dtypes. To add one: give it a number in abi.h, and here a name in the enum, a
// row in the table and a C++ type.
#pragma once

#include <opmux/abi.h>

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <opmux/float16.hpp>
#include <opmux/float8.hpp>
#include <string_view>
#include <type_traits>

namespace opmux {

/// The numbers are the ABI's, and their order means nothing.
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
  Float8E4M3FN = OPMUX_FLOAT8_E4M3FN,
  Float8E5M2 = OPMUX_FLOAT8_E5M2,
};

/// In the order of type promotion: a later category wins.
enum class DTypeCategory : std::uint8_t { Bool, Integer, Float, Complex };

/// Of a float, or of a complex number's parts. All zero for other dtypes.
struct FloatFormat {
  int exponent_bits = 0;
  int fraction_bits = 0;
  bool has_infinity = false;
  double largest = 0;
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;       ///< PyTorch's
  std::string_view spellings;  ///< the others that people type, with spaces between them
  std::int64_t size;
  DTypeCategory category;
  bool is_signed;
  FloatFormat format;
  std::uint8_t dlpack_code;
  std::string_view numpy_code;        ///< in an .npy file, without the byte order; empty if none
  std::string_view safetensors_code;  ///< empty if it has none
  std::int64_t pt2_code;              ///< in PyTorch's export schema, whose numbers are not c10's
};

namespace detail::dtypes {
using enum DTypeCategory;
inline constexpr FloatFormat kSingle{8, 23, true, 0x1.fffffep127};
inline constexpr FloatFormat kDouble{11, 52, true, 0x1.fffffffffffffp1023};

// "i8" is no spelling of int8, since to NumPy it is int64.
// clang-format off
inline constexpr auto kDTypeTable = std::to_array<DTypeInfo>({
  // dtype               name             spellings              size category signed format             DLPack NumPy  safetensors .pt2
  {DType::Bool,         "bool",          "boolean",               1,  Bool,    false, {},                      6, "b1",  "BOOL",    12},
  {DType::UInt8,        "uint8",         "u8 byte",               1,  Integer, false, {},                      1, "u1",  "U8",      1},
  {DType::Int8,         "int8",          "char",                  1,  Integer, true,  {},                      0, "i1",  "I8",      2},
  {DType::Int16,        "int16",         "i16 short",             2,  Integer, true,  {},                      0, "i2",  "I16",     3},
  {DType::Int32,        "int32",         "i32 int",               4,  Integer, true,  {},                      0, "i4",  "I32",     4},
  {DType::Int64,        "int64",         "i64 long",              8,  Integer, true,  {},                      0, "i8",  "I64",     5},
  {DType::Float16,      "float16",       "fp16 f16 half",         2,  Float,   true,  {5, 10, true, 65504},    2, "f2",  "F16",     6},
  {DType::BFloat16,     "bfloat16",      "bf16",                  2,  Float,   true,  {8, 7, true, 0x1.fep127}, 4, "",   "BF16",    13},
  {DType::Float32,      "float32",       "fp32 f32 float single", 4,  Float,   true,  kSingle,                 2, "f4",  "F32",     7},
  {DType::Float64,      "float64",       "fp64 f64 double",       8,  Float,   true,  kDouble,                 2, "f8",  "F64",     8},
  {DType::Complex64,    "complex64",     "cfloat",                8,  Complex, true,  kSingle,                 5, "c8",  "C64",     10},
  {DType::Complex128,   "complex128",    "cdouble",               16, Complex, true,  kDouble,                 5, "c16", "",        11},
  {DType::Float8E4M3FN, "float8_e4m3fn", "e4m3fn f8_e4m3",        1,  Float,   true,  {4, 3, false, 448},     10, "",    "F8_E4M3", 29},
  {DType::Float8E5M2,   "float8_e5m2",   "e5m2 f8_e5m2",          1,  Float,   true,  {5, 2, true, 57344},    12, "",    "F8_E5M2", 30},
});
// clang-format on

/// One column of the table, so that a loop which needs only that keeps the rest out of its cache.
template <auto Member>
inline constexpr auto kColumn = [] {
  std::array<std::remove_cvref_t<decltype(kDTypeTable[0].*Member)>, kDTypeTable.size()> column{};
  for (const DTypeInfo& row : kDTypeTable)
    column[static_cast<std::size_t>(row.dtype)] = row.*Member;
  return column;
}();
}  // namespace detail::dtypes

/// Every dtype of this header, by its number.
inline constexpr auto kDTypes = detail::dtypes::kColumn<&DTypeInfo::dtype>;

constexpr const DTypeInfo& dtype_info(DType dtype) {
  return detail::dtypes::kDTypeTable[static_cast<std::size_t>(dtype)];
}

constexpr std::string_view name_of(DType dtype) { return dtype_info(dtype).name; }

constexpr std::int64_t item_size(DType dtype) {
  return detail::dtypes::kColumn<&DTypeInfo::size>[static_cast<std::size_t>(dtype)];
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
OPMUX_BIND_DTYPE(Float8E4M3FN, Float8E4M3FN)
OPMUX_BIND_DTYPE(Float8E5M2, Float8E5M2)
#undef OPMUX_BIND_DTYPE
}  // namespace detail

}  // namespace opmux
