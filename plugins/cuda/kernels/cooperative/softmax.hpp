// Softmax along one dim.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "teams/reduce.hpp"
#include "teams/rows.hpp"

namespace opmux::cuda::teams {

/// Never -infinity, which would make NaN of the elements of -infinity that come first.
template <class W, int Count>
OPMUX_DEVICE W largest_of(const Handful<W, Count>& values) {
  W largest = std::numeric_limits<W>::lowest();
#pragma unroll
  for (int item = 0; item < Count; ++item) largest = std::fmax(largest, values[item]);
  return largest;
}

/// For rows that fit in a team's registers, and so are read once.
template <class W, int Quads>
struct SoftmaxOfRows {
  static constexpr int kItems = Quads * kQuad;

  Computed<W> input;
  Computed<W> output;
  int64_t length;
  bool logarithmic;

  OPMUX_DEVICE void operator()(const Team& team) const {
    const QuadRow row{team.index() * length, length};
    PerMember<Handful<W, kItems>> held(team);
    const W largest = team.reduce(
        [&](int member) {
          held[member] = input.template load<Quads>(
              1, kBottom<W>, [&](int quad) { return row[member + (quad * team.size())]; });
          return largest_of(held[member]);
        },
        [](W a, W b) { return std::fmax(a, b); });
    const W total = team.reduce(
        [&](int member) {
          W sum = 0;
#pragma unroll
          for (int item = 0; item < kItems; ++item) {
            const W shifted = held[member][item] - largest;
            const W weight = std::exp(shifted);
            held[member][item] = logarithmic ? shifted : weight;
            sum += weight;
          }
          return sum;
        },
        [](W a, W b) { return a + b; });
    const W factor = logarithmic ? 1 : 1 / total;
    const W subtracted = logarithmic ? std::log(total) : 0;
    team.each([&](int member) {
#pragma unroll
      for (int item = 0; item < kItems; ++item)
        held[member][item] = (held[member][item] * factor) - subtracted;
      output.store(held[member], 1, [&](int quad) { return row[member + (quad * team.size())]; });
    });
  }
};

/// Turns one lane's elements into its results.
template <class W>
struct LaneSoftmax {
  W largest;
  W correction;  ///< the total's logarithm, or else its reciprocal
  bool logarithmic;

  OPMUX_DEVICE W operator()(W x) const {
    return logarithmic ? (x - largest) - correction : std::exp(x - largest) * correction;
  }
};

/// Finds the largest element and the total in one pass, by rescaling the total when it must.
template <class W>
struct SoftmaxFold {
  using Number = W;
  struct State {
    W largest;
    W total;
  };

  LaneSoftmax<W>* table;
  bool logarithmic;

  OPMUX_DEVICE W fill() const { return kBottom<W>; }
  OPMUX_DEVICE State start() const { return {std::numeric_limits<W>::lowest(), 0}; }

  OPMUX_DEVICE State combine(State a, State b) const {
    const W shrink = std::exp(-std::fabs(a.largest - b.largest));
    if (a.largest < b.largest) return {b.largest, b.total + (a.total * shrink)};
    return {a.largest, a.total + (b.total * shrink)};
  }

  template <int Count, class Position>
  OPMUX_DEVICE void add(State& state, const Handful<W, Count>& values,
                        const Position& /*position_of*/) const {
    State own{largest_of(values), 0};
#pragma unroll
    for (int item = 0; item < Count; ++item) own.total += std::exp(values[item] - own.largest);
    state = combine(state, own);
  }

  OPMUX_DEVICE void finish(State state, int64_t result) const {
    table[result] = {state.largest, logarithmic ? std::log(state.total) : 1 / state.total,
                     logarithmic};
  }
};

template <class W>
void write_softmax(const Call& call, const Queue& queue, bool logarithmic) {
  const schema::_softmax args{call};
  const TensorView self = args.self;
  if (self.numel() == 0) return;
  const int64_t dim = args.dim;
  const int64_t length = self.size(dim);
  const int64_t inner = self.rank() == 0 ? 1 : product(self.sizes().drop(dim + 1));
  const int64_t lanes = self.numel() / length;
  const int64_t quads = QuadRow::most_quads(length);
  if (inner == 1 && quads <= int64_t{kMostMembers} * kMostQuads<W>) {
    return launch_rows<W>(queue, lanes, quads, [&]<int Quads>() {
      return SoftmaxOfRows<W, Quads>{Computed<W>(self), Computed<W>(call.output()), length,
                                     logarithmic};
    });
  }
  auto* const table = call.scratch<LaneSoftmax<W>>(lanes);
  fold_lanes(call, queue, self, {dim}, SoftmaxFold<W>{table, logarithmic});
  map_with_table<W>(queue, self, call.output(), table,
                    inner == 1 ? TableShape{1, lanes, length, false}
                               : TableShape{lanes / inner, length, inner, true});
}

template <bool Logarithmic>
void softmax(const Call& call, const Queue& queue) {
  dispatch_computed<kFloats>(call.dtype(),
                             [&]<class W>() { write_softmax<W>(call, queue, Logarithmic); });
}

inline void register_softmax(Kernels& kernels) {
  kernels.add("aten::_softmax", kFloats, 0, softmax<false>);
  kernels.add("aten::_log_softmax", kFloats, 0, softmax<true>);
}

}  // namespace opmux::cuda::teams
