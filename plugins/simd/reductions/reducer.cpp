#include "reductions/reducer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace opmux::simd {
namespace {

using Second = Reducer::Second;
using Offsets = StridedWalk<3>::Offsets;

/// A row that is shorter than this wastes most of a vector.
constexpr int64_t kShortRow = 8;
/// Where there are fewer columns than this, several rows are read as one.
constexpr int64_t kNarrow = 128;
/// Long rows are cut into chunks until there are about this many tasks for threads to share.
constexpr int64_t kTasks = 128;
constexpr int64_t kLeastTask = 65536;
/// So that the chunks' partials are few beside the input.
constexpr int64_t kLeastChunk = 256;

/// How the work is cut up. It depends only on the shape and the strides.
struct Plan {
  bool by_columns;
  int64_t tile;    ///< the most rows that are reduced together
  int64_t unit;    ///< threads share rows in runs of this many
  int64_t chunks;  ///< of each row
  bool by_slabs = false;
};

bool prefers_columns(const Reduction& job) {
  const int64_t row_count = job.kept_dims.row_size();
  const int64_t length = job.reduced_dims.row_size();
  if (row_count == 1) return false;
  if (length < kShortRow && row_count > length) return true;
  return job.reduced_dims.row_strides()[0] != 1 &&
         job.kept_dims.row_strides()[0] < job.reduced_dims.row_strides()[0];
}

/// Whether `Reducer::rows` can read the input where it lies, with no converted copy.
bool is_read_in_place(const Reducer& reducer, const Reduction& job) {
  return job.dtype == reducer.reads && job.reduced_dims.row_strides()[0] == 1;
}

/// Whether the input suits `Reducer::slabs`, and the results of one slab follow those of the last.
bool has_slabs(const Reducer& reducer, const Reduction& job) {
  const int64_t width = job.kept_dims.row_size();
  const int64_t height = job.reduced_dims.count();
  const Offsets& strides = job.kept_dims.row_strides();
  if (reducer.slabs == nullptr || job.outer_size == 1 || job.dtype != reducer.reads) return false;
  return width < kNarrow && strides[0] == 1 && job.reduced_dims.row_size() == height &&
         height <= reducer.max_height && height * width * item_size(job.dtype) <= kPieceBytes &&
         job.kept_dims.offsets_at(width)[1] == width * strides[1];
}

Plan plan_for(const Reducer& reducer, const Reduction& job) {
  const int64_t item = item_size(reducer.reads);
  const int64_t side_by_side = job.kept_dims.row_size();
  const int64_t length = job.reduced_dims.count();
  const bool by_slabs = has_slabs(reducer, job);
  Plan plan{by_slabs || prefers_columns(job), kMaxTileRows, 1, 1, by_slabs};
  int64_t together = 1;
  if (plan.by_columns) {
    plan.tile = std::min(kMaxTileRows, kTileBytes / item);
    together = std::min(side_by_side, plan.tile);
    if (side_by_side < kNarrow) plan.unit = side_by_side;
  } else {
    const int64_t row_bytes = job.reduced_dims.row_size() * item;
    if (!is_read_in_place(reducer, job) || row_bytes >= 4 * kPieceBytes)
      plan.tile = std::clamp<int64_t>(kPieceBytes / row_bytes, 1, kMaxTileRows);
  }
  if (length * together >= 2 * kLeastTask) {
    const int64_t wanted = kTasks / ceil_div(job.kept_dims.count(), together);
    plan.chunks = std::max<int64_t>(
        std::min({wanted, length * together / kLeastTask, length / kLeastChunk}), 1);
    // An even number, so that one row alone can be shared evenly.
    if (plan.chunks > 1) plan.chunks &= ~int64_t{1};
  }
  return plan;
}

Partials advanced(const Reducer& reducer, Partials partials, int64_t row_count) {
  return {static_cast<std::byte*>(partials.first) + (row_count * item_size(reducer.first)),
          reducer.second == Second::None ? nullptr
                                         : static_cast<int64_t*>(partials.second) + row_count};
}

void merge(const Reducer& reducer, Partials into, int64_t into_length, Partials other,
           int64_t other_length, int64_t count) {
  const double share =
      static_cast<double>(other_length) / static_cast<double>(into_length + other_length);
  reducer.merge(into, other, count, share, static_cast<double>(into_length));
}

/// Reduces one thread's share of the rows, and holds its buffers.
class ThreadReducer {
 public:
  ThreadReducer(const Call& call, const Reducer& reducer, const Reduction& job, const Plan& plan)
      : call_(call), reducer_(reducer), job_(job), plan_(plan) {}

