#include "program/run/signature.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/words.hpp"

namespace opmux::program {
namespace {

constexpr size_t kMostInputsShown = 100;

Number value_at(Graph::InputSize place, const Values& inputs) {
  const Value& input = inputs[place.input];
  if (place.dim == Graph::InputSize::kNumber) return Number(input.get<Scalar>());
  return input.tensor().sizes()[place.dim];
}

bool is_same_constant(const Value& given, const Value& fixed) {
  const auto* a = given.get_if<Scalar>();
  const auto* b = fixed.get_if<Scalar>();
  return (a != nullptr && b != nullptr && *a == *b) || to_string(given) == to_string(fixed);
}

}  // namespace

Signature::Signature(const Graph& graph)
    : graph_(graph), origins_(graph.expressions.symbol_count()) {
  std::vector<Variable> sizes;
  std::vector<Variable> numbers;
  for (size_t i = 0; i < graph.main.inputs.size(); ++i) {
    const ValueInfo& info = graph.values[graph.main.inputs[i]];
    if (!info.constant) ++unfixed_count_;
    inputs_by_name_.emplace(graph.input_names[i], i);
    const auto add = [&](std::vector<Variable>& to, int64_t dim, const std::string& source) {
      if (const SizeExpression* expression = graph.expressions.find(source))
        to.push_back({{i, dim}, expression});
    };
    if (!info.type) add(numbers, InputSize::kNumber, info.expression);
    for (int64_t dim = 0; info.type && dim < info.type->rank(); ++dim)
      add(sizes, dim, info.type->symbolic_sizes[static_cast<size_t>(dim)]);
  }
  for (size_t i = 0; i < graph.exported_input_names.size(); ++i)
    inputs_by_name_.emplace(graph.exported_input_names[i], i);
  // A symbol's origin is a number only if no tensor's size can be.
  find_origins(sizes);
  find_origins(numbers);
  sizes.insert(sizes.end(), numbers.begin(), numbers.end());
  // A symbol has no origin if it depends on the data, or if torch.compile took it from elsewhere.
  for (const Variable& variable : sizes) {
    if (is_bound(*variable.expression)) variables_.push_back(variable);
  }
  for (const Graph::Range& range : graph.ranges) {
    const SizeExpression* expression = graph.expressions.find(range.expression);
    if (!expression->symbols().empty() && is_bound(*expression))
      ranges_.push_back({expression, range.lowest, range.highest});
  }
}

void Signature::find_origins(const std::vector<Variable>& variables) {
  // The plain symbols come first, so that a derived size is checked rather than solved.
  for (const bool takes_derived : {false, true}) {
    for (const auto& [place, expression] : variables) {
      if (expression->symbols().size() != 1 || origins_[expression->symbols()[0]]) continue;
      const std::optional<SizeExpression::Line> line = expression->as_line();
      if (line && (takes_derived || line->is_plain())) origins_[line->symbol] = {place, *line};
    }
  }
}

bool Signature::is_bound(const SizeExpression& expression) const {
  return std::ranges::all_of(expression.symbols(),
                             [&](size_t symbol) { return origins_[symbol].has_value(); });
}

std::optional<Number> Signature::value_of_symbol(size_t symbol, const Values& inputs) const {
  const std::optional<Origin>& origin = origins_[symbol];
  if (!origin) return std::nullopt;
  const Number given = value_at(origin->place, inputs);
  if (origin->line.is_plain()) return given;
  if (!given.is_integral()) return std::nullopt;
  return origin->line.solve(static_cast<int64_t>(given.integer()));
}

bool Signature::follows_from_input_shapes(ValueId id) const {
  const auto is_from_tensor = [&](size_t symbol) {
    const std::optional<Origin>& origin = origins_[symbol];
    return origin && origin->place.dim != InputSize::kNumber;
  };
  const auto follows = [&](const std::string& size) {
    if (size.empty()) return true;
    const SizeExpression* expression = graph_.expressions.find(size);
    return expression != nullptr && std::ranges::all_of(expression->symbols(), is_from_tensor);
  };
  const TensorType* type = graph_.type_of(id);
  return type != nullptr && std::ranges::all_of(type->symbolic_sizes, follows);
}

std::optional<RecordedLayout> Signature::recorded_layout(size_t input, const Values& inputs) const {
  const TensorType* type = graph_.type_of(graph_.main.inputs[input]);
  if (type == nullptr) return std::nullopt;
  const Tensor& given = inputs[input].tensor();
  RecordedLayout layout{type->strides, type->offset};
  struct Part {
    const SizeExpression* expression;
    int64_t given;
    int64_t* result;
  };
  std::vector<Part> parts;
  const auto add = [&](const std::string& source, int64_t own, int64_t& result) {
    if (!source.empty()) parts.push_back({graph_.expressions.find(source), own, &result});
  };
  for (size_t dim = 0; dim < layout.strides.size(); ++dim) {
    add(type->symbolic_strides[dim], given.strides()[static_cast<int64_t>(dim)],
        layout.strides[dim]);
  }
  add(type->symbolic_offset, given.storage_offset(), layout.offset);
  if (std::ranges::any_of(parts, [](const Part& part) { return part.expression == nullptr; }))
    return std::nullopt;

  const auto value_of = [&](size_t symbol) -> std::optional<Number> {
    if (origins_[symbol]) return value_of_symbol(symbol, inputs);
    std::optional<Number> solved;
    for (const Part& part : parts) {
      const std::optional<SizeExpression::Line> line = part.expression->as_line();
      if (!line || line->symbol != symbol) continue;
      if (line->is_plain()) return part.given;
      if (!solved) solved = line->solve(part.given);
    }
    return solved;
  };
  for (const Part& part : parts) {
    const std::optional<int64_t> value = part.expression->evaluate_size(value_of);
    if (!value || *value < 0) return std::nullopt;
    *part.result = *value;
  }
  return layout;
}

std::string Signature::describe(size_t input) const {
  const ValueInfo& info = graph_.values[graph_.main.inputs[input]];
  const std::string& name = graph_.input_names[input];
  if (info.constant) return text(name, " = ", printable(to_string(*info.constant)));
  if (!info.type) return text(name, ": ", info.example.is_integral() ? "an integer" : "a number");
  std::vector<std::string> sizes;
  sizes.reserve(info.type->sizes.size());
  for (int64_t dim = 0; dim < info.type->rank(); ++dim)
    sizes.push_back(info.type->is_fixed(dim) ? text(info.type->size(dim)) : "?");
  return text(name, ": ", info.type->dtype, "[", join(sizes), "]");
}

std::string Signature::describe(InputSize place, const Values& inputs) const {
  return text(place.dim == InputSize::kNumber ? "" : text("dim ", place.dim, " of "), "'",
              graph_.input_names[place.input], "' is ", value_at(place, inputs).scalar());
}

std::string Signature::describe_origins(const SizeExpression& expression,
                                        const Values& inputs) const {
  std::vector<std::string> all;
  for (const size_t symbol : expression.symbols()) {
    if (const std::optional<Origin>& origin = origins_[symbol])
      all.push_back(describe(origin->place, inputs));
  }
  return join(all, " and ");
}

template <class... Pieces>
void Signature::refuse(const Pieces&... pieces) const {
  std::vector<std::string> all;
  const size_t count = graph_.input_names.size();
  all.reserve(kMostInputsShown + 1);
  for (size_t i = 0; i < std::min(count, kMostInputsShown); ++i) all.push_back(describe(i));
  if (count > kMostInputsShown) all.push_back(text("and ", count - kMostInputsShown, " more"));
  raise(ErrorKind::Usage, pieces..., "; the model takes (", join(all), ")");
}

Values Signature::in_input_order(const Values& positional, const Keywords& named) const {
  const std::vector<std::string>& names = graph_.input_names;
  const auto fixed = [&](size_t input) { return graph_.constant(graph_.main.inputs[input]); };
  std::vector<const Value*> given(names.size());
  size_t next = 0;
  for (const Value& value : positional) {
    // The caller may leave out the inputs that the export fixed. A tensor always skips them. A
    // number skips them if the caller gave no more inputs than there are unfixed ones.
    const bool skips_fixed =
        value.get_if<Tensor>() != nullptr || positional.size() + named.size() <= unfixed_count_;
    while (next < names.size() && skips_fixed && fixed(next) != nullptr) ++next;
    if (next == names.size())
      refuse("too many inputs: ", positional.size() + named.size(), " were given");
    given[next++] = &value;
  }
  for (const auto& [name, value] : named) {
    const auto found = inputs_by_name_.find(name);
    if (found == inputs_by_name_.end())
      refuse("there is no input '", printable(name), "'", suggestion(name, names));
    if (std::exchange(given[found->second], &value) != nullptr)
      refuse("the input '", name, "' is given twice");
  }
  Values inputs;
  inputs.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (given[i] == nullptr && fixed(i) == nullptr) refuse("the input '", names[i], "' is missing");
    inputs.push_back(given[i] == nullptr ? *fixed(i) : *given[i]);
  }
  return inputs;
}

