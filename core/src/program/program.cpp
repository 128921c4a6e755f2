// One instance of a plan and its state.
#include <opmux/program.hpp>

#include "program/buffers.hpp"
#include "program/load.hpp"
#include "program/read/errors.hpp"
#include "program/subgraphs/partition.hpp"

namespace opmux {

using program::Buffers;
using program::Plan;

struct ProgramState {
  /// `state` is that of the programs to share with, if there are any.
  explicit ProgramState(std::shared_ptr<const Plan> planned,
                        std::shared_ptr<Buffers> state = std::make_shared<Buffers>())
      : plan(std::move(planned)), buffers(std::move(state)) {
    buffers->add(*plan);
    views = buffers->views_for(*plan);
  }

  std::shared_ptr<const Plan> plan;
  std::shared_ptr<Buffers> buffers;
  bool has_state = !plan->graph.weights.empty();
  // Use these two only while holding a `Buffers::Turn`.
  Tensors views;  ///< of `buffers`, one for each of the graph's weights
  std::uint64_t resets_seen = 0;
};

namespace {

/// For the public functions, where the message says enough.
template <class Body>
auto as_errors(const Body& body) {
  try {
    return body();
  } catch (const Error&) {
    throw;
  } catch (...) {
    rethrow_as_error("cannot run the model");
  }
}

std::string label_of(const std::string& file) { return printable(file); }
const char* label_of(std::span<const std::byte> /*bytes*/) { return "the model in memory"; }

}  // namespace

/// Each function takes a file's path or its bytes.
struct Program::Loader {
  template <class Source>
  static std::unique_ptr<ProgramState> one(const Runtime& runtime, const Source& source,
                                           const ProgramOptions& options) try {
    const auto archive = program::from_file([&] { return program::Archive(source); });
    return std::make_unique<ProgramState>(
        load(runtime.state_, archive, {archive.choose_program(options.name)}, options).front());
  } catch (...) {
    rethrow_as_error(label_of(source));
  }

  template <class Source>
  static std::map<std::string, Program> all(const Runtime& runtime, const Source& source,
                                            const ProgramOptions& options) try {
    if (!options.name.empty())
      raise(ErrorKind::Usage, "load_all loads every program, so it takes no name");
    const auto archive = program::from_file([&] { return program::Archive(source); });
    std::map<size_t, std::shared_ptr<Buffers>> groups;
    std::map<std::string, Program> programs;
    for (const auto& plan : load(runtime.state_, archive, archive.programs(), options)) {
      std::shared_ptr<Buffers>& buffers = groups[plan->state_group];
      if (!buffers) buffers = std::make_shared<Buffers>();
      programs.emplace(plan->name, Program(std::make_unique<ProgramState>(plan, buffers)));
    }
    return programs;
  } catch (...) {
    rethrow_as_error(label_of(source));
  }
};

Program::Program(const Runtime& runtime, const std::string& file, const ProgramOptions& options)
    : state_(Loader::one(runtime, file, options)) {}

Program::Program(const Runtime& runtime, std::span<const std::byte> bytes,
                 const ProgramOptions& options)
    : state_(Loader::one(runtime, bytes, options)) {}

Program::Program(const Runtime& runtime, const detail::GraphWithWeights& graph,
                 const ProgramOptions& options) try
    : state_(std::make_unique<ProgramState>(program::load(runtime.state_, graph, options))) {
} catch (...) {
  rethrow_as_error("the graph");
}

Program::Program(std::unique_ptr<ProgramState> state) : state_(std::move(state)) {}
Program::Program(Program&& other) noexcept = default;
Program& Program::operator=(Program&& other) noexcept = default;
Program::~Program() = default;

std::map<std::string, Program> Program::load_all(const Runtime& runtime, const std::string& file,
                                                 const ProgramOptions& options) {
  return Loader::all(runtime, file, options);
}

std::map<std::string, Program> Program::load_all(const Runtime& runtime,
                                                 std::span<const std::byte> bytes,
                                                 const ProgramOptions& options) {
  return Loader::all(runtime, bytes, options);
}

Values Program::run(const Values& inputs, const Keywords& named, const Watcher& watcher) const {
  return as_errors([&] {
    const Plan& plan = *state_->plan;
    if (!state_->has_state) return plan.runner.run(inputs, named, {}, watcher);
    Buffers& buffers = *state_->buffers;
    const Buffers::Turn turn(buffers, watcher);
    if (buffers.may_be_half_written) {
      raise(ErrorKind::Usage,
            "an earlier run on this program's buffers failed, was interrupted, or was under way "
            "when the process forked, so they may be half written; call reset() first");
    }
    if (state_->resets_seen != buffers.resets()) {
      // A model may have resized a view, and a reset undoes that too.
      state_->views = buffers.views_for(plan);
      state_->resets_seen = buffers.resets();
    }
    return plan.runner.run(inputs, named, {state_->views, &buffers.may_be_half_written}, watcher);
  });
}

void Program::reset() const {
  as_errors([&] {
    const Buffers::Turn turn(*state_->buffers, {});
    state_->buffers->reset(state_->plan->target);
  });
}

Program Program::instance() const {
  return as_errors([&] { return Program(std::make_unique<ProgramState>(state_->plan)); });
}

const std::vector<ValueSpec>& Program::inputs() const { return state_->plan->inputs; }
const std::vector<ValueSpec>& Program::outputs() const { return state_->plan->outputs; }

detail::Partition Program::partition() const { return describe_partition(state_->plan->graph); }

std::map<std::string, Tensor> Program::buffers() const {
  const Plan& plan = *state_->plan;
  const Tensors views = state_->buffers->views_for(plan);
  std::map<std::string, Tensor> named;
  for (size_t i = 0; i < views.size(); ++i)
    named.emplace(printable(plan.graph.weights[i].name), views[i]);
  return named;
}

std::vector<std::string> Program::input_names() const { return state_->plan->graph.input_names; }

}  // namespace opmux
