// Where the rows of a reduction lie in memory, and how thread groups share them. A row is all the
// elements that reduce to one result.
#pragma once

#include <optional>

#include "staged_tensor.hpp"
#include "thread_groups/thread_group.hpp"
#include "thread_groups/vec4.hpp"

namespace opmux::cuda::thread_groups {

/// A dim, with its strides in the input and in the contiguous results.
struct ReductionDim {
  int64_t size = 1;
  int64_t stride = 0;
  int64_t result_stride = 0;
};

/// The kept dims select a row, and the one with the shortest stride is first. A row is `runs.size`
/// runs of `run.size` evenly spaced elements. Dims are merged where they can be.
struct ReductionLayout {
  static constexpr int kMaxKept = 4;

  std::array<ReductionDim, kMaxKept> kept;
  int kept_rank;
  ReductionDim run;   ///< the innermost reduced dim
  ReductionDim runs;  ///< the outer reduced dim, which has size 1 if there is none
  int64_t rows;

  /// Whether neighbours in memory are in different rows.
  bool reduces_outer_dim() const {
    return kept[0].size > 1 && (run.size <= 1 || kept[0].stride < run.stride);
  }
};

/// Some of a tensor's dims, with the shortest stride first.
class SortedDims {
 public:
  void add(ReductionDim dim) {
    if (dim.size == 1) return;
    int index = count_++;
    for (; index > 0 && dims_[index - 1].stride > dim.stride; --index)
      dims_[index] = dims_[index - 1];
    dims_[index] = dim;
  }

  /// Joins the dims that continue one another, and returns how many are left.
  int merge() {
    int last = 0;
    for (int next = 1; next < count_; ++next) {
      ReductionDim& inner = dims_[last];
      const ReductionDim outer = dims_[next];
      if (outer.stride == inner.stride * inner.size &&
          outer.result_stride == inner.result_stride * inner.size) {
        inner.size *= outer.size;
      } else {
        dims_[++last] = outer;
      }
    }
    return count_ = std::min(count_, last + 1);
  }

  ReductionDim operator[](int index) const {
    return index < count_ ? dims_[index] : ReductionDim();
  }

 private:
  std::array<ReductionDim, kMaxRank> dims_;
  int count_ = 0;
};

inline std::optional<ReductionLayout> layout_without_copy(TensorView input, IntList dims) {
  SortedDims kept;
  SortedDims reduced;
  int64_t rows = 1;
  for (int64_t dim = input.rank(); dim-- > 0;) {
    if (dims.contains(dim)) {
      reduced.add({input.size(dim), input.stride(dim), 0});
    } else {
      kept.add({input.size(dim), input.stride(dim), rows});
      rows *= input.size(dim);
    }
  }
  if (input.numel() == 0)
    return ReductionLayout{{ReductionDim{rows, 0, 1}}, 1, {0, 0, 0}, {}, rows};
  const int kept_rank = kept.merge();
  if (kept_rank > ReductionLayout::kMaxKept || reduced.merge() > 2) return std::nullopt;
  return ReductionLayout{
      {kept[0], kept[1], kept[2], kept[3]}, kept_rank, reduced[0], reduced[1], rows};
}

/// If the input has too many dims for a layout, this copies it, and points `input` at the copy.
inline ReductionLayout reduction_layout(const Call& call, const Queue& queue, TensorView& input,
                                        IntList dims, std::optional<StagedTensor>& copy) {
  std::optional<ReductionLayout> layout = layout_without_copy(input, dims);
  if (layout) return *layout;
  Dims order;
  for (int64_t dim = 0; dim < input.rank(); ++dim) {
    if (!dims.contains(dim)) order.push_back(dim);
  }
  order.append(dims);
  input = copy.emplace(call, queue, input, strides_in_order(input.sizes(), order), input.dtype())
              .read();
  layout = layout_without_copy(input, dims);
  if (!layout) fail("cannot reduce dims ", dims, " of shape ", input.sizes());
  return *layout;
}

/// How a reduction is split among threads.
///
/// A row set is the one row, or the four neighbouring rows, that a group reduces. A unit is what
/// one vec4 loads of it: four elements of the one row, or one element of each of the four. Each
/// thread takes every `grid_stride`th unit. A long row set is split into parts, with a group for
/// each.
struct ReductionSplit {
  GroupGrid grid;
  int64_t row_sets;
  int64_t row_sets_in_first_dim;
  int64_t parts;  ///< how many groups share one row set
  int64_t units;  ///< in each row set
  int64_t units_per_run;
  int64_t unit_stride;
  int64_t grid_stride;
  int64_t grid_stride_in_run;  ///< `grid_stride` modulo `units_per_run`
  int64_t grid_stride_offset;  ///< how many elements one grid stride moves through the input
  int64_t wrap_stride;         ///< from the end of a run to the start of the next
};

inline ReductionSplit split_reduction(const Queue& queue, const ReductionLayout& layout,
                                      bool four_rows) {
  constexpr int64_t kMinUnitsEach = 4;
  constexpr int64_t kMinUnitsToSplit = 16;
  constexpr int64_t kMaxParts = 2048;
  const int64_t rows_per_set = four_rows ? kVec4Size : 1;
  const int64_t unit_length = four_rows ? 1 : kVec4Size;
  ReductionSplit split{};
  split.row_sets_in_first_dim = ceil_div(layout.kept[0].size, rows_per_set);
  split.row_sets = layout.rows / layout.kept[0].size * split.row_sets_in_first_dim;
  split.units = ceil_div(layout.run.size, unit_length) * layout.runs.size;
  split.units_per_run = std::max<int64_t>(split.units / layout.runs.size, 1);
  split.unit_stride = layout.run.stride * unit_length;

  // A row gets at least a warp, so that its loads coalesce, and more only to fill the GPU.
  const bool interleaved = layout.reduces_outer_dim();
  const int64_t to_fill = ceil_div(resident_threads(queue), split.row_sets);
  const int64_t wanted = std::max<int64_t>(to_fill, interleaved ? 1 : kWarpSize);
  const int size = group_size_for(std::min(wanted, ceil_div(split.units, kMinUnitsEach)),
                                  interleaved ? kMaxGroupSize / kWarpSize : kBlockThreads);
  split.parts = std::clamp<int64_t>(
      std::min(to_fill / size, split.units / (size * kMinUnitsToSplit)), 1, kMaxParts);
  split.grid = {split.row_sets * split.parts, size, interleaved};

  split.grid_stride = size * split.parts;
  split.grid_stride_in_run = split.grid_stride % split.units_per_run;
  split.grid_stride_offset = (split.grid_stride / split.units_per_run * layout.runs.stride) +
                             (split.grid_stride_in_run * split.unit_stride);
  split.wrap_stride = layout.runs.stride - (split.units_per_run * split.unit_stride);
  return split;
}

}  // namespace opmux::cuda::thread_groups
