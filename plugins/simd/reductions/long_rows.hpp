// Shares each row among the threads, for an op such as softmax whose rows are too few to go round.
// The op makes passes over pieces of the rows, and combines what the pieces gave between the
// passes. This is compiled once for all instruction sets.
#pragma once

#include "reductions/row_tiles.hpp"

namespace opmux::simd {

/// Whether sharing out whole rows would leave a quarter of the threads' time unused, or more.
inline bool are_too_few_rows(const Call& call, int64_t rows) {
  return call.threads() > 1 && 4 * rows <= 3 * round_up(rows, call.threads());
}

/// Contiguous rows, in pieces whose size does not depend on the number of threads.
///
/// A pass hands its body each piece as a RowTile of one row, whose `first` is the piece's number.
/// Pieces are numbered through all rows, and a piece goes to the same thread in every pass.
class LongRows {
 public:
  /// Whether this is faster than `for_contiguous_rows`.
  static bool pay_off(const Call& call, const RowLayout& layout);

  LongRows(const Call& call, const RowLayout& layout);

  int64_t pieces() const { return layout_.outer * pieces_per_row_; }
  int64_t pieces_per_row() const { return pieces_per_row_; }
  int64_t row_of(int64_t piece) const { return piece / pieces_per_row_; }
  /// Where the piece starts in its row.
  int64_t start_of(int64_t piece) const { return piece % pieces_per_row_ * piece_size_; }
  int64_t size_of(int64_t piece) const;

  /// It converts the input, if need be.
  void first_pass(RowTileFunction body) const { pass(body, true, false); }
  void middle_pass(RowTileFunction body) const { pass(body, false, false); }
  /// It converts the output, if need be.
  void last_pass(RowTileFunction body) const { pass(body, false, true); }

 private:
  void pass(RowTileFunction body, bool is_first, bool is_last) const;

  const Call& call_;
  RowLayout layout_;
  int64_t piece_size_;
  int64_t pieces_per_row_;
  /// The output in the type that the op computes in, and the input too if that needs converting.
  std::byte* computed_;
};

}  // namespace opmux::simd
