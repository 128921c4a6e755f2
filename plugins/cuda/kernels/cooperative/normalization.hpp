// Layer, group and batch norm.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "reducers.hpp"
#include "staged_tensor.hpp"
#include "thread_groups/reduce.hpp"
#include "thread_groups/row_kernels.hpp"

namespace opmux::cuda::thread_groups {

template <class W, class Partial>
OPMUX_DEVICE Moments<W> all_reduce_moments(const ThreadGroup& group, const Partial& partial) {
  return group.all_reduce(partial, [](const Moments<W>& a, const Moments<W>& b) { return a + b; });
}

/// A row that fits in the group's registers is read once, and a longer one twice.
template <class W, int Vec4s>
struct LayerNorm {
  static constexpr int kItems = Vec4s * kVec4Size;
  /// The row is normalized this many items at a time, to leave registers for the weight and bias.
  static constexpr int kBatchItems = kMinVec4sPerThread * kVec4Size;

  Accessor<W> input;
  Accessor<W> weight;
  Accessor<W> bias;
  Accessor<W> output;
  Accessor<W> means;
  Accessor<W> rstds;
  int64_t length;
  W eps;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const int64_t start = group.index() * length;
    const int64_t stride = int64_t{group.size()} * kVec4Size;
    const int64_t chunk = stride * Vec4s;
    PerThread<Fragment<W, kItems>> registers(group);
    const Moments<W> moments = all_reduce_moments<W>(group, [&](int thread) {
      Moments<W> partial{0, 0, 0};
      for (int64_t first = int64_t{thread} * kVec4Size; first < length; first += chunk) {
        registers[thread] = input.template load<Vec4s>(1, 0, locator(start, first, stride));
        partial = partial + Moments<W>::of(registers[thread]);
      }
      return partial;
    });
    const W rstd = 1 / std::sqrt((moments.m2 / static_cast<W>(length)) + eps);
    group.on_first_thread([&] {
      means.set(group.index(), moments.mean);
      rstds.set(group.index(), rstd);
    });
    group.for_each_thread([&](int thread) {
      const int64_t own_first = int64_t{thread} * kVec4Size;
#pragma unroll 1
      for (int64_t first = own_first; first < length; first += stride * kMinVec4sPerThread) {
        Fragment<W, kBatchItems> values = length > chunk ? input.template load<kMinVec4sPerThread>(
                                                               1, 0, locator(start, first, stride))
                                                         : take_front(registers[thread]);
#pragma unroll
        for (int item = 0; item < kBatchItems; ++item)
          values[item] = (values[item] - moments.mean) * rstd;
        apply_parameters(values, locator(0, first, stride));
        output.store(values, 1, locator(start, first, stride));
      }
    });
  }

  /// Finds a thread's vec4s, which lie `stride` apart.
  struct Locator {
    int64_t offset;
    int64_t left;
    int64_t stride;

    OPMUX_DEVICE Vec4Span operator()(int vec4) const {
      return vec4_at(offset + (vec4 * stride), left - (vec4 * stride));
    }
  };

  OPMUX_DEVICE Locator locator(int64_t start, int64_t first, int64_t stride) const {
    return {start + first, length - first, stride};
  }

  /// Pops the first items, and shifts the rest forward, because a loop counter cannot index
  /// registers.
  static OPMUX_DEVICE Fragment<W, kBatchItems> take_front(Fragment<W, kItems>& registers) {
    Fragment<W, kBatchItems> front{};
#pragma unroll
    for (int item = 0; item < kBatchItems; ++item) front[item] = registers[item];
#pragma unroll
    for (int item = kBatchItems; item < kItems; ++item)
      registers[item - kBatchItems] = registers[item];
    return front;
  }

  OPMUX_DEVICE void apply_parameters(Fragment<W, kBatchItems>& values,
                                     const Locator& locate) const {
    if (weight.exists()) {
      const auto factors = weight.template load<kMinVec4sPerThread>(1, 0, locate);
#pragma unroll
      for (int item = 0; item < kBatchItems; ++item) values[item] *= factors[item];
    }
    if (bias.exists()) {
      const auto terms = bias.template load<kMinVec4sPerThread>(1, 0, locate);
#pragma unroll
      for (int item = 0; item < kBatchItems; ++item) values[item] += terms[item];
    }
  }
};

inline void layer_norm(const Call& call, const Queue& queue) {
  const schema::native_layer_norm args{call};
  const int64_t length = product(args.normalized_shape);
  const int64_t rows = call.output(1).numel();
  dispatch_compute_type<kFloats>(call.dtype(), [&]<class W>() {
    launch_group_per_row<W>(queue, rows, ceil_div(length, kVec4Size), [&]<int Vec4s>() {
      return LayerNorm<W, Vec4s>{Accessor<W>(args.input),
                                 Accessor<W>(args.weight),
                                 Accessor<W>(args.bias),
                                 Accessor<W>(call.output(0)),
                                 Accessor<W>(call.output(1)),
                                 Accessor<W>(call.output(2)),
                                 length,
                                 static_cast<W>(args.eps)};
    });
  });
}

