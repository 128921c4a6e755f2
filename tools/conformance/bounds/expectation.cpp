#include "conformance/bounds/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <opmux/sdk/schema_view.hpp>
#include <optional>
#include <utility>

#include "conformance/bounds/precision.hpp"
#include "conformance/bounds/profiles.hpp"
#include "conformance/bounds/rounding_bias.hpp"

namespace opmux::conformance {
namespace {

using Kind = Accuracy::Kind;

DType widest(DType dtype) {
  if (is_integral(dtype)) return dtype;
  return is_complex(dtype) ? DType::Complex128 : DType::Float64;
}

Ints index_of(int64_t position, IntList sizes) {
  Ints index(static_cast<size_t>(sizes.size()));
  for (int64_t dim = sizes.size(); dim-- > 0; position /= sizes[dim]) {
    index[static_cast<size_t>(dim)] = position % sizes[dim];
  }
  return index;
}

std::string mismatch(const Tensor& actual, const Tensor& expected, int64_t position) {
  if (actual.dtype() == DType::Bool && actual.at(position) == expected.at(position))
    return text("at ", index_of(position, actual.sizes()), " is a byte other than 0 or 1");
  return text("at ", index_of(position, actual.sizes()), " is ", actual.at(position),
              ", but should be ", expected.at(position));
}

/// `allowed` may be 0. A result that is within it of overflowing may be infinite.
bool is_close(double actual, double expected, double allowed, double largest,
              bool zero_signs_count) {
  if (std::isnan(actual) || std::isnan(expected)) return std::isnan(actual) && std::isnan(expected);
  if (actual == expected)
    return !zero_signs_count || std::signbit(actual) == std::signbit(expected);
  if (std::isinf(expected)) return false;
  if (!std::isinf(actual)) return std::abs(actual - expected) <= allowed;
  return allowed > 0 && std::signbit(actual) == std::signbit(expected) &&
         std::abs(expected) + allowed > largest;
}

/// A tensor's elements as doubles, in row-major order. A complex number is two.
struct Numbers {
  Tensor memory;
  const double* values = nullptr;
  int64_t parts = 1;

