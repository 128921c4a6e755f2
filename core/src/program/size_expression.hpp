// The expressions that an export writes for sizes, strides and offsets (as SymPy prints them) and
// for its guards (in Python).
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "program/numbers.hpp"

namespace opmux::program {

/// One part of a name such as `L['batch'].image.size()[0]`.
struct PathStep {
  enum class Kind : std::uint8_t {
    Attribute,  ///< also the name that a path starts with
    Key,        ///< a string in brackets, without its quotes and escapes
    Index,      ///< anything else in brackets
    Call        ///< empty parentheses
  };
  Kind kind;
  std::string text{};

  bool is(Kind other, std::string_view name) const { return kind == other && text == name; }
  auto operator<=>(const PathStep&) const = default;
};
using Path = std::vector<PathStep>;

/// A parsed symbolic size, such as `2*s0 + 1`, or a guard.
class SizeExpression {
 public:
  static constexpr std::size_t kLongest = std::size_t{1} << 20U;
  /// Python's own parser has the same limit on brackets.
  static constexpr int kDeepest = 200;

  /// Gives a name its symbol's index, or throws.
  using SymbolOf = std::function<std::size_t(const Path&)>;
  /// Gives a symbol's value, if it has one.
  using ValueOf = std::function<std::optional<Number>(std::size_t)>;

  /// Throws the bare reason if `source` is past a limit, or uses more of Python than numbers,
  /// operators and the functions that PyTorch writes.
  static SizeExpression parse(std::string_view source, const SymbolOf& symbol_of);

  /// Empty where Python would raise, and where the result needs a symbol that has no value.
  std::optional<Number> evaluate(const ValueOf& value_of) const;
  /// The same, and also empty unless the result is an integer of 64 bits.
  std::optional<std::int64_t> evaluate_size(const ValueOf& value_of) const;

  /// Each of its symbols, once.
  const std::vector<std::size_t>& symbols() const { return symbols_; }
  /// How many numbers, symbols and operators it has.
  std::size_t term_count() const { return terms_.size(); }

  /// `slope * symbol + intercept`, where the slope is not 0.
  struct Line {
    std::size_t symbol;
    std::int64_t slope;
    std::int64_t intercept;

    bool is_plain() const { return slope == 1 && intercept == 0; }
    /// The symbol's value where the line is at `size`. It is rounded towards 0 if none fits.
    Number solve(std::int64_t size) const { return (WideInt{size} - intercept) / slope; }
  };
  /// Empty unless the expression has that form.
  std::optional<Line> as_line() const;

 private:
  class Parser;

  /// A term's operands are earlier terms, and the last term is the result. So evaluation needs no
  /// recursion, however long a sum is.
  struct Term {
    enum class Kind : std::uint8_t {
      Constant,
      Symbol,
      Call,
      Choice  ///< the second operand if the first is true, else the third; the other may fail
    };
    Number constant{};
    Kind kind = Kind::Constant;
    std::size_t symbol = 0;
    const NumberFunction* function = nullptr;
    std::vector<std::size_t> operands{};
  };

  std::vector<Term> terms_;
  std::vector<std::size_t> symbols_;
};

/// A graph's symbolic sizes by their texts. Symbols of one name have one index in all of them.
class SizeExpressions {
 public:
  /// Parses `source` if it is new. Throws the bare reason if that fails.
  const SizeExpression& add(const std::string& source);
  /// The same, but a text that cannot be parsed is only remembered.
  void try_to_add(const std::string& source);
  /// Null unless `source` was added and could be parsed.
  const SizeExpression* find(const std::string& source) const;
  std::size_t symbol_count() const { return symbols_.size(); }
  std::size_t term_count() const { return term_count_; }

 private:
  std::unordered_map<std::string, std::optional<SizeExpression>> parsed_;
  std::unordered_map<std::string, std::size_t> symbols_;
  std::size_t term_count_ = 0;
};

}  // namespace opmux::program
