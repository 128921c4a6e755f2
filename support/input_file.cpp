#include "support/input_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <opmux/sdk/text.hpp>

#include "support/fork.hpp"

namespace opmux {
namespace {

using sdk::fail;
using sdk::require;
using std::int64_t;
using std::size_t;
using SharedFile = std::shared_ptr<const Descriptor>;

constexpr size_t kStartBytes = 64;

/// What the latest few pipes held. A second runtime, say, must not take its config for empty.
class PipeHistory {
 public:
  SharedFile find(const struct stat& pipe) {
    const auto held = hold_off_forks();
    const Entry* found = entry_for(pipe);
    return found == nullptr ? nullptr : found->content;
  }

  void keep(const struct stat& pipe, const SharedFile& content) {
    const auto held = hold_off_forks();
    Entry* found = entry_for(pipe);
    (found != nullptr ? *found : entries_[next_++ % entries_.size()]) = {pipe.st_dev, pipe.st_ino,
                                                                         content};
  }

 private:
  struct Entry {
    dev_t device;
    ino_t inode;
    SharedFile content;
  };

  Entry* entry_for(const struct stat& pipe) {
    for (Entry& entry : entries_) {
      if (entry.content && entry.device == pipe.st_dev && entry.inode == pipe.st_ino) return &entry;
    }
    return nullptr;
  }

  std::array<Entry, 8> entries_{};
  size_t next_ = 0;
};

constinit PipeHistory pipe_history;

/// Returns 0 at the end.
size_t read_some(int stream, std::string& buffer) {
  while (true) {
    const ssize_t count = ::read(stream, buffer.data(), buffer.size());
    if (count >= 0) return static_cast<size_t>(count);
    if (errno != EAGAIN && errno != EINTR) fail(last_error());
    pollfd ready{stream, POLLIN, 0};
    poll(&ready, 1, -1);
  }
}

/// Copies a stream to a temporary file. Returns null if it was empty.
SharedFile spool(int stream, InputFile::StartCheck check_start, int64_t max_bytes) {
  Descriptor copy = temporary_file();
  if (!copy) copy = Descriptor(memfd_create("opmux-input", MFD_CLOEXEC));
  std::string buffer(size_t{1} << 16U, '\0');
  std::string start;
  int64_t total = 0;
  for (size_t count = 0; (count = read_some(stream, buffer)) > 0;) {
    if (start.size() < kStartBytes) {
      start.append(buffer, 0, std::min(count, kStartBytes - start.size()));
      if (start.size() == kStartBytes && check_start != nullptr) check_start(start);
    }
    total += static_cast<int64_t>(count);
    require(total <= max_bytes, "it is larger than the limit of ", max_bytes, " bytes");
    if (!write_all(copy.get(), {buffer.data(), count}))
      fail("it cannot be copied to a temporary file: ", last_error());
  }
  return total == 0 ? nullptr : std::make_shared<const Descriptor>(std::move(copy));
}

}  // namespace

InputFile::InputFile(const std::string& path, StartCheck check_start, int64_t max_bytes) {
  require(path.find('\0') == std::string::npos, "its name holds a null character");
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail(last_error());
  require(!S_ISDIR(status.st_mode), "it is a folder");
  const bool is_pipe = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode);
  const SharedFile earlier = is_pipe ? pipe_history.find(status) : nullptr;
  // A socket cannot be opened by its name, and a named pipe would wait for a second writer.
  const std::optional<int> inherited = descriptor_named(path);
  Descriptor file(inherited
                      ? fcntl(*inherited, F_DUPFD_CLOEXEC, 0)
                      : open(path.c_str(), O_RDONLY | O_CLOEXEC | (earlier ? O_NONBLOCK : 0)));
  if (!file) fail(last_error());

  if (S_ISREG(status.st_mode)) {
    file_ = std::make_shared<const Descriptor>(std::move(file));
  } else {
    file_ = spool(file.get(), check_start, max_bytes);
    if (file_ && is_pipe) pipe_history.keep(status, file_);
    if (!file_) file_ = earlier;
    // The command that was to fill it has failed, or something else has read it.
    require(file_ || !is_pipe, "it is a pipe with nothing in it");
  }
  if (file_ && fstat(file_->get(), &status) != 0) fail(last_error());
  size_ = file_ ? status.st_size : 0;
  require(size_ <= max_bytes, "it is larger than the limit of ", max_bytes, " bytes");
  start_ = read(0, std::min<int64_t>(size_, kStartBytes));
  if (check_start != nullptr) check_start(start_);
}

void InputFile::read(int64_t offset, void* data, int64_t count) const {
  require(offset >= 0 && count >= 0 && count <= size_ - offset, "it is truncated");
  for (int64_t done = 0; done < count;) {
    const ssize_t more = pread(file_->get(), static_cast<char*>(data) + done,
                               static_cast<size_t>(count - done), offset + done);
    if (more < 0 && errno != EINTR) fail(last_error());
    require(more != 0, "it was truncated while it was being read");
    done += std::max<ssize_t>(more, 0);
  }
}

std::string InputFile::read(int64_t offset, int64_t count) const {
  require(offset >= 0 && count >= 0 && count <= size_ - offset, "it is truncated");
  std::string bytes(static_cast<size_t>(count), '\0');
  read(offset, bytes.data(), count);
  return bytes;
}

}  // namespace opmux
