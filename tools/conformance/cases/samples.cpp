#include "conformance/cases/samples.hpp"

#include <algorithm>
#include <cmath>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/dispatch.hpp>
#include <utility>

#include "conformance/bounds/precision.hpp"

namespace opmux::conformance {
namespace {

using Complex = std::complex<double>;

template <class T>
Tensor tensor_of(const std::vector<T>& elements, IntList sizes, DType dtype) {
  return Tensor::borrow(elements.data(), sizes, kDTypeOf<T>).copy_as(dtype);
}

std::pair<int64_t, int64_t> integer_limits(DType dtype) {
  std::pair<int64_t, int64_t> limits;
  sdk::dispatch<kBool | kIntegers>(dtype, [&]<class T>() {
    limits = {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
  });
  return limits;
}

bool is_operand(const OpInfo::Argument& argument) {
  return argument.type == "Tensor" || argument.type == "Tensor?";
}

/// The values at which kernels most often go wrong, as a tensor of one dim.
Tensor special_values(DType dtype, const Domain& domain) {
  if (is_integral(dtype)) {
    const auto [lowest, highest] = integer_limits(dtype);
    Ints values{lowest, lowest + 1, -2, -1, 0, 1, 2, highest - 1, highest};
    std::erase_if(values, [&](int64_t value) {
      return value < lowest || value > highest || (value == 0 && domain.nonzero);
    });
    return tensor_of(values, {std::ssize(values)}, dtype);
  }
  const FloatFormat& format = format_of(dtype);
  Floats values{kNaN};
  // What infinities do in complex arithmetic depends on the formula, and is not compared.
  if (is_complex(dtype)) values = {};
  for (const double magnitude : {0.0, 0.5, 1.0, 2.5, 20.0, 100.0, 1000.0}) {
    values.insert(values.end(), {magnitude, -magnitude});
  }
  for (const double magnitude :
       {smallest_subnormal_of(dtype), smallest_normal_of(dtype), format.largest, kInfinity}) {
    if (!is_complex(dtype) && (format.has_infinity || std::isfinite(magnitude)))
      values.insert(values.end(), {magnitude, -magnitude});
  }
  return tensor_of(values, {std::ssize(values)}, dtype);
}

}  // namespace

Samples::Samples(const OpInfo& op, const OpTestInfo& test_info, DType dtype, std::uint64_t seed)
    : op_(op), test_info_(test_info), dtype_(dtype), state_(seed) {
  for (const char letter : text(op.name, dtype))
    state_ = (state_ * 1099511628211U) + static_cast<unsigned char>(letter);
}

/// SplitMix64: the standard library's distributions differ from one implementation to the next.
double Samples::uniform() {
  std::uint64_t bits = state_ += 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return static_cast<double>((bits ^ (bits >> 31U)) >> 11U) * 0x1p-53;
}

int64_t Samples::integer(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(uniform() * static_cast<double>(high - low));
}

Tensor Samples::tensor(IntList sizes, Domain domain, DType dtype) {
  const auto count = static_cast<size_t>(sdk::product(sizes));
  const auto real = [&] { return domain.low + (uniform() * (domain.high - domain.low)); };
  if (is_complex(dtype)) {
    std::vector<Complex> elements(count);
    for (Complex& element : elements) element = Complex{real(), real()};
    return tensor_of(elements, sizes, dtype);
  }
  if (is_float(dtype)) {
    Floats elements(count);
    std::ranges::generate(elements, real);
    return tensor_of(elements, sizes, dtype);
  }
  const auto [lowest, highest] = integer_limits(dtype);
  const int64_t low = std::clamp(static_cast<int64_t>(std::ceil(domain.low)), lowest, highest);
  const int64_t high = std::clamp(static_cast<int64_t>(std::floor(domain.high)), low, highest);
  Ints elements(count);
  for (int64_t& element : elements) {
    element = integer(low, high + 1);
    if (element == 0 && domain.nonzero) element = 1;
  }
  return tensor_of(elements, sizes, dtype);
}

Tensor Samples::indices(IntList sizes, int64_t low, int64_t high, DType dtype) {
  return tensor(sizes, {static_cast<double>(low), static_cast<double>(high - 1)}, dtype);
}

Tensor Samples::values(IntList sizes, FloatList elements, DType dtype) {
  Floats repeated;
  for (int64_t i = 0; i < sdk::product(sizes); ++i)
    repeated.push_back(elements[i % elements.size()]);
  return tensor_of(repeated, sizes, dtype);
}

Scalar Samples::number(double value) const {
  if (dtype_ == DType::Bool) return value != 0;
  return is_integral(dtype_) ? Scalar(static_cast<int64_t>(value)) : Scalar(value);
}

Case& Samples::add(Values args, Keywords keywords) {
  return cases_.emplace_back(Case{std::move(args), std::move(keywords)});
}

size_t Samples::operand_count() const {
  return static_cast<size_t>(std::ranges::count_if(op_.arguments, is_operand));
}

DType Samples::operand_dtype(size_t operand) const {
  return test_info_.fixed_dtypes.contains(operand) ? test_info_.fixed_dtypes.at(operand) : dtype_;
}

Case Samples::call_on(const Values& tensors, const Keywords& keywords) const {
  Case call{{}, keywords};
  auto next = tensors.begin();
  for (size_t arg_index = 0; arg_index < op_.arguments.size(); ++arg_index) {
    if (!is_operand(op_.arguments[arg_index])) continue;
    if (arg_index == call.args.size()) {
      call.args.push_back(*next++);
    } else {
      call.keywords.emplace_back(op_.arguments[arg_index].name, *next++);
    }
  }
  return call;
}

Values Samples::operands(const std::vector<Ints>& shapes) {
  Values tensors;
  for (size_t i = 0; i < operand_count(); ++i) {
    tensors.emplace_back(
        tensor(shapes[std::min(i, shapes.size() - 1)], test_info_.domain_of(i), operand_dtype(i)));
  }
  return tensors;
}

void Samples::elementwise(const Keywords& keywords) {
  if (test_info_.is_brief) {
    cases_.emplace_back(call_on(operands({{3, 19}, {19}}), keywords)).finite_only();
    cases_.emplace_back(special_combinations(keywords)).finite_only();
    return;
  }
  for (const Ints& shape :
       std::vector<Ints>{{}, {0, 3}, {1}, {7}, {64}, {131}, {3, 35}, {2, 3, 4, 5}, {2100}}) {
    cases_.emplace_back(call_on(operands({shape}), keywords));
  }
  cases_.emplace_back(special_combinations(keywords)).finite_only();
  const size_t last = operand_count() - 1;
  if (last == 0) return;
  for (const std::vector<Ints>& shapes : std::vector<std::vector<Ints>>{
           {{5, 19}, {19}}, {{5, 19}, {5, 1}}, {{5, 19}, {}}, {{2, 3, 2, 3}, {2, 1, 2, 3}}}) {
    cases_.emplace_back(call_on(operands(shapes), keywords));
  }
  if (!test_info_.fixed_dtypes.empty()) return;
  cases_.emplace_back(call_on(operands({{}, {37}}), keywords));
  cases_.emplace_back(call_on(operands({{4, 1}, {1, 9}}), keywords));
  if (dtype_ == DType::Bool || is_float8()) return;
  Values mixed = operands({{3, 35}});
  mixed[last] = tensor({3, 35}, test_info_.domain_of(last), DType::UInt8);
  cases_.emplace_back(call_on(mixed, keywords));
}

Case Samples::special_combinations(const Keywords& keywords) const {
  Tensors columns;
  Ints sizes;
  for (size_t i = 0; i < operand_count(); ++i) {
    columns.push_back(special_values(operand_dtype(i), test_info_.domain_of(i)));
    sizes.push_back(columns.back().numel());
  }
  Values grid;
  for (size_t i = 0; i < columns.size(); ++i) {
    Ints strides(sizes.size(), 0);
    strides[i] = 1;
    grid.emplace_back(columns[i].as_strided(sizes, strides, 0).copy_as(columns[i].dtype()));
  }
  return call_on(grid, keywords);
}

Tensor Samples::tensor_like(const Tensor& like, IntList sizes) {
  const Floats known = elements_of(like);
  const auto [lowest, highest] = std::ranges::minmax(known);
  if (!is_integral(like.dtype())) {
    // Equal terms would round the same way each time, which no bound for random data allows for.
    const double low = lowest == highest ? std::min(lowest, lowest / 2) : lowest;
    return tensor(sizes, {low, lowest == highest ? std::max(highest, highest / 2) : highest},
                  like.dtype());
  }
  Floats drawn(static_cast<size_t>(sdk::product(sizes)));
  for (double& element : drawn) element = known[static_cast<size_t>(integer(0, like.numel()))];
  return tensor_of(drawn, sizes, like.dtype());
}

Tensor Samples::with_extremes(const Tensor& tensor) {
  const auto [lowest, highest] = integer_limits(tensor.dtype());
  Tensor copy = tensor.copy_as(tensor.dtype());
  for (const int64_t extreme : {lowest, highest, lowest + 1, highest - 1, highest})
    set_element(copy, integer(0, copy.numel()), extreme);
  return copy;
}

Tensor Samples::with_specials(const Tensor& tensor) {
  if (!is_float(tensor.dtype()) || tensor.numel() == 0) return tensor;
  // Few enough that most of a reduction's results stay finite. In a dtype that has no infinity, the
  // cast gives its largest number instead.
  Floats elements = elements_of(tensor);
  for (const double special :
       {0.0, -0.0, smallest_subnormal_of(tensor.dtype()), kInfinity, -kInfinity, kNaN}) {
    if (uniform() < 0.6) elements[static_cast<size_t>(integer(0, tensor.numel()))] = special;
  }
  return tensor_of(elements, tensor.sizes(), tensor.dtype());
}

std::function<Case()> seeded_case(const OpInfo& op, const OpTestInfo& test_info, DType dtype,
                                  std::uint64_t seed, std::function<Case(Samples&)> make) {
  return [&op, &test_info, dtype, seed, make = std::move(make)] {
    Samples samples(op, test_info, dtype, seed);
    return make(samples);
  };
}

std::deque<Case> sample_cases(const OpInfo& op, const OpTestInfo& test_info, DType dtype,
                              std::uint64_t seed) {
  Samples samples(op, test_info, dtype, seed);
  if (op.elementwise) samples.elementwise(test_info.keywords_of(dtype));
  if (test_info.sample_writer) test_info.sample_writer(samples);
  std::deque<Case> cases;
  for (const Case& call : samples.cases()) {
    cases.push_back(call);
    if (!call.takes_specials || !is_float(dtype)) continue;
    cases.push_back(map_tensors(
        op, call, [&](size_t, const Tensor& tensor) { return samples.with_specials(tensor); }));
    cases.back().has_specials = true;
  }
  return cases;
}

std::deque<Case> error_cases(const OpInfo& op, const OpTestInfo& test_info, DType dtype,
                             std::uint64_t seed) {
  Samples samples(op, test_info, dtype, seed);
  if (test_info.error_writer) test_info.error_writer(samples);
  return samples.cases();
}

}  // namespace opmux::conformance
