#include "side_by_side.hpp"

#include "ceilings.hpp"
#include "changing_call.hpp"
#include "conformance/bounds/expectation.hpp"
#include "conformance/bounds/profiles.hpp"
#include "conformance/cases/constants.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/runtimes/backend.hpp"
#include "crash_note.hpp"
#include "timing.hpp"

namespace opmux::bench {
namespace {

using namespace conformance;

/// A plugin whose first result was right.
struct Contender {
  Timing* timing;
  std::string crash_message;
  Precision precision;
  ChangingCall call;
};

/// Judges the calls that were timed once more, in the same memory. The last two differ in only two
/// elements, and the reference runs after them, so that no memory holds its result before.
void check_afterwards(const Runtime& reference, const OpInfo& op, const Case& call, int64_t turn,
                      std::vector<Contender>& contenders) {
  if (contenders.empty()) return;
  const Case before_last = values_for_turn(op, call, turn);
  const Case last = barely_changed(op, before_last);
  std::vector<Tensors> results;
  for (Contender& contender : contenders) {
    const CrashNote note(contender.crash_message);
    for (const Case* values : {&before_last, &last}) {
      contender.call.set(*values);
      contender.call.run();
    }
    results.push_back(contender.call.results());
  }
  const Expectation expectation(reference, op, test_info_of(op), last);
  for (size_t i = 0; i < contenders.size(); ++i) {
    Expectation own = expectation;
    own.allow(contenders[i].precision);
    if (const std::string fault = own.judge(results[i]); !fault.empty())
      *contenders[i].timing = {.fault = "after it was timed, " + fault};
  }
}

}  // namespace

SideBySide::SideBySide(const ToolOptions& options, const std::vector<std::string>& plugins,
                       Device device)
    : reference_(runtime_with_only(with_references(options, Runtime(options)), kReference)),
      device_(device) {
  for (const std::string& plugin : plugins) {
    runtimes_.push_back(runtime_with_only(options, plugin, device));
    names_.push_back(loaded_name(runtimes_.back(), plugin));
  }
}

std::vector<bool> SideBySide::able(const OpInfo& op, DType dtype) const {
  const bool is_taken =
      has_op(reference_, op) && input_dtypes(reference_, op, test_info_of(op)).contains(dtype);
  std::vector<bool> able(names_.size());
  for (size_t i = 0; i < names_.size(); ++i)
    able[i] = is_taken && has_op(runtimes_[i], op) &&
              runtimes_[i].explain(op.name, dtype, 1, device_).chosen == names_[i];
  return able;
}

std::optional<Row> SideBySide::time(const OpInfo& op, DType dtype, const Ints& shape,
                                    const std::vector<bool>& chosen, int rounds) const {
  const std::optional<Case> call = typical_call(reference_, op, dtype, shape);
  if (!call) return std::nullopt;
  std::optional<Row> row = time(op, dtype, *call, chosen, rounds);
  if (row) row->shape = shape;
  return row;
}

std::optional<Row> SideBySide::time(const OpInfo& op, DType dtype, const Case& call,
                                    const std::vector<bool>& chosen, int rounds) const {
  std::optional<Expectation> expectation;
  try {
    expectation.emplace(reference_, op, test_info_of(op), call);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::OutOfMemory) throw;
    return std::nullopt;
  }
  const Tensors& like = expectation->plain_results();
  const auto tensors = tensors_of(op, call);
  Row row{op.name,
          dtype,
          tensors.empty()
              ? Ints()
              : Ints(tensors[0].second.sizes().begin(), tensors[0].second.sizes().end()),
          describe(call),
          largest_in(op, call),
          work_of(op, call, like),
          std::vector<Timing>(names_.size())};

  std::vector<Contender> contenders;
  for (size_t i = 0; i < names_.size(); ++i) {
    if (!chosen[i]) continue;
    const Runtime& runtime = runtimes_[i];
    const std::string running =
        text(names_[i], " crashed in ", op.name, row.call, "; opmux conform can find the cause");
    Trace trace;
    try {
      const CrashNote note(running);
      // On copies, since a kernel that wrote to its inputs would spoil the others' too.
      const Case own_call = map_tensors(op, call, [](size_t, const Tensor& tensor) {
        return as_constant_as(tensor, duplicate(tensor));
      });
      const Tensors results = evaluate_on(runtime, device_, op, own_call, &trace);
      Expectation own = *expectation;
      own.allow(precision_of(trace));
      row.timings[i].fault = own.judge(results);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Declined || error.kind() == ErrorKind::NoKernel) continue;
      row.timings[i].fault = error.what();
    }
    if (!row.timings[i].fault.empty()) continue;
    contenders.push_back(
        {&row.timings[i], running, precision_of(trace), {runtime, device_, op, call, like}});
  }
  std::vector<std::function<void()>> turns;
  turns.reserve(contenders.size());
  for (Contender& contender : contenders) {
    turns.emplace_back([&contender] {
      const CrashNote note(contender.crash_message);
      contender.call.change_and_run();
    });
  }
  Case values;
  const std::vector<Measurement> measurements = time_in_turns(
      turns, rounds,
      [&] {
        for (const Runtime& runtime : runtimes_) runtime.synchronize();
      },
      [&](size_t contender, int round) {
        if (contender == 0) values = values_for_turn(op, call, round);
        contenders[contender].call.set(values);
      });
  for (size_t i = 0; i < contenders.size(); ++i) {
    const auto& [seconds, speedup, noise, fastest] = measurements[i];
    *contenders[i].timing = {seconds, speedup, {}, noise, fastest};
  }
  check_afterwards(reference_, op, call, rounds, contenders);
  return row;
}

double SideBySide::ceiling_for(const Work& work) const {
  const auto bytes = static_cast<int64_t>(work.bytes_read + work.bytes_written);
  const Runtime& runtime = runtimes_.at(0);
  if (device_.type == OPMUX_DEVICE_CPU) {
    if (work.flops > 0) return multiplying(runtime.threads()).rate();
    return (work.bytes_written * 8 < work.bytes_read ? reading : copying)(bytes, runtime.threads())
        .rate();
  }
  if (work.flops > 0) return 0;
  const Tensor half = Tensor::empty({(bytes / 8) + 1}, DType::Float32);
  half.copy_from(scalar_tensor(0, DType::Float32));
  const Tensor from = moved_to(runtime, device_, half);
  const Tensor to = moved_to(runtime, device_, half);
  return static_cast<double>(bytes) /
         time_in_turns({[&] { to.copy_from(from); }}, 5, [&] { runtime.synchronize(); })[0].seconds;
}

}  // namespace opmux::bench
