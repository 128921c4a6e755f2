#include "rules/outputs.hpp"

#include <algorithm>
#include <vector>

#include "rules/operands.hpp"
#include "rules/promotion.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// Names an output in a message, which is built only if it is needed.
struct OutName {
  const OpDef& op;
  const Destination& destination;
  int64_t index;

  friend void append(std::string& text, const OutName& name) {
    const std::vector<std::string>& names = name.op.out_arguments;
    if (name.destination.in_place) {
      text += name.op.schema.parameters[0].name;
    } else if (name.op.schema.returns_list() || std::cmp_greater_equal(name.index, names.size())) {
      text += sdk::text("out[", name.index, "]");
    } else {
      text += names[static_cast<size_t>(name.index)];
    }
  }
};

void check_targets_apart(TensorList targets) {
  const auto check_pair = [](TensorView a, TensorView b) {
    const Overlap overlap = overlap_of(a, b);
    require(overlap == Overlap::None || overlap == Overlap::Unknown, "two outputs share memory");
  };
  constexpr int64_t kFew = 8;
  const TensorViews views = views_of(targets);
  if (views.size() <= kFew) {
    std::array<ByteRange, kFew> ranges;
    for (size_t i = 0; std::cmp_less(i, views.size()); ++i) {
      const TensorView view = views.data()[i];
      ranges[i] = view ? byte_range(view) : ByteRange{0, 0};
      for (size_t j = 0; j < i; ++j) {
        if (ranges[i].intersects(ranges[j])) check_pair(view, views.data()[j]);
      }
    }
    return;
  }
  std::vector<std::pair<ByteRange, TensorView>> sorted;
  for (const TensorView view : views) {
    if (view) sorted.emplace_back(byte_range(view), view);
  }
  std::ranges::sort(sorted, {}, [](const auto& entry) { return entry.first.begin; });
  for (auto a = sorted.begin(); a != sorted.end(); ++a) {
    for (auto b = a + 1; b != sorted.end() && b->first.begin < a->first.end; ++b) {
      check_pair(a->second, b->second);
    }
  }
}

[[gnu::noinline]] TensorList stage_resized(const OpDef& op, List<OutputSpec> specs,
                                           const Destination& destination, Results& staged) {
  for (int64_t i = 0; i < specs.size(); ++i) {
    const Tensor& out = destination.outs[i];
    if (specs[i].shape == OutputSpec::Shape::Absent) {
      staged.push_back({});
    } else if (out.sizes() == specs[i].sizes) {
      staged.push_back(out);
    } else {
      const OutName name{op, destination, i};
      require(!destination.in_place, "the result has shape ", specs[i].sizes,
              ", which cannot be written in place to ", name, " of shape ", out.sizes());
      const auto resize = [&] { return resized(out, specs[i].sizes, specs[i].strides); };
      staged.push_back(specs.size() == 1 ? resize() : with_errors_named(text(name), resize));
      for (int64_t j = 0; j < specs.size(); ++j) {
        require(j == i || destination.outs[j].raw() != out.raw(), "two outputs are one tensor");
      }
    }
  }
  return staged.list();
}

}  // namespace

TensorList fit_outs(const OpDef& op, List<OutputSpec> specs, const Destination& destination,
                    Results& staged) {
  const TensorList outs = destination.outs;
  require(outs.size() == specs.size(), "there are ", specs.size(), " results, but out has ",
          outs.size(), " tensors");
  bool all_fit = true;
  for (int64_t i = 0; i < specs.size(); ++i) {
    if (specs[i].shape == OutputSpec::Shape::Absent) {
      all_fit = false;
      continue;
    }
    const Tensor& out = outs[i];
    const OutName name{op, destination, i};
    require(out.defined(), name, " is missing");
    require((out.raw()->flags & kReadOnly) == 0, name, " is read-only");
    if (out.dtype() != specs[i].dtype) {
      require(destination.in_place, "the result is ", specs[i].dtype, ", but ", name, " is ",
              out.dtype());
      // As in PyTorch, abs_ does not overwrite complex numbers with their magnitudes.
      const bool is_magnitude = is_float(specs[i].dtype) && is_complex(out.dtype());
      require(can_cast(specs[i].dtype, out.dtype()) && !is_magnitude, "the result is ",
              specs[i].dtype, ", which cannot be written in place to ", name, " of dtype ",
              out.dtype());
    }
    all_fit = all_fit && out.sizes() == specs[i].sizes;
  }
  return all_fit ? outs : stage_resized(op, specs, destination, staged);
}

bool check_overlap(const OpArguments& call, const opmux_value* args, TensorList targets,
                   bool& unknown) {
  bool aliased = false;
  for (const TensorView target : views_of(targets)) {
    if (!target) continue;
    require(target.is_contiguous() || !overlaps_itself(target), "out, with sizes ", target.sizes(),
            " and strides ", target.strides(), ", has several elements at one address");
    const ByteRange range = byte_range(target);
    for_each_tensor(args, call.op().tensor_mask, [&](int index, TensorView input) {
      if (!range.intersects(byte_range(input))) return;
      const Overlap overlap =
          input.raw() == target.raw() ? Overlap::Same : overlap_of(target, input);
      require(overlap != Overlap::Partial, "out partly overlaps ", call.name(index),
              "; copy one of them first");
      aliased = aliased || overlap != Overlap::None;
      unknown = unknown || overlap == Overlap::Unknown;
    });
  }
  if (targets.size() > 1) check_targets_apart(targets);
  return aliased;
}

void commit_outs(const Destination& destination, Results& staged) {
  for (int64_t i = 0; i < staged.size(); ++i) {
    if (staged[i].defined()) become(destination.outs[i], staged[i]);
  }
}

OutputSpec spec_of(const Tensor& result) {
  if (!result.defined()) return {{}, {}, DType::Float32, DType::Float32, OutputSpec::Shape::Absent};
  return {result.sizes(), is_dense(result.raw()) ? result.strides() : IntList(), result.dtype(),
          result.dtype(), OutputSpec::Shape::Known};
}

void deliver(const OpArguments& call, const opmux_value* args, TensorList results,
             const Destination& destination, const DeviceContext& device_context, bool dry_run) {
  std::vector<OutputSpec> specs;
  for (const Tensor& result : results) specs.push_back(spec_of(result));
  Results staged;
  const TensorList targets = fit_outs(call.op(), specs, destination, staged);
  if (dry_run) return;
  bool unknown = false;
  check_overlap(call, args, targets, unknown);
  for (int64_t i = 0; i < targets.size(); ++i) {
    if (!targets[i].defined()) continue;
    // A result may be a view of an input, which the out may be too.
    const bool apart = overlap_of(targets[i].raw(), results[i].raw()) == Overlap::None;
    const Tensor source = apart ? results[i] : results[i].copy_as(results[i].dtype());
    device_context.copy(targets[i].raw(), source.raw());
  }
  commit_outs(destination, staged);
}

}  // namespace opmux
