// Ops that reduce along dims.
#include <algorithm>
#include <functional>

#include "rows.hpp"

namespace opmux::portable {
namespace {

/// Reads the rows of the call's input as W. It makes the cast to the call's dtype itself, a block
/// at a time, so that core need not make a cast copy of a large input.
template <class W>
class RowReader {
 public:
  RowReader(const Call& call, IntList dims)
      : call_(call), self_(call.tensor(schema::kSelf)), along_(walk_along(self_, dims)) {}

  int64_t length() const { return along_.count(); }

  /// Calls `visit(element)` for the positions [begin, end) of the row at the offset `start`.
  template <class Visit>
  void read(int64_t start, int64_t begin, int64_t end, const Visit& visit) const {
    std::array<W, kBlock> block;
    along_.for_each_row(begin, end, [&](const auto& run, int64_t length) {
      for (int64_t done = 0; done < length; done += kBlock) {
        const int64_t count = std::min(kBlock, length - done);
        load(block.data(), start + run[0] + (done * along_.row_strides()[0]), count);
        for (const W element : List<W>(block.data(), count)) visit(element);
      }
    });
  }

 private:
  static constexpr int64_t kBlock = 128;

  void load(W* block, int64_t offset, int64_t count) const {
    const std::byte* from = self_.address(offset);
    int64_t stride = along_.row_strides()[0];
    alignas(Complex) std::array<std::byte, kBlock * sizeof(Complex)> rounded;
    if (self_.dtype() != call_.dtype()) {
      call_.convert(rounded.data(), call_.dtype(), 1, from, self_.dtype(), stride, count);
      from = rounded.data();
      stride = 1;
    }
    call_.convert(block, kDTypeOf<W>, 1, from, call_.dtype(), stride, count);
  }

  const Call& call_;
  TensorView self_;
  StridedWalk<1> along_;
};

/// Calls `body(rows, read, at)` for each row. `read(begin, end, visit)` reads it, and `at[1]` and
/// `at[2]` are the offsets of its results in the first and the last output.
template <class W, class Body>
void for_each_row(const Call& call, IntList dims, const Body& body) {
  const RowReader<W> x(call, dims);
  const auto across =
      walk_across<3>({call.tensor(schema::kSelf), call.output(), call.outputs().back()}, dims);
  const RowScheduler rows(call, across.count(), x.length());
  rows.for_each(across, [&](const auto& at) {
    const auto read = [&](int64_t begin, int64_t end, const auto& visit) {
      x.read(at[0], begin, end, visit);
    };
    body(rows, read, at);
  });
}

void sum(const Call& call) {
  const schema::sum_dim_IntList args{call};
  dispatch_wide<kAllTypes>(call.dtype(), [&]<class W>() {
    const Writer<W> out(call.output());
    for_each_row<W>(call, args.dim, [&](const RowScheduler& rows, const auto& read, auto at) {
      out.set(at[1], rows.sum<W>(read));
    });
  });
}

void mean(const Call& call) {
  const schema::mean_dim args{call};
  const Writer<double> out(call.output());
  for_each_row<double>(call, args.dim, [&](const RowScheduler& rows, const auto& read, auto at) {
    out.set(at[1], rows.sum<double>(read) / static_cast<double>(rows.length()));
  });
}

void prod(const Call& call) {
  const schema::prod_dim_int args{call};
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    const Writer<W> out(call.output());
    for_each_row<W>(call, {args.dim}, [&](const RowScheduler& rows, const auto& read, auto at) {
      const auto part = [&](int64_t begin, int64_t end) {
        W result = 1;
        read(begin, end, [&](W x) { result *= x; });
        return result;
      };
      out.set(at[1], rows.fold<W>(part, std::multiplies<>()));
    });
  });
}

/// The sum of all that comes before each chunk of a row. None for a row of one chunk.
template <class W, class Read>
std::vector<Sum<W>> sums_before_chunks(const RowScheduler& rows, const Read& read) {
  if (rows.length() <= RowScheduler::kChunk) return {};
  auto sums = rows.parts<Sum<W>>([&](int64_t begin, int64_t end) {
    Sum<W> total;
    read(begin, end, [&](W x) { total.add(x); });
    return total;
  });
  Sum<W> before;
  for (Sum<W>& chunk : sums) before.add(std::exchange(chunk, before).value());
  return sums;
}