void Signature::check_kind(size_t input, const Value& value) const {
  const ValueInfo& info = graph_.values[graph_.main.inputs[input]];
  const auto complain = [&](std::string_view advice) {
    refuse("the input '", graph_.input_names[input], "' is ", printable(to_string(value)), advice);
  };
  if (info.constant) {
    if (!is_same_constant(value, *info.constant)) complain(", but the export fixed another value");
    return;
  }
  if (!info.type) {
    const auto* number = value.get_if<Scalar>();
    if (number == nullptr || number->is_complex() ||
        (info.example.is_integral() && !number->is_integral()))
      complain(", which is of another type");
    return;
  }
  const auto* tensor = value.get_if<Tensor>();
  if (tensor == nullptr) complain(", but must be a tensor");
  if (tensor->dtype() != info.type->dtype) complain(text(": cast it to ", info.type->dtype));
  if (tensor->rank() != info.type->rank())
    complain(text(", but must have ", info.type->rank(), " dims"));
  for (int64_t dim = 0; dim < tensor->rank(); ++dim) {
    if (info.type->is_fixed(dim) && tensor->sizes()[dim] != info.type->size(dim)) {
      complain(text(", but the export fixed dim ", dim, " at ", info.type->size(dim),
                    ": for other sizes, export with dynamic_shapes"));
    }
  }
}

