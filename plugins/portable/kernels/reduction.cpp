// Ops that reduce along dims.
#include <algorithm>
#include <functional>

#include "lanes.hpp"

namespace opmux::portable {
namespace {

/// Reads the lanes of the call's input as W. It makes the cast to the call's dtype itself, a block
/// at a time, so that core need not make a cast copy of a large input.
template <class W>
class LaneReader {
 public:
  LaneReader(const Call& call, IntList dims)
      : call_(call), self_(call.tensor(0)), along_(walk_along(self_, dims)) {}

  int64_t length() const { return along_.count(); }

  /// Calls `visit(element)` for the positions [begin, end) of the lane at the offset `start`.
  template <class Visit>
  void read(int64_t start, int64_t begin, int64_t end, const Visit& visit) const {
    std::array<W, kBlock> block;
    along_.for_each_row(begin, end, [&](const auto& row, int64_t length) {
      for (int64_t done = 0; done < length; done += kBlock) {
        const int64_t count = std::min(kBlock, length - done);
        load(block.data(), start + row[0] + (done * along_.row_strides()[0]), count);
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

/// Calls `body(lanes, read, at)` for each lane. `read(begin, end, visit)` reads it, and `at[1]` and
/// `at[2]` are the offsets of its results in the first and the last output.
template <class W, class Body>
void for_each_lane(const Call& call, IntList dims, const Body& body) {
  const LaneReader<W> x(call, dims);
  const auto across = walk_across<3>({call.tensor(0), call.output(), call.outputs().back()}, dims);
  const Lanes lanes(call, across.count(), x.length());
  lanes.for_each(across, [&](const auto& at) {
    const auto read = [&](int64_t begin, int64_t end, const auto& visit) {
      x.read(at[0], begin, end, visit);
    };
    body(lanes, read, at);
  });
}

void sum(const Call& call) {
  dispatch_wide<kAllTypes>(call.dtype(), [&]<class W>() {
    const Writer<W> out(call.output());
    for_each_lane<W>(call, call.ints(1), [&](const Lanes& lanes, const auto& read, auto at) {
      out.set(at[1], lanes.sum<W>(read));
    });
  });
}

void mean(const Call& call) {
  const Writer<double> out(call.output());
  for_each_lane<double>(call, call.ints(1), [&](const Lanes& lanes, const auto& read, auto at) {
    out.set(at[1], lanes.sum<double>(read) / static_cast<double>(lanes.length()));
  });
}

void prod(const Call& call) {
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    const Writer<W> out(call.output());
    for_each_lane<W>(call, {call.integer(1)}, [&](const Lanes& lanes, const auto& read, auto at) {
      const auto part = [&](int64_t begin, int64_t end) {
        W result = 1;
        read(begin, end, [&](W x) { result *= x; });
        return result;
      };
      out.set(at[1], lanes.fold<W>(part, std::multiplies<>()));
    });
  });
}

/// The sum of all that comes before each chunk of a lane. None for a lane of one chunk.
template <class W, class Read>
std::vector<Sum<W>> sums_before_chunks(const Lanes& lanes, const Read& read) {
  if (lanes.length() <= Lanes::kChunk) return {};
  auto sums = lanes.parts<Sum<W>>([&](int64_t begin, int64_t end) {
    Sum<W> total;
    read(begin, end, [&](W x) { total.add(x); });
    return total;
  });
  Sum<W> before;
  for (Sum<W>& chunk : sums) before.add(std::exchange(chunk, before).value());
  return sums;
}

void cumsum(const Call& call) {
  const int64_t dim = call.integer(1);
  const int64_t stride = call.output().stride(dim);
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    const Writer<W> out(call.output());
    for_each_lane<W>(call, {dim}, [&](const Lanes& lanes, const auto& read, auto at) {
      const std::vector<Sum<W>> before = sums_before_chunks<W>(lanes, read);
      lanes.for_each_chunk([&](int64_t begin, int64_t end) {
        Sum<W> total = begin == 0 ? Sum<W>() : before[static_cast<size_t>(begin / Lanes::kChunk)];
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
struct Pick {
  W value;
  int64_t index;
};

/// Writes each lane's first NaN, or else its first extreme element, and its index if that is an
/// output.
void pick(const Call& call, IntList dims, Extreme extreme) {
  auto* const indices = call.outputs().size() > 1 ? call.output(1).data<int64_t>() : nullptr;
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    const Writer<W> values(call.output());
    const auto better = [&](Pick<W> earlier, Pick<W> later) {
      const bool beats =
          extreme == Extreme::Largest ? later.value > earlier.value : later.value < earlier.value;
      return beats || (is_nan(later.value) && !is_nan(earlier.value)) ? later : earlier;
    };
    for_each_lane<W>(call, dims, [&](const Lanes& lanes, const auto& read, auto at) {
      const auto part = [&](int64_t begin, int64_t end) {
        Pick<W> best{};
        int64_t index = begin;
        read(begin, end, [&](W x) {
          best = index == begin ? Pick<W>{x, index} : better(best, {x, index});
          ++index;
        });
        return best;
      };
      const auto best = lanes.fold<Pick<W>>(part, better);
      values.set(at[1], best.value);
      if (indices != nullptr) indices[at[2]] = best.index;
    });
  });
}

enum class Quantifier : std::uint8_t { Any, All };

void test_truth(const Call& call, IntList dims, Quantifier quantifier) {
  const Writer<int64_t> out(call.output());
  for_each_lane<bool>(call, dims, [&](const Lanes& lanes, const auto& read, auto at) {
    const auto trues = lanes.sum<int64_t>(read);
    const bool holds = quantifier == Quantifier::Any ? trues > 0 : trues == lanes.length();
    out.set(at[1], holds ? 1 : 0);
  });
}

void all(const Call& call) {
  Dims dims;
  for (int64_t dim = 0; dim < call.tensor(0).rank(); ++dim) dims.push_back(dim);
  test_truth(call, dims, Quantifier::All);
}

void var_mean(const Call& call) {
  const Writer<double> variances(call.output(0));
  const Writer<double> means(call.output(1));
  const double correction = call.real(2);
  for_each_lane<double>(call, call.ints(1), [&](const Lanes& lanes, const auto& read, auto at) {
    const Moments moments = moments_of(lanes, read);
    variances.set(at[1], moments.squares / (static_cast<double>(lanes.length()) - correction));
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
  registry.add("aten::amax", kReals, kTakes,
               [](const Call& call) { pick(call, call.ints(1), Extreme::Largest); });
  registry.add("aten::amin", kReals, kTakes,
               [](const Call& call) { pick(call, call.ints(1), Extreme::Smallest); });
  registry.add("aten::max.dim", kReals, kTakes,
               [](const Call& call) { pick(call, {call.integer(1)}, Extreme::Largest); });
  registry.add("aten::min.dim", kReals, kTakes,
               [](const Call& call) { pick(call, {call.integer(1)}, Extreme::Smallest); });
  registry.add("aten::any.dims", kReals, kTakes,
               [](const Call& call) { test_truth(call, call.ints(1), Quantifier::Any); });
  registry.add("aten::all", kReals, kTakes, all);
  registry.add("aten::var_mean.correction", kFloats, kTakes, var_mean);
}

}  // namespace opmux::portable
