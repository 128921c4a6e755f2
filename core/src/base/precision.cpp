#include <array>
#include <opmux/precision.hpp>
#include <utility>

#include "base/common.hpp"
#include "base/names.hpp"

namespace opmux {
namespace {

constexpr std::array<std::pair<std::string_view, Precision>, 4> kProfiles{
    {{"tf32", kTf32}, {"ftz", kFtz}, {"winograd", kWinograd}, {"fast_math", kFastMath}}};

}  // namespace

std::vector<std::string> names_of(Precision precision) {
  std::vector<std::string> names;
  for (const auto& [name, profile] : kProfiles) {
    if (precision.contains(profile)) names.emplace_back(name);
  }
  return names;
}

Precision profile_named(std::string_view name) {
  for (const auto& [known, profile] : kProfiles) {
    if (name == known) return profile;
  }
  raise(ErrorKind::Usage, "unknown precision profile '", name, "'; the profiles are ",
        join(names_of(kEveryProfile)));
}

}  // namespace opmux
