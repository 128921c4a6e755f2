#include "support/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <opmux/sdk/text.hpp>
#include <random>

#include "support/descriptor.hpp"

namespace opmux {
namespace {

namespace fs = std::filesystem;
using sdk::fail;
using sdk::require;

/// Nothing if there is no such file.
std::optional<struct stat> status_of(const std::string& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) == 0) return status;
  if (errno != ENOENT && errno != ENOTDIR) fail(last_error());
  return std::nullopt;
}

bool is_open_as(int descriptor, const struct stat& file) {
  struct stat open{};
  return fstat(descriptor, &open) == 0 && S_ISREG(open.st_mode) && open.st_dev == file.st_dev &&
         open.st_ino == file.st_ino;
}

/// The descriptor to write through, since a new file in its place would cut off the other writers.
std::optional<int> inherited_descriptor(const std::string& file) {
  if (const std::optional<int> named = descriptor_named(file)) return named;
  const std::optional<struct stat> status = status_of(file);
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO}) {
    if (status && is_open_as(standard, *status)) return standard;
  }
  return std::nullopt;
}

/// A new file beside the target. It is removed unless it has taken the target's place.
class PartialFile {
 public:
  explicit PartialFile(const std::string& file)
      : target_(follow_links(file)),
        path_(target_.parent_path() / sdk::text(".opmux-", std::random_device()(), ".part")),
        old_(status_of(file)),
        // A private file's content must not be readable on the way.
        file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old_ ? 0600 : 0666)) {
    if (file_) return;
    if (errno == ENOENT || errno == ENOTDIR)
      fail("there is no folder ", target_.parent_path().string());
    fail(last_error(), " in the folder ", target_.parent_path().string());
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() { unlink(path_.c_str()); }

  void commit(const std::string& bytes) const {
    // Only root may give a file away, so this may fail.
    if (old_) std::ignore = fchown(file_.get(), old_->st_uid, old_->st_gid);
    if (old_) fchmod(file_.get(), old_->st_mode & ACCESSPERMS);
    // A full disk may show only when the bytes are flushed.
    if (!write_all(file_.get(), bytes) || (fsync(file_.get()) != 0 && errno != EINVAL) ||
        std::rename(path_.c_str(), target_.c_str()) != 0)
      fail(last_error());
  }

 private:
  fs::path target_;
  fs::path path_;
  std::optional<struct stat> old_;
  Descriptor file_;
};

void check_target(const std::string& file) {
  if (const std::optional<int> descriptor = inherited_descriptor(file)) {
    const int flags = fcntl(*descriptor, F_GETFL);
    return require(flags >= 0 && (flags & O_ACCMODE) != O_RDONLY, "it is not open for writing");
  }
  require(!file.ends_with('/'), "it names a folder");
  const std::optional<struct stat> status = status_of(file);
  if (!status) return;
  require(!S_ISDIR(status->st_mode), "it is a folder");
  require(!is_open_as(STDIN_FILENO, *status), "it is the standard input");
  // Renaming would replace a read-only file, and root may write to any.
  require((status->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) != 0 && access(file.c_str(), W_OK) == 0,
          "it is read-only");
}

}  // namespace

bool is_stream(const std::string& file) {
  std::error_code ignored;
  return descriptor_named(file) || fs::is_other(file, ignored);
}

void check_writable(const std::string& file) {
  check_target(file);
  if (!inherited_descriptor(file) && !is_stream(file)) const PartialFile trial(file);
}

void write_file(const std::string& file, const std::string& bytes) {
  check_target(file);
  if (const std::optional<int> descriptor = inherited_descriptor(file)) {
    std::fflush(nullptr);
    if (!write_all(*descriptor, bytes)) fail(last_error());
  } else if (is_stream(file)) {
    const Descriptor stream(open(file.c_str(), O_WRONLY | O_CLOEXEC));
    if (!stream || !write_all(stream.get(), bytes)) fail(last_error());
  } else {
    PartialFile(file).commit(bytes);
  }
}

}  // namespace opmux
