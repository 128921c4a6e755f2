// Products with a packed quantised weight, panel by panel, and how threads share them.
#if defined(OPMUX_SIMD_QUANTIZED_LINEAR) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_LINEAR
#undef OPMUX_SIMD_QUANTIZED_LINEAR
#else
#define OPMUX_SIMD_QUANTIZED_LINEAR
#endif

#include <algorithm>
#include <array>

#include "common/workspace.hpp"
#include "quantized/float_tiles-inl.hpp"
#include "quantized/integer_tiles-inl.hpp"
#include "quantized/linear_epilogue-inl.hpp"
#include "quantized/unpacked_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline quantized {

struct QuantizedProduct {
  int64_t rows;
  Matrix input;
  const PackedQuantizedWeight& weight;
  LinearEpilogue epilogue;
};

/// How many rows' totals are gathered for the epilogue.
inline constexpr int64_t kBlockRows = 24;
using BlockTotals = std::array<float, size_t{(kBlockRows + kIntegerTileRows) * kPanelColumns}>;

/// For one row, the totals of neighbouring panels are one run, which is finished as a whole. No
/// weights are fetched during an epilogue, and one for each panel would leave the memory idle.
template <class Tiler>
void multiply_one_row(const Call& call, const QuantizedProduct& p, const Tiler& add_tile,
                      int64_t begin, int64_t end, float* totals) {
  static_assert(kWidestBlock <= std::tuple_size_v<BlockTotals>);
  const int64_t stop = std::min(end * kPanelColumns, p.weight.shape().columns);
  for (int64_t column = begin * kPanelColumns; column < stop; column += kWidestBlock) {
    const int64_t width = std::min(kWidestBlock, stop - column);
    std::fill_n(totals, round_up(width, kPanelColumns), 0);
    for (int64_t done = 0; done < width; done += kPanelColumns)
      add_tile(p.weight.panel((column + done) / kPanelColumns), 0, 0, 1, totals + done);
    p.epilogue.finish(call, totals, kWidestBlock, 0, 1, column, width);
  }
}

/// Runs tiles over all rows of all panels, and finishes their totals. Each thread gets neighbouring
/// panels, which are a few long runs of memory. `make_tiler(scratch)` returns a thread's function,
/// which takes a panel, its first row, the next row, its end and the totals. That adds the products
/// of some rows, and returns their count.
template <class MakeTiler>
void for_each_tile(const Call& call, const QuantizedProduct& p, const MakeTiler& make_tiler) {
  // In multiply-adds. The further rows stand for reading the weights.
  constexpr int64_t kWorthAThread = 256 << 10;
  const WeightShape& shape = p.weight.shape();
  const int64_t blocks = ceil_div(p.rows, kBlockRows);
  const int64_t cost = (std::min(p.rows, kBlockRows) + 8) * shape.depth() * kPanelColumns;
  const auto run_blocks = [&](int64_t begin, int64_t end) HWY_ATTR {
    ThreadScratch scratch(call);
    const auto add_tile = make_tiler(scratch);
    HWY_ALIGN BlockTotals totals;
    if (p.rows == 1) return multiply_one_row(call, p, add_tile, begin, end, totals.data());
    for (int64_t index = begin / blocks; index * blocks < end; ++index) {
      const Panel panel = p.weight.panel(index);
      const int64_t column = index * kPanelColumns;
      const int64_t first = std::max<int64_t>(begin - (index * blocks), 0) * kBlockRows;
      const int64_t stop = std::min((end - (index * blocks)) * kBlockRows, p.rows);
      for (int64_t row = first; row < stop;) {
        std::fill_n(totals.data(),
                    std::min(stop - row, kBlockRows + kIntegerTileRows) * kPanelColumns, 0);
        int64_t height = 0;
        while (height < kBlockRows && row + height < stop)
          height += add_tile(panel, first, row + height, stop,
                             &totals[static_cast<size_t>(height * kPanelColumns)]);
        p.epilogue.finish(call, totals.data(), kPanelColumns, row, height, column,
                          std::min(kPanelColumns, shape.columns - column));
        row += height;
      }
    }
  };
  call.parallel_for(shape.panels() * blocks, ceil_div(kWorthAThread, cost), run_blocks);
}