void cumsum(const Call& call) {
  const int64_t dim = schema::cumsum{call}.dim;
  const int64_t stride = call.output().stride(dim);
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    const Writer<W> out(call.output());
    for_each_row<W>(call, {dim}, [&](const RowScheduler& rows, const auto& read, auto at) {
      const std::vector<Sum<W>> before = sums_before_chunks<W>(rows, read);
      rows.for_each_chunk([&](int64_t begin, int64_t end) {
        Sum<W> total =
            begin == 0 ? Sum<W>() : before[static_cast<size_t>(begin / RowScheduler::kChunk)];
        int64_t position = begin;
        read(begin, end, [&](W x) {
          total.add(x);
          out.set(at[1] + (position++ * stride), total.value());
        });
      });
    });
  });
}

enum class Extreme : std::uint8_t { Largest, Smallest };

template <class W>
struct Candidate {
  W value;
  int64_t index;
};

/// Writes each row's first NaN, or else its first extreme element, and its index if that is an
/// output.
void find_extremes(const Call& call, IntList dims, Extreme extreme) {
  auto* const indices = call.outputs().size() > 1 ? call.output(1).data<int64_t>() : nullptr;
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    const Writer<W> values(call.output());
    const auto better = [&](Candidate<W> earlier, Candidate<W> later) {
      const bool beats =
          extreme == Extreme::Largest ? later.value > earlier.value : later.value < earlier.value;
      return beats || (is_nan(later.value) && !is_nan(earlier.value)) ? later : earlier;
    };
    for_each_row<W>(call, dims, [&](const RowScheduler& rows, const auto& read, auto at) {
      const auto part = [&](int64_t begin, int64_t end) {
        Candidate<W> best{};
        int64_t index = begin;
        read(begin, end, [&](W x) {
          best = index == begin ? Candidate<W>{x, index} : better(best, {x, index});
          ++index;
        });
        return best;
      };
      const auto best = rows.fold<Candidate<W>>(part, better);
      values.set(at[1], best.value);
      if (indices != nullptr) indices[at[2]] = best.index;
    });
  });
}

enum class Quantifier : std::uint8_t { Any, All };

void any_or_all(const Call& call, IntList dims, Quantifier quantifier) {
  const Writer<int64_t> out(call.output());
  for_each_row<bool>(call, dims, [&](const RowScheduler& rows, const auto& read, auto at) {
    const auto trues = rows.sum<int64_t>(read);
    const bool holds = quantifier == Quantifier::Any ? trues > 0 : trues == rows.length();
    out.set(at[1], holds ? 1 : 0);
  });
}

void all(const Call& call) {
  Dims dims;
  for (int64_t dim = 0; dim < call.tensor(schema::kSelf).rank(); ++dim) dims.push_back(dim);
  any_or_all(call, dims, Quantifier::All);
}

void var_mean(const Call& call) {
  const schema::var_mean_correction args{call};
  const Writer<double> variances(call.output(0));
  const Writer<double> means(call.output(1));
  const auto correction = args.correction->to<double>();
  for_each_row<double>(call, args.dim, [&](const RowScheduler& rows, const auto& read, auto at) {
    const Moments moments = moments_of(rows, read);
    variances.set(at[1], moments.squares / (static_cast<double>(rows.length()) - correction));
    means.set(at[2], moments.mean);
  });
}

}  // namespace

void register_reduction(Registry& registry) {
  constexpr std::uint32_t kTakes = kTakesStrides | kTakesMixedDTypes;
  registry.add("aten::sum.dim_IntList", kAllTypes, kTakes, sum);
  registry.add("aten::mean.dim", kFloats, kTakes, mean);
  registry.add("aten::prod.dim_int", kReals, kTakes, prod);
  registry.add("aten::cumsum", kReals, kTakes, cumsum);
  registry.add("aten::amax", kReals, kTakes, [](const Call& call) {
    find_extremes(call, schema::amax{call}.dim, Extreme::Largest);
  });
  registry.add("aten::amin", kReals, kTakes, [](const Call& call) {
    find_extremes(call, schema::amin{call}.dim, Extreme::Smallest);
  });
  registry.add("aten::max.dim", kReals, kTakes, [](const Call& call) {
    find_extremes(call, {schema::max_dim{call}.dim}, Extreme::Largest);
  });
  registry.add("aten::min.dim", kReals, kTakes, [](const Call& call) {
    find_extremes(call, {schema::min_dim{call}.dim}, Extreme::Smallest);
  });
  registry.add("aten::any.dims", kReals, kTakes, [](const Call& call) {
    any_or_all(call, schema::any_dims{call}.dim, Quantifier::Any);
  });
  registry.add("aten::all", kReals, kTakes, all);
  registry.add("aten::var_mean.correction", kFloats, kTakes, var_mean);
}

}  // namespace opmux::portable
