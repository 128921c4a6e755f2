#include "files.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <opmux/error.hpp>
#include <opmux/sdk/text.hpp>
#include <vector>

#include "arrays/array_file.hpp"
#include "support/descriptor.hpp"
#include "support/output_file.hpp"
#include "support/words.hpp"

namespace opmux::cli {
namespace {

namespace fs = std::filesystem;
using sdk::text;

constexpr std::string_view kStandardStream = "-";
constexpr std::array<std::string_view, 11> kKnownEndings{".htm", ".html", ".json", ".npy",
                                                         ".npz", ".pt2",  ".py",   ".safetensors",
                                                         ".so",  ".toml", ".xml"};

struct Claims {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string standard_output_user;
};

Claims& claims() {
  static Claims all;
  return all;
}

template <class... Pieces>
[[noreturn]] void cannot_write(const std::string& file, const Pieces&... pieces) {
  throw Error(ErrorKind::File, text("cannot write ", file, ": ", pieces...));
}

/// By any name or link. Only regular files count, since a stream loses nothing.
bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  if (fs::exists(a, ignored))
    return fs::is_regular_file(a, ignored) && fs::equivalent(a, b, ignored);
  const fs::path place = fs::weakly_canonical(follow_links(a), ignored);
  return !place.empty() && place == fs::weakly_canonical(follow_links(b), ignored);
}

void require_apart(const std::string& output, const std::string& input) {
  if (is_same_file(output, input))
    cannot_write(output, "it would replace the input ", input, "; choose another name");
}

}  // namespace

std::string claim_input(const std::string& word) {
  std::string file = word == kStandardStream ? "/dev/stdin" : word;
  if (file.empty()) return file;
  for (const std::string& output : claims().outputs) require_apart(output, file);
  return claims().inputs.emplace_back(file);
}

std::string claim_output(const std::string& word, std::initializer_list<std::string_view> endings) {
  if (word.empty()) return word;
  if (word == kStandardStream) {
    reserve_standard_output(kStandardStream);
    return "/dev/stdout";
  }
  for (const std::string& input : claims().inputs) require_apart(word, input);
  for (const std::string& output : claims().outputs) {
    if (!is_stream(word) && is_same_file(word, output))
      cannot_write(word, "it is named for two outputs");
  }
  const std::string ending = lower_case(fs::path(word).extension().string());
  if (std::ranges::count(kKnownEndings, ending) > 0 && std::ranges::count(endings, ending) == 0)
    cannot_write(word, "the content would not be ", ending, "; end the name in ", *endings.begin());
  try {
    check_writable(word);
  } catch (const std::invalid_argument& reason) {
    cannot_write(word, reason.what());
  }
  return claims().outputs.emplace_back(word);
}

std::string claim_array_output(const std::string& word) {
  const std::string file = claim_output(word, {".npz", ".npy", ".safetensors"});
  if (!file.empty()) arrays::format_to_write(file);
  return file;
}

void check_output_folder(const std::string& folder) try {
  std::error_code ignored;
  fs::path nearest = fs::absolute(folder, ignored);
  while (nearest.has_relative_path() && !fs::exists(nearest, ignored))
    nearest = nearest.parent_path();
  sdk::require(fs::is_directory(nearest, ignored), nearest.string(), " is not a folder");
  check_writable(nearest / "case.npz");
} catch (const std::invalid_argument& reason) {
  throw Error(ErrorKind::File, text("cannot save cases in ", folder, ": ", reason.what()));
}

void reserve_standard_output(std::string_view flag) {
  std::string& user = claims().standard_output_user;
  if (!user.empty()) {
    throw Error(ErrorKind::Usage, text("standard output can take only one thing, and '", user,
                                       "' has it; write the other to a file"));
  }
  user = flag;
}

bool standard_output_is_a_file() { return claims().standard_output_user == kStandardStream; }

void save_file(const std::string& file, const std::string& content) try {
  write_file(file, content);
} catch (const std::exception& reason) {
  cannot_write(file, reason.what());
}

}  // namespace opmux::cli
