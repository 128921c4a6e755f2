#include "program/read/json.hpp"

#include <boost/json/src.hpp>

#include "base/common.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

namespace json = boost::json;

constexpr size_t kDeepest = 512;

template <class... Pieces>
[[noreturn]] void damaged(const Pieces&... pieces) {
  fail("its graph is damaged: ", pieces..., "; export the model again");
}

template <class T>
const T& expect(const T* found, const json::value& value, const char* wanted) {
  if (found == nullptr)
    damaged("it has a value of the type ", std::string(to_string(value.kind())), " where ", wanted,
            " belongs");
  return *found;
}

}  // namespace

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_bool() const { return value_->is_bool(); }
bool Json::is_integer() const { return value_->is_int64(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_list() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }

bool Json::boolean() const { return expect(value_->if_bool(), *value_, "a bool"); }

int64_t Json::integer() const { return expect(value_->if_int64(), *value_, "an integer"); }

double Json::real() const {
  if (value_->is_number()) return value_->to_number<double>();
  return expect(value_->if_double(), *value_, "a number");
}

std::string Json::string() const {
  const json::string& held = expect(value_->if_string(), *value_, "a string");
  return {held.begin(), held.end()};
}

std::vector<Json> Json::items() const {
  const json::array& held = expect(value_->if_array(), *value_, "a list");
  return {held.begin(), held.end()};
}

std::vector<JsonMember> Json::members() const {
  std::vector<JsonMember> all;
  for (const json::key_value_pair& member : expect(value_->if_object(), *value_, "an object"))
    all.push_back({std::string(member.key()), Json(member.value())});
  return all;
}

std::optional<Json> Json::find(std::string_view key) const {
  const json::value* found = value_->is_object() ? value_->get_object().if_contains(key) : nullptr;
  return found == nullptr || found->is_null() ? std::nullopt : std::optional(Json(*found));
}

Json Json::at(std::string_view key) const {
  const json::value* found = expect(value_->if_object(), *value_, "an object").if_contains(key);
  if (found == nullptr) damaged("the key '", printable(key), "' is missing");
  return Json(*found);
}

std::string Json::string_or(std::string_view key, std::string_view fallback) const {
  const std::optional<Json> found = find(key);
  return found ? found->string() : std::string(fallback);
}

JsonDocument::JsonDocument(std::string_view text, const std::string& name) {
  json::parse_options options;
  options.max_depth = kDeepest;
  options.numbers = json::number_precision::precise;
  boost::system::error_code error;
  root_ = std::make_shared<const json::value>(
      json::parse(text, error, json::make_shared_resource<json::monotonic_resource>(), options));
  require(error != json::error::too_deep, name, " is nested deeper than the limit of ", kDeepest);
  require(!error, name, " is not valid JSON; export or copy it again");
}

}  // namespace opmux::program
