// Any op, on arguments of the right types and with any values, on the reference or the tuned
// plugins.
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "conformance/cases/resizing.hpp"
#include "conformance/cases/samples.hpp"
#include "conformance/database/catalogue.hpp"
#include "fuzzing.hpp"

namespace opmux::fuzzing {
namespace {

using std::int64_t;

class Choices {
 public:
  explicit Choices(std::string_view bytes) : bytes_(bytes) {}

  /// From 0 up to and without `count`. 0 once the input is used up.
  int64_t below(int64_t count) {
    if (bytes_.empty()) return 0;
    const auto byte = static_cast<unsigned char>(bytes_.front());
    bytes_.remove_prefix(1);
    return byte % count;
  }
  template <class Items>
  auto among(const Items& items) {
    return items[static_cast<std::size_t>(below(std::ssize(items)))];
  }

  int64_t integer() {
    constexpr auto kFar = std::to_array<int64_t>({17, 64, 65, 1000, INT32_MAX, 1LL << 32, 1LL << 62,
                                                  INT64_MAX, INT64_MIN, -(1LL << 32), -100});
    const int64_t choice = below(32);
    return choice < 28 ? among(std::array{1, 0, 2, -1, 3, -2, 4, 5}) : among(kFar);
  }
  double real() {
    return among(std::to_array<double>(
        {1, 0, 0.5, 2, -1, -0.0, 1e-5, 3.7, 1e-320, 1e10, 1e30, -1e300, INFINITY, -INFINITY, NAN}));
  }

  /// Most ops want tensors that are alike, so the last one's dtype and shape are the likeliest.
  Tensor tensor() {
    if (below(3) == 1) dtype_ = among(kDTypes);
    if (below(3) != 0) {
      sizes_.resize(static_cast<std::size_t>(below(6)));
      for (int64_t& size : sizes_) size = among(std::array{2, 1, 3, 4, 2, 1, 0, 9});
    }
    return filled();
  }

  Value value(const OpInfo::Argument& argument) {
    const std::string& type = argument.type;
    if (type == "Generator?" || (type.ends_with('?') && below(3) == 0)) return {};
    if (type.starts_with("Tensor"))
      return type.ends_with(']') ? Value(list([&] { return below(8) == 7 ? Tensor() : tensor(); }))
                                 : Value(tensor());
    if (type.find('[') != std::string::npos)
      return type.starts_with("float") ? Value(list([&] { return real(); }))
                                       : Value(list([&] { return integer(); }));
    if (type.starts_with("ScalarType")) return among(kDTypes);
    if (type.starts_with("MemoryFormat"))
      return among(
          std::array{"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"});
    if (type.starts_with("Layout")) return "strided";
    if (type.starts_with("Device")) return "cpu";
    if (type.starts_with("str"))
      return among(std::array{"none", "floor", "trunc", "tanh", "sum", "prod", "mean", "amax",
                              "amin", "constant", "reflect", "replicate", "circular", "same",
                              "valid", "relu", "gelu", ""});
    if (type.find("ool") != std::string::npos) return below(2) == 1;
    const bool is_real = type.starts_with("float") || (type.starts_with("Scalar") && below(2) == 1);
    return is_real ? Value(real()) : Value(integer());
  }

  /// With one item of a list, or one size of a tensor, changed.
  Value near(const OpInfo::Argument& argument, const Value& valid) {
    if (const auto* ints = valid.get_if<Ints>(); ints != nullptr && !ints->empty()) {
      Ints changed = *ints;
      changed[static_cast<std::size_t>(below(std::ssize(changed)))] = integer();
      return changed;
    }
    const auto* like = valid.get_if<Tensor>();
    if (like == nullptr) return value(argument);
    dtype_ = like->dtype();
    sizes_.assign(like->sizes().begin(), like->sizes().end());
    if (!sizes_.empty() && below(2) == 0)
      sizes_[static_cast<std::size_t>(below(like->rank()))] = below(5);
    return filled();
  }

