#include "expectation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "float_format.hpp"

namespace opmux::conformance {
namespace {

using Complex = std::complex<double>;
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
  return text("at ", index_of(position, actual.sizes()), " is ", actual.at(position),
              ", but should be ", expected.at(position));
}

/// `allowed` may be 0. A result that is within it of overflowing may be infinite.
bool is_close(double actual, double expected, double allowed, const FloatFormat& format,
              bool zero_signs_count) {
  if (std::isnan(actual) || std::isnan(expected)) return std::isnan(actual) && std::isnan(expected);
  if (actual == expected)
    return !zero_signs_count || std::signbit(actual) == std::signbit(expected);
  if (std::isinf(expected)) return false;
  if (!std::isinf(actual)) return std::abs(actual - expected) <= allowed;
  return allowed > 0 && std::signbit(actual) == std::signbit(expected) &&
         std::abs(expected) + allowed > format.largest();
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

Expectation::Expectation(const Runtime& reference, const OpInfo& op, const Record& record,
                         Case call)
    : op_(op), record_(record), call_(std::move(call)) {
  Trace trace;
  plain_ = evaluate(reference, op, call_, &trace);
  routed_ = routing_dtype(trace, plain_, op);
  const Accuracy& accuracy = record.accuracy;
  independent_ = accuracy.kind == Kind::ByProperty;
  if (accuracy.kind != Kind::Bounded || is_integral(routed_)) return;
  independent_ = widest(routed_) != routed_;
  const Case widened = widen(routed_);
  wide_ = evaluate(reference, op, widened);
  slack_.resize(wide_.size());
  for (size_t i = 0; accuracy.slack && i < wide_.size(); ++i) {
    if (!wide_[i].defined() || is_integral(wide_[i].dtype())) continue;
    slack_[i] = accuracy.slack({reference, op, widened, wide_, routed_}, i);
  }
}

/// Every operand is first rounded as the op would round it, and only then widened.
Case Expectation::widen(DType routed) const {
  const Accuracy& accuracy = record_.accuracy;
  const auto names_dtype = [&](const OpInfo::Argument& argument) {
    const Value* value = argument.type.starts_with("ScalarType")
                             ? find_argument(op_, call_, argument.name)
                             : nullptr;
    return value != nullptr && !value->is_none();
  };
  const bool casts_input = std::ranges::any_of(op_.arguments, names_dtype);
  const auto single_dtype = [&](size_t place, bool is_scalar) {
    const bool wide =
        (is_scalar && accuracy.scalars_are_wide) || (place == 1 && accuracy.second_operand_is_wide);
    return wide ? compute_dtype(routed) : routed;
  };
  const Case tensors = map_tensors(op_, call_, [&](size_t place, const Tensor& tensor) {
    const bool promoted =
        (op_.elementwise && !record_.fixed_dtypes.contains(place)) || (casts_input && place == 0);
    if (!promoted)
      return is_integral(tensor.dtype()) ? tensor : tensor.copy_as(widest(tensor.dtype()));
    return tensor.copy_as(tensor.numel() == 1 ? single_dtype(place, false) : routed)
        .copy_as(widest(routed));
  });
  return map_arguments(op_, tensors, [&](size_t place, const Value& value) -> Value {
    const std::string& type = op_.arguments[place].type;
    if (const auto* dtype = value.get_if<DType>()) return widest(*dtype);
    const auto* number = value.get_if<Scalar>();
    if (number == nullptr || !(type.starts_with("Scalar") || type.starts_with("Tensor")))
      return value;
    const DType rounded = single_dtype(place, type.starts_with("Scalar"));
    const Scalar result =
        scalar_tensor(*number, number->is_complex() ? rounded : real_dtype(rounded)).at(0);
    return result == *number ? value : Value(result);
  });
}

std::string Expectation::judge(const Tensors& results) const {
  if (results.size() != plain_.size())
    return text("there are ", results.size(), " results, not ", plain_.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& actual = results[i];
    const Tensor& plain = plain_[i];
    if (!actual.defined() && !plain.defined()) continue;
    if (!actual.defined() || !plain.defined() || actual.dtype() != plain.dtype() ||
        actual.sizes() != plain.sizes()) {
      return text("output ", i, " is ", to_string(Value(actual)), ", but should be ",
                  to_string(Value(plain)));
    }
    if (record_.accuracy.kind == Kind::ByProperty) continue;
    if (const std::string fault = judge_output(i, actual); !fault.empty())
      return text("output ", i, " ", fault);
  }
  return record_.accuracy.kind == Kind::ByProperty ? record_.accuracy.property(op_, call_, results)
                                                   : "";
}

std::string Expectation::judge_output(size_t output, const Tensor& actual) const {
  const Accuracy& accuracy = record_.accuracy;
  const DType dtype = actual.dtype();
  const bool bounded = !wide_.empty() && !is_integral(dtype);
  if (!bounded) {
    const int64_t position = first_bit_difference(actual, plain_[output]);
    if (position < 0) return {};
    if (accuracy.kind == Kind::Bits || is_integral(dtype)) {
      return mismatch(actual, plain_[output], position) + ", bit for bit";
    }
  }
  const Tensor& expected = bounded ? wide_[output] : plain_[output];
  const Tensor actual_copy = actual.copy_as(DType::Complex128);
  const Tensor expected_copy = expected.copy_as(DType::Complex128);
  const Complex* got = actual_copy.data<Complex>();
  const Complex* wanted = expected_copy.data<Complex>();
  const FloatFormat stored = format_of(dtype);
  const FloatFormat computed = format_of(compute_dtype(dtype));
  // In float64 the reference is no better than the result, and may be off as far the other way.
  const double sides = real_dtype(dtype) == DType::Float64 ? 2 : 1;
  const bool rounds_again = kHalves.contains(dtype) && accuracy.ulps > 0;
  const bool zero_signs_count = accuracy.zero_signs_count && !(bounded && is_complex(dtype));
  for (int64_t i = 0; i < actual.numel(); ++i) {
    double allowed = 0;
    if (bounded) {
      const double slack = slack_[output].empty() ? 0 : slack_[output][static_cast<size_t>(i)];
      if (std::isinf(slack)) continue;
      const double magnitude = is_complex(dtype) ? std::abs(wanted[i]) : wanted[i].real();
      if (!std::isnan(magnitude)) {
        allowed =
            (sides * ((accuracy.ulps * computed.ulp(magnitude)) + (slack * computed.epsilon()))) +
            (rounds_again ? stored.ulp(magnitude) : 0);
      }
    }
    if (!is_close(got[i].real(), wanted[i].real(), allowed, stored, zero_signs_count) ||
        !is_close(got[i].imag(), wanted[i].imag(), allowed, stored, zero_signs_count)) {
      return mismatch(actual, expected, i) +
             (allowed > 0 ? text(", within ", static_cast<float>(allowed)) : "");
    }
  }
  return {};
}

}  // namespace opmux::conformance
