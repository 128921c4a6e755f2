// nlohmann's JSON, for reading other people's files.
#pragma once

#include <nlohmann/json.hpp>
#include <opmux/sdk/text.hpp>
#include <utility>

namespace opmux {

template <class T, class = void>
struct StrictIntegers : nlohmann::adl_serializer<T> {};

/// The library would cut 1.5, or 1e30, down to an integer.
template <class T>
struct StrictIntegers<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>>> {
  template <class Json>
  static void from_json(const Json& json, T& number) {
    const auto take = [&](const auto* held) {
      const bool fits = held != nullptr && std::in_range<T>(*held);
      if (fits) number = static_cast<T>(*held);
      return fits;
    };
    if (json.is_number_unsigned() ? take(json.template get_ptr<const std::uint64_t*>())
                                  : take(json.template get_ptr<const std::int64_t*>()))
      return;
    sdk::fail("it is damaged: it has ", json.is_number() ? json.dump() : json.type_name(),
              " where an integer belongs");
  }

  template <class Json>
  static void to_json(Json& json, T number) {
    nlohmann::adl_serializer<T>::to_json(json, number);
  }
};

/// Limit the nesting of a text before it is parsed.
using StrictOrderedJson =
    nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, std::int64_t,
                         std::uint64_t, double, std::allocator, StrictIntegers>;

}  // namespace opmux
