// Reduces each row of a tensor to one result. A reducer defines the reduction, with these members:
//
//   Compute                  the type that elements are loaded as
//   State                    the partial result for some of a row's elements
//   padding()                the value that a load gives past the end of a row
//   identity()               the state for no elements
//   accumulate(state, fragment, position_of)
//                            adds a fragment, whose item i lies at `position_of(i)` in the row
//   combine(a, b)            merges two states
//   finish(state, result)    writes a row's result, given its offset among the results
#pragma once

#include "thread_groups/reduction_layout.hpp"

namespace opmux::cuda::thread_groups {

/// What the two reduction kernels share. ReductionSplit says what a unit, a row set and a part are.
template <class Reducer>
struct ReduceKernelBase {
  using W = Reducer::Compute;
  using State = Reducer::State;

  /// How many vec4s a thread loads at once.
  static constexpr int kVec4s = sizeof(W) == 4 ? 4 : 2;

  /// The row set that a group reduces, and which part of it.
  struct Assignment {
    int64_t offset;
    int64_t result;
    int64_t first_row;  ///< along the first kept dim
    int64_t part;
  };

  /// Where a thread is in its grid-stride loop over the units.
  struct Cursor {
    int64_t unit;
    int64_t in_run;
    int64_t offset;
  };

  Reducer reducer;
  Accessor<W> input;
  ReductionLayout layout;
  ReductionSplit split;
  State* partials;  ///< [result][part], if there are several parts

  OPMUX_DEVICE Assignment assignment_of(const ThreadGroup& group, int rows_per_set) const {
    Assignment assigned{0, 0, 0, split.parts == 1 ? 0 : group.index() / split.row_sets};
    int64_t rest = group.index() - (assigned.part * split.row_sets);
#pragma unroll 1
    for (int dim = 0; dim < layout.kept_rank; ++dim) {
      const int64_t size = dim == 0 ? split.row_sets_in_first_dim : layout.kept[dim].size;
      const int64_t outer = rest < size ? 0 : rest / size;
      int64_t index = rest - (outer * size);
      if (dim == 0) assigned.first_row = index *= rows_per_set;
      assigned.offset += index * layout.kept[dim].stride;
      assigned.result += index * layout.kept[dim].result_stride;
      rest = outer;
    }
    return assigned;
  }

  OPMUX_DEVICE Cursor first_cursor(const Assignment& assigned, int thread) const {
    const int64_t unit = split.grid.interleaved ? (thread * split.parts) + assigned.part
                                                : (assigned.part * split.grid.size) + thread;
    const int64_t run = layout.runs.size == 1 ? 0 : unit / split.units_per_run;
    const int64_t in_run = unit - (run * split.units_per_run);
    return {unit, in_run,
            assigned.offset + (run * layout.runs.stride) + (in_run * split.unit_stride)};
  }

  /// Returns the vec4 at the cursor, with up to `left` elements, and advances the cursor.
  OPMUX_DEVICE Vec4Span take(Cursor& at, int64_t left) const {
    const Vec4Span span = vec4_at(at.offset, at.unit < split.units ? left : 0);
    at.unit += split.grid_stride;
    at.in_run += split.grid_stride_in_run;
    at.offset += split.grid_stride_offset;
    if (at.in_run >= split.units_per_run) {
      at.in_run -= split.units_per_run;
      at.offset += split.wrap_stride;
    }
    return span;
  }

  template <class Partial>
  OPMUX_DEVICE State combine_threads(const ThreadGroup& group, const Partial& partial) const {
    return group.all_reduce(partial,
                            [&](const State& a, const State& b) { return reducer.combine(a, b); });
  }

  OPMUX_DEVICE void write_result(const State& state, int64_t result, int64_t part) const {
    if (split.parts == 1) return reducer.finish(state, result);
    partials[(result * split.parts) + part] = state;
  }
};

/// Each group reduces one row, or one part of it.
template <class Reducer>
struct ReduceOneRow : ReduceKernelBase<Reducer> {
  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const auto assigned = this->assignment_of(group, 1);
    const ReductionDim& run = this->layout.run;
    const auto total = this->combine_threads(group, [&](int thread) {
      auto state = this->reducer.identity();
      for (auto at = this->first_cursor(assigned, thread); at.unit < this->split.units;) {
        const int64_t first = at.unit;
        const auto values = this->input.template load<ReduceKernelBase<Reducer>::kVec4s>(
            run.stride, this->reducer.padding(),
            [&](int /*vec4*/) { return this->take(at, run.size - (at.in_run * kVec4Size)); });
        this->reducer.accumulate(state, values, [&](int item) {
          return ((first + (item / kVec4Size * this->split.grid_stride)) * kVec4Size) +
                 (item % kVec4Size);
        });
      }
      return state;
    });
    group.on_first_thread([&] { this->write_result(total, assigned.result, assigned.part); });
  }
};

