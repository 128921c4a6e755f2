// Reads and writes zip archives, with miniz. Every function throws the bare reason.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opmux {

class InputFile;

/// Reads only the directory, and the entries that are asked for. Use it from one thread.
class ZipReader {
 public:
  struct Entry {
    std::string name;
    std::int64_t size = 0;  ///< once unpacked
    std::uint32_t index = 0;
  };

  /// The file or the bytes must outlive the reader.
  explicit ZipReader(const InputFile& file);
  explicit ZipReader(std::string_view bytes);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader();

  /// Without folders, and without the entries that macOS adds.
  const std::vector<Entry>& entries() const { return entries_; }

  /// Gives `take` the entry's bytes piece by piece, and then checks them against their checksum.
  void extract(const Entry& entry, const std::function<void(std::string_view)>& take) const;
  std::string read(const Entry& entry) const;

 private:
  struct Archive;

  void read_directory();

  std::unique_ptr<Archive> archive_;
  std::vector<Entry> entries_;
};

/// Makes an archive in memory, without compression.
class ZipWriter {
 public:
  ZipWriter();
  ZipWriter(const ZipWriter&) = delete;
  ZipWriter& operator=(const ZipWriter&) = delete;
  ~ZipWriter();

  void add(const std::string& name, std::string_view bytes);
  std::string finish();

 private:
  struct Archive;

  std::unique_ptr<Archive> archive_;
};

}  // namespace opmux
