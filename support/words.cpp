#include "support/words.hpp"

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <numeric>
#include <utility>

namespace opmux {
namespace {

using std::size_t;

/// Insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  std::vector<size_t> last = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> before_last = std::exchange(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({replace, last[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], before_last[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::string_view without_namespace(std::string_view name) {
  const size_t end = name.rfind("::");
  return end == std::string_view::npos ? name : name.substr(end + 2);
}

}  // namespace

std::string printable(std::string_view text) {
  namespace utf = boost::locale::utf;
  std::string plain;
  while (!text.empty()) {
    const char* end = text.data();
    const utf::code_point code = utf::utf_traits<char>::decode(end, text.data() + text.size());
    const bool is_valid = code != utf::illegal && code != utf::incomplete;
    const bool is_control =
        code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0xFFFE || code == 0xFFFF;
    const size_t length = is_valid ? static_cast<size_t>(end - text.data()) : 1;
    if (is_valid) {
      plain += is_control ? " " : text.substr(0, length);
    } else {
      plain += "\uFFFD";
    }
    text.remove_prefix(length);
  }
  return plain;
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos)
    return std::string(text);
  std::string quoted;
  if (printable(text) == text) {
    for (const char letter : text)
      quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    return "'" + quoted + "'";
  }
  // A newline or an escape code cannot be shown, so printf makes it from its octal number.
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (letter != '-' && kPlain.find(letter) != std::string_view::npos) {
      quoted += letter;
      continue;
    }
    quoted += '\\';
    for (const unsigned shift : {6U, 3U, 0U})
      quoted += static_cast<char>('0' + ((byte >> shift) & 7U));
  }
  return "\"$(printf '" + quoted + "')\"";
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.size(), text.find(separator));
    const std::string_view piece = trim(text.substr(0, end));
    if (!piece.empty()) pieces.emplace_back(piece);
    text.remove_prefix(std::min(text.size(), end + 1));
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string result;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) result += separator;
    result += piece;
  }
  return result;
}

std::string suggestion(std::string_view name, const std::vector<std::string>& known) {
  constexpr size_t kLongestName = 200;
  constexpr size_t kMostSuggestions = 3;
  if (name.size() > kLongestName) return {};
  const std::string typed = lower_case(without_namespace(name));
  const std::string typed_stem = typed.substr(0, typed.find('.'));
  std::vector<std::pair<std::pair<size_t, size_t>, std::string>> near;
  for (const std::string& candidate : known) {
    const std::string whole = lower_case(without_namespace(candidate));
    const size_t distance = edit_distance(typed_stem, whole.substr(0, whole.find('.')));
    if (distance > std::max<size_t>(1, typed_stem.size() / 3)) continue;
    near.push_back({{distance, edit_distance(typed, whole)}, "'" + candidate + "'"});
  }
  std::ranges::sort(near);
  std::vector<std::string> best;
  for (const auto& [distances, quoted] : near) {
    if (best.size() < kMostSuggestions) best.push_back(quoted);
  }
  return best.empty() ? "" : "; did you mean " + join(best, " or ") + "?";
}

std::string suggestion_or_choices(std::string_view name, const std::vector<std::string>& known) {
  std::string near = suggestion(name, known);
  if (!near.empty()) return near;
  return known.empty() ? "; there are none" : "; the choices are " + join(known);
}

}  // namespace opmux
