// Reads a TOML file that a person wrote. Every mistake is a File error with its line and key.
#pragma once

#include <cstdint>
#include <memory>
#include <opmux/error.hpp>
#include <opmux/sdk/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace opmux {

/// One key of the file and its value.
class TomlEntry {
 public:
  /// The top-level keys in `content`, which is the text of `file`, but for `version`. That may be
  /// at most `newest_version`.
  static std::vector<TomlEntry> parse(const std::string& content, const std::string& file,
                                      std::int64_t newest_version);

  const std::string& key() const { return key_; }
  /// "FILE:LINE".
  std::string where() const;

  template <class... Pieces>
  [[noreturn]] void reject(const Pieces&... pieces) const {
    throw Error(ErrorKind::File, sdk::text(where(), ": '", key_, "'", section_, pieces...));
  }
  [[noreturn]] void reject_key(const std::vector<std::string>& known) const;

  std::int64_t integer(std::int64_t lowest, std::int64_t highest) const;
  bool boolean() const;
  std::string string() const;
  /// The text as an absolute path. A relative one starts at the file's folder.
  std::string path() const;
  /// A single value counts as a list of one.
  std::vector<TomlEntry> items() const;
  std::vector<std::string> strings() const;
  /// Text, a number or a boolean, as text.
  std::string option_text() const;
  /// In the file's order, so that the first mistake is the one reported.
  std::vector<TomlEntry> entries(const std::string& section) const;

  /// The text as a name that `parse` knows.
  template <class Parse>
  auto named(const Parse& parse) const {
    const std::string name = string();
    try {
      return parse(name);
    } catch (const Error& error) {
      reject(": ", error.what());
    }
  }

  /// One or more names of dtypes.
  DTypeSet dtypes(DType (*parse)(std::string_view)) const;

 private:
  /// `node` is a toml::node, and keeps the whole file alive. That header is slow to compile.
  TomlEntry(std::shared_ptr<const void> node, std::string file, std::string_view key,
            std::string section);

  std::shared_ptr<const void> node_;
  std::string file_;
  std::string key_;
  std::string section_;
};

}  // namespace opmux
