#include "conformance/cases/combinations.hpp"

#include <algorithm>

#include "conformance/cases/choices.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

/// How the call ends in a runtime with no plugin, which the suite's own process may have too. One
/// that the op's definition accepts gets as far as its first kernel, and ends with `NoKernel`.
ErrorKind ask_definition(const OpInfo& op, const Case& call) {
  static const Runtime kDefinitions = [] {
    ToolOptions options;
    options.config = "";
    options.threads = 1;
    options.may_load = [](const PluginInfo&) { return false; };
    return Runtime(options);
  }();
  try {
    evaluate(kDefinitions, op, call);
  } catch (const Error& error) {
    // This is a mistake in the ranges, and no combination of their values.
    if (error.kind() == ErrorKind::Usage) throw;
    return error.kind();
  }
  return ErrorKind::NoKernel;
}

/// Calls `make(operand)` for each tensor argument, in order.
template <class Make>
void set_operands(Choices& c, const Make& make) {
  size_t operand = 0;
  for (const OpInfo::Argument& argument : c.op().arguments) {
    if (argument.type == "Tensor" || argument.type == "Tensor?")
      c.set({{argument.name, make(operand++)}});
  }
}

void operands_of_any_rank(Choices& c) {
  const Ints shape = c.shape();
  const auto count = static_cast<int64_t>(c.samples().operands({{}}).size());
  const int64_t whole = c.samples().integer(0, std::max<int64_t>(count, 1));
  set_operands(c, [&](size_t operand) {
    const bool is_whole = std::cmp_equal(operand, whole);
    return c.tensor(is_whole ? shape : c.broadcast_from("broadcast", shape), operand);
  });
}

/// Kernels often have a path of their own for a second operand that `is_single`.
RangeWriter operands_of_any_magnitude(bool is_single) {
  return [is_single](Choices& c) {
    // Products and quotients of two of these stay normal numbers.
    constexpr int64_t kFloatBits = 40;
    const OpTestInfo& test_info = test_info_of(c.op());
    set_operands(c, [&](size_t operand) {
      const Ints shape = operand == 1 && is_single ? Ints() : Ints{is_float(c.dtype()) ? 515 : 203};
      if (test_info.fixed_dtypes.contains(operand)) return c.tensor(shape, operand);
      if (is_float(c.dtype())) {
        return floats_of_every_size(c.samples(), shape, kFloatBits,
                                    test_info.domain_of(operand).low < 0);
      }
      // A divisor must not be 0, and a small one has a path of its own again.
      if (!shape.empty() || test_info.domain_of(operand).nonzero) return c.tensor(shape, operand);
      return scalar_tensor(c.number("single operand"), c.dtype());
    });
  };
}

std::vector<LongRows> long_rows_for(RowUse use, DType dtype) {
  const int64_t patterns = pattern_count(use);
  std::vector<LongRows> all;
  for (const int64_t length : {141, 1100, 4201}) {
    for (const bool along_first_dim : {false, true}) {
      if (!along_first_dim || length < 2000 || dtype == DType::Float32)
        all.push_back({patterns, length, along_first_dim});
    }
  }
  // A single row may be split among threads, which is the same work in every dtype.
  for (int64_t pattern = 0; pattern < patterns; ++pattern) {
    all.push_back({.count = 1, .length = 700, .first_pattern = pattern});
    if (dtype == DType::Float32)
      all.push_back({.count = 1, .length = 33301, .first_pattern = pattern});
  }
  if (!kIntegers.contains(dtype)) return all;
  for (const int64_t bits : critical_bits(dtype))
    all.push_back({.count = 1, .length = 2300, .bits = bits});
  return all;
}

class Generator {
 public:
  Generator(const OpInfo& op, const OpRanges& ranges, DType dtype, std::uint64_t seed)
      : op_(op), ranges_(ranges), samples_(op, test_info_of(op), dtype, ~seed) {}

  std::vector<Case> generate() {
    const DType dtype = samples_.dtype();
    // Each round brings every pair together again, beside other values, and so meets more triples.
    // Most kernels are one template for all dtypes, which the usual ones try the most.
    const bool is_usual = (kHalves | DType::Int8 | DType::Int32 | DType::Int64).contains(dtype);
    if (op_.elementwise) {
      cover(operands_of_any_rank, 1, dtype == DType::Float32 ? 16 : 4);
      const bool has_two = samples_.operands({{}}).size() > 1;
      if (kIntegers.contains(dtype) || is_float(dtype)) {
        cover(operands_of_any_magnitude(false), is_float(dtype) ? 1 : 2, 80);
        if (has_two) cover(operands_of_any_magnitude(true), 2, 80);
      }
    }
    if (ranges_.writer && dtype == DType::Float32) {
      cover(ranges_.writer, 3, 600);
    } else if (ranges_.writer) {
      cover(ranges_.writer, is_usual ? 2 : 1, is_usual ? 160 : 48);
    }
    if (ranges_.has_long_rows && !is_complex(dtype)) {
      PairCoverage coverage;
      for (const LongRows& rows : long_rows_for(ranges_.row_use, dtype))
        attempt(ranges_.writer, coverage, rows);
    }
    return std::move(cases_);
  }