// Group norm and batch norm take three steps: reduce each channel to its moments, build a table
// with a functor for each channel, and apply that table to the input.

template <class W>
struct alignas(16) ChannelNorm {
  W mean;
  W rstd;
  W weight;
  W bias;

  /// The scale comes first, so that the weight does not magnify the rounding of a subnormal.
  OPMUX_DEVICE W operator()(W x) const { return ((x - mean) * (rstd * weight)) + bias; }
};

/// One thread group handles one norm group, which is the channels that share a mean and a variance.
/// In batch norm, that is one channel of all images.
template <class W>
struct BuildChannelTable {
  const Moments<W>* moments;  ///< null where the running statistics are used instead
  ChannelNorm<W>* table;
  Accessor<W> weight;
  Accessor<W> bias;
  Accessor<W> means;
  Accessor<W> rstds;
  Accessor<W> running_means;
  Accessor<W> running_variances;
  int64_t channels;
  int64_t channels_per_group;
  W eps;
  W momentum;
  W one_minus_momentum;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const int64_t norm_group = group.index();
    const int64_t first = norm_group * channels_per_group;
    const Moments<W> total = all_reduce_moments<W>(group, [&](int thread) {
      if (moments == nullptr)
        return Moments<W>{1, running_means.at(norm_group), running_variances.at(norm_group)};
      Moments<W> partial{0, 0, 0};
#pragma unroll 1
      for (int64_t channel = thread; channel < channels_per_group; channel += group.size())
        partial = partial + moments[first + channel];
      return partial;
    });
    const bool trains = moments != nullptr && running_means.exists();
    // As in PyTorch, a constant channel without an eps trains to its bias rather than NaN.
    const bool is_constant = trains && total.m2 == 0 && eps == 0;
    const W rstd = is_constant ? 0 : 1 / std::sqrt((total.m2 / total.count) + eps);
    group.for_each_thread([&](int thread) {
#pragma unroll 1
      for (int64_t entry = first + thread; entry < first + channels_per_group;
           entry += group.size()) {
        const int64_t channel = entry % channels;
        table[entry] = {total.mean, rstd, weight.exists() ? weight.at(channel) : 1,
                        bias.exists() ? bias.at(channel) : 0};
      }
    });
    if (moments == nullptr) return;
    group.on_first_thread([&] {
      means.set(norm_group, total.mean);
      rstds.set(norm_group, rstd);
      if (!trains) return;
      update_running(running_means, norm_group, total.mean);
      update_running(running_variances, norm_group, total.m2 / (total.count - 1));
    });
  }

  OPMUX_DEVICE void update_running(const Accessor<W>& running, int64_t channel, W value) const {
    running.set(channel, (momentum * value) + (one_minus_momentum * running.at(channel)));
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
  bool computes_statistics = true;
  double momentum = 0;
};

template <class W>
void normalize_channels(const Call& call, const Queue& queue, const ChannelTensors& tensors,
                        const ChannelProblem& problem) {
  const TensorView self = tensors.input;
  if (self.numel() == 0) return;
  const auto [images, channels, pixels, eps, groups, computes_statistics, momentum] = problem;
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
  auto* const moments = computes_statistics ? call.scratch<Moments<W>>(entries) : nullptr;
  if (computes_statistics) {
    reduce_rows(call, queue, planes.at(0), is_batch ? Dims{0, 2} : Dims{2},
                MomentsReducer<W>{moments});
  }

  auto* const table = call.scratch<ChannelNorm<W>>(entries);
  const int64_t channels_per_group = is_batch ? 1 : channels / groups;
  launch_groups(
      queue, {entries / channels_per_group, group_size_for(channels_per_group, kBlockThreads)},
      BuildChannelTable<W>{moments, table, Accessor<W>(weight.read()), Accessor<W>(bias.read()),
                           Accessor<W>(means.view()), Accessor<W>(rstds.view()),
                           Accessor<W>(running_means.read()), Accessor<W>(running_variances.read()),
                           channels, channels_per_group, static_cast<W>(eps),
                           static_cast<W>(momentum), static_cast<W>(1 - momentum)});

  TableShape shape{is_batch ? images : 1, entries, pixels, false};
  if (channels_last || pixels == 1)
    shape = {is_batch ? 1 : images, is_batch ? images * pixels : pixels, channels, true};
  apply_functor_table<W>(queue, input.view(), output.view(), table, shape);
  output.write_back();
  if (!computes_statistics) return;
  for (const StagedTensor* written : {&means, &rstds, &running_means, &running_variances})
    written->write_back();
}

inline void normalize(const Call& call, const Queue& queue, const ChannelTensors& tensors,
                      const ChannelProblem& problem) {
  dispatch_compute_type<kFloats>(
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

}  // namespace opmux::cuda::thread_groups
