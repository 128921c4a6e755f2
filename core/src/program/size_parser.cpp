// Parses a SizeExpression. SymPy's two printed forms are valid Python, so one grammar serves all.
#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <limits>
#include <numbers>
#include <utility>

#include "base/common.hpp"
#include "program/size_expression.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

/// Python's, from the loosest.
enum Precedence : std::uint8_t {
  kConditional,
  kOr,
  kAnd,
  kNot,
  kComparison,
  kBitOr,
  kBitXor,
  kBitAnd,
  kShift,
  kSum,
  kProduct,
  kSign,
  kPower
};

struct Operator {
  std::string_view token;
  std::string_view function;
  Precedence precedence;
};

/// The first match wins, so "<=" must come before "<".
constexpr auto kOperators = std::to_array<Operator>({
    {"if", "", kConditional},
    {"or", "", kOr},
    {"and", "", kAnd},
    {"<<", "lshift", kShift},
    {">>", "rshift", kShift},
    {"==", "eq", kComparison},
    {"!=", "ne", kComparison},
    {"<=", "le", kComparison},
    {">=", "ge", kComparison},
    {"<", "lt", kComparison},
    {">", "gt", kComparison},
    {"|", "or_", kBitOr},
    {"^", "xor", kBitXor},
    {"&", "and_", kBitAnd},
    {"+", "add", kSum},
    {"-", "sub", kSum},
    {"**", "pow", kPower},
    {"*", "mul", kProduct},
    {"//", "floordiv", kProduct},
    {"/", "truediv", kProduct},
    {"%", "mod", kProduct},
});

constexpr auto kPrefixes = std::to_array<Operator>(
    {{"not", "sym_not", kNot}, {"-", "neg", kSign}, {"+", "pos", kSign}, {"~", "invert", kSign}});

/// What may stand before the name of one of the NumberFunctions.
constexpr auto kModules =
    std::to_array<std::string_view>({"math.", "torch.", "operator.", "OpaqueUnaryFn_"});

/// Other names for the NumberFunctions, most of them SymPy's.
constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Add", "add"},
    {"Mul", "mul"},
    {"Pow", "pow"},
    {"PowByNatural", "pow"},
    {"FloatPow", "pow"},
    {"Rational", "truediv"},
    {"IntTrueDiv", "truediv"},
    {"FloatTrueDiv", "truediv"},
    {"FloorDiv", "floordiv"},
    {"CleanDiv", "floordiv"},
    {"CeilDiv", "ceildiv"},
    {"Mod", "mod"},
    {"PythonMod", "mod"},
    {"ModularIndexing", "modular_indexing"},
    {"Max", "sym_max"},
    {"Min", "sym_min"},
    {"Abs", "abs"},
    {"Integer", "pos"},
    {"Identity", "pos"},
    {"___as_tensor", "pos"},
    {"int", "trunc"},
    {"cast_symbool_to_symint_guardless", "trunc"},
    {"TruncToInt", "trunc"},
    {"TruncToFloat", "trunc_to_float"},
    {"FloorToInt", "floor"},
    {"ceiling", "ceil"},
    {"CeilToInt", "ceil"},
    {"RoundToInt", "round"},
    {"RoundDecimal", "round_to_digits"},
    {"float", "sym_float"},
    {"ToFloat", "sym_float"},
    {"Eq", "eq"},
    {"Equality", "eq"},
    {"Ne", "ne"},
    {"Unequality", "ne"},
    {"StrictLessThan", "lt"},
    {"LessThan", "le"},
    {"StrictGreaterThan", "gt"},
    {"GreaterThan", "ge"},
    {"Not", "sym_not"},
    {"And", "and_"},
    {"Or", "or_"},
    {"Xor", "xor"},
    {"ITE", "sym_ite"},
    {"Where", "sym_ite"},
    {"BitwiseFn_bitwise_and", "and_"},
    {"BitwiseFn_bitwise_or", "or_"},
    {"BitwiseFn_bitwise_xor", "xor"},
    {"LShift", "lshift"},
    {"RShift", "rshift"},
    {"IsNonOverlappingAndDenseIndicator", "is_dense"},
});

