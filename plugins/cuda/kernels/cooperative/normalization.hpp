// Layer, group and batch norm.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "folds.hpp"
#include "staged_tensor.hpp"
#include "teams/reduce.hpp"
#include "teams/rows.hpp"

namespace opmux::cuda::teams {

template <class W, class Own>
OPMUX_DEVICE Moments<W> moments_of_team(const Team& team, const Own& own) {
  return team.reduce(own, [](const Moments<W>& a, const Moments<W>& b) { return a + b; });
}

/// A row that fits in the team's registers is read once, and a longer one twice.
template <class W, int Quads>
struct LayerNorm {
  static constexpr int kItems = Quads * kQuad;
  /// So many quads are finished at a time, which leaves registers for their parameters.
  static constexpr int kBatchItems = kFewQuads * kQuad;

  Computed<W> input;
  Computed<W> weight;
  Computed<W> bias;
  Computed<W> output;
  Computed<W> means;
  Computed<W> rstds;
  int64_t length;
  W eps;

  OPMUX_DEVICE void operator()(const Team& team) const {
    const int64_t start = team.index() * length;
    const int64_t step = int64_t{team.size()} * kQuad;
    const int64_t turn = step * Quads;
    PerMember<Handful<W, kItems>> held(team);
    const Moments<W> moments = moments_of_team<W>(team, [&](int member) {
      Moments<W> own{0, 0, 0};
      for (int64_t first = int64_t{member} * kQuad; first < length; first += turn) {
        held[member] = input.template load<Quads>(1, 0, places(start, first, step));
        own = own + Moments<W>::of(held[member]);
      }
      return own;
    });
    const W rstd = 1 / std::sqrt((moments.squares / static_cast<W>(length)) + eps);
    team.once([&] {
      means.set(team.index(), moments.mean);
      rstds.set(team.index(), rstd);
    });
    team.each([&](int member) {
      const int64_t own_first = int64_t{member} * kQuad;
#pragma unroll 1
      for (int64_t first = own_first; first < length; first += step * kFewQuads) {
        Handful<W, kBatchItems> values =
            length > turn ? input.template load<kFewQuads>(1, 0, places(start, first, step))
                          : take_front(held[member]);
#pragma unroll
        for (int item = 0; item < kBatchItems; ++item)
          values[item] = (values[item] - moments.mean) * rstd;
        apply_parameters(values, places(0, first, step));
        output.store(values, 1, places(start, first, step));
      }
    });
  }

  struct Places {
    int64_t offset;
    int64_t left;
    int64_t step;

    OPMUX_DEVICE QuadPlace operator()(int quad) const {
      return quad_at(offset + (quad * step), left - (quad * step));
    }
  };

  OPMUX_DEVICE Places places(int64_t start, int64_t first, int64_t step) const {
    return {start + first, length - first, step};
  }

  /// Moves the rest forward, since registers cannot be indexed by a loop's counter.
  static OPMUX_DEVICE Handful<W, kBatchItems> take_front(Handful<W, kItems>& held) {
    Handful<W, kBatchItems> front{};
#pragma unroll
    for (int item = 0; item < kBatchItems; ++item) front[item] = held[item];
#pragma unroll
    for (int item = kBatchItems; item < kItems; ++item) held[item - kBatchItems] = held[item];
    return front;
  }

