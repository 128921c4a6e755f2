#include "conformance/cases/choices.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

// These keep a case near a millisecond of the reference's time. Larger shapes are not what the
// ranges are for.
constexpr double kMostElements = 24000;
constexpr double kMostResults = 12000;
constexpr double kMostTerms = 200000;

/// A product that cannot overflow.
double count_of(IntList sizes) {
  double count = 1;
  for (const int64_t size : sizes) count *= static_cast<double>(size);
  return count;
}

void shuffle(Samples& s, Ints& items) {
  for (size_t i = items.size(); i > 1; --i)
    std::swap(items[i - 1], items[static_cast<size_t>(s.integer(0, static_cast<int64_t>(i)))]);
}

/// The same elements, with the dims in this order in memory.
Tensor stored_in_order(const Tensor& tensor, const Ints& order) {
  Ints strides(order.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[static_cast<size_t>(order[i])] = stride;
    stride *= std::max<int64_t>(tensor.sizes()[order[i]], 1);
  }
  Tensor stored = Tensor::empty_strided(tensor.sizes(), strides, tensor.dtype());
  stored.copy_from(tensor);
  return stored;
}

}  // namespace

Ints joined(IntList front, IntList back) {
  Ints both(front.begin(), front.end());
  both.insert(both.end(), back.begin(), back.end());
  return both;
}

Ints counting(int64_t first, int64_t end) {
  Ints numbers(static_cast<size_t>(end - first));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Ints Along::with_length(int64_t length) const {
  Ints changed = sizes;
  changed[static_cast<size_t>(dim)] = length;
  return changed;
}

Choices::Choices(const OpInfo& op, const OpRanges& ranges, Samples& samples, PairCoverage& coverage,
                 std::optional<LongRows> long_rows)
    : op_(op),
      test_info_(test_info_of(op)),
      ranges_(ranges),
      samples_(samples),
      coverage_(coverage),
      long_rows_(long_rows) {
  if (long_rows) magnitude_ = Magnitude{long_rows->bits};
}

const OpInfo::Argument* Choices::find(std::string_view argument) const {
  const auto found = std::ranges::find(op_.arguments, argument, &OpInfo::Argument::name);
  return found == op_.arguments.end() ? nullptr : &*found;
}

int64_t Choices::pick(std::string_view range, IntList values) {
  return values.data()[coverage_.choose(range, static_cast<size_t>(values.size()), samples_)];
}

double Choices::pick_real(std::string_view range, FloatList values) {
  return values[pick(range, counting(0, values.size()))];
}

Value Choices::pick_value(std::string_view range, const Values& values) {
  return values[coverage_.choose(range, values.size(), samples_)];
}

std::string_view Choices::pick_word(std::string_view range, List<std::string_view> words) {
  return words[pick(range, counting(0, words.size()))];
}

int64_t Choices::maybe_strayed(int64_t listed, IntList values) {
  // A listed value beyond this stands for something else, such as a whole row.
  constexpr int64_t kLongest = 8300;
  if (room_ == 0 || listed == 0 || listed > kLongest || samples_.integer(0, 2) == 0) return listed;
  const int64_t factor = room_ > 1 && samples_.integer(0, 2) == 0 ? 4 * room_ : 1;
  return any_size_up_to(samples_, std::min(factor * std::ranges::max(values), kLongest));
}

double Choices::times_room(double limit) const {
  return limit * static_cast<double>(std::max<int64_t>(room_, 1));
}

int64_t Choices::size(std::string_view range, IntList values) {
  return maybe_strayed(pick(range, values), values);
}

int64_t Choices::about(std::string_view range, IntList values) {
  const int64_t value = pick(range, values);
  if (const int64_t other = maybe_strayed(value, values); other != value) return other;
  if (value <= 20) return value;
  if (samples_.integer(0, 4) == 0)
    return static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(value)));
  return samples_.integer(value, value + (value / 4));
}

