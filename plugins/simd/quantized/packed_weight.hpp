// A quantised linear layer's weight, in the order in which its products read it.
//
// The output's columns are cut into panels. A panel is a sequence of rows of 32-bit words, with one
// word for each column. A word holds four consecutive 8-bit weights, or eight 4-bit ones: the first
// four in the low halves of its bytes, and the others in the high halves. Each group of weights is
// padded with zero bits to a whole number of steps.
//
// The panels' rows follow each other, but lie in memory as StripedRows describes.
#pragma once

#include <array>
#include <memory>

#include "products/product.hpp"

namespace opmux::simd::inline quantized {

/// How many weights of a column the inner loops take at once.
inline constexpr int64_t kStep = 8;

enum class Encoding : std::uint8_t { Int8, Int4, Float8 };

/// What a 4-bit weight is stored as, less its value.
inline constexpr std::int32_t kInt4Offset = 8;

/// How many rows of words a step has.
constexpr int64_t rows_in_step(Encoding encoding) { return encoding == Encoding::Int4 ? 1 : 2; }

struct WeightShape {
  int64_t columns = 0;  ///< of the output
  int64_t groups = 0;
  int64_t group_size = 0;
  int64_t panel_width = 0;

  int64_t depth() const { return groups * group_size; }
  int64_t padded_group() const { return round_up(group_size, kStep); }
  int64_t padded_depth() const { return groups * padded_group(); }
  int64_t panels() const { return ceil_div(columns, panel_width); }
};

/// Where a sequence of rows of words lies. Stripes of a few rows are dealt in turn to several
/// regions of memory, so reading the rows in order reads that many streams at once. A core gets up
/// to half as much again from memory that way as from one stream.
struct StripedRows {
  static constexpr int64_t kStripeRows = 4;
  static constexpr int64_t kStreams = 4;

  /// Room for `rows` rows is room for this many.
  static constexpr int64_t padded(int64_t rows) { return round_up(rows, kStreams * kStripeRows); }

  /// In words from the start, for rows of `width` words.
  int64_t offset_of(int64_t row, int64_t width) const {
    // Without a sign, these divisions are shifts.
    const auto stripe = static_cast<size_t>(row) / kStripeRows;
    const size_t in_stream =
        (stripe / kStreams * kStripeRows) + (static_cast<size_t>(row) % kStripeRows);
    return (static_cast<int64_t>(stripe % kStreams) * stream_words) +
           (static_cast<int64_t>(in_stream) * width);
  }

  int64_t stream_words = 0;
};

/// Scales and zero points have a row for each group, as wide as the panel.
struct Panel {
  const std::uint32_t* words = nullptr;  ///< of this panel and its neighbours
  StripedRows layout{};
  int64_t first_row = 0;
  Encoding encoding = Encoding::Int8;
  DType weight_dtype = DType::Int8;
  const std::byte* scales = nullptr;  ///< or none
  DType scale_dtype = DType::Float32;
  const std::int8_t* zero_points = nullptr;  ///< none if all are 0
  int64_t groups = 0;
  int64_t group_steps = 0;
};

/// Each part is packed once if its tensor is constant, and else on every call.
class PackedQuantizedWeight {
 public:
  /// `matrix` shows the call's argument `index` with one row for each column of the output.
  PackedQuantizedWeight(const Call& call, int64_t index, const Matrix& matrix,
                        const WeightShape& shape);

  /// These arguments are [columns or 1, groups].
  void pack_scales(const Call& call, int64_t index);
  void pack_zero_points(const Call& call, int64_t index);

  const WeightShape& shape() const { return shape_; }
  Panel panel(int64_t index) const;

  bool has_int4() const { return has_int4_; }
  bool has_zero_points() const { return zero_points_ != nullptr; }
  /// The kernels do not decode float8's infinities and NaNs.
  bool is_finite() const { return is_finite_; }

 private:
  struct Slab;
  static constexpr int64_t kMostSlabs = 16;

  WeightShape shape_;
  DType dtype_;
  int64_t slab_panels_;
  std::array<std::shared_ptr<const Slab>, kMostSlabs> slabs_;
  std::shared_ptr<const std::byte> scales_;
  DType scale_dtype_ = DType::Float32;
  std::shared_ptr<const std::int8_t> zero_points_;
  bool has_int4_ = false;
  bool is_finite_ = true;
};

}  // namespace opmux::simd::inline quantized
