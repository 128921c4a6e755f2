#include "reductions/row_tiles.hpp"

#include <algorithm>

#include "common/workspace.hpp"

namespace opmux::simd {
namespace {

/// Threads share columns in runs of this many, so that they seldom write to one cache line.
constexpr int64_t kColumnUnit = 16;

int64_t grain_of(const RowLayout& layout, int64_t rows) {
  return grain_for(layout.size * rows * layout.cost / 2);
}

bool needs_no_conversion(const RowLayout& layout, TensorView output) {
  return layout.input.dtype() == layout.computed && output.dtype() == layout.computed;
}

/// Runs `body` on a converted copy of the columns that start at `offset`.
void run_converted(const Call& call, const RowLayout& layout, int64_t offset, RowTile tile,
                   std::byte* buffer, RowTileFunction body) {
  const TensorView output = call.output();
  // A tile that is as wide as the tensor is one run in memory.
  const int64_t runs = tile.count == layout.inner ? 1 : layout.size;
  const int64_t length = layout.size * tile.count / runs;
  const int64_t bytes = length * item_size(layout.computed);
  for (int64_t i = 0; i < runs; ++i) {
    layout.convert(call, buffer + (i * bytes), layout.computed, 1,
                   layout.input.address(offset + (i * layout.inner)), layout.input.dtype(), 1,
                   length);
  }
  body({buffer, buffer, tile.first, tile.count, tile.size, tile.count});
  for (int64_t i = 0; i < runs; ++i) {
    layout.convert(call, output.address(offset + (i * layout.inner)), output.dtype(), 1,
                   buffer + (i * bytes), layout.computed, 1, length);
  }
}

}  // namespace

RowLayout row_layout_along(const Call& call, int64_t dim, DType computed, int64_t cost,
                           Converter convert) {
  const TensorView input = call.tensor(schema::kSelf);
  if (input.rank() == 0) return {input, 1, 1, 1, computed, cost, convert};
  const IntList sizes = input.sizes();
  const int64_t inner = product(sizes.drop(dim + 1));
  return {input, product(sizes.first(dim)), sizes[dim], inner, computed, cost, convert};
}

void for_contiguous_rows(const Call& call, const RowLayout& layout, RowTileFunction body) {
  const TensorView output = call.output();
  const int64_t size = layout.size;
  call.parallel_for(layout.outer, grain_of(layout, 1), [&](int64_t begin, int64_t end) {
    if (needs_no_conversion(layout, output)) {
      return body({layout.input.address(begin * size), output.address(begin * size), begin,
                   end - begin, size, size});
    }
    const int64_t row_bytes = size * item_size(layout.computed);
    const int64_t batch = std::max<int64_t>(8192 / row_bytes, 1);
    Workspace workspace(call);
    void* buffer = output.dtype() == layout.computed ? nullptr : workspace.take(batch * row_bytes);
    for (int64_t first = begin; first < end; first += batch) {
      const int64_t count = std::min(batch, end - first);
      void* y = output.address(first * size);
      void* wide = buffer == nullptr ? y : buffer;
      layout.convert(call, wide, layout.computed, 1, layout.input.address(first * size),
                     layout.input.dtype(), 1, count * size);
      body({wide, wide, first, count, size, size});
      if (wide != y)
        layout.convert(call, y, output.dtype(), 1, wide, layout.computed, 1, count * size);
    }
  });
}

void for_strided_rows(const Call& call, const RowLayout& layout, RowTileFunction body) {
  const TensorView output = call.output();
  const bool direct = needs_no_conversion(layout, output);
  const int64_t units = ceil_div(layout.inner, kColumnUnit);
  // A converted tile should stay in the second-level cache.
  const int64_t fitting = direct ? units : 65536 / (layout.size * kColumnUnit);
  const int64_t most = std::clamp<int64_t>(fitting, 4, kMaxStridedRows / kColumnUnit);
  const int64_t grain = grain_of(layout, std::min(layout.inner, kColumnUnit));
  call.parallel_for(layout.outer * units, grain, [&](int64_t begin, int64_t end) {
    const int64_t widest = std::min(layout.inner, std::min(most, end - begin) * kColumnUnit);
    Workspace workspace(call);
    std::byte* buffer =
        workspace.take(direct ? 0 : layout.size * widest * item_size(layout.computed));
    while (begin < end) {
      const int64_t outer = begin / units;
      const int64_t unit = begin % units;
      const int64_t left = std::min(units - unit, end - begin);
      const int64_t taken = ceil_div(left, ceil_div(left, most));
      const int64_t column = unit * kColumnUnit;
      const int64_t offset = (outer * layout.size * layout.inner) + column;
      const RowTile tile{layout.input.address(offset),
                         output.address(offset),
                         (outer * layout.inner) + column,
                         std::min(taken * kColumnUnit, layout.inner - column),
                         layout.size,
                         layout.inner};
      direct ? body(tile) : run_converted(call, layout, offset, tile, buffer, body);
      begin += taken;
    }
  });
}

}  // namespace opmux::simd
