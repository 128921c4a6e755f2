#include "arguments.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/dispatch.hpp>
#include <optional>

#include "files.hpp"
#include "support/words.hpp"

namespace opmux::cli {
namespace {

using sdk::text;
constexpr std::size_t kNowhere = std::string_view::npos;

template <class... Pieces>
[[noreturn]] void misuse(const Pieces&... pieces) {
  throw Error(ErrorKind::Usage, text(pieces...));
}

bool is_word(std::string_view typed, std::string_view lower) { return lower_case(typed) == lower; }

bool is_none(std::string_view word) { return is_word(word, "none") || is_word(word, "null"); }

template <class T>
std::optional<T> parse_as(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  T number{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  if (end != word.end() || word.empty()) return std::nullopt;
  if (error != std::errc()) misuse("the number ", word, " does not fit in 64 bits");
  return number;
}

std::optional<Scalar> parse_number(std::string_view word) {
  if (is_word(word, "true") || is_word(word, "false")) return is_word(word, "true");
  if (const auto integer = parse_as<std::int64_t>(word)) return *integer;
  if (const auto real = parse_as<double>(word)) return *real;
  return std::nullopt;
}

bool is_list(std::string_view word) {
  return (word.starts_with('[') && word.ends_with(']')) ||
         (word.starts_with('(') && word.ends_with(')'));
}

/// The items of a list, which may be lists themselves. The brackets may be left off.
std::vector<std::string_view> items_of(std::string_view list) {
  const std::string_view inner = is_list(list) ? list.substr(1, list.size() - 2) : list;
  std::vector<std::string_view> items;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t i = 0; i <= inner.size(); ++i) {
    const char letter = i < inner.size() ? inner[i] : ',';
    if (letter == '[' || letter == '(') ++depth;
    if (letter == ']' || letter == ')') --depth;
    if (letter != ',' || depth != 0) continue;
    const std::string_view item = trim(inner.substr(start, i - start));
    if (item.empty() && i < inner.size()) misuse("the list ", list, " has an empty item");
    if (!item.empty()) items.push_back(item);
    start = i + 1;
  }
  if (depth != 0) misuse("the brackets of ", list, " do not match");
  return items;
}

Scalar number_in(std::string_view item) {
  const std::optional<Scalar> number = parse_number(item);
  if (!number) misuse("'", item, "' is not a number");
  return *number;
}

Value parse_numbers(std::string_view list) {
  Ints ints;
  Floats floats;
  for (const std::string_view item : items_of(list)) {
    const Scalar number = number_in(item);
    floats.push_back(number.to<double>());
    if (number.is_integral()) ints.push_back(number.to<std::int64_t>());
  }
  return ints.size() == floats.size() ? Value(ints) : Value(floats);
}

/// Nested lists, with the dtype that torch.tensor would give them.
Tensor parse_tensor_literal(std::string_view literal) {
  Ints shape;
  std::vector<std::string_view> level{literal};
  while (!level.empty() && is_list(level[0])) {
    if (std::ssize(shape) == sdk::kMaxRank)
      misuse("a tensor can have at most ", sdk::kMaxRank, " dims");
    shape.push_back(std::ssize(items_of(level[0])));
    std::vector<std::string_view> inner;
    for (const std::string_view list : level) {
      const std::vector<std::string_view> items = items_of(list);
      if (!is_list(list) || std::ssize(items) != shape.back())
        misuse("the rows of ", literal, " differ in length");
      inner.insert(inner.end(), items.begin(), items.end());
    }
    level = inner;
  }
  std::vector<Scalar> numbers;
  DType dtype = level.empty() ? DType::Float32 : DType::Bool;
  for (const std::string_view item : level) {
    const Scalar& number = numbers.emplace_back(number_in(item));
    if (number.is_float()) dtype = DType::Float32;
    if (dtype == DType::Bool && !number.is_bool()) dtype = DType::Int64;
  }
  Tensor tensor = Tensor::empty(shape, dtype, OutKind::Static);
  sdk::dispatch<DType::Bool | DType::Int64 | DType::Float32>(dtype, [&]<class T>() {
    std::ranges::transform(numbers, tensor.data<T>(),
                           [](const Scalar& number) { return number.to<T>(); });
  });
  return tensor;
}

bool exists(std::string_view file) {
  std::error_code ignored;
  return std::filesystem::exists(file, ignored);
}

/// Where the colon of "F.npz:KEY", "F.safetensors:KEY" or "-:KEY" is.
std::size_t key_mark(std::string_view word) {
  if (word.starts_with("-:")) return 1;
  const std::string lower = lower_case(word);
  for (const std::string_view mark : {".npz:", ".safetensors:"}) {
    if (const std::size_t at = lower.rfind(mark); at != kNowhere) return at + mark.size() - 1;
  }
  // The shell's <(COMMAND) has a name without an ending.
  return word.starts_with("/dev/") ? word.find(':') : kNowhere;
}

Tensor parse_tensor(std::string_view word) {
  if (is_none(word)) return {};
  if (is_list(word)) return parse_tensor_literal(word);
  const std::vector<arrays::NamedArray> found = read_word(word);
  if (found.size() == 1) return found[0].tensor;
  std::vector<std::string> names(found.size());
  std::ranges::transform(found, names.begin(), &arrays::NamedArray::name);
  misuse(word, " holds ", found.size(), " arrays (", join(names), "); pick one with ", word,
         ":KEY");
}

Tensors parse_tensors(std::string_view word) {
  Tensors tensors;
  if (is_list(word)) {
    for (const std::string_view item : items_of(word)) tensors.push_back(parse_tensor(item));
  } else {
    for (const arrays::NamedArray& array : read_word(word)) tensors.push_back(array.tensor);
  }
  return tensors;
}

/// `type` is the schema's, or empty for an argument that the schema lacks.
Value parse_value(std::string_view word, const std::string& type) {
  if (type == "str") return std::string(word);
  const std::string_view literal = trim(word);
  if (is_none(literal)) return {};
  if (const std::optional<Scalar> number = parse_number(literal)) {
    const bool wants_list = !type.starts_with("Tensor") && type.find("[]") != kNowhere;
    return wants_list ? parse_numbers(literal) : *number;
  }
  if (type.starts_with("Tensor") && type.ends_with(']')) return parse_tensors(word);
  const bool names_file =
      word == "-" || arrays::format_named_by(word) || key_mark(word) != kNowhere;
  // The types are one overload's, and another may take a tensor here.
  if (type.starts_with("Tensor") || names_file || literal.starts_with("[["))
    return parse_tensor(word);
  if (is_list(literal) || type.find('[') != kNowhere) return parse_numbers(literal);
  return std::string(literal);
}

std::string type_of_keyword(const OpInfo& op, const std::string& name) {
  const auto argument = std::ranges::find(op.arguments, name, &OpInfo::Argument::name);
  if (argument != op.arguments.end()) return argument->type;
  if (name == "out" && op.returns != std::vector<std::string>{"Tensor"}) return "Tensor[]";
  return std::ranges::count(op.outputs, name) > 0 ? "Tensor" : "";
}

}  // namespace

std::vector<arrays::NamedArray> read_word(std::string_view word) {
  const std::size_t mark = key_mark(word);
  if (mark == kNowhere || exists(word)) return arrays::read_arrays(claim_input(std::string(word)));
  const std::vector<arrays::NamedArray> picked = arrays::read_arrays(
      claim_input(std::string(word.substr(0, mark))), std::string(word.substr(mark + 1)));
  return {{"", picked.front().tensor}};
}

bool is_literal(std::string_view word) {
  return is_none(trim(word)) || is_list(word) || parse_number(trim(word));
}

Value parse_tensor_or_number(std::string_view word) { return parse_value(word, "Tensor"); }

NamedWord split_name(const std::string& word) {
  const auto name_end = std::ranges::find_if(
      word, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  if (name_end == word.begin() || name_end == word.end() || *name_end != '=' || exists(word))
    return {"", word};
  return {{word.begin(), name_end}, {name_end + 1, word.end()}};
}

ParsedArguments parse_arguments(const OpInfo& op, const std::vector<std::string>& words) {
  ParsedArguments parsed;
  for (const std::string& word : words) {
    if (const auto [name, value] = split_name(word); !name.empty()) {
      parsed.keywords.emplace_back(name, parse_value(value, type_of_keyword(op, name)));
    } else {
      if (!parsed.keywords.empty())
        misuse("'", word, "' comes after a NAME=VALUE, so it needs a name too");
      const std::size_t place = parsed.args.size();
      parsed.args.push_back(
          parse_value(word, place < op.arguments.size() ? op.arguments[place].type : ""));
    }
  }
  return parsed;
}

Ints parse_shape(std::string_view shape) {
  std::string list(trim(shape));
  std::ranges::replace(list, 'x', ',');
  Ints sizes;
  std::int64_t elements = 1;
  for (const std::string_view item : items_of(list)) {
    const std::optional<std::int64_t> size = parse_as<std::int64_t>(item);
    if (!size || *size < 0) misuse("the shape '", shape, "' must be sizes, such as 64,64");
    if (__builtin_mul_overflow(elements, *size, &elements))
      misuse("the shape ", shape, " is too large: its size overflows");
    sizes.push_back(*size);
  }
  return sizes;
}

}  // namespace opmux::cli