  /// Calls `body(offsets, first_row, count)` for tiles that cover the rows [begin, end).
  template <class Body>
  void for_each_tile(int64_t begin, int64_t end, const Body& body) const {
    job_.kept_dims.for_each_row(begin, end, [&](Offsets at, int64_t left) {
      // The tiles are of about equal size, and each is a whole number of cache lines.
      int64_t tile = left;
      if (left > plan_.tile)
        tile = std::min(plan_.tile, (ceil_div(left, ceil_div(left, plan_.tile)) + 15) & ~15);
      for (; left > 0; left -= tile) {
        const int64_t count = std::min(tile, left);
        body(at, begin, count);
        begin += count;
        for (size_t k = 0; k < at.size(); ++k) at[k] += count * job_.kept_dims.row_strides()[k];
      }
    });
  }

  /// Reduces the positions [begin, end) of `count` rows, of which the first is at `offset`.
  Partials reduce(int64_t offset, int64_t count, int64_t begin, int64_t end) {
    const Partials total{slots_[0].data(), slots_[1].data()};
    const Partials piece{slots_[2].data(), slots_[3].data()};
    if (begin == end) reducer_.rows({buffer_.data(), 0}, count, 0, total);
    int64_t done = 0;
    job_.reduced_dims.for_each_row(begin, end, [&](const auto& row, int64_t left) {
      for (int64_t at = offset + row[0]; left > 0;) {
        const Partials out = done == 0 ? total : piece;
        const int64_t taken = plan_.by_columns ? take_columns(at, count, left, begin + done, out)
                                               : take_rows(at, count, left, begin + done, out);
        if (done > 0) merge(reducer_, total, done, piece, taken, count);
        at += taken * job_.reduced_dims.row_strides()[0];
        done += taken;
        left -= taken;
      }
    });
    return total;
  }

  /// Reduces the slabs [begin, end), and writes their results.
  void reduce_slabs(int64_t begin, int64_t end) {
    const int64_t width = job_.kept_dims.row_size();
    const int64_t apart = job_.kept_dims.offsets_at(width)[0];
    // This leaves room for a whole vector after the last result.
    const int64_t most = (plan_.tile - kNarrow) / width;
    const Partials results{slots_[0].data(), nullptr};
    while (begin < end) {
      const int64_t count =
          std::min({most, end - begin, job_.outer_size - (begin % job_.outer_size)});
      const Offsets at = job_.kept_dims.offsets_at(begin * width);
      reducer_.slabs(
          tile_at(at[0], job_.reduced_dims.count(), width, job_.reduced_dims.row_strides()[0], 1),
          count, apart, results);
      write_back(results, at, count * width);
      begin += count;
    }
  }

  void write_back(Partials partials, const Offsets& at, int64_t count) {
    const Offsets& strides = job_.kept_dims.row_strides();
    const DType second = reducer_.second == Second::Index ? DType::Int64 : DType::Float64;
    write(job_.first, at[1], strides[1], partials.first, reducer_.first, count);
    write(job_.second, at[2], strides[2], partials.second, second, count);
  }

 private:
  InputTile tile_at(int64_t offset, int64_t height, int64_t width, int64_t pitch, int64_t stride) {
    return {call_,
            reducer_.convert,
            static_cast<const std::byte*>(job_.data) + (offset * item_size(job_.dtype)),
            job_.dtype,
            reducer_.reads,
            height,
            width,
            pitch,
            width == 1 ? 1 : stride,
            buffer_.data()};
  }

  /// Turns indices among the elements `start`, `start + stride`, ... into indices in the whole row.
  void offset_indices(Partials partials, int64_t count, int64_t start, int64_t stride) const {
    if (reducer_.second != Second::Index || (start == 0 && stride == 1)) return;
    auto* indices = static_cast<int64_t*>(partials.second);
    for (int64_t i = 0; i < count; ++i) indices[i] = start + (indices[i] * stride);
  }

  /// Merges a power of two of equally long parts of `count` rows. Returns their total length.
  int64_t merge_parts(Partials out, int64_t parts, int64_t count, int64_t length) const {
    for (parts /= 2; parts > 0; parts /= 2, length *= 2)
      merge(reducer_, out, length, advanced(reducer_, out, parts * count), length, parts * count);
    return length;
  }

  // These two reduce some of the next `left` elements of each row, and return how many.

  int64_t take_rows(int64_t offset, int64_t count, int64_t left, int64_t position, Partials out) {
    const int64_t item = item_size(reducer_.reads);
    const int64_t length = left * item <= kPieceBytes ? left : kPieceBytes / item;
    const int64_t stride = job_.reduced_dims.row_strides()[0];
    // The pieces of one long row are reduced as rows of their own, which are read faster.
    int64_t parts = 1;
    while (plan_.tile == 1 && is_read_in_place(reducer_, job_) && parts < 64 &&
           2 * parts * length <= left)
      parts *= 2;
    const int64_t pitch = parts > 1 ? length : job_.kept_dims.row_strides()[0];
    const int64_t rows = parts * count;
    reducer_.rows(tile_at(offset, rows, length, pitch, stride).read(0, rows), rows, length, out);
    for (int64_t i = 0; i < parts; ++i)
      offset_indices(advanced(reducer_, out, i * count), count, position + (i * length), 1);
    return merge_parts(out, parts, count, length);
  }

