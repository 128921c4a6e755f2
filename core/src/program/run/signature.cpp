#include "program/run/signature.hpp"

#include <algorithm>

#include "support/words.hpp"

namespace opmux::program {
namespace {

int64_t value_of(const Value& input, int64_t dim) {
  return dim < 0 ? input.get<Scalar>().to<int64_t>() : input.tensor().sizes()[dim];
}

std::set<std::string> names_in(const SizeExpression& expression) {
  std::set<std::string> names;
  expression.collect_names(names);
  return names;
}

/// Finds the value of `symbol` for which the expression equals `size`. The expression is a multiple
/// of the symbol plus a constant. The result is rounded down if no value fits.
int64_t solve(const SizeExpression& expression, const std::string& symbol, int64_t size,
              Bindings bindings) {
  const auto at = [&](int64_t value) {
    bindings.insert_or_assign(symbol, value);
    return expression.evaluate(bindings).value_or(0).to<int64_t>();
  };
  const int64_t below = checked_mul(at(0), -1);
  return checked_add(size, below) / std::max<int64_t>(checked_add(at(1), below), 1);
}

/// Finds the input that a guard calls `stem`. A strict export's guards number the inputs
/// (flat_args_0). The guards also name a `**kwargs` (kwargs_mask), which the graph leaves out
/// (mask).
std::optional<size_t> guarded_input(const std::vector<std::string>& names, std::string stem) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (stem == text("flat_args_", i)) return i;
  }
  while (true) {
    if (const auto found = std::ranges::find(names, stem); found != names.end())
      return found - names.begin();
    if (stem.find('_') == std::string::npos) return std::nullopt;
    stem.erase(0, stem.find('_') + 1);
  }
}

bool is_same_constant(const Value& given, const Value& fixed) {
  const auto* a = given.get_if<Scalar>();
  const auto* b = fixed.get_if<Scalar>();
  return (a != nullptr && b != nullptr && *a == *b) || to_string(given) == to_string(fixed);
}

}  // namespace

Signature::Signature(const Graph& graph, const Log& log) : graph_(graph) {
  const auto add = [&](size_t input, int64_t dim, const std::string& source) {
    if (std::optional<SizeExpression> expression = SizeExpression::parse(source))
      variables_.push_back({input, dim, std::move(*expression)});
  };
  for (size_t i = 0; i < graph.main.inputs.size(); ++i) {
    const ValueInfo& info = graph.values[graph.main.inputs[i]];
    if (!info.type && info.example.is_integral()) add(i, -1, info.expression);
    for (size_t dim = 0; info.type && dim < info.type->symbolic_sizes.size(); ++dim)
      add(i, static_cast<int64_t>(dim), info.type->symbolic_sizes[dim]);
  }
  // The plain symbols come first, so that a derived size is checked rather than solved.
  std::ranges::stable_partition(
      variables_, [](const Variable& variable) { return variable.expression.function == nullptr; });
  for (const Graph::Range& range : graph.ranges) {
    if (std::optional<SizeExpression> expression = SizeExpression::parse(range.expression))
      ranges_.push_back({std::move(*expression), range.lowest, range.highest});
  }
  for (const std::string& guard : graph.guards) {
    const bool is_about_sizes =
        guard.find(".size()") != std::string::npos && guard.find(".stride()") == std::string::npos;
    if (!add_guard(guard) && is_about_sizes && log.shows(OPMUX_LOG_WARNING))
      log.write(OPMUX_LOG_WARNING,
                "the export holds only where " + printable(guard) + ", which opmux cannot check");
  }
}

