#include "side_by_side.hpp"

#include <algorithm>

#include "conformance/checks.hpp"
#include "conformance/samples.hpp"
#include "conformance/suite.hpp"
#include "timing.hpp"

namespace opmux::bench {
namespace {

using namespace conformance;

constexpr int kRounds = 9;

/// The suite's samples of these are too small to say much about speed.
void add_typical_case(const std::string& op, Samples& s) {
  if (op == "aten::mm") s.add({s.tensor({256, 256}), s.tensor({256, 256})});
  if (op == "aten::addmm") s.add({s.tensor({256}), s.tensor({256, 256}), s.tensor({256, 256})});
  if (op == "aten::_softmax") s.add({s.tensor({1024, 512}), 1, false});
  if (op == "aten::sum.dim_IntList") s.add({s.tensor({1024, 512}), Ints{1}});
  if (op == "aten::convolution") {
    s.add({s.tensor({1, 32, 56, 56}), s.tensor({32, 32, 3, 3}), s.tensor({32}), Ints{1}, Ints{1},
           Ints{1}, false, Ints{0}, 1});
  }
}

Case case_to_time(const OpInfo& op, const Record& record, DType dtype) {
  if (op.elementwise) return batch_case(op, record, dtype, 0);
  Samples typical(op, record, dtype, 0);
  add_typical_case(op.name, typical);
  if (!typical.cases().empty()) return typical.cases().front();
  return std::ranges::max(sample_cases(op, record, dtype, 0), {}, [](const Case& call) {
    int64_t elements = 0;
    for (const Value& value : call.args) {
      if (const auto* tensor = value.get_if<Tensor>()) elements += tensor->numel();
    }
    return call.has_specials ? -1 : elements;
  });
}

}  // namespace

SideBySide::SideBySide(const Options& options, const std::vector<std::string>& plugins)
    : reference_(runtime_with_only(options, kReference)) {
  for (const std::string& plugin : plugins) {
    runtimes_.push_back(runtime_with_only(options, plugin));
    names_.push_back(runtimes_.back().plugins().front().name);
  }
}

bool SideBySide::is_able(size_t plugin, const OpInfo& op, DType dtype) const {
  return input_dtypes(reference_, op, Database::builtin().at(op.name)).contains(dtype) &&
         runtimes_[plugin].explain(op.name, dtype).chosen == names_[plugin];
}

size_t SideBySide::count_able(const OpInfo& op, DType dtype) const {
  size_t count = 0;
  for (size_t i = 0; i < names_.size(); ++i) count += is_able(i, op, dtype) ? 1U : 0U;
  return count;
}

Row SideBySide::time(const OpInfo& op, DType dtype) const {
  const Record& record = Database::builtin().at(op.name);
  const Case call = case_to_time(op, record, dtype);
  const Expectation expectation(reference_, op, record, call);
  Row row{op.name, describe(call), call.args.empty() ? "" : to_string(call.args[0]),
          std::vector<Timing>(names_.size())};

  Keywords keywords = call.keywords;
  if (!op.outputs.empty()) {
    Tensors outs = flatten(reference_.call(op.name, call.args, call.keywords));
    keywords.emplace_back("out", std::move(outs));
  }
  std::vector<std::function<void()>> contenders;
  std::vector<Timing*> timed;
  for (size_t i = 0; i < names_.size(); ++i) {
    if (!is_able(i, op, dtype)) continue;
    try {
      row.timings[i].fault = expectation.judge(evaluate(runtimes_[i], op, call));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Declined || error.kind() == ErrorKind::NoKernel) continue;
      row.timings[i].fault = error.what();
    }
    if (!row.timings[i].fault.empty()) continue;
    contenders.emplace_back([&, i] { runtimes_[i].call(op.name, call.args, keywords); });
    timed.push_back(&row.timings[i]);
  }
  const std::vector<Measurement> measurements = time_in_turns(contenders, kRounds);
  for (size_t i = 0; i < timed.size(); ++i)
    *timed[i] = {measurements[i].seconds, measurements[i].speedup, {}};
  return row;
}

}  // namespace opmux::bench
