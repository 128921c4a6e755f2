#include "program/run/runner.hpp"

#include <algorithm>

#include "base/team.hpp"
#include "program/bind/recorder.hpp"
#include "program/plan/plan.hpp"
#include "program/run/inputs.hpp"
#include "program/run/outputs.hpp"

namespace opmux::program {

/// What one thread keeps from one run to the next.
struct Workspace {
  Values slots;
  BindingKey key{};
  BindingCache bindings{};
  /// For runs without a binding, by the inputs' layout key. The newest is last.
  std::deque<std::pair<BindingKey, EagerOutputs>> layouts{};
  Team team{};
};

namespace {

constexpr size_t kMostLayouts = 16;

class Run {
 public:
  Run(const Plan& plan, Workspace& workspace, const Values& given, const State& state,
      const Watcher& watcher)
      : plan_(plan),
        workspace_(workspace),
        given_(given),
        state_(state),
        watcher_(watcher),
        inputs_(plan, given) {}

  Values run() {
    // A watcher and the debug log are told of each node and each choice of a kernel.
    const bool is_watched = watcher_.on_node || watcher_.on_kernel || watcher_.on_subgraph;
    const bool may_bind =
        plan_.may_bind && !is_watched && !plan_.runtime->log.shows(OPMUX_LOG_DEBUG);
    // A watcher, or a device's driver, may use OpenMP itself.
    const TeamScope threads(is_watched || plan_.target.device != nullptr ? nullptr
                                                                         : &workspace_.team);
    inputs_.make_key(workspace_.key);
    BindingCache::Entry* known = may_bind ? workspace_.bindings.find(workspace_.key) : nullptr;
    if (known == nullptr || !std::ranges::all_of(plan_.input_uses, &Plan::InputUse::is_in_key))
      plan_.signature.check(given_);

    Executor executor(plan_.graph, plan_.target, workspace_.slots, watcher_,
                      known == nullptr && !plan_.has_run.exchange(true));
    const Frame frame{inputs_.values(), state_.buffers, watcher_, executor};
    const bool has_state = !state_.buffers.empty();
    if (has_state) *state_.may_be_half_written = true;
    Values outputs;
    if (known != nullptr) {
      outputs = replay(*known, frame);
    } else if (may_bind && workspace_.bindings.is_worth_binding(workspace_.key)) {
      outputs = record(frame);
    } else {
      outputs = interpret(executor);
    }
    inputs_.write_back();
    if (has_state) {
      // A device's kernel may yet fail, and then this is the run that failed.
      plan_.target.synchronize();
      *state_.may_be_half_written = false;
    }
    return outputs;
  }

 private:
  Values replay(const BindingCache::Entry& entry, const Frame& frame) {
    Binding& binding = *entry.binding;
    const DeviceContext& device_context = plan_.target.device_context();
    // The caller may launch its graph at any time, so that must not share the arena of later runs.
    Values outputs =
        plan_.target.is_capturing()
            ? binding.run(frame, device_context.allocate({binding.arena_bytes()}, {}, DType::UInt8))
            : binding.run(frame, workspace_.bindings.arena_for(binding, device_context));
    hand_out(outputs, frame.inputs, entry.outputs, plan_.target);
    return outputs;
  }

  Values record(const Frame& frame) {
    Recorder recorder(plan_, frame);
    Values outputs = recorder.run();
    release_buffers();
    BindingCache::Entry entry{workspace_.key, recorder.finish(), eager_outputs()};
    hand_out(outputs, frame.inputs, entry.outputs, plan_.target);
    workspace_.bindings.add(std::move(entry));
    return outputs;
  }

  Values interpret(Executor& executor) {
    for (size_t i = 0; i < plan_.graph.weights.size(); ++i)
      executor.set(plan_.graph.weights[i].id, state_.buffers.data()[i]);
    const Values& inputs = inputs_.values();
    Values outputs = executor.run(plan_.graph.main, inputs);
    release_buffers();

    // Working out PyTorch's layouts costs as much as all of a run's checks, so those of other sizes
    // serve where they can.
    auto& layouts = workspace_.layouts;
    inputs_.make_layout_key(workspace_.key);
    const auto found = std::ranges::find_if(layouts, [&](const auto& entry) {
      return entry.first == workspace_.key && can_hand_out(outputs, inputs, entry.second);
    });
    const EagerOutputs& eager = found != layouts.end()
                                    ? found->second
                                    : layouts.emplace_back(workspace_.key, eager_outputs()).second;
    hand_out(outputs, inputs, eager, plan_.target);
    if (layouts.size() > kMostLayouts) layouts.pop_front();
    return outputs;
  }

  EagerOutputs eager_outputs() const {
    std::vector<bool> is_exact;
    is_exact.reserve(plan_.input_uses.size());
    for (const Plan::InputUse& use : plan_.input_uses)
      is_exact.push_back(use.is_in_key && !use.offset_matters);
    return plan_.saved->outputs_for(inputs_.values(), is_exact);
  }

  void release_buffers() {
    for (const Weight& weight : plan_.graph.weights) workspace_.slots[weight.id] = {};
  }

  const Plan& plan_;
  Workspace& workspace_;
  const Values& given_;
  const State& state_;
  const Watcher& watcher_;
  Inputs inputs_;
};

}  // namespace

Runner::~Runner() {
  for (const Workspace* workspace : idle_) delete workspace;
}

std::unique_ptr<Workspace> Runner::take_workspace() const {
  for (std::atomic<Workspace*>& slot : idle_) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (Workspace* found = slot.exchange(nullptr)) return std::unique_ptr<Workspace>(found);
  }
  return std::make_unique<Workspace>(Values(plan_.graph.values.size()));
}

void Runner::give_back(std::unique_ptr<Workspace> workspace) const {
  for (std::atomic<Workspace*>& slot : idle_) {
    if (Workspace* none = nullptr; slot.compare_exchange_strong(none, workspace.get())) {
      std::ignore = workspace.release();
      return;
    }
  }
}

Values Runner::run(const Values& positional, const Keywords& named, const State& state,
                   const Watcher& watcher) const {
  const bool is_in_order = named.empty() && positional.size() == plan_.input_uses.size() &&
                           std::ranges::all_of(plan_.input_uses, &Plan::InputUse::is_in_key);
  const Values ordered = is_in_order ? Values() : plan_.signature.in_input_order(positional, named);
  std::unique_ptr<Workspace> workspace = take_workspace();
  try {
    Values outputs =
        Run(plan_, *workspace, is_in_order ? positional : ordered, state, watcher).run();
    give_back(std::move(workspace));
    return outputs;
  } catch (...) {
    std::ranges::fill(workspace->slots, Value());
    give_back(std::move(workspace));
    throw;
  }
}

}  // namespace opmux::program