  int64_t take_columns(int64_t offset, int64_t count, int64_t left, int64_t position,
                       Partials out) {
    const int64_t pitch = job_.reduced_dims.row_strides()[0];
    const int64_t stride = job_.kept_dims.row_strides()[0];
    int64_t joined = 1;
    if (plan_.unit > 1 && pitch == count * stride) {
      while (joined * count < 2 * kNarrow && joined * 64 <= left) joined *= 2;
    }
    const int64_t height =
        std::min(left >> std::countr_zero(static_cast<unsigned>(joined)), reducer_.max_height);
    reducer_.columns(tile_at(offset, height, joined * count, joined * pitch, stride), out);
    for (int64_t i = 0; i < joined; ++i)
      offset_indices(advanced(reducer_, out, i * count), count, position + i, joined);
    return merge_parts(out, joined, count, height);
  }

  void write(const ReducedTo& to, int64_t offset, int64_t stride, void* from, DType dtype,
             int64_t count) {
    if (to.data == nullptr) return;
    if (to.divisor != 1) divide(static_cast<double*>(from), count, to);
    if (dtype == DType::Float64 && kHalves.contains(to.dtype)) {
      reducer_.convert(call_, buffer_.data(), DType::Float32, 1, from, dtype, 1, count);
      from = buffer_.data();
      dtype = DType::Float32;
    }
    std::byte* const address = static_cast<std::byte*>(to.data) + (offset * item_size(to.dtype));
    if (stride == 1 && dtype == to.dtype) {
      std::memcpy(address, from, static_cast<size_t>(count * item_size(dtype)));
    } else {
      reducer_.convert(call_, address, to.dtype, stride, from, dtype, 1, count);
    }
  }

  static void divide(double* values, int64_t count, ReducedTo to) {
    if (to.dtype == DType::Float64) {
      for (int64_t i = 0; i < count; ++i) values[i] /= to.divisor;
      return;
    }
    // The reciprocal's rounding is lost in a narrower result's.
    const double factor = 1 / to.divisor;
    for (int64_t i = 0; i < count; ++i) values[i] *= factor;
  }

  const Call& call_;
  const Reducer& reducer_;
  const Reduction& job_;
  const Plan& plan_;
  alignas(64) std::array<std::array<std::byte, kMaxTileRows * sizeof(double)>, 4> slots_;
  alignas(64) std::array<std::byte, std::max(kPieceBytes, kRowsPerRead* kTileBytes)> buffer_;
};

/// Turns `body(thread, begin, end)` into a function of the range. A ThreadReducer takes over half
/// of a small thread's stack, so this is never inlined into a frame that may be below another
/// one's.
template <class Body>
auto with_thread_reducer(const Call& call, const Reducer& reducer, const Reduction& job,
                         const Plan& plan, Body body) {
  return [&, body](int64_t begin, int64_t end) __attribute__((noinline)) {
    ThreadReducer thread(call, reducer, job, plan);
    body(thread, begin, end);
  };
}

/// For few and long rows: threads reduce chunks of them, which are then merged in order.
void reduce_in_chunks(const Call& call, const Reducer& reducer, const Reduction& job,
                      const Plan& plan) {
  const int64_t row_count = job.kept_dims.count();
  const int64_t length = job.reduced_dims.count();
  const int64_t units = row_count / plan.unit;
  const auto start_of = [&](int64_t chunk) {
    return chunk == plan.chunks ? length : (chunk * (length / plan.chunks)) & ~int64_t{15};
  };
  const bool has_second = reducer.second != Second::None;
  // The first array's items have at most 8 bytes. Each array is padded to whole vectors.
  const int64_t count_of_parts = ceil_div(plan.chunks * row_count, 8) * 8;
  auto* const storage = call.scratch<int64_t>((has_second ? 2 : 1) * count_of_parts);
  const Partials parts{storage, storage + count_of_parts};
  const int64_t grain = grain_for(plan.unit * (length / plan.chunks));
  call.parallel_for(
      plan.chunks * units, grain,
      with_thread_reducer(
          call, reducer, job, plan, [&](ThreadReducer& thread, int64_t begin, int64_t end) {
            for (int64_t chunk = begin / units; chunk * units < end; ++chunk) {
              const int64_t from = std::max<int64_t>(begin - (chunk * units), 0) * plan.unit;
              const int64_t to = std::min(end - (chunk * units), units) * plan.unit;
              thread.for_each_tile(
                  from, to, [&](const Offsets& at, int64_t first_row, int64_t count) {
                    const Partials part =
                        thread.reduce(at[0], count, start_of(chunk), start_of(chunk + 1));
                    const Partials kept = advanced(reducer, parts, (chunk * row_count) + first_row);
                    std::memcpy(kept.first, part.first,
                                static_cast<size_t>(count * item_size(reducer.first)));
                    if (has_second)
                      std::memcpy(kept.second, part.second, static_cast<size_t>(count) * 8);
                  });
            }
          }));
  for (int64_t chunk = 1; chunk < plan.chunks; ++chunk) {
    merge(reducer, parts, start_of(chunk), advanced(reducer, parts, chunk * row_count),
          start_of(chunk + 1) - start_of(chunk), row_count);
  }
  with_thread_reducer(
      call, reducer, job, plan, [&](ThreadReducer& thread, int64_t begin, int64_t end) {
        thread.for_each_tile(begin, end, [&](const Offsets& at, int64_t first_row, int64_t count) {
          thread.write_back(advanced(reducer, parts, first_row), at, count);
        });
      })(0, row_count);
}

/// From the widest stride to the narrowest.
void sort_by_stride(Dims& dims, TensorView tensor) {
  for (int64_t next = 1; next < dims.size(); ++next) {
    for (int64_t i = next; i > 0 && tensor.stride(dims[i - 1]) < tensor.stride(dims[i]); --i)
      std::swap(dims[i - 1], dims[i]);
  }
}

}  // namespace

