// Convolutions. They run channels-last, on weights in oneDNN's own layout: forced to any other, it
// falls back to a path several times slower.
#include <algorithm>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <unordered_map>

#include "onednn.hpp"
#include "plan_cache.hpp"

namespace opmux::onednn {
namespace {

using dnnl::memory;
using Arguments = std::unordered_map<int, memory>;
constexpr auto kFloat = memory::data_type::f32;

enum Argument : std::uint8_t {
  Input,
  Weight,
  Bias,
  Stride,
  Padding,
  Dilation,
  Transposed,
  OutputPadding,
  Groups
};

memory::dims dims_of(IntList list) { return {list.begin(), list.end()}; }

memory::dims dense_strides(IntList sizes, bool channels_last) {
  memory::dims strides(static_cast<std::size_t>(sizes.size()), 1);
  int64_t extent = channels_last ? sizes[1] : 1;
  for (int64_t dim = sizes.size(); dim-- > 0;) {
    if (channels_last && dim == 1) continue;
    strides[static_cast<std::size_t>(dim)] = extent;
    extent *= sizes[dim];
  }
  return strides;
}

bool is_channels_last(TensorView tensor) {
  const memory::dims strides = dense_strides(tensor.sizes(), true);
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) != strides[static_cast<std::size_t>(dim)])
      return false;
  }
  return true;
}

bool is_plain(TensorView tensor) { return tensor.is_contiguous() || is_channels_last(tensor); }

memory::desc image_layout(IntList sizes, bool channels_last) {
  return {dims_of(sizes), kFloat, dense_strides(sizes, channels_last)};
}

/// oneDNN wants [group][output channel][input channel]..., transposed or not.
memory::desc weight_layout(const Call& call, TensorView weight) {
  memory::dims sizes = dims_of(weight.sizes());
  memory::dims strides = dense_strides(weight.sizes(), is_channels_last(weight));
  const int64_t groups = call.integer(Groups);
  sizes[0] /= groups;
  const int64_t group_stride = sizes[0] * strides[0];
  if (call.flag(Transposed)) {
    std::swap(sizes[0], sizes[1]);
    std::swap(strides[0], strides[1]);
  }
  if (groups > 1) {
    sizes.insert(sizes.begin(), groups);
    strides.insert(strides.begin(), group_stride);
  }
  return {sizes, kFloat, strides};
}

/// With the library's own scratchpad, a primitive is wrong on any thread but its first.
dnnl::primitive_attr callers_scratchpad() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

class Step {
 public:
  explicit Step(const dnnl::primitive_desc_base& description)
      : primitive_(description.get()), scratchpad_(description.scratchpad_desc()) {}

  void run(const Call& call, const dnnl::stream& stream, Arguments arguments) const {
    arguments.emplace(DNNL_ARG_SCRATCHPAD, scratch_for(call, stream, scratchpad_));
    primitive_.execute(stream, arguments);
  }

  static memory scratch_for(const Call& call, const dnnl::stream& stream,
                            const memory::desc& layout) {
    return {layout, stream.get_engine(),
            call.scratch<std::byte>(static_cast<int64_t>(layout.get_size()))};
  }

 private:
  dnnl::primitive primitive_;
  memory::desc scratchpad_;
};

/// One tensor in the caller's layout and in the convolution's.
class Relayout {
 public:
  Relayout(const dnnl::engine& engine, const memory::desc& callers, const memory::desc& own,
           bool is_output)
      : callers_(callers), own_(own) {
    if (callers == own) return;
    reorder_.emplace(dnnl::reorder::primitive_desc(engine, is_output ? own : callers, engine,
                                                   is_output ? callers : own,
                                                   callers_scratchpad()));
  }

  memory room(const Call& call, const dnnl::stream& stream, TensorView tensor) const {
    return reorder_ ? Step::scratch_for(call, stream, own_) : callers(stream, tensor);
  }
  memory read(const Call& call, const dnnl::stream& stream, TensorView tensor) const {
    memory own = room(call, stream, tensor);
    if (reorder_)
      reorder_->run(call, stream, {{DNNL_ARG_FROM, callers(stream, tensor)}, {DNNL_ARG_TO, own}});
    return own;
  }
  void write(const Call& call, const dnnl::stream& stream, const memory& own,
             TensorView tensor) const {
    if (reorder_)
      reorder_->run(call, stream, {{DNNL_ARG_FROM, own}, {DNNL_ARG_TO, callers(stream, tensor)}});
  }

 private:
  memory callers(const dnnl::stream& stream, TensorView tensor) const {
    return {callers_, stream.get_engine(), tensor.data()};
  }

  memory::desc callers_;
  memory::desc own_;
  std::optional<Step> reorder_;
};

