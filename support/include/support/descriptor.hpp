// File descriptors, and the paths that stand for them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace opmux {

/// Owns a file descriptor, or none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

/// The text for errno.
std::string last_error();

/// Returns false, with errno set, if not all could be written.
bool write_all(int descriptor, std::string_view bytes);

/// Follows symbolic links, even to a file that does not exist yet, but not out of /proc/self/fd.
std::filesystem::path follow_links(const std::filesystem::path& path);

/// The descriptor that a path such as /dev/stdin or /dev/fd/63 stands for.
std::optional<int> descriptor_named(const std::filesystem::path& path);

/// A file without a name, in TMPDIR, /var/tmp or /tmp. Empty if none of them can be written.
Descriptor temporary_file();

}  // namespace opmux
