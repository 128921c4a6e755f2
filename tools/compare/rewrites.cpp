#include "rewrites.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "conformance/bounds/expectation.hpp"
#include "conformance/bounds/precision.hpp"
#include "noise.hpp"

namespace opmux::compare {
namespace {

using namespace conformance;
using Progress = std::function<void(const std::string&)>;

/// Where many roundings add up, a pair of trials falls short of a right element's error about one
/// time in ten. Sixteen pairs all do so for fewer than one element in 10^8.
constexpr int kTrials = 32;
/// Trials after these end at the first node in doubt, since a wrong one takes all of its trials.
constexpr int kWholeTrials = 4;

/// An element that is further from the saved one than its own kernel's bound explains.
struct Doubt {
  size_t result = 0;
  size_t part = 0;
  double saved = 0;
  double error = 0;
  double own_bound = 0;
  double widest_move = 0;
};

/// What is known of one node or end of the optimised run.
struct Assessment {
  enum class State : std::uint8_t { NotJudged, Passed, InDoubt, Failed };

  State state = State::NotJudged;
  /// How many nodes the saved graph had run when it gave these results; 0 if it never did.
  int64_t position = 0;
  std::string saved_op{};
  std::string message{};
  std::vector<Doubt> doubts{};
  int trials = 0;
  /// A trial may end early, as when noise pushes an index out of range.
  int trials_seen = 0;
};

using State = Assessment::State;

bool is_alike(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() && a.dtype() == b.dtype() && a.sizes() == b.sizes();
}

std::string mismatch(size_t result, const Tensor& values, size_t part, const Scalar& saved) {
  const auto position = static_cast<int64_t>(part / (is_complex(values.dtype()) ? 2 : 1));
  return text("result ", result, " at ", index_at(values.sizes(), position), " is ",
              values.at(position), ", but the saved graph gives ", saved);
}

/// Adds to `doubts`, and returns what no rounding can explain, if anything.
std::string compare_result(size_t result, const RecordedResult& recorded, const Tensor& saved,
                           std::vector<Doubt>& doubts) {
  const Tensor& values = recorded.values;
  if (!values.defined() && !saved.defined()) return {};
  if (!is_alike(values, saved)) {
    return text("result ", result, " is ", to_string(Value(values)), ", but the saved graph gives ",
                to_string(Value(saved)));
  }
  const int64_t first = first_bit_difference(values, saved);
  if (first < 0) return {};
  const Floats ours = parts_of(values);
  const Floats theirs = parts_of(saved);
  // Such integers differ in bits that a double lacks.
  if (const auto at = static_cast<size_t>(first);
      values.dtype() == DType::Int64 && ours[at] == theirs[at])
    return mismatch(result, values, at, saved.at(first));
  const Floats bounds = recorded.bounds.defined() ? parts_of(recorded.bounds) : Floats();
  const size_t width = is_complex(values.dtype()) ? 2 : 1;
  for (size_t i = 0; i < ours.size(); ++i) {
    const double bound = bounds.empty() ? 0 : bounds[i / width];
    if (ours[i] == theirs[i] || std::isinf(bound)) continue;
    if (std::isnan(ours[i]) != std::isnan(theirs[i])) return mismatch(result, values, i, theirs[i]);
    if (const double error = distance(ours[i], theirs[i], values.dtype()); error > bound)
      doubts.push_back({result, i, theirs[i], error, bound});
  }
  return {};
}

class RewriteJudge {
 public:
  RewriteJudge(const OptimisedRun& optimised, const Program& saved, const Judge& judge,
               const Progress& on_progress)
      : optimised_(optimised),
        saved_(saved),
        judge_(judge),
        on_progress_(on_progress),
        assessments_(optimised.nodes.size() + optimised.ends.size()) {
    for (size_t i = 0; i < optimised.nodes.size(); ++i)
      pairs_[optimised.nodes[i].node].push_back(i);
  }

  Rewrites run() {
    compare_all();
    settle_doubts();
    Rewrites found;
    for (const Assessment& one : assessments_) {
      // A node with no saved one to match is judged as a part of the nodes that read it.
      if (one.position == 0) continue;
      if (one.state == State::Passed) ++found.passed;
      if (one.state == State::Failed) ++found.failed;
      if (one.state == State::NotJudged || one.state == State::InDoubt) ++found.not_judged;
    }
    if (const Assessment* first = first_in(State::Failed)) {
      const RecordedNode& node = recorded(static_cast<size_t>(first - assessments_.data()));
      found.first_miscompile = {node.node,       node.module,  node.op,
                                first->saved_op, node.at_load, first->message};
    }
    return found;
  }