  OPMUX_DEVICE void apply_parameters(Handful<W, kBatchItems>& values, const Places& where) const {
    if (weight.exists()) {
      const auto factors = weight.template load<kFewQuads>(1, 0, where);
#pragma unroll
      for (int item = 0; item < kBatchItems; ++item) values[item] *= factors[item];
    }
    if (bias.exists()) {
      const auto terms = bias.template load<kFewQuads>(1, 0, where);
#pragma unroll
      for (int item = 0; item < kBatchItems; ++item) values[item] += terms[item];
    }
  }
};

inline void layer_norm(const Call& call, const Queue& queue) {
  const schema::native_layer_norm args{call};
  const int64_t length = product(args.normalized_shape);
  dispatch_computed<kFloats>(call.dtype(), [&]<class W>() {
    launch_rows<W>(queue, call.output(1).numel(), pieces_of(length, kQuad), [&]<int Quads>() {
      return LayerNorm<W, Quads>{Computed<W>(args.input),
                                 Computed<W>(args.weight),
                                 Computed<W>(args.bias),
                                 Computed<W>(call.output(0)),
                                 Computed<W>(call.output(1)),
                                 Computed<W>(call.output(2)),
                                 length,
                                 static_cast<W>(args.eps)};
    });
  });
}

// Group norm and batch norm take the moments of each channel, make a table, and map with it.

template <class W>
struct alignas(16) ChannelNorm {
  W mean;
  W rstd;
  W weight;
  W bias;

  /// The scale comes first, so that the weight does not magnify the rounding of a subnormal.
  OPMUX_DEVICE W operator()(W x) const { return ((x - mean) * (rstd * weight)) + bias; }
};

/// A team for each group. In batch norm, that is one channel of all images.
template <class W>
struct TabulateChannels {
  const Moments<W>* moments;  ///< null where the running statistics are used instead
  ChannelNorm<W>* table;
  Computed<W> weight;
  Computed<W> bias;
  Computed<W> means;
  Computed<W> rstds;
  Computed<W> running_means;
  Computed<W> running_variances;
  int64_t channels;
  int64_t per_group;
  W eps;
  W momentum;
  W inertia;

  OPMUX_DEVICE void operator()(const Team& team) const {
    const int64_t group = team.index();
    const int64_t first = group * per_group;
    const Moments<W> whole = moments_of_team<W>(team, [&](int member) {
      if (moments == nullptr)
        return Moments<W>{1, running_means.at(group), running_variances.at(group)};
      Moments<W> own{0, 0, 0};
#pragma unroll 1
      for (int64_t channel = member; channel < per_group; channel += team.size())
        own = own + moments[first + channel];
      return own;
    });
    const bool trains = moments != nullptr && running_means.exists();
    // As in PyTorch, a constant channel without an eps trains to its bias rather than NaN.
    const bool flat = trains && whole.squares == 0 && eps == 0;
    const W rstd = flat ? 0 : 1 / std::sqrt((whole.squares / whole.count) + eps);
    team.each([&](int member) {
#pragma unroll 1
      for (int64_t entry = first + member; entry < first + per_group; entry += team.size()) {
        const int64_t channel = entry % channels;
        table[entry] = {whole.mean, rstd, weight.exists() ? weight.at(channel) : 1,
                        bias.exists() ? bias.at(channel) : 0};
      }
    });
    if (moments == nullptr) return;
    team.once([&] {
      means.set(group, whole.mean);
      rstds.set(group, rstd);
      if (!trains) return;
      blend(running_means, group, whole.mean);
      blend(running_variances, group, whole.squares / (whole.count - 1));
    });
  }

