// A symbolic size or a guard, parsed and then evaluated at ordinary and extreme values.
#include "program/size_expression.hpp"

#include <array>
#include <cstdlib>
#include <limits>
#include <stdexcept>

#include "fuzzing.hpp"

namespace {

using opmux::program::Number;
using opmux::program::Path;
using opmux::program::SizeExpression;

constexpr std::array<Number, 10> kValues{
    0, 1, -1, 7, INT64_MAX, INT64_MIN, true, 0.5, -1e300, std::numeric_limits<double>::quiet_NaN()};

std::optional<SizeExpression> parsed(std::string_view source) try {
  return SizeExpression::parse(source, [](const Path& path) { return path.back().text.size(); });
} catch (const std::invalid_argument&) {
  return std::nullopt;
}

}  // namespace

void opmux::fuzzing::try_input(std::string_view bytes) {
  const std::optional<SizeExpression> expression = parsed(bytes);
  if (!expression) return;
  for (std::size_t first = 0; first < kValues.size(); ++first) {
    expression->evaluate(
        [&](std::size_t symbol) { return kValues.at((first + symbol) % kValues.size()); });
  }
  // A line must give back the value that it was evaluated at.
  constexpr int kSome = 12345;
  const std::optional<SizeExpression::Line> line = expression->as_line();
  const auto size = expression->evaluate_size([](std::size_t) { return Number(kSome); });
  if (line && size && line->solve(*size).integer() != kSome) std::abort();
}

FUZZ_EXPORT int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  opmux::fuzzing::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
