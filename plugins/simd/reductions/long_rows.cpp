#include "reductions/long_rows.hpp"

#include <algorithm>

#include "reductions/reducer.hpp"

namespace opmux::simd {

bool LongRows::pay_off(const Call& call, const RowLayout& layout) {
  // Each pass has to reach the threads and wait for them.
  constexpr int64_t kLeastWork = 5 * kWorkPerThread;
  return layout.size * layout.cost >= kLeastWork && are_too_few_rows(call, layout.outer);
}

LongRows::LongRows(const Call& call, const RowLayout& layout)
    : call_(call),
      layout_(layout),
      piece_size_(kPieceBytes / item_size(layout.computed)),
      pieces_per_row_(ceil_div(layout.size, piece_size_)),
      computed_(
          call.output().dtype() == layout.computed
              ? call.output().data<std::byte>()
              : call.scratch<std::byte>(layout.outer * layout.size * item_size(layout.computed))) {}

int64_t LongRows::size_of(int64_t piece) const {
  return std::min(piece_size_, layout_.size - start_of(piece));
}

void LongRows::pass(RowTileFunction body, bool is_first, bool is_last) const {
  const TensorView input = layout_.input;
  const TensorView output = call_.output();
  const DType dtype = layout_.computed;
  const int64_t grain = grain_for(piece_size_ * layout_.cost / 2);
  call_.parallel_for(pieces(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t at = (row_of(piece) * layout_.size) + start_of(piece);
      const int64_t size = size_of(piece);
      void* const y = computed_ + (at * item_size(dtype));
      const void* const x = input.dtype() == dtype ? input.address(at) : y;
      if (is_first && input.dtype() != dtype)
        layout_.convert(call_, y, dtype, 1, input.address(at), input.dtype(), 1, size);
      body({x, y, piece, 1, size, size});
      if (is_last && output.dtype() != dtype)
        layout_.convert(call_, output.address(at), output.dtype(), 1, y, dtype, 1, size);
    }
  });
}

}  // namespace opmux::simd