void Signature::check_variable(const Variable& variable, const Values& inputs) const {
  const SizeExpression& expression = *variable.expression;
  const std::optional<Number> wanted =
      expression.evaluate([&](size_t symbol) { return value_of_symbol(symbol, inputs); });
  const Number given = value_at(variable.place, inputs);
  const bool is_known = wanted && (wanted->is_int64() || !wanted->is_integral());
  const auto is_nan = [](const Number& number) { return std::isnan(number.real()); };
  if (is_known && (wanted->scalar() == given.scalar() || (is_nan(*wanted) && is_nan(given))))
    return;
  const std::string found = describe(variable.place, inputs);
  const std::string origins = describe_origins(expression, inputs);
  if (!is_known) refuse(found, ", which the export does not allow where ", origins);
  if (origins.empty() || origins == found)
    refuse(found, ", which the export does not allow, unlike ", wanted->scalar());
  refuse(found, ", but must be ", wanted->scalar(), ", since ", origins);
}

void Signature::check_range(const Range& range, const Values& inputs) const {
  const SizeExpression& expression = *range.expression;
  const std::optional<Number> found =
      expression.evaluate([&](size_t symbol) { return value_of_symbol(symbol, inputs); });
  // A float's range is saved rounded to integers, so it says nothing exact. Guards have its bounds.
  if (!found || !found->is_integral()) return;
  const WideInt value = found->integer();
  // An export writes 2 for a size that it was given no bound for, and PyTorch then takes 0 and 1.
  const bool is_low = value < range.lowest && (range.lowest > 2 || value < 0);
  if (!is_low && (value <= range.highest || range.highest == INT64_MAX)) return;
  const int64_t bound = is_low ? range.lowest : range.highest;
  const char* side = is_low ? "least " : "most ";
  const std::string origins = describe_origins(expression, inputs);
  const std::optional<SizeExpression::Line> line = expression.as_line();
  const std::optional<Origin> origin = line ? origins_[line->symbol] : std::nullopt;
  if (line && origin && line->slope > 0 && origin->line.slope > 0) {
    const WideInt symbol = line->solve(bound).integer();
    const Number edge = (symbol * origin->line.slope) + origin->line.intercept;
    if (edge.is_int64()) {
      refuse(origins, ", but the export allows at ", side, edge.scalar(),
             ": export with a wider range");
    }
  }
  refuse(origins, ", so a size that must be at ", side, bound, " is ", found->real(),
         ": export with a wider range");
}

void Signature::check(const Values& inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) check_kind(i, inputs[i]);
  for (const Variable& variable : variables_) check_variable(variable, inputs);
  for (const Range& range : ranges_) check_range(range, inputs);
  const SizeExpression::ValueOf value_of = [&](size_t symbol) {
    return value_at(graph_.guarded[symbol], inputs);
  };
  for (const auto& [source, condition] : graph_.guards) {
    const std::optional<Number> holds = condition.evaluate(value_of);
    if (holds && holds->is_true()) continue;
    refuse("the export holds only where ", source,
           holds ? "" : ", which cannot be worked out for these inputs",
           ": export it again, with inputs like these");
  }
}

}  // namespace opmux::program