  explicit Numbers(const Tensor& tensor) {
    if (!tensor.defined()) return;
    const DType wide = widest(tensor.dtype());
    memory = tensor.dtype() == wide && tensor.is_contiguous() ? tensor : tensor.copy_as(wide);
    values = static_cast<const double*>(memory.data());
    parts = is_complex(wide) ? 2 : 1;
  }
  double magnitude(int64_t i) const {
    return parts == 1 ? values[i] : std::hypot(values[2 * i], values[(2 * i) + 1]);
  }
};

std::string shape_fault(const Tensors& results, const Tensors& expected) {
  if (results.size() != expected.size())
    return text("there are ", results.size(), " results, not ", expected.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& a = results[i];
    const Tensor& b = expected[i];
    if (a.defined() == b.defined() &&
        (!a.defined() || (a.dtype() == b.dtype() && a.sizes() == b.sizes())))
      continue;
    return text("output ", i, " is ", to_string(Value(a)), ", but should be ", to_string(Value(b)));
  }
  return {};
}

/// The dtype of the first kernel that ran, else of the first floating result.
DType routing_dtype(const Trace& trace, const Tensors& results, const OpInfo& op) {
  if (op.kind == OpKind::Kernel && !trace.empty()) return trace.front().dtype;
  for (const Tensor& result : results) {
    if (result.defined() && !is_integral(result.dtype())) return result.dtype();
  }
  return trace.empty() ? DType::Int64 : trace.back().dtype;
}

}  // namespace

int64_t first_bit_difference(const Tensor& a, const Tensor& b) {
  const Tensor dense_a = a.is_contiguous() ? a : a.copy_as(a.dtype());
  const Tensor dense_b = b.is_contiguous() ? b : b.copy_as(b.dtype());
  const int64_t item = item_size(a.dtype());
  const auto* bytes_a = static_cast<const std::byte*>(dense_a.data());
  const auto* bytes_b = static_cast<const std::byte*>(dense_b.data());
  if (a.numel() == 0 || std::memcmp(bytes_a, bytes_b, static_cast<size_t>(a.numel() * item)) == 0)
    return -1;
  return (std::mismatch(bytes_a, bytes_a + (a.numel() * item), bytes_b).first - bytes_a) / item;
}

Expectation::Expectation(const Runtime& reference, const OpInfo& op, const OpTestInfo& test_info,
                         Case call, const Tensors& known, DType routed)
    : reference_(reference),
      op_(op),
      test_info_(test_info),
      call_(std::move(call)),
      routed_(routed),
      plain_(known) {
  const Accuracy& accuracy = test_info.accuracy;
  // Built-in ops only move 8-bit floats, or add a few of them, so those results are exact too.
  const auto is_bounded_in = [&](DType dtype) {
    return accuracy.kind == Kind::Bounded && !is_integral(dtype) &&
           (op.own || !kFloat8s.contains(dtype));
  };
  const auto has_routed_dtype = [&](const Tensor& result) {
    return result.defined() && result.dtype() == routed;
  };
  if (known.empty() || !is_bounded_in(routed) || !std::ranges::all_of(known, has_routed_dtype)) {
    Trace trace;
    plain_ = evaluate(reference, op, call_, &trace);
    routed_ = routing_dtype(trace, plain_, op);
    needs_a_kernel_ = !std::ranges::all_of(trace, &Step::empty);
  }
  independent_ = accuracy.kind == Kind::ByProperty;
  if (!is_bounded_in(routed_)) return;
  independent_ = widest(routed_) != routed_;
  const Case widened = widen(routed_);
  wide_ = evaluate(reference, op, widened);
  const auto is_alike = [](const Tensor& a, const Tensor& b) {
    return a.defined() == b.defined() && (!a.defined() || a.sizes() == b.sizes());
  };
  if (!known.empty() && !std::ranges::equal(known, wide_, is_alike))
    throw Error(ErrorKind::InvalidArgument, "the reference's results differ in number or shape");
  tolerance_.resize(wide_.size());
  profile_tolerance_.resize(wide_.size());
  for (size_t i = 0; accuracy.tolerance && !call_.sums_exactly && i < wide_.size(); ++i) {
    if (!wide_[i].defined() || is_integral(wide_[i].dtype())) continue;
    tolerance_[i] = accuracy.tolerance({reference, op, widened, wide_, routed_}, i);
  }
}

/// Every operand is first rounded as the op would round it, and only then widened.
Case Expectation::widen(DType routed) const {
  const Accuracy& accuracy = test_info_.accuracy;
  const auto names_dtype = [&](const OpInfo::Argument& argument) {
    const Value* value = argument.type.starts_with("ScalarType")
                             ? find_argument(op_, call_, argument.name)
                             : nullptr;
    return value != nullptr && !value->is_none();
  };
  const bool casts_input = std::ranges::any_of(op_.arguments, names_dtype);
  const auto single_dtype = [&](size_t arg_index, bool is_scalar) {
    const bool wide =
        (is_scalar && accuracy.scalars_are_wide) ||
        (std::cmp_equal(arg_index, schema::kOther) && accuracy.second_operand_is_wide);
    return wide ? compute_dtype(routed) : routed;
  };
  const Case tensors = map_tensors(op_, call_, [&](size_t arg_index, const Tensor& tensor) {
    // A composite of a complex operand, such as angle, may have a real result.
    const bool is_operand = op_.elementwise && (is_complex(routed) || !is_complex(tensor.dtype()));
    const bool promoted = (is_operand && !test_info_.fixed_dtypes.contains(arg_index)) ||
                          (casts_input && std::cmp_equal(arg_index, schema::kSelf));
    if (!promoted)
      return is_integral(tensor.dtype()) ? tensor : tensor.copy_as(widest(tensor.dtype()));
    return tensor.copy_as(tensor.numel() == 1 ? single_dtype(arg_index, false) : routed)
        .copy_as(widest(routed));
  });
  return map_arguments(op_, tensors, [&](size_t arg_index, const Value& value) -> Value {
    const std::string& type = op_.arguments[arg_index].type;
    if (const auto* dtype = value.get_if<DType>()) return widest(*dtype);
    const auto* number = value.get_if<Scalar>();
    if (number == nullptr || !(type.starts_with("Scalar") || type.starts_with("Tensor")))
      return value;
    const DType rounded = single_dtype(arg_index, type.starts_with("Scalar"));
    const Scalar result =
        scalar_tensor(*number, number->is_complex() ? rounded : real_dtype(rounded)).at(0);
    return result == *number ? value : Value(result);
  });
}

void Expectation::compare_with(Tensors other_results) {
  if (const std::string fault = shape_fault(other_results, plain_); !fault.empty())
    throw Error(ErrorKind::KernelFailed, fault);
  for (Tensor& result : other_results) {
    if (result.defined()) result = result.copy_as(result.dtype());
  }
  plain_ = std::move(other_results);
  has_other_reference_ = true;
  independent_ = test_info_.accuracy.kind == Kind::ByProperty;
}

void Expectation::allow(Precision precision) {
  if (precision_.contains(precision)) return;
  precision_ = precision_ | precision;
  if (may_flush_inputs(op_, precision_)) expect_flushed_inputs();
  if (wide_.empty()) return;
  const Case widened = widen(routed_);
  for (size_t i = 0; i < wide_.size(); ++i) {
    if (!wide_[i].defined() || is_integral(wide_[i].dtype()) || wide_[i].numel() == 0) continue;
    profile_tolerance_[i] =
        profile_tolerance({reference_, op_, widened, wide_, routed_}, i, precision_);
  }
}

void Expectation::expect_flushed_inputs() {
  bool found_any = false;
  const Case call = with_inputs_flushed(op_, call_, found_any);
  if (!found_any) return;
  try {
    const auto flushed = std::make_shared<Expectation>(reference_, op_, test_info_, call);
    flushed->allow(precision_);
    flushed_ = flushed;
  } catch (const Error& error) {
    // A call that the zeros make invalid has only the results that it has without them.
    if (error.kind() == ErrorKind::OutOfMemory) throw;
  }
}

const Expectation* Expectation::flushed_for(size_t output) const {
  const bool is_alike = flushed_ && output < flushed_->plain_.size() &&
                        flushed_->plain_[output].sizes() == plain_[output].sizes();
  return is_alike ? flushed_.get() : nullptr;
}

std::string Expectation::judge(const Tensors& results, ErrorSpread* spread) const {
  if (flushed_ && flushed_->judge(results).empty()) return {};
  if (std::string fault = shape_fault(results, plain_); !fault.empty()) return fault;
  const auto is_same = [](const Tensor& a, const Tensor& b) {
    return !a.defined() || first_bit_difference(a, b) < 0;
  };
  if (spread == nullptr && !accepted_.empty() && std::ranges::equal(results, accepted_, is_same))
    return {};
  if (test_info_.accuracy.kind == Kind::ByProperty) {
    if (std::string fault = test_info_.accuracy.property(op_, call_, results); !fault.empty())
      return fault;
  } else {
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].defined()) continue;
      if (const std::string fault = judge_output(i, results[i], spread); !fault.empty())
        return text("output ", i, " ", fault);
    }
  }
  accepted_.clear();
  for (const Tensor& result : results)
    accepted_.push_back(result.defined() ? result.copy_as(result.dtype()) : result);
  return {};
}