/// The functions that take any number of operands, two at a time.
constexpr auto kFolded = std::to_array<std::string_view>(
    {"add", "mul", "max", "min", "sym_max", "sym_min", "and_", "or_", "xor"});

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr auto kConstants = std::to_array<std::pair<std::string_view, Number>>({
    {"True", true},
    {"true", true},
    {"False", false},
    {"false", false},
    {"inf", kInfinity},
    {"math.inf", kInfinity},
    {"oo", kInfinity},
    {"int_oo", kInfinity},
    {"nan", kNaN},
    {"math.nan", kNaN},
    {"math.pi", std::numbers::pi},
    {"math.e", std::numbers::e},
});

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Python's names may have letters of any alphabet.
bool is_in_word(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte >= 0x80 || std::isalnum(byte) != 0 || c == '_';
}

const NumberFunction& function_named(std::string_view name) {
  std::string_view own = name;
  for (const std::string_view module : kModules) {
    if (name.starts_with(module)) own = name.substr(module.size());
  }
  for (const auto& [synonym, meant] : kSynonyms) {
    if (name == synonym) own = meant;
  }
  const NumberFunction* found = find_number_function(own);
  if (found == nullptr) fail("the function '", printable(name.substr(0, 100)), "' is unknown");
  return *found;
}

void append_utf8(std::string& to, uint32_t code) {
  constexpr std::array<uint32_t, 4> kLeads{0x00, 0xC0, 0xE0, 0xF0};
  unsigned trailing = 0;
  for (const uint32_t first_longer : {0x80U, 0x800U, 0x10000U})
    trailing += code >= first_longer ? 1 : 0;
  to += static_cast<char>(kLeads.at(trailing) | (code >> (6 * trailing)));
  while (trailing-- > 0) to += static_cast<char>(0x80U | ((code >> (6 * trailing)) & 0x3FU));
}

/// Takes Python's tokens from the front of a text.
class Scanner {
 public:
  explicit Scanner(std::string_view source) : rest_(source) {}

  /// The next character, or 0 at the end.
  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    return rest_.empty() ? '\0' : rest_[0];
  }
  bool sees(std::string_view token) {
    if (peek() != token[0] || !rest_.starts_with(token)) return false;
    return !is_in_word(token[0]) || rest_.size() == token.size() ||
           !is_in_word(rest_[token.size()]);
  }
  bool take(std::string_view token) {
    if (!sees(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) refuse(text("'", token, "'"));
  }
  void expect_end() {
    if (peek() != '\0' || !rest_.empty()) refuse("an operator");
  }

  std::string_view word() {
    peek();
    const auto length = std::ranges::find_if_not(rest_, is_in_word) - rest_.begin();
    if (length == 0) refuse("a name or a number");
    return cut(static_cast<size_t>(length));
  }

  std::string_view until(char end) {
    const size_t length = rest_.find(end);
    if (length == std::string_view::npos) refuse(text("a closing ", std::string(1, end)));
    return cut(length);
  }

  Number number() {
    peek();
    const auto digits =
        static_cast<size_t>(std::ranges::find_if_not(rest_, is_digit) - rest_.begin());
    if (digits > 0 && rest_.substr(digits, 1).find_first_of(".eE") == std::string_view::npos) {
      WideInt value = 0;
      for (const char digit : cut(digits)) {
        require(!__builtin_mul_overflow(value, 10, &value) &&
                    !__builtin_add_overflow(value, digit - '0', &value),
                "an integer is past the limit of 128 bits");
      }
      return value;
    }
    double value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) refuse("a number");
    cut(static_cast<size_t>(end - rest_.data()));
    return value;
  }

  bool sees_string() { return peek() == '\'' || peek() == '"'; }

  /// Reads a string as `repr` writes it.
  std::string string() {
    if (!sees_string()) refuse("a string");
    const char quote = character();
    std::string content;
    for (char next = character(); next != quote; next = character()) {
      if (next == '\\') {
        append_utf8(content, escaped());
      } else {
        content += next;
      }
    }
    return content;
  }

 private:
  std::string_view cut(size_t length) {
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }

  char character() {
    if (rest_.empty()) refuse("the rest of a string");
    return cut(1)[0];
  }

  uint32_t escaped() {
    const char letter = character();
    if (const size_t at = std::string_view("nrt\\'\"").find(letter); at != std::string_view::npos)
      return static_cast<uint32_t>(std::string_view("\n\r\t\\'\"")[at]);
    const size_t width = std::string_view("xuU").find(letter);
    if (width == std::string_view::npos || rest_.size() < (2U << width)) refuse("an escape");
    const std::string_view digits = cut(2U << width);
    uint32_t code = 0;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(std::to_address(digits.begin()), end, code, 16).ptr != end)
      refuse("an escape");
    return code;
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("expected ", wanted,
         rest_.empty() ? " at the end" : text(" at '", printable(rest_.substr(0, 20)), "'"));
  }

  std::string_view rest_;
};

}  // namespace

