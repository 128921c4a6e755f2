#include "reductions/row_tiles.hpp"

#include <algorithm>

#include "common/workspace.hpp"

namespace opmux::simd {
namespace {

/// Threads share columns in runs of this many, so that they seldom write to one cache line.
constexpr int64_t kColumnUnit = 16;

int64_t grain_of(const Slabs& slabs, int64_t lanes) {
  return grain_for(slabs.size * lanes * slabs.cost / 2);
}

bool needs_no_conversion(const Slabs& slabs, TensorView output) {
  return slabs.input.dtype() == slabs.computed && output.dtype() == slabs.computed;
}

/// Runs `body` on a converted copy of the columns that start at `offset`.
void run_converted(const Call& call, const Slabs& slabs, int64_t offset, Slab slab,
                   std::byte* buffer, SlabBody body) {
  const TensorView output = call.output();
  // A slab that is as wide as the tensor is one run in memory.
  const int64_t runs = slab.count == slabs.inner ? 1 : slabs.size;
  const int64_t length = slabs.size * slab.count / runs;
  const int64_t bytes = length * item_size(slabs.computed);
  for (int64_t i = 0; i < runs; ++i) {
    slabs.convert(call, buffer + (i * bytes), slabs.computed, 1,
                  slabs.input.address(offset + (i * slabs.inner)), slabs.input.dtype(), 1, length);
  }
  body({buffer, buffer, slab.first, slab.count, slab.size, slab.count});
  for (int64_t i = 0; i < runs; ++i) {
    slabs.convert(call, output.address(offset + (i * slabs.inner)), output.dtype(), 1,
                  buffer + (i * bytes), slabs.computed, 1, length);
  }
}

}  // namespace

Slabs slabs_along(const Call& call, int64_t dim, DType computed, int64_t cost, Converter convert) {
  const TensorView input = call.tensor(schema::kSelf);
  if (input.rank() == 0) return {input, 1, 1, 1, computed, cost, convert};
  const IntList sizes = input.sizes();
  const int64_t inner = product(sizes.drop(dim + 1));
  return {input, product(sizes.first(dim)), sizes[dim], inner, computed, cost, convert};
}

void for_slabs_of_rows(const Call& call, const Slabs& slabs, SlabBody body) {
  const TensorView output = call.output();
  const int64_t size = slabs.size;
  call.parallel_for(slabs.outer, grain_of(slabs, 1), [&](int64_t begin, int64_t end) {
    if (needs_no_conversion(slabs, output)) {
      return body({slabs.input.address(begin * size), output.address(begin * size), begin,
                   end - begin, size, size});
    }
    const int64_t row_bytes = size * item_size(slabs.computed);
    const int64_t batch = std::max<int64_t>(8192 / row_bytes, 1);
    Workspace room(call);
    void* buffer = output.dtype() == slabs.computed ? nullptr : room.take(batch * row_bytes);
    for (int64_t first = begin; first < end; first += batch) {
      const int64_t count = std::min(batch, end - first);
      void* y = output.address(first * size);
      void* wide = buffer == nullptr ? y : buffer;
      slabs.convert(call, wide, slabs.computed, 1, slabs.input.address(first * size),
                    slabs.input.dtype(), 1, count * size);
      body({wide, wide, first, count, size, size});
      if (wide != y)
        slabs.convert(call, y, output.dtype(), 1, wide, slabs.computed, 1, count * size);
    }
  });
}

void for_slabs_of_columns(const Call& call, const Slabs& slabs, SlabBody body) {
  const TensorView output = call.output();
  const bool direct = needs_no_conversion(slabs, output);
  const int64_t units = pieces_in(slabs.inner, kColumnUnit);
  // A converted slab should stay in the second-level cache.
  const int64_t fitting = direct ? units : 65536 / (slabs.size * kColumnUnit);
  const int64_t most = std::clamp<int64_t>(fitting, 4, kSlabColumns / kColumnUnit);
  const int64_t grain = grain_of(slabs, std::min(slabs.inner, kColumnUnit));
  call.parallel_for(slabs.outer * units, grain, [&](int64_t begin, int64_t end) {
    const int64_t widest = std::min(slabs.inner, std::min(most, end - begin) * kColumnUnit);
    Workspace room(call);
    std::byte* buffer = room.take(direct ? 0 : slabs.size * widest * item_size(slabs.computed));
    while (begin < end) {
      const int64_t outer = begin / units;
      const int64_t unit = begin % units;
      const int64_t left = std::min(units - unit, end - begin);
      const int64_t taken = pieces_in(left, pieces_in(left, most));
      const int64_t column = unit * kColumnUnit;
      const int64_t offset = (outer * slabs.size * slabs.inner) + column;
      const Slab slab{slabs.input.address(offset),
                      output.address(offset),
                      (outer * slabs.inner) + column,
                      std::min(taken * kColumnUnit, slabs.inner - column),
                      slabs.size,
                      slabs.inner};
      direct ? body(slab) : run_converted(call, slabs, offset, slab, buffer, body);
      begin += taken;
    }
  });
}

}  // namespace opmux::simd