std::string Expectation::judge_cast(const Tensor& result) const {
  if (result.dtype() == plain_.at(0).dtype()) return judge({result});
  const std::string fault = judge_output(0, result, nullptr);
  return fault.empty() ? fault : "the result, cast back, " + fault;
}

double Expectation::computing_error(size_t output, size_t position, double truth) const {
  double tolerance = tolerance_[output].empty() ? 0 : tolerance_[output][position];
  if (!profile_tolerance_[output].empty()) tolerance += profile_tolerance_[output][position];
  if (std::isinf(tolerance)) return tolerance;
  if (std::isnan(truth)) return 0;
  const DType computed = compute_dtype(plain_[output].dtype());
  return (test_info_.accuracy.ulps * ulp_of(computed, truth)) + (tolerance * epsilon_of(computed));
}

double Expectation::allowed_error(size_t output, size_t position, double truth,
                                  DType stored) const {
  const double error = computing_error(output, position, truth);
  if (std::isnan(truth)) return error;
  const DType dtype = plain_[output].dtype();
  // In float64 the reference is no better than the result, and may be off as far the other way.
  const double sides = has_other_reference_ || real_dtype(dtype) == DType::Float64 ? 2 : 1;
  const bool rounds_again =
      stored != dtype || (compute_dtype(dtype) != dtype && test_info_.accuracy.ulps > 0);
  // A factor that is rounded moves the result by up to half an epsilon of it, and the result's own
  // rounding adds half a unit. This stays out of `computing_error`, so a bias still shows.
  const bool rounds_a_factor =
      test_info_.accuracy.rounds_a_factor && kHalves.contains(dtype) && std::isfinite(truth);
  const double twice_rounded =
      rounds_a_factor ? ((std::abs(truth) * epsilon_of(dtype)) + ulp_of(dtype, truth)) / 2 : 0;
  return (sides * error) + std::max(twice_rounded, rounds_again ? ulp_of(stored, truth) : 0);
}

std::vector<double> Expectation::allowed_errors(size_t output, DType stored) const {
  if (output >= wide_.size() || !wide_[output].defined() || is_integral(stored)) return {};
  std::vector<double> allowed = magnitudes_of(wide_[output]);
  for (size_t i = 0; i < allowed.size(); ++i)
    allowed[i] = allowed_error(output, i, allowed[i], stored);
  return allowed;
}

std::string Expectation::judge_output(size_t output, const Tensor& actual,
                                      ErrorSpread* spread) const {
  if (wide_.empty() || is_integral(actual.dtype())) return judge_bits(output, actual);
  const std::string fault = judge_values(output, actual, spread);
  return fault.empty() ? judge_bias(output, actual) : fault;
}