/// A precedence-climbing parser. Each of its functions returns the index of the term that it added
/// last.
class SizeExpression::Parser {
 public:
  Parser(std::string_view source, const SymbolOf& symbol_of) : in_(source), symbol_of_(symbol_of) {}

  SizeExpression parse_all() {
    expression(kConditional);
    in_.expect_end();
    std::vector<size_t>& symbols = parsed_.symbols_;
    std::ranges::sort(symbols);
    symbols.erase(std::ranges::unique(symbols).begin(), symbols.end());
    return std::move(parsed_);
  }

 private:
  size_t add(Term term) {
    parsed_.terms_.push_back(std::move(term));
    return parsed_.terms_.size() - 1;
  }

  // The terms are made out of line, to keep the frames of the recursion small.
  [[gnu::noinline]] size_t constant(const Number& value) { return add({.constant = value}); }

  [[gnu::noinline]] size_t symbol(const Path& path) {
    parsed_.symbols_.push_back(symbol_of_(path));
    return add({.kind = Term::Kind::Symbol, .symbol = parsed_.symbols_.back()});
  }

  [[gnu::noinline]] size_t choice(size_t condition, size_t if_true, size_t if_false) {
    return add({.kind = Term::Kind::Choice, .operands = {condition, if_true, if_false}});
  }

  [[gnu::noinline]] size_t call(std::string_view name, List<size_t> operands) {
    const NumberFunction& function =
        function_named(name == "round" && operands.size() == 2 ? "round_to_digits" : name);
    const auto add_call = [&](List<size_t> own) {
      return add(
          {.kind = Term::Kind::Call, .function = &function, .operands = {own.begin(), own.end()}});
    };
    if (operands.size() > 2 && std::ranges::count(kFolded, function.name) > 0) {
      size_t result = operands[0];
      for (const size_t next : operands.drop(1)) result = add_call({result, next});
      return result;
    }
    require(function.operands == operands.size() || function.operands == NumberFunction::kAnyCount,
            function.name, " takes ", function.operands, " numbers, not ", operands.size());
    return add_call(operands);
  }

  /// Every recursion that has no bound of its own passes through here.
  size_t nested(int lowest = kConditional) {
    require(++depth_ <= kDeepest, "it is nested deeper than the limit of ", kDeepest);
    const size_t result = expression(lowest);
    --depth_;
    return result;
  }

  const Operator* take_one_of(List<Operator> operators, int lowest) {
    for (const Operator& op : operators) {
      if (in_.sees(op.token)) return op.precedence >= lowest && in_.take(op.token) ? &op : nullptr;
    }
    return nullptr;
  }

  size_t expression(int lowest) {
    // A sign may start an exponent too, although it binds less tightly than the power.
    const Operator* prefix = take_one_of(kPrefixes, std::min<int>(lowest, kSign));
    size_t left =
        prefix != nullptr ? call(prefix->function, {nested(prefix->precedence)}) : operand();
    while (const Operator* op = take_one_of(kOperators, lowest)) left = operation(left, *op);
    return left;
  }

  size_t operation(size_t left, const Operator& op) {
    if (op.precedence == kPower) return call(op.function, {left, nested(kSign)});
    size_t right = expression(op.precedence + 1);
    if (op.precedence == kOr) return choice(left, left, right);
    if (op.precedence == kAnd) return choice(left, right, left);
    if (op.precedence == kConditional) {
      in_.expect("else");
      return choice(right, left, nested());
    }
    size_t result = call(op.function, {left, right});
    // a < b < c means a < b and b < c.
    while (op.precedence == kComparison) {
      const Operator* next = take_one_of(kOperators, kComparison);
      if (next == nullptr) break;
      const size_t middle = std::exchange(right, expression(kComparison + 1));
      result = choice(result, call(next->function, {middle, right}), result);
    }
    return result;
  }

