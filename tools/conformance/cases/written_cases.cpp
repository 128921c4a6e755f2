#include "conformance/cases/written_cases.hpp"

#include <algorithm>
#include <utility>

#include "support/strict_json.hpp"
#include "support/words.hpp"

namespace opmux::conformance {
namespace {

using Json = StrictOrderedJson;
using sdk::require;

constexpr size_t kNowhere = std::string_view::npos;

/// Splits at the commas that are not inside brackets or quotes.
std::vector<std::string> items_of(std::string_view list) {
  std::vector<std::string> items(1);
  int depth = 0;
  bool is_quoted = false;
  for (const char letter : list) {
    is_quoted = is_quoted != (letter == '"');
    if (!is_quoted) depth += static_cast<int>(letter == '[') - static_cast<int>(letter == ']');
    if (letter == ',' && depth == 0 && !is_quoted) {
      items.emplace_back();
    } else {
      items.back() += letter;
    }
  }
  for (std::string& item : items) item = std::string(trim(item));
  return items;
}

bool is_tensor(std::string_view word) {
  const size_t bracket = word.find('[');
  return bracket != kNowhere && bracket > 0 && word[0] != '"';
}

/// "T[4, 64]" or "int64[5]:[0, 9]".
Tensor read_tensor(std::string_view word, Samples& samples, int64_t most_elements) {
  const size_t bracket = word.find('[');
  const size_t colon = word.find(':');
  const std::string_view type = trim(word.substr(0, bracket));
  const auto sizes = Json::parse(word.substr(bracket, colon - bracket)).get<Ints>();
  double elements = 1;
  for (const int64_t size : sizes) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  require(elements <= static_cast<double>(most_elements), word, " has over ", most_elements,
          " elements");
  Domain domain;
  if (colon != kNowhere) {
    const auto range = Json::parse(word.substr(colon + 1)).get<Floats>();
    require(range.size() == 2 && range[0] <= range[1], word, " must end in :[LOW, HIGH]");
    domain = {range[0], range[1]};
  }
  return samples.tensor(sizes, domain, type == "T" ? samples.dtype() : parse_dtype(type));
}

Value read_value(const std::string& word, Samples& samples, int64_t most_elements) {
  if (is_tensor(word)) return read_tensor(word, samples, most_elements);
  if (word.starts_with('[') && word.ends_with(']') && is_tensor(word.substr(1))) {
    Tensors tensors;
    for (const std::string& item : items_of(word.substr(1, word.size() - 2)))
      tensors.push_back(read_tensor(item, samples, most_elements));
    return tensors;
  }
  if (lower_case(word) == "none") return {};
  if (word == "T") return samples.dtype();
  for (const DType dtype : kDTypes) {
    if (word == text(dtype)) return dtype;
  }
  const Json literal = Json::parse(word.starts_with('"') ? word : lower_case(word));
  if (literal.is_string()) return literal.get<std::string>();
  if (literal.is_boolean()) return literal.get<bool>();
  if (literal.is_number_integer()) return literal.get<int64_t>();
  if (!literal.is_array()) return literal.get<double>();
  if (std::ranges::all_of(literal, &Json::is_number_integer)) return literal.get<Ints>();
  return literal.get<Floats>();
}

}  // namespace

Case& add_written_case(const std::string& written, Samples& samples, int64_t most_elements) {
  Values args;
  Keywords keywords;
  for (const std::string& item : items_of(written)) {
    if (const size_t equals = item.find('='); equals < item.find('"')) {
      keywords.emplace_back(
          trim(item.substr(0, equals)),
          read_value(std::string(trim(item.substr(equals + 1))), samples, most_elements));
    } else {
      args.push_back(read_value(item, samples, most_elements));
    }
  }
  return samples.add(args, keywords);
}

SampleWriter written(std::vector<std::string> cases) {
  return [cases = std::move(cases)](Samples& samples) {
    for (const std::string& one : cases) add_written_case(one, samples);
  };
}

SampleWriter written_finite(std::vector<std::string> cases) {
  return [cases = std::move(cases)](Samples& samples) {
    for (const std::string& one : cases) add_written_case(one, samples).finite_only();
  };
}

SampleWriter written_in_own_layout(std::vector<std::string> cases) {
  return [cases = std::move(cases)](Samples& samples) {
    for (const std::string& one : cases) add_written_case(one, samples).layout_matters();
  };
}

}  // namespace opmux::conformance