/// Moves the groups of a row of inputs apart, so that they are padded as the weights' are.
template <class T>
void pad_groups(const WeightShape& shape, T* row) {
  const int64_t padded = shape.padded_group();
  if (padded == shape.group_size) return;
  for (int64_t group = shape.groups - 1; group >= 0; --group) {
    std::memmove(row + (group * padded), row + (group * shape.group_size),
                 static_cast<size_t>(shape.group_size) * sizeof(T));
    std::fill(row + (group * padded) + shape.group_size, row + ((group + 1) * padded), T{0});
  }
}

inline void stage_integer_row(const Call& call, const Matrix& input, const WeightShape& shape,
                              InputByte* row) {
  const hn::ScalableTag<InputByte> d;
  const InputByte* from = input.as<InputByte>();
  if (input.column_stride != 1) {
    call.convert(row, input.dtype, 1, from, input.dtype, input.column_stride, shape.depth());
    from = row;
  }
  const auto flip = hn::Set(d, static_cast<InputByte>(input_shift(input.dtype)));
  for_each_span(d, shape.depth(),
                [&](auto span) HWY_ATTR { span.store(hn::Xor(span.load(d, from), flip), d, row); });
  pad_groups(shape, row);
}

inline void sum_groups(const InputByte* row, std::int32_t zero_point, const WeightShape shape,
                       std::int32_t* sums) {
  const hn::FixedTag<InputByte, kStep> d;
  for (int64_t group = 0; group < shape.groups; ++group) {
    auto sum = hn::SumsOf8(hn::Zero(d));
    for (const InputByte* end = row + shape.padded_group(); row != end; row += kStep)
      sum = hn::Add(sum, hn::SumsOf8(hn::LoadU(d, row)));
    sums[group] = static_cast<std::int32_t>(static_cast<int64_t>(hn::GetLane(sum)) -
                                            (shape.group_size * zero_point));
  }
}

/// `zero_points` is an int32 row, or has no data.
inline IntegerRows stage_integer_rows(const Call& call, const QuantizedProduct& p,
                                      const Matrix& zero_points, Workspace& workspace) {
  const WeightShape& shape = p.weight.shape();
  // An odd number of lines keeps a tile's rows in different sets of the cache.
  const int64_t pitch = (ceil_div(shape.padded_depth(), kCacheLine) | 1) * kCacheLine;
  const int64_t summed = p.weight.has_int4() || p.weight.has_zero_points() ? shape.groups : 0;
  auto* const shifted = workspace.take<std::int32_t>(p.rows);
  auto* const sums = workspace.take<std::int32_t>(p.rows * summed);
  auto* const bytes = workspace.take<InputByte>(p.rows * pitch);
  call.parallel_for(p.rows, grain_for(pitch), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      shifted[row] = input_shift(p.input.dtype);
      if (zero_points.data != nullptr) shifted[row] += *zero_points.from(0, row).as<std::int32_t>();
      stage_integer_row(call, p.input.from(row, 0), shape, bytes + (row * pitch));
      if (summed > 0) sum_groups(bytes + (row * pitch), shifted[row], shape, sums + (row * summed));
    }
  });
  return {bytes, pitch, shifted, sums, summed};
}

inline void multiply_integers(const Call& call, const QuantizedProduct& p,
                              const Matrix& zero_points) {
  Workspace workspace(call);
  const IntegerRows inputs = stage_integer_rows(call, p, zero_points, workspace);
  const WeightShape& shape = p.weight.shape();
  const bool unpacks = suits_unpacking(p.weight, inputs, p.rows);
  const int64_t runs_bytes =
      unpacks ? shape.depth() / (kRunSteps * kStep) * int64_t{sizeof(UnpackedRun)} : 0;
  for_each_tile(call, p, [&](ThreadScratch& scratch) HWY_ATTR {
    auto* const memory = scratch.reserve<std::byte>(
        runs_bytes + (shape.groups * kPanelColumns * int64_t{sizeof(std::int32_t)}));
    auto* const runs = unpacks ? reinterpret_cast<UnpackedRun*>(memory) : nullptr;
    auto* const weight_sums = reinterpret_cast<std::int32_t*>(memory + runs_bytes);
    return [&inputs, runs, weight_sums](const Panel& panel, int64_t first, int64_t row, int64_t end,
                                        float* totals) HWY_ATTR {
      // The last few rows get a summing tile, which needs nothing from the tiles before it.
      static_assert(HWY_TARGET != HWY_AVX2 || kUnpackedTileRows == kSummingTileRows + 1);
      if (HWY_TARGET == HWY_AVX2 && runs != nullptr && panel.encoding == Encoding::Int4 &&
          panel.scales != nullptr && end - row >= int64_t{kUnpackedTileRows}) {
        if (row == first) unpack_panel(panel, runs);
        multiply_unpacked_tile(panel, runs, inputs.from(row), totals);
        return int64_t{kUnpackedTileRows};
      }
      const int64_t height = row > first && end - row >= kIntegerTileRows
                                 ? kIntegerTileRows
                                 : std::min(end - row, kSummingTileRows);
      integer_tile(panel, height)(
          panel, {inputs.from(row), weight_sums, fetch_distance(panel, row == first), totals});
      return height;
    };
  });
}

