// Helpers for the cases of ops that take indices.
#pragma once

#include <numeric>
#include <opmux/sdk/dims.hpp>
#include <utility>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

inline Tensor int64s(const Floats& elements) {
  return Samples::values({std::ssize(elements)}, elements, DType::Int64);
}

/// Indices below `size`, of which no two along `dim` are equal. Where several values are written to
/// one element, it is unspecified which stays.
inline Tensor distinct_indices(Samples& s, IntList sizes, int64_t dim, int64_t size,
                               DType dtype = DType::Int64) {
  const Tensor indices = Tensor::empty(sizes, DType::Int64);
  const int64_t length = sizes[dim];
  const int64_t inner = sdk::product(sizes.drop(dim + 1));
  Ints pool(static_cast<size_t>(size));
  std::iota(pool.begin(), pool.end(), 0);
  for (int64_t row = 0; row < sdk::product(sizes.first(dim)) * inner; ++row) {
    int64_t* first = indices.data<int64_t>() + ((row / inner) * length * inner) + (row % inner);
    for (int64_t i = 0; i < length; ++i) {
      std::swap(pool[static_cast<size_t>(i)], pool[static_cast<size_t>(s.integer(i, size))]);
      first[i * inner] = pool[static_cast<size_t>(i)];
    }
  }
  return indices.copy_as(dtype);
}

/// Moving elements is the same work in every dtype, so two of them get the cases that need threads.
inline bool wants_large_cases(const Samples& s) {
  return s.dtype() == DType::Float32 || s.dtype() == DType::UInt8;
}

/// A dtype that is not the one under test.
inline DType other_dtype(const Samples& s) {
  return s.dtype() == DType::Float32 ? DType::Float64 : DType::Float32;
}

}  // namespace opmux::conformance