Ints Choices::per_dim(std::string_view range, int64_t count, IntList values) {
  // A range with a negative or a huge value is not one of plain sizes.
  const bool may_stray = std::ranges::all_of(values, [](int64_t x) { return x >= 0 && x <= 300; });
  Ints all(static_cast<size_t>(count), may_stray ? size(range, values) : pick(range, values));
  if (count == 1 || pick(text(range, " differs by dim"), {0, 0, 1}) == 0) return all;
  const int64_t own = samples_.integer(0, count);
  for (int64_t dim = 0; dim < count; ++dim) {
    if (dim != own) all[static_cast<size_t>(dim)] = values[samples_.integer(0, values.size() / 2)];
  }
  return all;
}

Scalar Choices::number(std::string_view range) {
  if (!is_integral(dtype())) {
    return pick_value(range, {2.5, -0.3, 0, 1, -300.7, 1e-3, 2049, (int64_t{1} << 24) + 1})
        .get<Scalar>();
  }
  if (magnitude().bits == 0)
    return samples_.number(pick_real(range, {2, 1, 0, dtype() == DType::UInt8 ? 7.0 : -3.0}));
  return large_odd_integer(samples_, magnitude(), dtype());
}

int64_t Choices::rank(int64_t least) {
  return std::max(pick("rank", {2, 3, 4, 1, 5, 6, 7, 9, 13, sdk::kMaxRank}), least);
}

Ints Choices::sizes(int64_t rank, int64_t most) {
  Ints order = counting(0, rank);
  shuffle(samples_, order);
  Ints all(order.size(), 1);
  for (const int64_t dim : order) {
    // The root is found by counting, since pow may round differently on another machine.
    int64_t share = 2;
    while (count_of(Ints(static_cast<size_t>(rank), share + 1)) <= static_cast<double>(most) &&
           share < 40)
      ++share;
    --rank;
    if (most < 2 || samples_.integer(0, 12) == 0) continue;
    const int64_t own = std::min(samples_.integer((share + 3) / 2, share + (share / 2) + 1), most);
    all[static_cast<size_t>(dim)] = own;
    most /= own;
  }
  return all;
}

Ints Choices::shape(int64_t least_rank) {
  const int64_t count = rank(least_rank);
  return sizes(count, count > 6 ? 2100 : size("elements", {100, 1500}));
}

Along Choices::along(IntList lengths) {
  if (long_rows_) {
    const auto [count, length] = std::pair(long_rows_->count, long_rows_->length);
    if (count == 1) return {{length}, 0};
    return long_rows_->along_first_dim ? Along{{length, count}, 0} : Along{{count, length}, 1};
  }
  const int64_t length = about("length", lengths);
  const int64_t others = rank() - 1;
  const std::string_view where = pick_word("dim", {"last", "first", "between"});
  int64_t dim = where == "last" ? others : 0;
  if (where == "between" && others > 1) dim = samples_.integer(1, others);
  Ints all = sizes(others, std::max<int64_t>(room_, 1) *
                               std::clamp<int64_t>(3000 / length, 3, others > 5 ? 600 : 150));
  all.insert(all.begin() + dim, length);
  return {all, dim};
}

Ints Choices::broadcast_from(std::string_view range, IntList sizes) {
  const std::string_view lacks =
      pick_word(range, {"none", "none", "leading", "all", "last", "even", "odd"});
  if (lacks == "all") return {};
  Ints own = joined(lacks == "leading" ? sizes.last((sizes.size() + 1) / 2) : sizes, {});
  for (size_t dim = 0; dim < own.size(); ++dim) {
    if (lacks == (dim % 2 == 0 ? "even" : "odd") || (lacks == "last" && dim + 1 == own.size()))
      own[dim] = 1;
  }
  return own;
}

Ints Choices::some_dims(int64_t rank) {
  const std::string_view which =
      pick_word("dims", {"trailing", "leading", "even", "odd", "inner", "outer", "any", "all"});
  Ints dims = counting(0, rank);
  std::erase_if(dims, [&](int64_t dim) {
    const bool is_outer = dim == 0 || dim == rank - 1;
    const bool is_taken = which == "all" || which == (dim % 2 == 0 ? "even" : "odd") ||
                          which == (dim < rank / 2 ? "leading" : "trailing") ||
                          which == (is_outer ? "outer" : "inner") ||
                          (which == "any" && samples_.integer(0, 2) == 0);
    return !is_taken;
  });
  return dims.empty() ? Ints{rank - 1} : dims;
}