/// Whether a sum of these inputs times unscaled weights, which are at most 2^31, could overflow.
inline bool has_huge_values(const Matrix& input, int64_t rows, int64_t depth) {
  const hn::ScalableTag<float> d;
  const auto limit = hn::Set(d, 0x1p96F / static_cast<float>(depth));
  auto is_huge = hn::FirstN(d, 0);
  for (int64_t row = 0; row < rows; ++row) {
    const float* const values = input.from(row, 0).as<float>();
    for_each_span(d, depth, [&](auto span) HWY_ATTR {
      is_huge = hn::Or(is_huge, hn::Gt(hn::Abs(span.load(d, values)), limit));
    });
  }
  return !hn::AllFalse(d, is_huge);
}

/// For a few rows, which decode the weights as they read them, and scale the sums. It does nothing,
/// and returns false, if those could overflow before they are scaled.
inline bool multiply_few_float_rows(const Call& call, const QuantizedProduct& p) {
  const WeightShape& shape = p.weight.shape();
  Workspace workspace(call);
  Matrix input = p.input;
  if (input.dtype != DType::Float32 || input.column_stride != 1 || shape.group_size % kStep != 0) {
    input = {workspace.take<float>(p.rows * shape.padded_depth()), DType::Float32,
             shape.padded_depth(), 1};
    for (int64_t row = 0; row < p.rows; ++row) {
      auto* const staged = input.from(row, 0).as<float>();
      convert(call, staged, DType::Float32, 1, p.input.from(row, 0).data, p.input.dtype,
              p.input.column_stride, shape.depth());
      pad_groups(shape, staged);
    }
  }
  if (has_huge_values(input, p.rows, shape.padded_depth())) return false;
  for_each_tile(call, p, [&](ThreadScratch&) HWY_ATTR {
    return [&input](const Panel& panel, int64_t first, int64_t row, int64_t end, float* totals)
               HWY_ATTR {
                 const int64_t height =
                     end - row >= kFloatTileRows ? kFloatTileRows : std::min<int64_t>(end - row, 2);
                 float_tile(panel, height)(panel, input.from(row, 0).as<float>(), input.row_stride,
                                           fetch_distance(panel, row == first), totals);
                 return height;
               };
  });
  return true;
}

/// Many rows go through the float products, which dequantise a block of weights at a time.
inline void multiply_many_float_rows(const Call& call, const QuantizedProduct& p) {
  const WeightShape& shape = p.weight.shape();
  const LinearEpilogue& epilogue = p.epilogue;
  Product product{.rows = p.rows,
                  .depth = shape.depth(),
                  .columns = shape.columns,
                  .a = p.input,
                  .gather = dequantize_block,
                  .gather_state = &p.weight};
  if (!kBytes.contains(epilogue.out.dtype) && !epilogue.has_8_bit_residual()) {
    product.out = epilogue.out;
    product.added = {const_cast<float*>(epilogue.bias), DType::Float32, 0,
                     epilogue.bias != nullptr ? 1 : 0};
    product.fusion = epilogue.fusion;
    return multiply_batch(call, product);
  }
  product.out = {call.scratch<float>(p.rows * shape.columns), DType::Float32, shape.columns, 1};
  multiply_batch(call, product);
  call.parallel_for(p.rows, grain_for(shape.columns), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; row += kBlockRows) {
      for (int64_t column = 0; column < shape.columns; column += kPanelColumns) {
        epilogue.finish(call, product.out.from(row, column).as<float>(), shape.columns, row,
                        std::min(kBlockRows, end - row), column,
                        std::min(kPanelColumns, shape.columns - column));
      }
    }
  });
}

inline void multiply_floats(const Call& call, const QuantizedProduct& p) {
  // Each tile decodes the weights again, which costs more the fewer rows it has.
  constexpr int64_t kFewRows = kFloatTileRows == 4 ? 32 : 6;
  if (p.rows > kFewRows || !multiply_few_float_rows(call, p)) multiply_many_float_rows(call, p);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif
