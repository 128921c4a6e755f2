// Padding, in one pass over the output.
#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/padding.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "movement/movement-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using namespace movement;

enum class PadMode : std::uint8_t { Constant, Reflected, Replicated };

struct PaddedDim {
  int64_t from;    ///< the input's size
  int64_t to;      ///< the output's
  int64_t before;  ///< negative to crop
  int64_t stride;  ///< the input's, in bytes

  bool is_padded() const { return before != 0 || to != from; }

  /// The input's index for one of the output's, or -1 for the constant.
  HWY_INLINE int64_t source(int64_t index, PadMode mode) const {
    index -= before;
    if (index >= 0 && index < from) return index;
    if (mode == PadMode::Constant) return -1;
    if (mode == PadMode::Replicated) return index < 0 ? 0 : from - 1;
    return index < 0 ? -index : (2 * (from - 1)) - index;
  }
};

/// The output as rows along its innermost padded dim. What lies inside that is one pixel.
class Padder {
 public:
  Padder(const Call& call, IntList pads, IntList order, PadMode mode, const Pattern& constant)
      : mode_(mode), constant_(constant), pixel_(item_size(call.dtype())) {
    const TensorView self = call.tensor(schema::kSelf);
    int64_t stride = pixel_;
    for (int64_t place = order.size(); place-- > 0; stride *= self.size(order[place])) {
      const int64_t dim = order[place];
      const int64_t size = self.size(dim);
      const int64_t pair = 2 * (self.rank() - 1 - dim);
      // Only replication can crop more than this, where that changes nothing and could overflow.
      const int64_t before = pair < pads.size() ? std::max(pads[pair], -2 * size) : 0;
      add_outer({size, call.output().size(dim), before, stride});
    }
    if (count_ == 0) dims_[count_++] = {1, 1, 0, pixel_};
    if (count_ == 1) dims_[count_++] = {1, 1, 0, 0};
  }

  int64_t row_pixels() const { return dims_[0].to; }
  int64_t pixel_size() const { return pixel_; }

  /// Writes the pixels [left, right) of `rows` rows from `first` on.
  void pad(byte* out, const byte* input, int64_t first, int64_t rows, int64_t left,
           int64_t right) const {
    const PaddedDim row_dim = dims_[1];
    const int64_t pitch = row_pixels() * pixel_;
    const int64_t inside = std::clamp(dims_[0].before, left, right);
    const int64_t outside = std::clamp(dims_[0].before + dims_[0].from, left, right);
    for (const int64_t end = first + rows; first < end;) {
      const int64_t plane = plane_offset(first / row_dim.to);
      int64_t y = first % row_dim.to;
      if (mode_ == PadMode::Constant && pitch <= 4 * kCacheLine && right - left == row_pixels()) {
        const int64_t count = std::min({row_dim.to - y, end - first, int64_t{64}});
        pad_short_rows(out + (first * pitch), input, plane, y, count);
        first += count;
        continue;
      }
      for (; y < row_dim.to && first < end; ++y, ++first) {
        byte* const to = out + (first * pitch);
        const int64_t source = row_dim.source(y, mode_);
        if (plane < 0 || source < 0) {
          constant_.fill(to + (left * pixel_), (right - left) * pixel_);
          continue;
        }
        const byte* const from = input + plane + (source * row_dim.stride);
        write_margin(to, from, left, inside);
        if (inside < outside) {
          copy_bytes(to + (inside * pixel_), from + ((inside - dims_[0].before) * pixel_),
                     (outside - inside) * pixel_);
        }
        write_margin(to, from, outside, right);
      }
    }
  }

 private:
  void add_outer(const PaddedDim& dim) {
    if (!dim.is_padded() && count_ == 0) {
      pixel_ *= dim.from;
    } else if (!dim.is_padded() && !dims_[count_ - 1].is_padded()) {
      dims_[count_ - 1].from *= dim.from;
      dims_[count_ - 1].to *= dim.from;
    } else {
      dims_[count_++] = dim;
    }
  }

