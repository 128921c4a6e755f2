// Joining tensors along a dim, and taking one apart.
#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rearrange.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "movement/shuffles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using namespace movement;

/// A dense tensor, seen as a matrix each of whose rows is a row of every piece, side by side.
struct Concatenation {
  TensorView whole;
  TensorViews pieces;
  int64_t dim;
  int64_t inner;  ///< the whole's stride along `dim`
  bool joins;     ///< the whole is written; else the pieces are, and they lack `dim`

  int64_t item = item_size(whole.dtype());
  int64_t columns = whole.size(dim) * inner;

  void interleave_rows(int64_t row, int64_t rows) const {
    Planes planes{};
    for (int64_t k = 0; k < columns; ++k) {
      planes[static_cast<size_t>(k)] = TensorView(pieces[k]).address(row);
    }
    byte* const interleaved = whole.address(row * columns);
    if (joins) return interleave(interleaved, planes, columns, rows, item);
    deinterleave(interleaved, planes, columns, rows, item);
  }

  /// Each piece is one column. The last group of columns overlaps the one before it.
  template <class T>
  void transpose_rectangle(int64_t row, int64_t rows, int64_t begin, int64_t end) const {
    const auto transpose = joins ? transpose_planes<T, true> : transpose_planes<T, false>;
    PlaneGroup<T> planes;
    for (int64_t next = begin; next < end; next += std::ssize(planes)) {
      const int64_t first = std::min(next, end - std::ssize(planes));
      for (int64_t k = first; byte*& plane : planes) plane = TensorView(pieces[k++]).address(row);
      transpose(whole.address((row * columns) + first), columns * item, planes, rows);
    }
  }

  void copy_rectangle(int64_t row, int64_t rows, int64_t begin, int64_t end) const {
    if (columns == pieces.size() && item <= 8 && (end - begin) * item >= 16 && rows * item >= 32) {
      return dispatch_size(item, [&]<size_t Size>() HWY_ATTR {
        if constexpr (Size <= 8)
          transpose_rectangle<hwy::UnsignedFromSize<Size>>(row, rows, begin, end);
      });
    }
    const int64_t whole_size = whole.numel() * item;
    int64_t next = 0;
    for (const TensorView piece : pieces) {
      const int64_t width = joins ? piece.size(dim) * inner : inner;
      const int64_t start = std::exchange(next, next + width);
      if (next <= begin) continue;
      if (start >= end) return;
      const int64_t first = std::max(start, begin);
      Block block{whole.address((row * columns) + first),
                  nullptr,
                  rows,
                  std::min(next, end) - first,
                  columns * item,
                  width * item,
                  item,
                  item,
                  item,
                  whole_size};
      byte* const in_piece = piece.address((row * width) + first - start);
      block.from = joins ? in_piece : std::exchange(block.to, in_piece);
      if (!joins) std::swap(block.to_row, block.from_row);
      copy_block(block);
    }
  }

  void copy(const Call& call) const {
    const bool interleaves = columns == pieces.size() && can_interleave(columns, item);
    // Unless they are wide, all the pieces visit a few rows of the whole while those are cached.
    const bool narrow = columns * item < 4 * kCacheLine * pieces.size();
    const bool wide = columns * item >= 16 * kCacheLine * pieces.size();
    const int64_t band = narrow ? 64 : 1;
    const auto copy_tile = [&](const std::array<int64_t, 2>& at, int64_t rows,
                               int64_t width) HWY_ATTR {
      if (interleaves) return interleave_rows(at[0], rows);
      const int64_t chunk = wide ? rows : std::max(band, (16 << 10) / (width * item));
      for (int64_t done = 0; done < rows; done += chunk) {
        copy_rectangle(at[0] + done, std::min(chunk, rows - done), at[1], at[1] + width);
      }
    };
    TiledLoops<2> none;
    for_each_tile<2>(call, none, {whole.numel() / columns, {1, 0}}, {columns, {0, 1}},
                     narrow ? item + 4 : item, band, copy_tile);
  }
};

void cat(const Call& call) {
  const schema::cat args{call};
  const TensorView out = call.output();
  const TensorViews pieces = args.tensors;
  const int64_t dim = args.dim;
  const Dims order = memory_order(out);
  bool alike = is_dense_in(out, order);
  for (const TensorView piece : pieces) {
    alike = alike && piece.dtype() == out.dtype() && is_dense_in(piece, order);
  }
  if (alike) {
    int64_t inner = 1;
    for (int64_t place = order.size() - 1; order[place] != dim; --place) {
      inner *= out.size(order[place]);
    }
    return Concatenation{out, pieces, dim, inner, true}.copy(call);
  }
  int64_t start = 0;
  for (const TensorView piece : pieces) {
    copy_strided(call, piece.sizes(),
                 {out.address(start * out.stride(dim)), out.dtype(), out.strides()},
                 Strided::of(piece));
    start += piece.size(dim);
  }
}

HWY_NOINLINE void unbind_slices(const Call& call) {
  const schema::unbind_copy_int args{call};
  const TensorView self = args.self;
  const TensorViews outs = call.outputs();
  const int64_t dim = args.dim;
  bool contiguous = self.is_contiguous();
  for (const TensorView out : outs) contiguous = contiguous && out.is_contiguous();
  if (contiguous) {
    return Concatenation{self, outs, dim, product(self.sizes().drop(dim + 1)), false}.copy(call);
  }
  Dims strides = self.strides();
  strides.erase(dim);
  for (int64_t i = 0; i < outs.size(); ++i) {
    const TensorView out = outs[i];
    copy_strided(call, out.sizes(), Strided::of(out),
                 {self.address(i * self.stride(dim)), self.dtype(), strides});
  }
}

void unbind_copy(const Call& call) {
  const TensorView self = call.tensor(schema::kSelf);
  if (self.rank() > 1) return unbind_slices(call);
  const TensorViews outs = call.outputs();
  const int64_t item = item_size(self.dtype());
  const int64_t stride = self.stride(0) * item;
  const byte* const from = self.data<byte>();
  dispatch_size(item, [&]<size_t Size>() HWY_ATTR {
    for (int64_t i = 0; i < outs.size(); ++i) std::memcpy(outs[i]->data, from + (i * stride), Size);
  });
}

void register_rearrange(Registry& registry) {
  registry.add("aten::cat", kAllTypes, kTakesStrides | kTakesMixedDTypes, cat);
  registry.add("aten::unbind_copy.int", kAllTypes, kTakesStrides, unbind_copy);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(rearrange)
#endif