struct Plan {
  Step convolution;
  Relayout input;
  Relayout weight;
  Relayout output;
  memory::desc bias;
};

std::shared_ptr<const Plan> make_plan(const dnnl::engine& engine, const Call& call,
                                      TensorView input, TensorView weight, TensorView output) {
  const memory::desc source = image_layout(input.sizes(), true);
  const memory::desc destination = image_layout(output.sizes(), true);
  const memory::desc given_weight = weight_layout(call, weight);
  const memory::desc any_weight(given_weight.get_dims(), kFloat, memory::format_tag::any);
  const memory::desc bias = call.has(Bias)
                                ? memory::desc({output.size(1)}, kFloat, memory::format_tag::a)
                                : memory::desc();
  const memory::dims before = dims_of(call.ints(Padding));
  memory::dims after = before;
  memory::dims gaps = dims_of(call.ints(Dilation));
  for (std::size_t dim = 0; dim < gaps.size(); ++dim) {
    --gaps[dim];
    if (call.flag(Transposed)) after[dim] -= call.ints(OutputPadding)[static_cast<int64_t>(dim)];
  }
  const auto describe = [&]<class Primitive>(dnnl::algorithm algorithm) -> dnnl::primitive_desc {
    return typename Primitive::primitive_desc(
        engine, dnnl::prop_kind::forward_inference, algorithm, source, any_weight, bias,
        destination, dims_of(call.ints(Stride)), gaps, before, after, callers_scratchpad());
  };
  const dnnl::primitive_desc description =
      call.flag(Transposed)
          ? describe.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
          : describe.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
  return std::make_shared<const Plan>(
      Plan{Step(description),
           {engine, image_layout(input.sizes(), is_channels_last(input)), source, false},
           {engine, given_weight, description.weights_desc(0), false},
           {engine, image_layout(output.sizes(), is_channels_last(output)), destination, true},
           bias});
}

/// All that a plan depends on. A primitive's thread count is fixed when it is made.
PlanCache<Plan>::Key key_of(const Call& call, TensorView input, TensorView weight,
                            TensorView output) {
  PlanCache<Plan>::Key key{call.threads(), call.integer(Groups), call.flag(Transposed) ? 1 : 0,
                           call.has(Bias) ? 1 : 0};
  for (const TensorView tensor : {input, weight, output}) {
    key.push_back(is_channels_last(tensor) ? 1 : 0);
    key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  for (const int list : {Stride, Padding, Dilation, OutputPadding})
    key.insert(key.end(), call.ints(list).begin(), call.ints(list).end());
  return key;
}

struct State {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  PlanCache<Plan> plans;
};

Status convolution(State& state, const Call& call) {
  if (call.tensor(Input).numel() == 0) return call.unsupported("the input has no channels");
  for (const int list : {Stride, Padding, Dilation}) {
    // oneDNN holds these in 32 bits, and multiplies them.
    constexpr int64_t kLargest = 1 << 14;
    if (std::ranges::max(call.ints(list)) > kLargest)
      return call.unsupported("a stride, padding or dilation is too large");
  }
  const Staged input(call, call.tensor(Input), is_plain(call.tensor(Input)));
  const Staged weight(call, call.tensor(Weight), is_plain(call.tensor(Weight)));
  const Staged output(call, call.output(), is_plain(call.output()));
  const ThreadBudget budget(call);
  std::shared_ptr<const Plan> plan;
  try {
    plan = state.plans.find_or_make(key_of(call, input.view(), weight.view(), output.view()), [&] {
      return make_plan(state.engine, call, input.view(), weight.view(), output.view());
    });
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    return call.unsupported("oneDNN has no kernel for this geometry");
  }

  input.read();
  weight.read();
  dnnl::stream stream(state.engine);
  const memory result = plan->output.room(call, stream, output.view());
  Arguments arguments{{DNNL_ARG_SRC, plan->input.read(call, stream, input.view())},
                      {DNNL_ARG_WEIGHTS, plan->weight.read(call, stream, weight.view())},
                      {DNNL_ARG_DST, result}};
  if (call.has(Bias)) {
    const Staged bias(call, call.tensor(Bias), call.tensor(Bias).is_contiguous());
    bias.read();
    arguments.emplace(DNNL_ARG_BIAS, memory(plan->bias, state.engine, bias.view().data()));
  }
  plan->convolution.run(call, stream, std::move(arguments));
  plan->output.write(call, stream, result, output.view());
  stream.wait();
  output.write_back();
  return Status::Ok;
}

}  // namespace

void register_convolution(Registry& registry) {
  registry.add(
      "aten::convolution", kSingleOrHalf, kTakesStrides,
      [state = std::make_shared<State>()](const Call& call) { return convolution(*state, call); });
}

}  // namespace opmux::onednn