int64_t Choices::spelled(int64_t dim, int64_t rank) {
  return flag("negative dim") ? dim - rank : dim;
}

Ints Choices::spelled(Ints dims, int64_t rank) {
  if (!flag("dims in disorder")) return dims;
  shuffle(samples_, dims);
  for (int64_t& dim : dims) dim -= rank * samples_.integer(0, 2);
  return dims;
}

Magnitude Choices::magnitude() {
  if (!kIntegers.contains(dtype())) return {};
  if (!magnitude_) {
    constexpr int64_t kMixed = -1;
    const int64_t bits = pick("magnitude", joined({0, kMixed}, critical_bits(dtype())));
    magnitude_ = {bits == kMixed ? value_bits(dtype()) : bits, bits == kMixed,
                  dtype() != DType::UInt8 && flag("negative integers"), flag("below the power")};
  }
  return *magnitude_;
}

void Choices::spend(IntList sizes) {
  elements_ += count_of(sizes);
  require(long_rows_ || elements_ <= times_room(kMostElements));
}

Tensor Choices::tensor(IntList sizes, size_t operand) {
  const Domain domain = test_info_.domain_of(operand);
  if (test_info_.fixed_dtypes.contains(operand))
    return tensor(sizes, domain, test_info_.fixed_dtypes.at(operand));
  // An exponent or a shift count has a domain of its own, in which the most can be seen.
  const bool has_own = operand > 0 && test_info_.domains.contains(operand) && !domain.nonzero;
  if (magnitude().bits == 0 || (has_own && flag("in its own domain"))) return tensor(sizes, domain);
  spend(sizes);
  return large_integers(samples_, sizes, magnitude(), dtype(), domain.nonzero);
}

Tensor Choices::tensor(IntList sizes, Domain domain, std::optional<DType> dtype) {
  spend(sizes);
  return samples_.tensor(sizes, domain, dtype.value_or(samples_.dtype()));
}

Tensor Choices::optional(std::string_view range, IntList sizes) {
  return takes(range) && flag(range) ? tensor(sizes) : Tensor();
}

Tensor Choices::rows(IntList sizes, IntList dims, double scale) {
  const bool may_have_pattern = !is_complex(dtype()) && magnitude().bits == 0;
  if (may_have_pattern && (long_rows_ || pick("pattern", {0, 0, 1}) != 0)) {
    spend(sizes);
    const int64_t first = long_rows_ ? long_rows_->first_pattern : samples_.integer(0, 1000);
    return structured_rows(samples_, sizes, dims, ranges_.row_use, first, scale);
  }
  const Domain domain = test_info_.domain_of(0);
  return scale == 1 ? tensor(sizes) : tensor(sizes, {domain.low * scale, domain.high * scale});
}

Tensor Choices::indices(IntList sizes, int64_t dim, int64_t size, bool distinct) {
  require(!distinct || sizes.empty() || sizes[dim] <= size);
  spend(sizes);
  const auto last =
      static_cast<int64_t>(distinct ? IndexOrder::NearlyConsecutive : IndexOrder::Equal);
  const auto order = static_cast<IndexOrder>(pick("order of indices", counting(0, last + 1)));
  return ordered_indices(samples_, sizes, dim, size, order, distinct);
}

Tensor Choices::maybe_int32(const Tensor& indices) {
  return pick("int32 indices", {0, 0, 1}) != 0 ? indices.copy_as(DType::Int32) : indices;
}

