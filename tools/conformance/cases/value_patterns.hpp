// Data on which kernels go wrong although they are right on small random numbers.
#pragma once

#include <cstdint>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// What an op does with a row of data. That decides which patterns it gets: for example, only some
/// ops are defined on runs of -inf.
enum class RowUse : std::uint8_t {
  Sums,
  Moments,   ///< takes its mean and variance
  Scores,    ///< takes its softmax
  Compares,  ///< orders its elements, or tests them for 0
};

int64_t pattern_count(RowUse use);

/// A row is the elements along `dims`, which are not negative. The rows get the patterns in turn,
/// starting with number `first`: trends, clusters, a large mean, masked runs, ties and so on.
/// `scale` should be a power of two, so that sums which are exact stay so.
Tensor structured_rows(Samples& s, IntList sizes, IntList dims, RowUse use, int64_t first,
                       double scale = 1);

/// How large the integers of a case are.
struct Magnitude {
  int64_t bits = 0;
  /// Each element has a number of bits of its own, up to `bits`.
  bool is_mixed = false;
  bool has_negatives = true;
  /// None reaches 2^bits, so a fast path that tests its operands for that is taken.
  bool stays_below = false;
};

/// Without the sign.
int64_t value_bits(DType integer);
/// The exponents of the powers of two at which a narrower or a floating type starts to lose digits,
/// and a few between them, at which sums and products do.
Ints critical_bits(DType integer);

/// Most are within 3 of ±2^bits, so that they differ only in the bits that a detour would lose. The
/// others are anywhere between. What the dtype cannot hold wraps around.
Tensor large_integers(Samples& s, IntList sizes, Magnitude magnitude, DType dtype,
                      bool nonzero = false);

/// An odd number beside ±2^bits that the dtype can hold.
int64_t large_odd_integer(Samples& s, Magnitude magnitude, DType dtype);

/// Floats of every exponent within ±`most_bits`, as far as the dtype has them.
Tensor floats_of_every_size(Samples& s, IntList sizes, int64_t most_bits, bool has_negatives);

/// `count` values whose bits count up from `first`. The dtype must have at most 32 bits.
Tensor bit_patterns(DType dtype, int64_t first, int64_t count);

/// A size of any number of digits. Many are multiples of a power of two, or lie beside one.
int64_t any_size_up_to(Samples& s, int64_t most);

enum class IndexOrder : std::uint8_t { Shuffled, Rising, Falling, NearlyConsecutive, Runs, Equal };

/// Indices below `size`, in that order along `dim`. If they are `distinct`, no two in a row are
/// equal, and the order must be neither `Runs` nor `Equal`.
Tensor ordered_indices(Samples& s, IntList sizes, int64_t dim, int64_t size, IndexOrder order,
                       bool distinct);

}  // namespace opmux::conformance