 private:
  /// Sees the saved graph's results for the optimised node or end with this index.
  using Visit = std::function<void(size_t index, const std::string& op, const Tensors& results)>;

  /// The ends are numbered after the nodes.
  const RecordedNode& recorded(size_t index) const {
    const size_t nodes = optimised_.nodes.size();
    return index < nodes ? optimised_.nodes[index] : optimised_.ends[index - nodes];
  }

  /// The optimised node for the next saved node of this name, if there is one and it computed.
  std::optional<size_t> next_pair(const std::string& name) {
    const auto found = pairs_.find(name);
    if (found == pairs_.end()) return std::nullopt;
    // A loop's nodes run many times, but for those that were folded.
    const size_t turn = recorded(found->second[0]).at_load ? 0 : seen_[name];
    if (turn >= found->second.size()) return std::nullopt;
    const size_t index = found->second[turn];
    return recorded(index).results.empty() ? std::nullopt : std::optional(index);
  }

  /// Gives an argument that a kernel wrote to the values that it had in the optimised run, where it
  /// was judged with that call. Otherwise its rounding would be blamed on the nodes that read it.
  void take_over(const std::string& node, size_t change, const Tensor& argument) {
    const std::optional<size_t> index = next_pair(node);
    if (!index) return;
    const Tensors& own = recorded(*index).changed_arguments;
    if (change < own.size() && is_alike(argument, own[change])) overwrite(argument, own[change]);
  }

  /// Runs the saved graph on the optimised run's results, up to `last_position`.
  void run_saved(const std::string& stage, const Visit& visit, Watcher watcher = {},
                 int64_t last_position = INT64_MAX) {
    seen_.clear();
    position_ = 0;
    watcher.should_stop = [&] { return position_ >= last_position; };
    size_t changes = 0;
    watcher.on_kernel = [&, also = watcher.on_kernel](const KernelRun& run) {
      if (also) also(run);
      for (const Tensor& argument : run.changed_arguments) take_over(run.node, changes++, argument);
    };
    watcher.on_node = [&](const NodeRun& run) {
      changes = 0;
      on_progress_(text(stage, ", node ", ++position_, ": ", run.op, " ", run.module));
      const std::optional<size_t> index = next_pair(run.node);
      const bool is_repeat = seen_[run.node]++ > 0;
      if (!index) return;
      const Tensors results = flatten(run.results);
      if (!is_repeat || !recorded(*index).at_load) visit(*index, run.op, results);
      const std::vector<RecordedResult>& own = recorded(*index).results;
      for (size_t i = 0; i < std::min(own.size(), results.size()); ++i) {
        if (is_alike(results[i], own[i].values)) overwrite(results[i], own[i].values);
      }
    };
    const Case inputs = copy_of_inputs(optimised_.inputs);
    const Program instance = saved_.instance();
    const Values outputs = instance.run(inputs.args, inputs.keywords, watcher);
    const std::vector<RecordedNode> ends = record_ends(instance, outputs, inputs);
    ++position_;
    for (size_t i = 0; i < optimised_.ends.size(); ++i) {
      const bool is_same = ends.size() == optimised_.ends.size();
      visit(optimised_.nodes.size() + i, "", {is_same ? ends[i].results[0].values : Tensor()});
    }
  }

  void compare(size_t index, const std::string& op, const Tensors& results) {
    const RecordedNode& node = recorded(index);
    Assessment one{State::Passed, position_, op};
    // A rewrite may drop results that nothing reads, such as a max pool's indices.
    for (size_t i = 0; i < std::min(node.results.size(), results.size()) && one.message.empty();
         ++i)
      one.message = compare_result(i, node.results[i], on_cpu(results[i]), one.doubts);
    if (!one.doubts.empty()) one.state = State::InDoubt;
    if (!one.message.empty()) one.state = State::Failed;
    if (one.state != State::Passed && !node.is_comparable) one = {State::NotJudged, position_};
    assessments_[index] = std::move(one);
  }

  void compare_all() try {
    run_saved("judging the rewrites", std::bind_front(&RewriteJudge::compare, this));
  } catch (const Error&) {
    failure_ = std::current_exception();
  }

  /// In the saved graph's order.
  Assessment* first_in(State state) {
    Assessment* first = nullptr;
    for (Assessment& one : assessments_) {
      if (one.state == state && (first == nullptr || one.position < first->position)) first = &one;
    }
    return first;
  }