  size_t operand() {
    if (is_digit(in_.peek()) || in_.peek() == '.') return constant(in_.number());
    size_t result = 0;
    if (in_.take("(")) {
      result = nested();
      in_.expect(")");
    } else {
      result = named();
    }
    while (in_.take(".")) {
      // A float input may be spelled ___as_tensor(L['x']).item().
      if (!in_.take("item")) {
        in_.expect("is_integer");
        result = call("is_integer", {result});
      }
      in_.expect("(");
      in_.expect(")");
    }
    return result;
  }

  size_t named() {
    Path path{{PathStep::Kind::Attribute, std::string(in_.word())}};
    std::string dotted = path[0].text;
    while (in_.take(".")) {
      path.push_back({PathStep::Kind::Attribute, std::string(in_.word())});
      dotted += "." + path.back().text;
    }
    if (in_.take("(")) return arguments_of(dotted);
    for (const auto& [name, value] : kConstants) {
      if (dotted == name) return constant(value);
    }
    return rest_of_path(path);
  }

  [[gnu::noinline]] size_t rest_of_path(Path& path) {
    while (true) {
      if (in_.take("[")) {
        path.push_back(in_.sees_string()
                           ? PathStep{PathStep::Kind::Key, in_.string()}
                           : PathStep{PathStep::Kind::Index, std::string(in_.until(']'))});
        in_.expect("]");
      } else if (in_.take(".")) {
        path.push_back({PathStep::Kind::Attribute, std::string(in_.word())});
      } else if (in_.take("(")) {
        in_.expect(")");
        if (path.size() > 1 && path.back().is(PathStep::Kind::Attribute, "is_integer")) {
          path.pop_back();
          return call("is_integer", {symbol(path)});
        }
        path.push_back({PathStep::Kind::Call});
      } else {
        return symbol(path);
      }
    }
  }

  size_t arguments_of(const std::string& callable) {
    if (callable == "Piecewise") return pieces();
    if (callable == "Symbol" || callable == "Float" || (callable == "float" && in_.sees_string()))
      return quoted(callable == "Symbol");
    std::vector<size_t> operands{nested()};
    while (in_.take(",")) operands.push_back(nested());
    in_.expect(")");
    return call(callable, operands);
  }

  /// The rest of Symbol('s0', integer=True) or of Float('0.5', precision=53).
  [[gnu::noinline]] size_t quoted(bool is_symbol) {
    const std::string content = in_.string();
    in_.until(')');
    in_.expect(")");
    if (is_symbol) return symbol({{PathStep::Kind::Attribute, content}});
    double value = 0;
    const char* end = content.data() + content.size();
    const auto [stop, error] = std::from_chars(content.data(), end, value);
    require(stop == end && error == std::errc(), "a float is not valid");
    return constant(value);
  }

  /// The rest of SymPy's Piecewise, which is the first of its values whose condition holds.
  [[gnu::noinline]] size_t pieces() {
    std::vector<std::pair<size_t, size_t>> all;
    for (bool has_more = true; has_more; has_more = in_.take(",")) {
      in_.take("ExprCondPair");
      in_.expect("(");
      const size_t value = nested();
      in_.expect(",");
      all.emplace_back(value, nested());
      in_.expect(")");
    }
    in_.expect(")");
    size_t result = constant(kNaN);
    for (; !all.empty(); all.pop_back())
      result = choice(all.back().second, all.back().first, result);
    return result;
  }

  Scanner in_;
  const SymbolOf& symbol_of_;
  SizeExpression parsed_;
  int depth_ = 0;
};

SizeExpression SizeExpression::parse(std::string_view source, const SymbolOf& symbol_of) {
  require(source.size() <= kLongest, "it is longer than the limit of ", kLongest, " bytes");
  return Parser(source, symbol_of).parse_all();
}

}  // namespace opmux::program