  OPMUX_DEVICE void blend(const Computed<W>& running, int64_t channel, W value) const {
    running.set(channel, (momentum * value) + (inertia * running.at(channel)));
  }
};

/// All but the input may be None. Group norm has no running statistics.
struct ChannelTensors {
  TensorView input;
  TensorView weight;
  TensorView bias;
  TensorView running_mean;
  TensorView running_var;
};

struct ChannelProblem {
  int64_t images;
  int64_t channels;
  int64_t pixels;
  double eps;
  int64_t groups = 0;  ///< in each image; 0 for batch norm
  bool measures = true;
  double momentum = 0;
};

template <class W>
void normalize_channels(const Call& call, const Queue& queue, const ChannelTensors& tensors,
                        const ChannelProblem& problem) {
  const TensorView self = tensors.input;
  if (self.numel() == 0) return;
  const auto [images, channels, pixels, eps, groups, measures, momentum] = problem;
  const bool is_batch = groups == 0;
  // Group norm's N and C need not be the tensor's own.
  const bool channels_last =
      is_only_channels_last(call.output()) && self.size(0) == images && self.size(1) == channels;
  const Dims strides = packed_strides(self.sizes(), channels_last);
  const StagedTensor input(call, queue, self, strides, self.dtype());
  const StagedTensor output(call, queue, call.output(), strides, self.dtype());
  const StagedTensor weight(call, queue, tensors.weight);
  const StagedTensor bias(call, queue, tensors.bias);
  const StagedTensor running_means(call, queue, tensors.running_mean);
  const StagedTensor running_variances(call, queue, tensors.running_var);
  const StagedTensor means(call, queue, call.output(1));
  const StagedTensor rstds(call, queue, call.output(2));

  const Dims sizes{images, channels, pixels};
  SubView planes(input.read(), sizes, packed_strides(sizes, channels_last));
  const int64_t entries = is_batch ? channels : images * channels;
  auto* const moments = measures ? call.scratch<Moments<W>>(entries) : nullptr;
  if (measures)
    fold_lanes(call, queue, planes.at(0), is_batch ? Dims{0, 2} : Dims{2}, MomentsFold<W>{moments});

  auto* const table = call.scratch<ChannelNorm<W>>(entries);
  const int64_t per_group = is_batch ? 1 : channels / groups;
  launch_teams(
      queue, {entries / per_group, team_size_for(per_group, kBlockThreads)},
      TabulateChannels<W>{moments, table, Computed<W>(weight.read()), Computed<W>(bias.read()),
                          Computed<W>(means.view()), Computed<W>(rstds.view()),
                          Computed<W>(running_means.read()), Computed<W>(running_variances.read()),
                          channels, per_group, static_cast<W>(eps), static_cast<W>(momentum),
                          static_cast<W>(1 - momentum)});

  TableShape shape{is_batch ? images : 1, entries, pixels, false};
  if (channels_last || pixels == 1)
    shape = {is_batch ? 1 : images, is_batch ? images * pixels : pixels, channels, true};
  map_with_table<W>(queue, input.view(), output.view(), table, shape);
  output.write_back();
  if (!measures) return;
  for (const StagedTensor* written : {&means, &rstds, &running_means, &running_variances})
    written->write_back();
}

inline void normalize(const Call& call, const Queue& queue, const ChannelTensors& tensors,
                      const ChannelProblem& problem) {
  dispatch_computed<kFloats>(
      call.dtype(), [&]<class W>() { normalize_channels<W>(call, queue, tensors, problem); });
}

inline void group_norm(const Call& call, const Queue& queue) {
  const schema::native_group_norm args{call};
  normalize(call, queue, {args.input, args.weight, args.bias, {}, {}},
            {args.N, args.C, args.HxW, args.eps, args.group});
}

inline ChannelProblem batch_problem(TensorView input, bool trains, double momentum, double eps) {
  return {input.size(0), input.size(1), product(input.sizes().drop(2)), eps, 0, trains, momentum};
}

inline void batch_norm(const Call& call, const Queue& queue) {
  const schema::_native_batch_norm_legit args{call};
  normalize(call, queue, {args.input, args.weight, args.bias, args.running_mean, args.running_var},
            batch_problem(args.input, args.training, args.momentum, args.eps));
}

inline void batch_norm_without_training(const Call& call, const Queue& queue) {
  const schema::_native_batch_norm_legit_no_training args{call};
  normalize(call, queue, {args.input, args.weight, args.bias, args.running_mean, args.running_var},
            batch_problem(args.input, false, 0, args.eps));
}

inline void register_normalization(Kernels& kernels) {
  constexpr std::uint32_t kTakes = kTakesStrides | kTakesMixedDTypes;
  kernels.add("aten::native_layer_norm", kFloats, kTakesMixedDTypes, layer_norm);
  kernels.add("aten::native_group_norm", kFloats, kTakes, group_norm);
  kernels.add("aten::_native_batch_norm_legit", kFloats, kTakes, batch_norm);
  kernels.add("aten::_native_batch_norm_legit_no_training", kFloats, kTakes,
              batch_norm_without_training);
}

}  // namespace opmux::cuda::teams
