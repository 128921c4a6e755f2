#include "support/descriptor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <system_error>

namespace opmux {
namespace {

namespace fs = std::filesystem;

bool is_in_descriptor_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::equivalent(path.parent_path(), "/proc/self/fd", ignored);
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::string last_error() { return std::generic_category().message(errno); }

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      // Another process may have made an inherited pipe non-blocking.
      pollfd ready{descriptor, POLLOUT, 0};
      poll(&ready, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

fs::path follow_links(const fs::path& path) {
  constexpr int kMostLinks = 40;  // as in Linux
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; links < kMostLinks && !is_in_descriptor_folder(target); ++links) {
    const fs::path next = fs::read_symlink(target, error);
    if (error) break;
    target = target.parent_path() / next;
  }
  return target;
}

std::optional<int> descriptor_named(const fs::path& path) {
  const fs::path target = follow_links(path);
  if (!is_in_descriptor_folder(target)) return std::nullopt;
  const std::string name = target.filename();
  int number = -1;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data(), end, number).ptr != end || number < 0) return std::nullopt;
  return number;
}

Descriptor temporary_file() {
  const char* chosen = std::getenv("TMPDIR");
  // /var/tmp comes before /tmp, which many systems keep in memory.
  for (const char* folder : {chosen, "/var/tmp", "/tmp"}) {
    if (folder == nullptr || *folder == '\0') continue;
    std::string name = std::string(folder) + "/opmux-XXXXXX";
    Descriptor file(mkostemp(name.data(), O_CLOEXEC));
    if (file && unlink(name.c_str()) == 0) return file;
  }
  return Descriptor();
}

}  // namespace opmux
