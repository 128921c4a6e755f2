#include "program/size_expression.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include "base/common.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

/// The limit on an expression's length also bounds the depth of the parser's recursion.
constexpr size_t kLongestExpression = 2000;

struct Operator {
  std::string_view token;
  std::string_view function;
  int precedence;
};

/// The first match wins, so "<=" must come before "<".
constexpr auto kOperators = std::to_array<Operator>({{"or ", "or_", 1},
                                                     {"and ", "and_", 2},
                                                     {"==", "eq", 4},
                                                     {"!=", "ne", 4},
                                                     {"<=", "le", 4},
                                                     {">=", "ge", 4},
                                                     {"<", "lt", 4},
                                                     {">", "gt", 4},
                                                     {"+", "add", 5},
                                                     {"-", "sub", 5},
                                                     {"**", "pow", 8},
                                                     {"*", "mul", 6},
                                                     {"//", "floordiv", 6},
                                                     {"/", "truediv", 6},
                                                     {"%", "mod", 6}});
constexpr int kComparisonPrecedence = 4;
constexpr int kSignPrecedence = 7;

constexpr auto kCallables = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"Add", "add"},
     {"Mul", "mul"},
     {"Integer", "pos"},
     {"max", "sym_max"},
     {"min", "sym_min"},
     {"abs", "abs"},
     {"math.floor", "floor"},
     {"math.ceil", "ceil"},
     {"math.trunc", "trunc"},
     {"torch.sym_float", "sym_float"}});

SizeExpression call(std::string_view function, std::vector<SizeExpression> operands) {
  const NumberFunction* found = find_number_function(function);
  require(found != nullptr && std::cmp_equal(operands.size(), found->operands), "bad call");
  return {found, std::move(operands)};
}

/// A precedence-climbing parser, which throws at any syntax that it does not know.
class Parser {
 public:
  explicit Parser(std::string_view source) : rest_(source) {}

  SizeExpression parse_all() {
    SizeExpression parsed = expression(0);
    require(trim(rest_).empty(), "more follows");
    return parsed;
  }

 private:
  bool take(std::string_view token) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) { require(take(token), "expected ", token); }

  std::string_view until(char end) {
    const size_t length = rest_.find(end);
    require(length != std::string_view::npos, "unclosed");
    return std::exchange(rest_, rest_.substr(length + 1)).substr(0, length);
  }

  std::string_view word(bool with_dots = true) {
    rest_ = trim(rest_);
    const auto* end = std::ranges::find_if_not(rest_, [&](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || (with_dots && c == '.');
    });
    const auto length = static_cast<size_t>(end - rest_.begin());
    require(length > 0, "expected a word");
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }

  const Operator* take_operator(int lowest) {
    rest_ = trim(rest_);
    const auto* found = std::ranges::find_if(
        kOperators, [&](const Operator& op) { return rest_.starts_with(op.token); });
    return found != kOperators.end() && found->precedence >= lowest && take(found->token) ? found
                                                                                          : nullptr;
  }

  SizeExpression expression(int lowest) {
    SizeExpression left = operand();
    bool has_compared = false;
    while (const Operator* op = take_operator(lowest)) {
      require(op->precedence != kComparisonPrecedence || !std::exchange(has_compared, true),
              "chained");
      SizeExpression right = expression(op->token == "**" ? op->precedence : op->precedence + 1);
      left = call(op->function, {std::move(left), std::move(right)});
    }
    return left;
  }

  SizeExpression operand() {
    if (take("not ")) return call("sym_not", {expression(kComparisonPrecedence)});
    if (take("-")) return call("neg", {expression(kSignPrecedence)});
    if (take("L[")) return input();
    if (take("(")) {
      SizeExpression inner = expression(0);
      expect(")");
      return inner;
    }
    if (take("Symbol('")) {
      SizeExpression symbol{.name = std::string(until('\''))};
      until(')');
      return symbol;
    }
    const std::string_view name = word();
    if (std::isdigit(static_cast<unsigned char>(name[0])) != 0) return {.number = number(name)};
    return take("(") ? arguments_of(name) : SizeExpression{.name = std::string(name)};
  }

  static Scalar number(std::string_view digits) {
    const auto reads = [&](auto& value) {
      const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
      return end == digits.end() && error == std::errc();
    };
    if (int64_t integer = 0; reads(integer)) return integer;
    double real = 0;
    require(reads(real), "bad number");
    return real;
  }

  SizeExpression arguments_of(std::string_view callable) {
    const auto* found =
        std::ranges::find(kCallables, callable, &decltype(kCallables)::value_type::first);
    require(found != kCallables.end(), "unknown function");
    SizeExpression result = expression(0);
    if (take(")")) return call(found->second, {std::move(result)});
    while (take(",")) result = call(found->second, {std::move(result), expression(0)});
    expect(")");
    return result;
  }

  /// The graph names a nested input by its keys and fields, joined.
  SizeExpression input() {
    std::vector<std::string> keys;
    const auto add_key = [&] {
      keys.push_back(lower_case(take("'") ? until('\'') : word()));
      expect("]");
    };
    const auto joined = [&] {
      std::string name = join(keys, "_");
      std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
      return name;
    };
    add_key();
    while (!take(".size()[")) {
      if (take("[")) {
        add_key();
      } else if (take(".")) {
        keys.push_back(lower_case(word(false)));
      } else {
        return {.name = joined()};
      }
    }
    return {.name = size_name(joined(), number(until(']')).to<int64_t>())};
  }

  std::string_view rest_;
};

}  // namespace

std::optional<SizeExpression> SizeExpression::parse(std::string_view source) {
  if (source.size() > kLongestExpression) return std::nullopt;
  try {
    return Parser(source).parse_all();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

std::optional<Scalar> SizeExpression::evaluate(const Bindings& bindings) const {
  if (function == nullptr) {
    if (name.empty()) return number;
    const auto found = bindings.find(name);
    return found == bindings.end() ? std::nullopt : std::optional(found->second);
  }
  std::vector<Scalar> values;
  for (const SizeExpression& operand : operands) {
    const std::optional<Scalar> value = operand.evaluate(bindings);
    if (!value) return std::nullopt;
    // As in Python, `or` and `and` may leave out an operand that would divide by zero.
    if (function->name == (value->to<bool>() ? "or_" : "and_")) return value;
    values.push_back(*value);
  }
  return function->apply(values);
}

void SizeExpression::collect_names(std::set<std::string>& names) const {
  if (!name.empty()) names.insert(name);
  for (const SizeExpression& operand : operands) operand.collect_names(names);
}

std::string size_name(const std::string& input, int64_t dim) {
  return text(input, ".size(", dim, ")");
}

}  // namespace opmux::program