  /// Where the input of a plane of rows starts, or -1 if it is all constant.
  int64_t plane_offset(int64_t plane) const {
    int64_t offset = 0;
    for (size_t place = 2; place < count_; plane /= dims_[place++].to) {
      const int64_t source = dims_[place].source(plane % dims_[place].to, mode_);
      if (source < 0) return -1;
      offset += source * dims_[place].stride;
    }
    return offset;
  }

  /// Here one long fill, most of which is overwritten, costs less than two short ones a row.
  void pad_short_rows(byte* to, const byte* input, int64_t plane, int64_t y, int64_t count) const {
    const PaddedDim& column_dim = dims_[0];
    const PaddedDim& row_dim = dims_[1];
    const int64_t pitch = column_dim.to * pixel_;
    constant_.fill(to, count * pitch);
    const int64_t left = std::max<int64_t>(column_dim.before, 0);
    const int64_t top = std::max(row_dim.before, y);
    const int64_t columns = std::min(column_dim.before + column_dim.from, column_dim.to) - left;
    const int64_t rows = std::min(row_dim.before + row_dim.from, y + count) - top;
    if (plane < 0 || columns <= 0 || rows <= 0) return;
    copy_block({to + ((top - y) * pitch) + (left * pixel_),
                input + plane + ((top - row_dim.before) * row_dim.stride) +
                    ((left - column_dim.before) * pixel_),
                rows, columns * pixel_, pitch, row_dim.stride, 1, 1, 1});
  }

  HWY_INLINE void write_margin(byte* to, const byte* from, int64_t begin, int64_t end) const {
    if (mode_ == PadMode::Constant) {
      return constant_.fill(to + (begin * pixel_), (end - begin) * pixel_);
    }
    for (int64_t x = begin; x < end; ++x) {
      copy_bytes(to + (x * pixel_), from + (dims_[0].source(x, mode_) * pixel_), pixel_);
    }
  }

  PadMode mode_;
  Pattern constant_;
  int64_t pixel_;
  size_t count_ = 0;
  std::array<PaddedDim, kMaxRank> dims_;  ///< the innermost first
};

void pad(const Call& call, IntList pads, PadMode mode, const Scalar& value) {
  const TensorView out = call.output();
  const int64_t item = item_size(out.dtype());
  const Dims order = memory_order(out);
  const DenseOperands operands(call, order);
  const Pattern constant(element_of(call, value, out.dtype()).data(), item);
  const Padder padder(call, pads, order, mode, constant);
  const int64_t rows = out.numel() * item / (padder.row_pixels() * padder.pixel_size());
  TiledLoops<2> none;
  for_each_tile<2>(
      call, none, {rows, {1, 0}}, {padder.row_pixels(), {0, 1}}, padder.pixel_size(), 1,
      [&](const std::array<int64_t, 2>& at, int64_t height, int64_t width) HWY_ATTR {
        padder.pad(operands.output(), operands.input(), at[0], height, at[1], at[1] + width);
      });
  operands.write_back();
}

void constant_pad(const Call& call) {
  const schema::constant_pad_nd args{call};
  pad(call, args.pad, PadMode::Constant, args.value);
}

void reflection_pad(const Call& call) {
  const schema::reflection_pad1d args{call};
  pad(call, args.padding, PadMode::Reflected, 0);
}

void replication_pad(const Call& call) {
  const schema::replication_pad1d args{call};
  pad(call, args.padding, PadMode::Replicated, 0);
}

void register_padding(Registry& registry) {
  registry.add("aten::constant_pad_nd", kAllTypes, kTakesStrides, constant_pad);
  for (const char* op :
       {"aten::reflection_pad1d", "aten::reflection_pad2d", "aten::reflection_pad3d"}) {
    registry.add(op, kAllTypes - kBool, kTakesStrides, reflection_pad);
  }
  for (const char* op :
       {"aten::replication_pad1d", "aten::replication_pad2d", "aten::replication_pad3d"}) {
    registry.add(op, kAllTypes - kBool, kTakesStrides, replication_pad);
  }
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(padding)
#endif
