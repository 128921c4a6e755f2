#include "program/size_expression.hpp"

#include <algorithm>
#include <new>

#include "base/common.hpp"

namespace opmux::program {
namespace {

std::optional<Number> try_to_compute(const NumberFunction& function, List<Number> operands) {
  try {
    return function.compute(operands);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Number> SizeExpression::evaluate(const ValueOf& value_of) const {
  if (terms_.size() == 1 && !symbols_.empty()) return value_of(symbols_[0]);
  std::vector<std::optional<Number>> values;
  values.reserve(terms_.size());
  std::vector<Number> operands;
  const auto result_of = [&](const Term& term) -> std::optional<Number> {
    if (term.kind == Term::Kind::Constant) return term.constant;
    if (term.kind == Term::Kind::Symbol) return value_of(term.symbol);
    if (term.kind == Term::Kind::Choice) {
      const std::optional<Number>& condition = values[term.operands[0]];
      return condition ? values[term.operands[condition->is_true() ? 1 : 2]] : std::nullopt;
    }
    operands.clear();
    for (const size_t operand : term.operands) {
      const std::optional<Number>& value = values[operand];
      if (!value) return std::nullopt;
      operands.push_back(*value);
    }
    return try_to_compute(*term.function, operands);
  };
  for (const Term& term : terms_) values.push_back(result_of(term));
  return values.back();
}

std::optional<int64_t> SizeExpression::evaluate_size(const ValueOf& value_of) const {
  const std::optional<Number> value = evaluate(value_of);
  if (!value || !value->is_int64()) return std::nullopt;
  return static_cast<int64_t>(value->integer());
}

std::optional<SizeExpression::Line> SizeExpression::as_line() const {
  if (symbols_.size() != 1) return std::nullopt;
  std::vector<bool> varies;
  for (const Term& term : terms_) {
    const auto varying = std::ranges::count_if(term.operands, [&](size_t i) { return varies[i]; });
    const std::string_view name = term.function == nullptr ? "" : term.function->name;
    const bool keeps_line = varying == 0 || name == "add" || name == "sub" || name == "neg" ||
                            name == "pos" || (name == "mul" && varying == 1);
    if (!keeps_line) return std::nullopt;
    varies.push_back(term.kind == Term::Kind::Symbol || varying > 0);
  }
  const std::optional<int64_t> intercept = evaluate_size([](size_t) { return Number(0); });
  const std::optional<int64_t> next = evaluate_size([](size_t) { return Number(1); });
  int64_t slope = 0;
  if (!intercept || !next || __builtin_sub_overflow(*next, *intercept, &slope) || slope == 0)
    return std::nullopt;
  return Line{symbols_[0], slope, *intercept};
}

const SizeExpression& SizeExpressions::add(const std::string& source) {
  std::optional<SizeExpression>& entry = parsed_[source];
  if (entry) return *entry;
  const SizeExpression& added = entry.emplace(SizeExpression::parse(source, [&](const Path& path) {
    require(path.size() == 1, "a symbol's name must be one word");
    return symbols_.try_emplace(path[0].text, symbols_.size()).first->second;
  }));
  term_count_ += added.term_count();
  return added;
}

void SizeExpressions::try_to_add(const std::string& source) {
  try {
    if (!parsed_.contains(source)) add(source);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    parsed_.try_emplace(source);
  }
}

const SizeExpression* SizeExpressions::find(const std::string& source) const {
  const auto found = parsed_.find(source);
  if (found == parsed_.end()) return nullptr;
  const std::optional<SizeExpression>& entry = found->second;
  return entry ? &*entry : nullptr;
}

}  // namespace opmux::program
