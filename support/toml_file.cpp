#include "support/toml_file.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <utility>

#include "support/output_file.hpp"
#include "support/words.hpp"

// toml++ asserts some things that a wrong file breaks, just before it reports the mistake, and with
// NDEBUG it lets the compiler assume them. TOML_ASSERT is its option for that.
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

namespace opmux {
namespace {

using sdk::text;
using std::int64_t;
using std::size_t;

/// toml++ recurses once per part of a dotted key, so one endless line could exhaust the stack.
constexpr int64_t kMaxDotsInALine = 1000;

template <class... Pieces>
[[noreturn]] void refuse(const Pieces&... pieces) {
  throw Error(ErrorKind::File, text(pieces...));
}

const toml::node& node_of(const std::shared_ptr<const void>& node) {
  return *static_cast<const toml::node*>(node.get());
}

std::shared_ptr<const void> part_of(const std::shared_ptr<const void>& whole,
                                    const toml::node& part) {
  return {whole, &part};
}

/// toml++'s test for white space has undefined behaviour on letters such as 'é'. So it gets only
/// ASCII: each other byte becomes this mark and two letters, which are legal where the byte is.
constexpr std::string_view kByteMark = "?~b7e3:";
constexpr unsigned kLetters = 16;

std::string masked(std::string_view content) {
  std::string ascii;
  for (const char letter : content) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x80) {
      ascii += letter;
    } else {
      ascii += text(kByteMark, static_cast<char>('a' + (byte / kLetters)),
                    static_cast<char>('a' + (byte % kLetters)));
    }
  }
  return ascii;
}

std::string unmasked(std::string_view ascii) {
  std::string content;
  while (!ascii.empty()) {
    const bool is_masked = ascii.starts_with(kByteMark) && ascii.size() >= kByteMark.size() + 2;
    const auto digit = [&](size_t at) {
      return static_cast<unsigned>(ascii[kByteMark.size() + at] - 'a');
    };
    content += is_masked ? static_cast<char>((digit(0) * kLetters) + digit(1)) : ascii[0];
    ascii.remove_prefix(is_masked ? kByteMark.size() + 2 : 1);
  }
  return content;
}

toml::table parse_text(const std::string& content, const std::string& file) {
  std::vector<std::string_view> lines;
  for (std::string_view rest = content; !rest.empty();) {
    lines.push_back(rest.substr(0, rest.find('\n')));
    rest.remove_prefix(std::min(rest.size(), lines.back().size() + 1));
    if (std::ranges::count(lines.back(), '.') > kMaxDotsInALine) {
      refuse(file, ":", lines.size(), ": a line may have at most ", kMaxDotsInALine, " dots");
    }
  }
  try {
    return toml::parse(masked(content));
  } catch (const toml::parse_error& error) {
    constexpr size_t kLongestQuote = 120;
    const size_t line = error.source().begin.line;
    const std::string_view quote = line >= 1 && line <= lines.size() ? trim(lines[line - 1]) : "";
    refuse(file, ":", line, ": ", unmasked(error.description()),
           ", in: ", quote.substr(0, kLongestQuote));
  }
}

}  // namespace

TomlEntry::TomlEntry(std::shared_ptr<const void> node, std::string file, std::string_view key,
                     std::string section)
    : node_(std::move(node)), file_(std::move(file)), key_(key), section_(std::move(section)) {}

std::vector<TomlEntry> TomlEntry::parse(const std::string& content, const std::string& file,
                                        int64_t newest_version) {
  const auto root = std::make_shared<toml::table>(parse_text(content, file));
  std::vector<TomlEntry> entries = TomlEntry(part_of(root, *root), file, "", "").entries("");
  const auto version = std::ranges::find(entries, "version", &TomlEntry::key);
  if (version == entries.end()) return entries;
  if (version->integer(1, INT64_MAX) > newest_version)
    version->reject(": the file needs a newer opmux; this one reads version ", newest_version);
  entries.erase(version);
  return entries;
}

std::string TomlEntry::where() const {
  return text(file_, ":", node_of(node_).source().begin.line);
}

void TomlEntry::reject_key(const std::vector<std::string>& known) const {
  refuse(where(), ": unknown key '", key_, "'", section_, suggestion_or_choices(key_, known));
}

int64_t TomlEntry::integer(int64_t lowest, int64_t highest) const {
  // A float that is whole, such as 1e6, is taken too.
  const toml::node& node = node_of(node_);
  const std::optional<int64_t> value = node.is_number() ? node.value<int64_t>() : std::nullopt;
  if (!value) reject(" must be a whole number, without quotes");
  if (*value < lowest || *value > highest)
    reject(" must be from ", lowest, " to ", highest, ", not ", *value);
  return *value;
}

bool TomlEntry::boolean() const {
  if (!node_of(node_).is_boolean()) reject(" must be true or false, without quotes");
  return node_of(node_).as_boolean()->get();
}

std::string TomlEntry::string() const {
  if (!node_of(node_).is_string()) reject(" must be text in quotes");
  return unmasked(node_of(node_).as_string()->get());
}

std::string TomlEntry::path() const {
  std::string written = string();
  const char* home = std::getenv("HOME");
  if (home != nullptr && written.starts_with("~/")) written.replace(0, 1, home);
  std::error_code error;
  // A file that came through a pipe is in no folder of its own.
  const std::filesystem::path folder = is_stream(file_)
                                           ? std::filesystem::current_path(error)
                                           : std::filesystem::absolute(file_, error).parent_path();
  return (folder / written).string();
}

std::vector<TomlEntry> TomlEntry::items() const {
  if (!node_of(node_).is_array()) return {*this};
  std::vector<TomlEntry> items;
  for (const toml::node& item : *node_of(node_).as_array())
    items.push_back({part_of(node_, item), file_, key_, section_});
  return items;
}

std::vector<std::string> TomlEntry::strings() const {
  std::vector<std::string> strings;
  for (const TomlEntry& item : items()) strings.push_back(item.string());
  if (strings.empty()) reject(" must not be an empty list");
  return strings;
}

DTypeSet TomlEntry::dtypes(DType (*parse)(std::string_view)) const {
  DTypeSet set;
  for (const TomlEntry& item : items()) set = set | item.named(parse);
  if (set.empty()) reject(" must not be an empty list");
  return set;
}

std::string TomlEntry::option_text() const {
  const toml::node& node = node_of(node_);
  if (node.is_boolean()) return text(boolean());
  if (node.is_integer()) return text(node.as_integer()->get());
  if (node.is_floating_point()) return text(node.as_floating_point()->get());
  if (!node.is_string()) reject(" must be text, a number, true or false");
  return string();
}

std::vector<TomlEntry> TomlEntry::entries(const std::string& section) const {
  if (!node_of(node_).is_table()) reject(" must be a table, as in ", section);
  std::vector<TomlEntry> entries;
  for (const auto& [key, node] : *node_of(node_).as_table())
    entries.push_back({part_of(node_, node), file_, unmasked(key.str()),
                       section.empty() ? "" : " in " + section});
  std::ranges::stable_sort(
      entries, {}, [](const TomlEntry& entry) { return node_of(entry.node_).source().begin.line; });
  return entries;
}

}  // namespace opmux