bool Signature::add_guard(const std::string& source) {
  std::optional<SizeExpression> expression = SizeExpression::parse(source);
  if (!expression) return false;
  for (const std::string& name : names_in(*expression)) {
    const std::string stem = name.substr(0, name.find('.'));
    const std::optional<size_t> input = guarded_input(graph_.input_names, stem);
    if (!input) return false;
    const ValueInfo& info = graph_.values[graph_.main.inputs[*input]];
    int64_t dim = info.type ? info.type->rank() - 1 : -1;
    while (dim >= 0 && name != size_name(stem, dim)) --dim;
    const bool is_number = !info.type && name == stem &&
                           (!info.constant || info.constant->get_if<Scalar>() != nullptr);
    if (dim < 0 && !is_number) return false;
    guarded_.emplace(name, Variable{*input, dim, {}});
  }
  guards_.emplace_back(std::move(*expression), printable(source));
  return true;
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

std::string Signature::describe(const Variable& variable, const Values& inputs) const {
  return text(variable.dim < 0 ? "" : text("dim ", variable.dim, " of "), "'",
              graph_.input_names[variable.input], "' is ",
              value_of(inputs[variable.input], variable.dim));
}

template <class... Pieces>
void Signature::refuse(const Pieces&... pieces) const {
  std::vector<std::string> all;
  all.reserve(graph_.input_names.size());
  for (size_t i = 0; i < graph_.input_names.size(); ++i) all.push_back(describe(i));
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
        value.get_if<Tensor>() != nullptr ||
        positional.size() + named.size() <=
            static_cast<size_t>(std::ranges::count_if(
                graph_.main.inputs, [&](ValueId id) { return graph_.constant(id) == nullptr; }));
    while (next < names.size() && skips_fixed && fixed(next) != nullptr) ++next;
    if (next == names.size())
      refuse("too many inputs: ", positional.size() + named.size(), " were given");
    given[next++] = &value;
  }
  for (const auto& [name, value] : named) {
    // The export writes an argument's name in lower case.
    auto found = std::ranges::find(names, name);
    if (found == names.end()) found = std::ranges::find(names, lower_case(name));
    if (found == names.end())
      refuse("there is no input '", printable(name), "'", suggestion(name, names));
    if (std::exchange(given[static_cast<size_t>(found - names.begin())], &value) != nullptr)
      refuse("the input '", name, "' is given twice");
  }
  Values inputs;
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

Bindings Signature::bind_symbols(const Values& inputs,
                                 std::map<std::string, const Variable*>& origins) const {
  Bindings symbols;
  for (const Variable& variable : variables_) {
    const int64_t size = value_of(inputs[variable.input], variable.dim);
    const std::set<std::string> names = names_in(variable.expression);
    if (names.size() == 1 && origins.emplace(*names.begin(), &variable).second)
      symbols.insert_or_assign(*names.begin(),
                               solve(variable.expression, *names.begin(), size, symbols));
    const std::optional<Scalar> wanted = variable.expression.evaluate(symbols);
    if (!wanted || *wanted == size) continue;
    const Variable* origin = names.empty() ? &variable : origins.at(*names.begin());
    if (origin == &variable)
      refuse(describe(variable, inputs), ", which the export does not allow, unlike ", *wanted);
    refuse(describe(variable, inputs), ", but must be ", *wanted, ", since ",
           describe(*origin, inputs));
  }
  return symbols;
}

void Signature::check_ranges(const Values& inputs) const {
  std::map<std::string, const Variable*> origins;
  const Bindings symbols = bind_symbols(inputs, origins);
  for (const Range& range : ranges_) {
    const std::optional<Scalar> found = range.expression.evaluate(symbols);
    const std::set<std::string> names = names_in(range.expression);
    if (!found || names.empty()) continue;
    const auto value = found->to<int64_t>();
    // An export writes 2 for a size that it was given no bound for, and PyTorch then takes 0 and 1.
    const bool is_low = value < range.lowest && (range.lowest > 2 || value < 0);
    if (!is_low && value <= range.highest) continue;
    const Variable& origin = *origins.at(*names.begin());
    Bindings edge = symbols;
    edge.insert_or_assign(*names.begin(), solve(range.expression, *names.begin(),
                                                is_low ? range.lowest : range.highest, symbols));
    refuse(describe(origin, inputs), ", but the export allows at ", is_low ? "least " : "most ",
           origin.expression.evaluate(edge).value_or(0), ": export with a wider range");
  }
}

void Signature::check_guards(const Values& inputs) const {
  Bindings known;
  for (const auto& [name, variable] : guarded_) {
    const Value& input = inputs[variable.input];
    known.emplace(name,
                  variable.dim < 0 ? input.get<Scalar>() : Scalar(value_of(input, variable.dim)));
  }
  for (const auto& [guard, source] : guards_) {
    if (!guard.evaluate(known).value_or(true).to<bool>())
      refuse("the export holds only where ", source, ": export it again, with inputs like these");
  }
}

Values Signature::accept(const Values& positional, const Keywords& named) const {
  Values inputs = in_input_order(positional, named);
  for (size_t i = 0; i < inputs.size(); ++i) check_kind(i, inputs[i]);
  check_ranges(inputs);
  check_guards(inputs);
  return inputs;
}

}  // namespace opmux::program
