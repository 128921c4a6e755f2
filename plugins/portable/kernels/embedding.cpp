// Bags of a table's rows, and the table's gradient.
#include "indices.hpp"

namespace opmux::portable {
namespace {

/// PyTorch rounds 1 / count to the dtype: to 0 for integers, unless the count is 1, and to true for
/// bools.
template <class W>
W per_occurrence(W total, int64_t count, DType dtype) {
  if constexpr (std::is_integral_v<W>) {
    return count == 1 || dtype == DType::Bool ? total : 0;
  } else {
    return total / static_cast<W>(count);
  }
}

void embedding_backward(const Call& call) {
  const schema::embedding_dense_backward args{call};
  const TensorView indices = args.indices;
  const TensorView result = call.output();
  const int64_t width = result.size(1);
  const bool scales = args.scale_grad_by_freq;
  Groups groups;
  for (int64_t i = 0; i < indices.numel(); ++i) {
    const int64_t row = indices.data<int64_t>()[i];
    if (row != args.padding_idx) groups.add(checked_index(row, result.size(0)) * width, i * width);
  }
  groups.sort();
  call.parallel_for(result.numel(), kWorkPerThread, [&](int64_t begin, int64_t end) {
    std::fill(result.address(begin), result.address(end), std::byte{0});
  });
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    const Reader<W> grad(args.grad_output);
    const Writer<W> out(result);
    groups.parallel_for_each(call, width, [&](List<Groups::Member> members) {
      for (int64_t column = 0; column < width; ++column) {
        Sum<W> total;
        for (const auto& member : members) total.add(grad[member.source + column]);
        out.set(members[0].target + column,
                per_occurrence(total.value(), scales ? members.size() : 1, call.dtype()));
      }
    });
  });
}

constexpr int64_t kSumMode = 0;
constexpr int64_t kMeanMode = 1;
constexpr int64_t kMaxMode = 2;

/// Where each bag starts among the indices, and after that where the last one ends.
std::vector<int64_t> bag_bounds(const Call& call) {
  const schema::_embedding_bag args{call};
  const int64_t count = args.indices.numel();
  const auto* offsets = contiguous_copy_as<int64_t>(call, args.offsets);
  std::vector<int64_t> bounds(offsets, offsets + args.offsets.numel());
  require(bounds.empty() || bounds[0] == 0, "offsets must start at 0, not at ",
          bounds.empty() ? 0 : bounds[0]);
  for (size_t i = 1; i < bounds.size(); ++i) {
    require(bounds[i - 1] <= bounds[i], "offsets must not decrease, but ", bounds[i], " follows ",
            bounds[i - 1]);
    require(bounds[i] <= count, "the offset ", bounds[i], " is beyond the ", count, " indices");
  }
  if (!args.include_last_offset) bounds.push_back(count);
  return bounds;
}

/// One row of the table in a bag.
struct Entry {
  int64_t row;
  double scale;
};

void reduce_bag(const Call& call, int64_t bag, const std::vector<Entry>& entries) {
  const schema::_embedding_bag args{call};
  const int64_t mode = args.mode;
  const TensorView weight = args.weight;
  const TensorView result = call.output(0);
  const TensorView sizes = call.output(2);
  const TensorView winners = call.output(3);
  const int64_t size = mode == kSumMode ? 0 : std::ssize(entries);
  sizes.data<int64_t>()[bag * sizes.stride(0)] = size;
  if (mode != kMaxMode) winners.data<int64_t>()[bag * winners.stride(0)] = size;
  const Reader<double> table(weight);
  const Writer<double> out(result);
  for (int64_t column = 0; column < result.size(1); ++column) {
    const auto element = [&](int64_t row) {
      return table[(row * weight.stride(0)) + (column * weight.stride(1))];
    };
    double value = 0;
    if (mode == kMaxMode) {
      // As in PyTorch, a NaN wins only if it comes first.
      int64_t winner = entries.empty() ? 0 : entries[0].row;
      for (const Entry& entry : entries) {
        if (element(entry.row) > element(winner)) winner = entry.row;
      }
      winners.data<int64_t>()[(bag * winners.stride(0)) + (column * winners.stride(1))] = winner;
      if (!entries.empty()) value = element(winner);
    } else {
      Sum<double> total;
      for (const Entry& entry : entries) total.add(entry.scale * element(entry.row));
      value = total.value();
      if (mode == kMeanMode && size > 0) value /= static_cast<double>(size);
    }
    out.set((bag * result.stride(0)) + (column * result.stride(1)), value);
  }
}

void embedding_bag(const Call& call) {
  const schema::_embedding_bag args{call};
  const TensorView weight = args.weight;
  const auto* indices = contiguous_copy_as<int64_t>(call, args.indices);
  const double* scales =
      args.per_sample_weights ? contiguous_copy_as<double>(call, args.per_sample_weights) : nullptr;
  const int64_t padding = args.padding_idx;
  const std::vector<int64_t> all_bounds = bag_bounds(call);
  const IntList bounds = all_bounds;
  const int64_t bags = bounds.size() - 1;

  const TensorView bag_of = call.output(1);
  for (int64_t i = 0, started = 0; i < bag_of.numel(); ++i) {
    while (started < bags && bounds[started] <= i) ++started;
    bag_of.data<int64_t>()[i * bag_of.stride(0)] = started - 1;
  }

  const int64_t usual_size = 1 + (bounds.back() / std::max<int64_t>(bags, 1));
  call.parallel_for(bags, grain_for(usual_size * weight.size(1)), [&](int64_t begin, int64_t end) {
    std::vector<Entry> entries;
    for (int64_t bag = begin; bag < end; ++bag) {
      entries.clear();
      for (int64_t i = bounds[bag]; i < bounds[bag + 1]; ++i) {
        const int64_t row = checked_index(indices[i], weight.size(0));
        if (row != padding) entries.push_back({row, scales != nullptr ? scales[i] : 1});
      }
      reduce_bag(call, bag, entries);
    }
  });
}

}  // namespace

void register_embedding(Registry& registry) {
  registry.add("aten::embedding_dense_backward", kReals, embedding_backward);
  registry.add("aten::_embedding_bag", kFloats, kTakesStrides, embedding_bag);
}

}  // namespace opmux::portable