std::string Expectation::judge_bits(size_t output, const Tensor& actual) const {
  const DType dtype = actual.dtype();
  const Tensor expected =
      plain_[output].dtype() == dtype ? plain_[output] : plain_[output].copy_as(dtype);
  int64_t position = first_bit_difference(actual, expected);
  if (position < 0) return {};
  if (test_info_.accuracy.kind != Kind::Bits && !is_integral(dtype))
    return judge_values(output, actual, nullptr);
  if (const Expectation* flushed = flushed_for(output)) {
    const auto is_right = [&](int64_t i) {
      return actual.at(i) == expected.at(i) || actual.at(i) == flushed->plain_[output].at(i);
    };
    while (position < actual.numel() && is_right(position)) ++position;
    if (position == actual.numel()) return {};
  }
  return mismatch(actual, expected, position) + ", bit for bit";
}

/// One floating output beside what it should be, element by element.
class Expectation::Comparison {
 public:
  Comparison(const Expectation& of, size_t output, const Tensor& actual)
      : of_(of),
        output_(output),
        actual_(actual),
        dtype_(actual.dtype()),
        bounded_(!of.wide_.empty()),
        expected_(expected_values()),
        got_(actual),
        wanted_(expected_),
        truth_(bounded_ && of.has_other_reference_ ? Numbers(of.wide_[output]) : wanted_),
        largest_(format_of(dtype_).largest),
        flushed_below_(of.precision_.contains(kFtz) ? smallest_normal_of(dtype_) : -HUGE_VAL) {}

  bool is_right(int64_t i, ErrorSpread* spread) const {
    const double allowed = allowed_at(i);
    if (std::isinf(allowed)) return true;
    const bool signs_count = has_signed_zero(i);
    bool right = true;
    for (int64_t part = i * got_.parts; part < (i + 1) * got_.parts; ++part) {
      const double x = got_.values[part];
      const double y = wanted_.values[part];
      if (x == 0 && y != 0 && std::abs(y) < flushed_below_ + allowed) continue;
      if (const double error = std::abs(x - y); spread != nullptr && std::isfinite(error))
        spread->add(error / ulp_of(dtype_, truth_.magnitude(i)), allowed > 0 ? error / allowed : 0);
      right =
          right && (is_close(x, y, allowed, largest_, signs_count) ||
                    (of_.has_other_reference_ && is_close(y, x, allowed, largest_, signs_count)));
    }
    return right;
  }

  std::string fault_at(int64_t i) const {
    const double allowed = allowed_at(i);
    return mismatch(actual_, expected_, i) +
           (allowed > 0 ? text(", within ", static_cast<float>(allowed)) : "");
  }

 private:
  Tensor expected_values() const {
    const Tensor& plain = of_.plain_[output_];
    if (bounded_) return of_.has_other_reference_ ? plain : of_.wide_[output_];
    return plain.dtype() == dtype_ ? plain : plain.copy_as(dtype_);
  }

  double allowed_at(int64_t i) const {
    if (!bounded_) return 0;
    return of_.allowed_error(output_, static_cast<size_t>(i), truth_.magnitude(i), dtype_);
  }

  /// A function that may be off by an epsilon of 1, as a fast sine is, gives a zero no sign.
  bool has_signed_zero(int64_t i) const {
    const bool counts = of_.test_info_.accuracy.zero_signs_count;
    if (!counts || !bounded_) return counts;
    const std::vector<double>& added = of_.profile_tolerance_[output_];
    return got_.parts == 1 && (added.empty() || added[static_cast<size_t>(i)] < 1);
  }

  const Expectation& of_;
  size_t output_;
  Tensor actual_;
  DType dtype_;
  bool bounded_;
  Tensor expected_;
  Numbers got_;
  Numbers wanted_;
  Numbers truth_;
  double largest_;
  double flushed_below_;
};

std::string Expectation::judge_values(size_t output, const Tensor& actual,
                                      ErrorSpread* spread) const {
  const Comparison as_given(*this, output, actual);
  std::optional<Comparison> if_flushed;
  if (const Expectation* flushed = flushed_for(output))
    if_flushed.emplace(*flushed, output, actual);
  std::string fault;
  for (int64_t i = 0; i < actual.numel(); ++i) {
    if ((if_flushed && if_flushed->is_right(i, nullptr)) || as_given.is_right(i, spread)) continue;
    if (fault.empty()) fault = as_given.fault_at(i);
    if (spread == nullptr) break;
  }
  return fault;
}

/// Matrix units cut their float32 sums, so only the rounding to 16 bits is held to be unbiased.
std::string Expectation::judge_bias(size_t output, const Tensor& actual) const {
  if (!kHalves.contains(actual.dtype())) return {};
  const Numbers got(actual);
  const Numbers truth(wide_[output]);
  const auto count = static_cast<size_t>(actual.numel());
  return judge_rounding({got.values, count}, {truth.values, count}, actual.dtype(),
                        [&](size_t i) { return computing_error(output, i, truth.values[i]); });
}

}  // namespace opmux::conformance
