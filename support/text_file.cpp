#include "support/text_file.hpp"

#include <iconv.h>

#include <algorithm>
#include <cstdint>
#include <opmux/error.hpp>
#include <opmux/sdk/text.hpp>

#include "support/input_file.hpp"

namespace opmux {
namespace {

using std::size_t;

constexpr std::int64_t kMaxBytes = 1 << 20;
constexpr std::string_view kByteOrderMark = "\uFEFF";

/// UTF-16 is what Windows PowerShell's ">" and Notepad's "Unicode" write.
std::string decode(std::string bytes) {
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  const char* encoding = is_utf16 ? "UTF-16" : "UTF-8";
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv_t decoder = iconv_open("UTF-8", encoding);
  sdk::require(reinterpret_cast<std::intptr_t>(decoder) != -1, "this system cannot decode ",
               encoding);
  iconv(decoder, &from, &unread, &to, &room);
  iconv_close(decoder);
  text.resize(text.size() - room);
  sdk::require(unread == 0, "line ", std::ranges::count(text, '\n') + 1, " is not valid ", encoding,
               "; save the file as UTF-8");
  return text;
}

}  // namespace

std::string read_text_file(const std::string& file, std::string_view what) try {
  const InputFile input(file, nullptr, kMaxBytes);
  const std::string decoded = decode(input.read(0, input.size()));
  std::string_view rest = decoded;
  while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  std::string text;
  for (size_t i = 0; i < rest.size(); ++i) {
    if (rest.substr(i, 2) != "\r\n") text += rest[i] == '\r' ? '\n' : rest[i];
  }
  return text;
} catch (const std::invalid_argument& reason) {
  throw Error(ErrorKind::File, sdk::text("cannot read ", what, " ", file, ": ", reason.what()));
}

}  // namespace opmux
