// Reads parts of a file, or of what came through a pipe.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "support/descriptor.hpp"

namespace opmux {

/// Every function throws the bare reason. A pipe is read to its end into a temporary file, and
/// gives the same bytes if it is opened again while it has no new ones.
class InputFile {
 public:
  /// Sees the first bytes before the rest is read, and throws if they are of the wrong kind.
  using StartCheck = void (*)(std::string_view start);

  explicit InputFile(const std::string& path, StartCheck check_start = nullptr,
                     std::int64_t max_bytes = INT64_MAX);

  std::int64_t size() const { return size_; }

  /// Of a regular file with the same bytes, for another process to read; -1 if there are none.
  int descriptor() const { return file_ ? file_->get() : -1; }

  /// The first bytes, which tell the format.
  const std::string& start() const { return start_; }

  /// Throws if the file ends first.
  void read(std::int64_t offset, void* data, std::int64_t count) const;
  std::string read(std::int64_t offset, std::int64_t count) const;

 private:
  std::shared_ptr<const Descriptor> file_;
  std::int64_t size_ = 0;
  std::string start_;
};

}  // namespace opmux
