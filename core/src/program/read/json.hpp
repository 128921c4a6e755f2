// Reads the JSON in a model's file. A value of the wrong form throws, saying that the file is
// damaged.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace boost::json {
class value;
}

namespace opmux::program {

struct JsonMember;

/// A value within a JsonDocument, which must outlive it.
class Json {
 public:
  explicit Json(const boost::json::value& value) : value_(&value) {}

  bool is_null() const;
  bool is_bool() const;
  bool is_integer() const;
  bool is_string() const;
  bool is_list() const;
  bool is_object() const;

  bool boolean() const;
  /// A fraction, or a number that does not fit, is an error.
  std::int64_t integer() const;
  double real() const;
  std::string string() const;

  std::vector<Json> items() const;
  std::vector<JsonMember> members() const;
  /// Nothing if this is no object, or if the key is absent or null.
  std::optional<Json> find(std::string_view key) const;
  Json at(std::string_view key) const;
  std::string string_or(std::string_view key, std::string_view fallback) const;

 private:
  const boost::json::value* value_;
};

struct JsonMember {
  std::string key;
  Json value;
};

/// Boost.JSON holds the values, since it can free them when memory has run out.
class JsonDocument {
 public:
  /// `name` is for the messages.
  JsonDocument(std::string_view text, const std::string& name);

  Json root() const { return Json(*root_); }

 private:
  std::shared_ptr<const boost::json::value> root_;
};

}  // namespace opmux::program
