// Large cases that take each dim of a call in turn to where kernels change path, while the other
// dims stay wide enough for a kernel's usual one.
#pragma once

#include "conformance/large/large_case.hpp"

namespace opmux::conformance {

struct SweptDim {
  char letter;  ///< the call has it after a '$'
  int64_t usual;
  /// Of the tile, if the op treats the slices along the dim independently. Otherwise 0.
  int64_t period = 0;
  int64_t longest = INT64_MAX;
  /// For the cases in which this dim is long.
  Filling filling = Filling::Random;
  /// The least size that the op takes.
  int64_t shortest = 1;
};

struct DimSweep {
  std::string call;
  /// Neighbours in this list are also made long together.
  std::vector<SweptDim> dims;
  /// The other dims are cut to 2, the longest first, until the product of all is at most this.
  int64_t most = 2'500'000;
};

/// Adds each dim at its shortest, alone and in pairs; at 256 and 1024; past 2^16 and 2^20; and each
/// two neighbours with a product past 2^16. A deep run has them in every dtype, and the deep sweep.
void add_sweep(LargeCaseTable& table, std::initializer_list<std::string> ops,
               const DimSweep& sweep);

/// For a deep run only: calls in which all the dims have random sizes.
void add_deep_sweep(LargeCaseTable& table, std::initializer_list<std::string> ops,
                    const DimSweep& sweep);

}  // namespace opmux::conformance