Tensor Choices::mask(IntList sizes) {
  spend(sizes);
  const std::string_view kind = pick_word("mask", {"half", "sparse", "dense", "runs"});
  Floats flags(static_cast<size_t>(sdk::product(sizes)));
  bool is_set = false;
  for (double& one : flags) {
    const int64_t draw = samples_.integer(0, 100);
    if (kind == "half") is_set = draw < 50;
    if (kind == "sparse" || kind == "dense") is_set = (draw < 2) == (kind == "sparse");
    if (kind == "runs") is_set = is_set != (draw < 1);
    one = is_set ? 1 : 0;
  }
  return Samples::values(sizes, flags, DType::Bool);
}

void Choices::set(const Keywords& arguments) {
  arguments_.insert(arguments_.end(), arguments.begin(), arguments.end());
}

void Choices::require(bool condition) {
  if (!condition) throw DroppedCase();
}

void Choices::costs(IntList result, int64_t terms) const {
  require(std::ranges::all_of(result, [](int64_t size) { return size > 0; }));
  require(long_rows_ || (count_of(result) <= times_room(kMostResults) &&
                         count_of(result) * static_cast<double>(terms) <= times_room(kMostTerms)));
}

std::optional<Value> Choices::value_of(const OpInfo::Argument& argument) {
  const auto named = [&](const auto& entries) {
    return std::ranges::find(entries, argument.name, [](const auto& one) { return one.first; });
  };
  if (const auto given = named(arguments_); given != arguments_.end()) return given->second;
  if (const auto listed = named(ranges_.listed); listed != ranges_.listed.end())
    return pick_value(argument.name, listed->second);
  if (const auto listed = named(ranges_.listed_for_floats);
      listed != ranges_.listed_for_floats.end() && !is_integral(dtype()))
    return pick_value(argument.name, listed->second);
  if (argument.type == "bool") return flag(argument.name);
  // A bound holds for the numbers that it was derived for, so a bounded op lists its own.
  const bool is_exact = is_integral(dtype()) || test_info_.accuracy.kind != Accuracy::Kind::Bounded;
  const bool may_be_none = argument.type.ends_with('?');
  if (is_exact && (argument.type == "Scalar" || argument.type == "Scalar?"))
    return may_be_none && pick(argument.name + " is None", {0, 0, 1}) != 0 ? Value()
                                                                           : number(argument.name);
  const Keywords usual = test_info_.keywords_of(dtype());
  if (const auto given = named(usual); given != usual.end()) return given->second;
  if (may_be_none && argument.default_value.empty()) return Value();
  return std::nullopt;
}

Case Choices::in_any_layout(const Case& call) {
  const std::string_view layout =
      pick_word("layout", {"contiguous", "contiguous", "contiguous", "channels last",
                           "first transposed", "later transposed", "reversed"});
  bool is_first = true;
  return map_tensors(op_, call, [&](size_t arg_index, const Tensor& tensor) {
    const bool transposes =
        layout == (std::exchange(is_first, false) ? "first transposed" : "later transposed");
    if (tensor.rank() < 2 || op_.arguments[arg_index].mutated) return tensor;
    Ints order = counting(0, tensor.rank());
    if (transposes) std::swap(order.back(), order[order.size() - 2]);
    if (layout == "channels last") std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    if (layout == "reversed") std::ranges::reverse(order);
    return std::ranges::is_sorted(order) ? tensor : stored_in_order(tensor, order);
  });
}

Case Choices::finish() {
  Case call;
  for (size_t i = 0; i < op_.arguments.size(); ++i) {
    const OpInfo::Argument& argument = op_.arguments[i];
    std::optional<Value> value = value_of(argument);
    if (!value) continue;
    if (i == call.args.size() && !argument.keyword_only) {
      call.args.push_back(*std::move(value));
    } else {
      call.keywords.emplace_back(argument.name, *std::move(value));
    }
  }
  call.takes_any_layout = takes_any_layout_;
  call.takes_specials = takes_specials_;
  const auto has_layouts = [](const auto& entry) { return entry.second.rank() > 1; };
  if (long_rows_ || !takes_any_layout_ || std::ranges::none_of(tensors_of(op_, call), has_layouts))
    return call;
  return in_any_layout(call);
}

}  // namespace opmux::conformance
