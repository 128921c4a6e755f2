#include "suite.hpp"

#include <algorithm>
#include <optional>

#include "checks.hpp"
#include "samples.hpp"

namespace opmux::conformance {
namespace {

/// One plugin's part in the run of one op in one dtype.
class Subject {
 public:
  Subject(const Runtime& runtime, const std::string& plugin, const OpInfo& op, DType dtype,
          Counts& counts, std::vector<Failure>& failures)
      : runtime_(runtime),
        plugin_(plugin),
        op_(op),
        dtype_(dtype),
        counts_(counts),
        failures_(failures) {}

  const Runtime& runtime() const { return runtime_; }
  bool is_reference() const { return plugin_ == kReference; }

  /// `test` returns what is wrong, or nothing.
  void check(const std::string& name, const Case& call, bool self_compared,
             const std::function<std::string(Trace&)>& test) {
    Trace trace;
    std::string fault;
    try {
      fault = test(trace);
    } catch (const Error& error) {
      if (did_not_run(error)) return;
      fault = error.what();
    } catch (const std::invalid_argument& error) {
      fault = error.what();
    }
    if (!fault.empty()) return fail(name, call, fault);
    if (std::ranges::all_of(trace, &Step::empty)) {
      ++counts_.answered_by_core;
    } else {
      ++(self_compared ? counts_.self_compared : counts_.passed);
    }
  }

  void check_fails(const Case& call) {
    try {
      evaluate(runtime_, op_, call);
      fail("error input", call, "the call should fail, but did not");
    } catch (const Error& error) {
      if (!did_not_run(error))
        ++(error.kind() == ErrorKind::KernelFailed ? counts_.passed : counts_.answered_by_core);
    }
  }

  void fail(const std::string& name, const Case& call, const std::string& message) {
    ++counts_.failed;
    failures_.push_back({plugin_, op_.name, dtype_, text(name, ": ", describe(call)), message});
  }

 private:
  /// A case of mixed dtypes, or a composite's part, may need a kernel that the plugin lacks. The
  /// reference lacks none.
  bool did_not_run(const Error& error) {
    if (error.kind() == ErrorKind::Declined) ++counts_.declined;
    return error.kind() == ErrorKind::Declined ||
           (error.kind() == ErrorKind::NoKernel && !is_reference());
  }

  const Runtime& runtime_;
  const std::string& plugin_;
  const OpInfo& op_;
  DType dtype_;
  Counts& counts_;
  std::vector<Failure>& failures_;
};

void run_case(const Runtime& reference, const OpInfo& op, const Record& record, const Case& call,
              std::vector<Subject>& subjects) {
  std::optional<Expectation> made;
  try {
    made.emplace(reference, op, record, call);
  } catch (const Error& error) {
    for (Subject& subject : subjects)
      subject.fail("reference", call, text("the reference failed: ", error.what()));
    return;
  }
  const Expectation& expectation = *made;
  std::vector<Variant> variants = variants_of(op, call, expectation);
  if (call.has_specials) variants = {{"special values", variants.front().run}};
  for (Subject& subject : subjects) {
    for (const Variant& variant : variants) {
      const bool self_compared =
          subject.is_reference() && !expectation.is_independent() && &variant == variants.data();
      subject.check(variant.name, call, self_compared, [&](Trace& trace) {
        return expectation.judge(variant.run(subject.runtime(), trace));
      });
    }
  }
}

void run_dtype(const Runtime& reference, const OpInfo& op, const Record& record, DType dtype,
               std::uint64_t seed, std::vector<Subject>& subjects) {
  for (const Case& call : sample_cases(op, record, dtype, seed))
    run_case(reference, op, record, call, subjects);
  for (const Case& call : error_cases(op, record, dtype, seed)) {
    for (Subject& subject : subjects) subject.check_fails(call);
  }
  if (!op.elementwise || op.random) return;
  const Case batch = batch_case(op, record, dtype, seed);
  for (Subject& subject : subjects) {
    subject.check("batch against slices", batch, false, [&](Trace& trace) {
      return check_batch_against_slices(subject.runtime(), reference, op, record, batch, trace);
    });
  }
}

}  // namespace

Counts& Counts::operator+=(const Counts& other) {
  passed += other.passed;
  failed += other.failed;
  declined += other.declined;
  self_compared += other.self_compared;
  answered_by_core += other.answered_by_core;
  not_registered += other.not_registered;
  return *this;
}

Runtime runtime_with_only(Options options, const std::string& plugin) {
  options.backends = {plugin};
  Runtime runtime(options);
  for (const PluginInfo& info : runtime.plugins()) {
    if (info.status == PluginStatus::Loaded) return runtime;
    if (info.status == PluginStatus::Unavailable) {
      throw Error(ErrorKind::Usage, text("the plugin ", plugin, " is unavailable: ", info.reason));
    }
  }
  throw Error(ErrorKind::Usage, text("the plugin ", plugin, " was rejected"));
}

Suite::Suite(const Options& options, const std::vector<std::string>& plugins, std::uint64_t seed)
    : reference_(runtime_with_only(options, kReference)), seed_(seed) {
  for (const std::string& plugin : plugins) {
    runtimes_.push_back(runtime_with_only(options, plugin));
    names_.push_back(runtimes_.back().plugins().front().name);
  }
}

OpReport Suite::run(const OpInfo& op) const {
  const Record& record = Database::builtin().at(op.name);
  OpReport report{op.name, std::vector<Counts>(names_.size()), {}, {}};
  const DTypeSet dtypes = input_dtypes(reference_, op, record);
  for (const DType dtype : kDTypes) {
    if (!dtypes.contains(dtype)) continue;
    std::vector<Subject> subjects;
    for (size_t i = 0; i < names_.size(); ++i) {
      // What core answers, perhaps with a copy, is tried once: with the reference.
      const std::string chosen = runtimes_[i].explain(op.name, dtype).chosen;
      if (chosen == names_[i] || names_[i] == kReference) {
        subjects.emplace_back(runtimes_[i], names_[i], op, dtype, report.counts[i],
                              report.failures);
      } else if (chosen.empty()) {
        ++report.counts[i].not_registered;
      }
    }
    if (subjects.empty()) continue;
    const std::vector<Counts> before = report.counts;
    run_dtype(reference_, op, record, dtype, seed_, subjects);
    for (size_t i = 0; i < names_.size(); ++i) {
      const Counts& now = report.counts[i];
      if (now.declined > before[i].declined &&
          now.passed + now.failed == before[i].passed + before[i].failed) {
        report.objections.push_back(
            text(names_[i], " registered ", op.name, " for ", dtype, ", but declined every case"));
      }
    }
  }
  return report;
}

}  // namespace opmux::conformance