 private:
  /// Whether the case covers anything new. Nothing if it was dropped.
  std::optional<bool> attempt(const RangeWriter& writer, PairCoverage& coverage,
                              std::optional<LongRows> rows = {}) {
    Choices choices(op_, ranges_, samples_, coverage, rows);
    try {
      writer(choices);
      Case call = choices.finish();
      const ErrorKind ending = ask_definition(op_, call);
      lacks_dtype_ |= ending == ErrorKind::UnsupportedDType;
      Choices::require(ending == ErrorKind::NoKernel);
      cases_.push_back(std::move(call));
      return coverage.keep();
    } catch (const DroppedCase&) {
      coverage.drop();
      return std::nullopt;
    }
  }

  /// Stops after `most` cases. A round ends when a few cases in a row cover nothing new.
  void cover(const RangeWriter& writer, int rounds, int most) {
    constexpr int kMostIdle = 2;
    constexpr int kMostDropped = 200;
    int kept = 0;
    for (int round = 0; round < rounds; ++round) {
      PairCoverage coverage;
      for (int dropped = 0, idle = 0; kept < most && idle < kMostIdle && dropped < kMostDropped;) {
        const std::optional<bool> is_new = attempt(writer, coverage);
        dropped = is_new ? 0 : dropped + 1;
        if (!is_new) continue;
        ++kept;
        idle = *is_new ? 0 : idle + 1;
      }
    }
    if (kept == 0 && !lacks_dtype_)
      throw Error(ErrorKind::Usage,
                  text("the ranges of ", op_.name, " give no valid call in ", samples_.dtype()));
  }

  const OpInfo& op_;
  const OpRanges& ranges_;
  Samples samples_;
  std::vector<Case> cases_;
  /// A composite may list a dtype that its parts refuse in all but empty calls.
  bool lacks_dtype_ = false;
};

}  // namespace

const OpRanges* ranges_of(const OpInfo& op, DType dtype) {
  static const OpRanges kFromTheSchema;
  const OpRanges* stated = RangeTable::builtin().find(op.name);
  // The statistics of a random op need its own samples.
  if (op.own || kFloat8s.contains(dtype) || (stated == nullptr && op.random)) return nullptr;
  return stated != nullptr ? stated : &kFromTheSchema;
}

Case random_case(const OpInfo& op, const OpRanges& ranges, Samples& samples, int64_t room) {
  constexpr int kMostDropped = 30;
  // A coverage that remembers its drops prefers small values, so the first tries forget them.
  constexpr int kUnbiasedTries = 8;
  PairCoverage coverage;
  for (int dropped = 0; dropped < kMostDropped; ++dropped) {
    if (dropped < kUnbiasedTries) coverage = {};
    Choices choices(op, ranges, samples, coverage);
    choices.stray(room);
    try {
      ranges.writer ? ranges.writer(choices) : operands_of_any_rank(choices);
      return choices.finish();
    } catch (const DroppedCase&) {
      coverage.drop();
    }
  }
  return {};
}

std::vector<Case> generated_cases(const OpInfo& op, DType dtype, std::uint64_t seed) {
  const OpRanges* ranges = ranges_of(op, dtype);
  return ranges == nullptr ? std::vector<Case>() : Generator(op, *ranges, dtype, seed).generate();
}

void plan_combinations(const OpInfo& op, const Job& job, std::uint64_t seed, Plan& plan) {
  if (!job.is_own_kernel || !job.input_dtypes.contains(job.dtype)) return;
  size_t turn = 0;
  for (const Case& call : generated_cases(op, job.dtype, seed)) {
    // The layout of the inputs is among the ranges, so only a few need every layout of the outputs.
    const bool is_thorough = !op.elementwise && ++turn % 16 == 0 && largest_in(op, call) < 3000;
    // Of a composite, only the first part has been asked whether it takes the call.
    plan.push_back({[call] { return call; },
                    is_thorough ? kPlain | kBounds | kLayouts : unsigned{kPlain},
                    op.kind != OpKind::Kernel});
  }
}

}  // namespace opmux::conformance