  /// Ends at the first miscompile, which leaves later doubts open.
  void settle_doubts() {
    int trial = 0;
    while (Assessment* first = first_in(State::InDoubt)) {
      const Assessment* failed = first_in(State::Failed);
      if (failed != nullptr && failed->position <= first->position) break;
      if (first->trials == kTrials) {
        give_verdict(*first);
        continue;
      }
      int64_t last_position = first->position;
      for (const Assessment& one : assessments_) {
        if (one.state == State::InDoubt && trial < kWholeTrials)
          last_position = std::max(last_position, one.position);
      }
      run_trial(trial++, last_position);
    }
    if (failure_ && first_in(State::Failed) == nullptr) std::rethrow_exception(failure_);
  }

  void run_trial(int trial, int64_t last_position) {
    for (Assessment& one : assessments_) one.trials += one.position <= last_position ? 1 : 0;
    int64_t calls = 0;
    const auto on_kernel = [&](const KernelRun& run) {
      ++calls;
      const std::optional<size_t> index = next_pair(run.node);
      // The results of the other shared nodes are about to be overwritten.
      if (!run.step.empty && (!index || assessments_[*index].state == State::InDoubt) &&
          may_round(run))
        add_noise(run.results, judge_.bounds_of(run), trial, calls);
    };
    const Visit visit = [&](size_t index, const std::string&, const Tensors& results) {
      if (assessments_[index].state == State::InDoubt) weigh_doubts(index, results);
    };
    try {
      run_saved(text("rounding trial ", trial + 1), visit, {.on_kernel = on_kernel}, last_position);
    } catch (const Error& error) {
      // It was stopped, or the noise made an op fail. Either way the nodes before that count.
      if (error.kind() == ErrorKind::OutOfMemory) throw;
    }
  }

  void weigh_doubts(size_t index, const Tensors& results) {
    Assessment& one = assessments_[index];
    const std::vector<RecordedResult>& own = recorded(index).results;
    std::vector<Floats> moved(own.size());
    for (size_t i = 0; i < std::min(own.size(), results.size()); ++i) {
      if (is_alike(results[i], own[i].values)) moved[i] = parts_of(results[i]);
    }
    if (moved[one.doubts[0].result].empty()) return;
    ++one.trials_seen;
    for (Doubt& doubt : one.doubts) {
      if (moved[doubt.result].empty() || moved[doubt.result][doubt.part] == doubt.saved) continue;
      const double move =
          distance(moved[doubt.result][doubt.part], doubt.saved, own[doubt.result].values.dtype());
      doubt.widest_move = std::isnan(move) ? HUGE_VAL : std::max(doubt.widest_move, move);
    }
    std::erase_if(one.doubts, [](const Doubt& doubt) {
      return doubt.error <= doubt.own_bound + doubt.widest_move;
    });
    if (one.doubts.empty()) one.state = State::Passed;
  }

  void give_verdict(Assessment& one) const {
    one.state = one.trials_seen < kTrials / 2 ? State::NotJudged : State::Failed;
    const Doubt& worst = *std::ranges::max_element(one.doubts, {}, &Doubt::error);
    const Tensor& values =
        recorded(static_cast<size_t>(&one - assessments_.data())).results[worst.result].values;
    const Scalar saved = scalar_tensor(worst.saved, real_dtype(values.dtype())).at(0);
    one.message = text(mismatch(worst.result, values, worst.part, saved), ", within ",
                       static_cast<float>(worst.own_bound + worst.widest_move), " (",
                       one.doubts.size(), " beyond rounding)");
  }

  const OptimisedRun& optimised_;
  const Program& saved_;
  const Judge& judge_;
  const Progress& on_progress_;
  /// By name, the optimised nodes in the order in which they ran.
  std::map<std::string, std::vector<size_t>> pairs_;
  std::vector<Assessment> assessments_;
  /// What ended the saved run, if it failed.
  std::exception_ptr failure_;
  // These describe the saved run that is under way.
  std::map<std::string, size_t> seen_;
  int64_t position_ = 0;
};

}  // namespace

Rewrites judge_rewrites(const OptimisedRun& optimised, const Program& saved, const Judge& judge,
                        const Progress& on_progress) {
  const UsualFloatMode mode;
  return RewriteJudge(optimised, saved, judge, on_progress).run();
}

}  // namespace opmux::compare