 private:
  Tensor filled() {
    const Tensor made = Tensor::empty(sizes_, dtype_);
    Floats reals(static_cast<std::size_t>(made.numel()));
    Ints integers(reals.size());
    for (std::size_t i = 0; i < reals.size(); ++i) {
      reals[i] = i < 3 ? real() : reals[i % 3];
      integers[i] = i < 3 ? integer() : integers[i % 3];
    }
    made.copy_from(is_integral(dtype_) ? Tensor::borrow(integers.data(), sizes_, DType::Int64)
                                       : Tensor::borrow(reals.data(), sizes_, DType::Float64));
    return in_some_layout(made);
  }

  template <class Make>
  auto list(const Make& make) -> std::vector<decltype(make())> {
    std::vector<decltype(make())> items(
        static_cast<std::size_t>(among(std::array{2, 1, 3, 0, 4, 6})));
    for (auto& item : items) item = make();
    return items;
  }

  Tensor in_some_layout(const Tensor& dense) {
    const int64_t layout = below(6);
    if (layout < 4 || dense.rank() == 0) return dense;
    Ints strides(dense.strides().begin(), dense.strides().end());
    if (layout == 4) {
      strides[static_cast<std::size_t>(below(dense.rank()))] = 0;
      return dense.as_strided(dense.sizes(), strides, 0);
    }
    int64_t extent = 1;
    for (int64_t dim = 0; dim < dense.rank(); extent *= std::max<int64_t>(dense.sizes()[dim++], 1))
      strides[static_cast<std::size_t>(dim)] = extent;
    return dense.as_strided(dense.sizes(), strides, 0);
  }

  std::string_view bytes_;
  DType dtype_ = DType::Float32;
  Ints sizes_{2, 3};
};

const Runtime& reference() {
  static const Runtime kRuntime = [] {
    Options options = small_options();
    options.backends = {"portable"};
    return Runtime(options);
  }();
  return kRuntime;
}

/// Few random calls of an op such as convolution pass its checks, so most start as valid ones.
const std::vector<conformance::Case>& valid_calls(const OpInfo& op, DType dtype) {
  using namespace conformance;
  static std::map<std::pair<std::string, DType>, std::vector<Case>> known;
  const auto [entry, is_new] = known.try_emplace({op.name, dtype});
  if (is_new && input_dtypes(reference(), op, test_info_of(op)).contains(dtype)) {
    for (const Case& call : sample_cases(op, test_info_of(op), dtype, 0)) {
      if (largest_in(op, call) <= 1000) entry->second.push_back(call);
    }
  }
  return entry->second;
}

conformance::Case call_of(const OpInfo& op, Choices& choices) {
  const auto& valid =
      valid_calls(op, choices.among(std::array{DType::Float32, DType::Int64, DType::BFloat16}));
  const bool starts_valid = !valid.empty() && choices.below(4) != 3;
  const conformance::Case start = starts_valid ? choices.among(valid) : conformance::Case();
  conformance::Case call;
  for (const OpInfo::Argument& argument : op.arguments) {
    const Value* given = conformance::find_argument(op, start, argument.name);
    const bool changes = choices.below(4) == 3 || argument.mutated;
    if (given != nullptr) {
      call.keywords.emplace_back(argument.name, changes ? choices.near(argument, *given) : *given);
    } else if (changes || argument.default_value.empty()) {
      call.keywords.emplace_back(argument.name, choices.value(argument));
    }
  }
  return call;
}

}  // namespace

void try_input(std::string_view bytes) try {
  static const std::vector<OpInfo> kOps = builtin_ops();
  Choices choices(bytes);
  const int64_t high = choices.below(256);
  const OpInfo& op =
      kOps[static_cast<std::size_t>((high * 256) + choices.below(256)) % kOps.size()];
  const Runtime& runtime = choices.below(2) == 0 ? reference() : small_runtime();
  conformance::Case call = call_of(op, choices);
  if (!op.outputs.empty() && choices.below(8) == 7)
    call.keywords.emplace_back("out", choices.tensor());
  if (std::getenv("OPMUX_FUZZ_SHOW") != nullptr)
    std::fprintf(stderr, "%s%s\n", op.name.c_str(), conformance::describe(call).c_str());
  for (const Tensor& result : conformance::flatten(runtime.call(op.name, {}, call.keywords)))
    read_all(result);
} catch (const Error&) {
  return;
}

}  // namespace opmux::fuzzing