DenseRows InputTile::converted(const std::byte* start, int64_t count) const {
  if (pitch == width * stride) {
    convert(call, buffer, wanted, 1, start, dtype, stride, count * width);
    return {buffer, width};
  }
  for (int64_t i = 0; i < count; ++i) {
    convert(call, buffer + (i * width * item_size(wanted)), wanted, 1,
            start + (i * pitch * item_size(dtype)), dtype, stride, width);
  }
  return {buffer, width};
}

void reduce_rows(const Call& call, const Reducer& reducer, const Reduction& reduction) {
  const int64_t length = reduction.reduced_dims.count();
  const Plan plan = length == 0 ? Plan{false, kMaxTileRows, 1, 1} : plan_for(reducer, reduction);
  if (plan.chunks > 1) return reduce_in_chunks(call, reducer, reduction, plan);
  // Beside its elements, a row's result costs about as much as a few more.
  const int64_t grain = grain_for(plan.unit * (length + 8) / 2);
  call.parallel_for(
      reduction.kept_dims.count() / plan.unit, grain,
      with_thread_reducer(
          call, reducer, reduction, plan, [&](ThreadReducer& thread, int64_t begin, int64_t end) {
            if (plan.by_slabs) return thread.reduce_slabs(begin, end);
            thread.for_each_tile(begin * plan.unit, end * plan.unit,
                                 [&](const Offsets& at, int64_t /*first_row*/, int64_t count) {
                                   thread.write_back(thread.reduce(at[0], count, 0, length), at,
                                                     count);
                                 });
          }));
}

void reduce_dims(const Call& call, const Reducer& reducer, IntList dims, TensorView first,
                 TensorView second, double first_divisor, double second_divisor) {
  const TensorView self = call.tensor(schema::kSelf);
  Reduction job;
  job.data = self.data();
  job.dtype = self.dtype();
  if (first) job.first = {first.data(), first.dtype(), first_divisor};
  if (second) job.second = {second.data(), second.dtype(), second_divisor};

  Dims kept;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    if (!dims.contains(dim)) kept.push_back(dim);
  }
  Dims order = kept;
  sort_by_stride(order, self);
  for (const int64_t dim : order) {
    const auto stride_in = [&](TensorView result) -> int64_t {
      if (!result) return 0;
      const bool keeps_dims = result.rank() == self.rank();
      return result.stride(keeps_dims ? dim : std::ranges::find(kept, dim) - kept.begin());
    };
    const int64_t innermost = job.kept_dims.row_size();
    job.kept_dims.add_dim(self.size(dim), {self.stride(dim), stride_in(first), stride_in(second)});
    const bool is_merged = job.kept_dims.row_size() == innermost * self.size(dim);
    if (!is_merged) job.outer_size = innermost;
  }

  order = dims;
  if (reducer.second != Second::Index) sort_by_stride(order, self);
  for (const int64_t dim : order) job.reduced_dims.add_dim(self.size(dim), {self.stride(dim)});
  reduce_rows(call, reducer, job);
}

Dims every_dim(TensorView tensor) {
  Dims dims;
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) dims.push_back(dim);
  return dims;
}

int64_t row_length(TensorView tensor, IntList dims) {
  int64_t length = 1;
  for (const int64_t dim : dims) length *= tensor.size(dim);
  return length;
}

}  // namespace opmux::simd