/// Each group reduces four rows that are neighbours in memory. A vec4 holds one element of each.
template <class Reducer>
struct ReduceFourRows : ReduceKernelBase<Reducer> {
  static constexpr int kDepth = ReduceKernelBase<Reducer>::kVec4s;
  using States = std::array<typename Reducer::State, kVec4Size>;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const auto assigned = this->assignment_of(group, kVec4Size);
    const ReductionDim& across = this->layout.kept[0];
    const int64_t rows = across.size - assigned.first_row;
    PerThread<States> states(group);
    group.for_each_thread([&](int thread) {
#pragma unroll
      for (int row = 0; row < kVec4Size; ++row) states[thread][row] = this->reducer.identity();
      for (auto at = this->first_cursor(assigned, thread); at.unit < this->split.units;) {
        const int64_t first = at.unit;
        const auto loaded =
            this->input.template load<kDepth>(across.stride, this->reducer.padding(),
                                              [&](int /*vec4*/) { return this->take(at, rows); });
        accumulate_rows(states[thread], loaded, first);
      }
    });
#pragma unroll
    for (int row = 0; row < kVec4Size; ++row) {
      const auto total =
          this->combine_threads(group, [&](int thread) { return states[thread][row]; });
      group.on_first_thread([&] {
        if (row < rows)
          this->write_result(total, assigned.result + (row * across.result_stride), assigned.part);
      });
    }
  }

  /// Transposes the loaded vec4s into one fragment for each row, and accumulates those.
  template <class Loaded>
  OPMUX_DEVICE void accumulate_rows(States& states, const Loaded& loaded, int64_t first) const {
    Fragment<typename Reducer::Compute, kDepth> of_row;
    of_row.valid_mask = 0;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) of_row.valid_mask |= loaded.has(i * kVec4Size) ? 1U << i : 0;
#pragma unroll
    for (int row = 0; row < kVec4Size; ++row) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) of_row[i] = loaded[(i * kVec4Size) + row];
      this->reducer.accumulate(states[row], of_row,
                               [&](int i) { return first + (i * this->split.grid_stride); });
    }
  }
};

/// The second pass, over the parts of a row that several groups shared.
template <class Reducer>
struct ReduceParts {
  using State = Reducer::State;

  Reducer reducer;
  const State* partials;
  int64_t parts;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const State total = group.all_reduce(
        [&](int thread) {
          State state = reducer.identity();
#pragma unroll 1
          for (int64_t part = thread; part < parts; part += group.size())
            state = reducer.combine(state, partials[(group.index() * parts) + part]);
          return state;
        },
        [&](const State& a, const State& b) { return reducer.combine(a, b); });
    group.on_first_thread([&] { reducer.finish(total, group.index()); });
  }
};

/// Reduces `input` along `dims`. The results are numbered in row-major order. The positions that
/// the reducer gets are valid only if there is a single dim.
template <class Reducer>
void reduce_rows(const Call& call, const Queue& queue, TensorView input, IntList dims,
                 const Reducer& reducer) {
  using State = Reducer::State;
  // With 8-byte types, one row for each thread already saturates the memory's bandwidth.
  constexpr bool kMayTakeFourRows = sizeof(typename Reducer::Compute) == 4;
  std::optional<StagedTensor> copy;
  const ReductionLayout layout = reduction_layout(call, queue, input, dims, copy);
  if (layout.rows == 0) return;
  const bool four_rows = kMayTakeFourRows && layout.reduces_outer_dim();
  const ReductionSplit split = split_reduction(queue, layout, four_rows);
  State* const partials =
      split.parts > 1 ? call.scratch<State>(layout.rows * split.parts) : nullptr;
  const ReduceKernelBase<Reducer> work{reducer, Accessor<typename Reducer::Compute>(input), layout,
                                       split, partials};
  if constexpr (kMayTakeFourRows) {
    if (four_rows) launch_groups(queue, split.grid, ReduceFourRows<Reducer>{work});
  }
  if (!four_rows) launch_groups(queue, split.grid, ReduceOneRow<Reducer>{work});
  if (split.parts == 1) return;
  launch_groups(queue, {layout.rows, group_size_for(ceil_div(split.parts, 4), kBlockThreads)},
                ReduceParts<Reducer>{reducer, partials, split.parts});
}

}  // namespace opmux::cuda::thread_groups
