// The reducers of the reduction ops. thread_groups/reduce.hpp describes their members.
#pragma once

#include "thread_groups/moments.hpp"

namespace opmux::cuda::thread_groups {

/// Integers are summed and multiplied without a sign, so that they wrap around.
template <class W>
using Wrapping = std::conditional_t<std::is_integral_v<W>, std::uint64_t, W>;

enum class SumAs : std::uint8_t { Total, Mean, Any, All };

template <class W>
struct SumReducer {
  using Compute = W;
  using State = Wrapping<W>;

  Accessor<W> output;
  SumAs kind;
  W length;

  OPMUX_DEVICE W padding() const { return 0; }
  OPMUX_DEVICE State identity() const { return 0; }
  OPMUX_DEVICE State combine(State a, State b) const { return a + b; }

  template <int Count, class Position>
  OPMUX_DEVICE void accumulate(State& state, const Fragment<W, Count>& values,
                               const Position& /*position_of*/) const {
    State total = 0;
#pragma unroll
    for (int item = 0; item < Count; ++item) total += static_cast<State>(values[item]);
    state += total;
  }

  OPMUX_DEVICE void finish(State state, int64_t result) const {
    W value = static_cast<W>(state);
    if constexpr (std::is_integral_v<W>) {
      if (kind == SumAs::Any) value = value > 0 ? 1 : 0;
      if (kind == SumAs::All) value = value == length ? 1 : 0;
    } else {
      if (kind == SumAs::Mean) value /= length;
    }
    output.set(result, value);
  }
};

template <class W>
struct ProductReducer {
  using Compute = W;
  using State = Wrapping<W>;

  Accessor<W> output;

  OPMUX_DEVICE W padding() const { return 1; }
  OPMUX_DEVICE State identity() const { return 1; }
  OPMUX_DEVICE State combine(State a, State b) const { return a * b; }

  template <int Count, class Position>
  OPMUX_DEVICE void accumulate(State& state, const Fragment<W, Count>& values,
                               const Position& /*position_of*/) const {
#pragma unroll
    for (int item = 0; item < Count; ++item) state *= static_cast<State>(values[item]);
  }

  OPMUX_DEVICE void finish(State state, int64_t result) const {
    output.set(result, static_cast<W>(state));
  }
};

/// Finds a row's first NaN, or else its first largest or smallest element.
template <class W>
struct MinMaxReducer {
  using Compute = W;
  struct State {
    W key;
    int64_t position;
  };

  Accessor<W> values;
  int64_t* indices;  ///< null if they are not wanted
  W direction;       ///< 1 for the largest, and -1 for the smallest

  /// Maps an element to a key whose maximum is wanted. Applied to a key, it gives the element back.
  OPMUX_DEVICE W key_of(W x) const {
    if constexpr (std::is_integral_v<W>) {
      return direction < 0 ? ~x : x;
    } else {
      return x * direction;
    }
  }

  static OPMUX_DEVICE bool beats(W key, W best) { return !(key <= best) && !is_nan(best); }

  OPMUX_DEVICE W padding() const { return 0; }
  OPMUX_DEVICE State identity() const { return {kLowerBound<W>, INT64_MAX}; }

  OPMUX_DEVICE State combine(State a, State b) const {
    const bool takes_b = b.position < a.position ? !beats(a.key, b.key) : beats(b.key, a.key);
    return {takes_b ? b.key : a.key, takes_b ? b.position : a.position};
  }

  template <int Count, class Position>
  OPMUX_DEVICE void accumulate(State& state, const Fragment<W, Count>& elements,
                               const Position& position_of) const {
    W best = key_of(elements[0]);
    int best_item = 0;
#pragma unroll
    for (int item = 1; item < Count; ++item) {
      const W key = key_of(elements[item]);
      const bool is_better = elements.has(item) && beats(key, best);
      best = is_better ? key : best;
      best_item = is_better ? item : best_item;
    }
    state = combine(state, {best, position_of(best_item)});
  }

  OPMUX_DEVICE void finish(State state, int64_t result) const {
    values.set(result, key_of(state.key));
    if (indices != nullptr) indices[result] = state.position;
  }
};

/// Writes the moments themselves, or if `moments` is null, the variances and the means.
template <class W>
struct MomentsReducer {
  using Compute = W;
  using State = Moments<W>;

  State* moments;
  Accessor<W> variances{};
  Accessor<W> means{};
  W degrees_of_freedom = 0;

  OPMUX_DEVICE W padding() const { return 0; }
  OPMUX_DEVICE State identity() const { return {0, 0, 0}; }
  OPMUX_DEVICE State combine(const State& a, const State& b) const { return a + b; }

  template <int Count, class Position>
  OPMUX_DEVICE void accumulate(State& state, const Fragment<W, Count>& values,
                               const Position& /*position_of*/) const {
    state = state + State::of(values);
  }

  OPMUX_DEVICE void finish(const State& state, int64_t result) const {
    if (moments != nullptr) {
      moments[result] = state;
      return;
    }
    variances.set(result, state.m2 / degrees_of_freedom);
    means.set(result, state.count > 0 ? state.mean : std::numeric_limits<W>::quiet_NaN());
  }
};

}  // namespace opmux::cuda::thread_groups
