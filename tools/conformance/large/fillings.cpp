#include "conformance/large/fillings.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/cases/indices.hpp"

namespace opmux::conformance {
namespace {

Tensor from_doubles(const Floats& elements, const Tensor& like) {
  return Tensor::borrow(elements.data(), like.sizes(), DType::Float64).copy_as(like.dtype());
}

/// A tensor's elements, as rows along its longest dim.
class Rows {
 public:
  explicit Rows(const Tensor& tensor) : tensor_(tensor), elements_(elements_of(tensor)) {
    const IntList sizes = tensor.sizes();
    const int64_t dim = std::ranges::max_element(sizes) - sizes.begin();
    length_ = sizes[dim];
    step_ = sdk::product(sizes.drop(dim + 1));
  }

  int64_t count() const { return tensor_.numel() / length_; }
  int64_t length() const { return length_; }
  double& at(int64_t row, int64_t i) {
    return elements_[static_cast<size_t>((((row / step_ * length_) + i) * step_) + (row % step_))];
  }
  Tensor tensor() const { return from_doubles(elements_, tensor_); }

 private:
  Tensor tensor_;
  Floats elements_;
  int64_t length_;
  int64_t step_;
};

Tensor random_signs(const Tensor& like, Samples& samples) {
  Floats signs = elements_of(samples.mask(like.sizes()));
  for (double& sign : signs) sign = like.dtype() == DType::UInt8 ? 1 : (2 * sign) - 1;
  return from_doubles(signs, like);
}

/// A 16-bit result shows a lost term only if the sum stays small, so there the signs differ.
Tensor with_exact_sums(const Tensor& tensor, Samples& samples) {
  return kHalves.contains(tensor.dtype()) ? random_signs(tensor, samples)
                                          : samples.whole_numbers(tensor.sizes());
}

/// Random factors would have to be close to 1, and products of those round down more than up.
Tensor with_exact_products(const Tensor& tensor, Samples& samples) {
  Rows rows(random_signs(tensor, samples));
  for (int64_t row = 0; row < rows.count(); ++row)
    rows.at(row, rows.length() - 1) = rows.at(row, samples.integer(0, rows.length())) = 3;
  return rows.tensor();
}

/// Each row rises by as much as the random values are spread.
Tensor rising(const Tensor& tensor) {
  const auto [lowest, highest] = std::ranges::minmax(elements_of(tensor));
  Rows rows(tensor);
  const double slope = (highest - lowest) / static_cast<double>(rows.length());
  for (int64_t row = 0; row < rows.count(); ++row) {
    for (int64_t i = 0; i < rows.length(); ++i) rows.at(row, i) += slope * static_cast<double>(i);
  }
  return rows.tensor();
}

/// Rows of zeros with a peak alternate with positive rows that have a zero. The deciding element is
/// the last; or it comes twice, far apart; or it is a NaN. So any and all are decided late too.
Tensor with_late_extremes(const Tensor& tensor, int64_t first_kind, Samples& samples) {
  constexpr double kPeak = 100;
  Rows rows(tensor);
  const int64_t length = rows.length();
  for (int64_t row = 0; row < rows.count(); ++row) {
    const int64_t kind = (row + first_kind) % 7;
    const bool has_peak = kind % 2 == 0;
    for (int64_t i = 0; kind < 6 && i < length; ++i)
      rows.at(row, i) = has_peak ? 0 : std::abs(rows.at(row, i)) + 1;
    const double extreme = has_peak ? kPeak : 0;
    const int64_t late = samples.integer(length * 3 / 4, length);
    if (kind < 2) {
      rows.at(row, length - 1) = extreme;
    } else if (kind < 4) {
      rows.at(row, late) = rows.at(row, samples.integer(length / 2, length * 3 / 4)) = extreme;
    } else if (kind == 5 && is_float(tensor.dtype())) {
      rows.at(row, late) = kNaN;
    }
  }
  return rows.tensor();
}

Tensor as_offsets(const Tensor& tensor) {
  Floats offsets = elements_of(tensor);
  std::ranges::sort(offsets);
  offsets.front() = 0;
  return from_doubles(offsets, tensor);
}

Tensor distinct_like(const OpInfo& op, const Case& call, const Tensor& index, Samples& samples) {
  const Value* given = find_argument(op, call, "dim");
  const int64_t dim = given == nullptr ? 0 : given->get<Scalar>().to<int64_t>();
  return distinct_indices(samples, index.sizes(), index.rank() == 1 ? 0 : dim,
                          call.args[0].tensor().sizes()[dim], index.dtype());
}

}  // namespace

Case filled(const OpInfo& op, const Case& call, Filling filling, Samples& samples) {
  Case changed = map_tensors(op, call, [&](size_t arg_index, const Tensor& tensor) {
    if (op.arguments[arg_index].name == "offsets") return as_offsets(tensor);
    if (filling == Filling::DistinctIndices && is_index(op, arg_index))
      return distinct_like(op, call, tensor, samples);
    if (filling == Filling::ExactSums && holds_data(op, arg_index, tensor))
      return with_exact_sums(tensor, samples);
    if (arg_index > 0) return tensor;
    if (filling == Filling::Signs) return random_signs(tensor, samples);
    if (filling == Filling::ExactProducts) return with_exact_products(tensor, samples);
    if (filling == Filling::LateMaximum) return with_late_extremes(tensor, 0, samples);
    if (filling == Filling::LateMinimum) return with_late_extremes(tensor, 1, samples);
    return filling == Filling::Rising ? rising(tensor) : tensor;
  });
  changed.sums_exactly = filling == Filling::ExactSums || filling == Filling::Signs;
  return changed;
}

}  // namespace opmux::conformance
