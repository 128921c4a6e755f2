#include "support/zip.hpp"

#include <libdeflate.h>
#include <miniz.h>

#include <exception>
#include <opmux/sdk/text.hpp>

#include "support/input_file.hpp"
#include "support/words.hpp"

namespace opmux {
namespace {

using sdk::fail;
using sdk::require;
using std::int64_t;
using std::size_t;

struct Miniz {
  Miniz() = default;
  Miniz(const Miniz&) = delete;
  Miniz& operator=(const Miniz&) = delete;
  ~Miniz() { mz_zip_end(&zip); }

  /// No exception may pass through miniz, so one from a callback waits here.
  template <class Body>
  size_t in_callback(size_t count, const Body& body) noexcept {
    try {
      body();
      return count;
    } catch (...) {
      failure = std::current_exception();
      return 0;
    }
  }

  void check(mz_bool succeeded, std::string_view trouble) {
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
    if (succeeded == MZ_FALSE)
      fail(trouble, " (", mz_zip_get_error_string(mz_zip_get_last_error(&zip)), ")");
  }

  mz_zip_archive zip{};
  std::exception_ptr failure;
};

constexpr std::string_view kDamaged = "it is a truncated or damaged zip archive";
constexpr std::string_view kUnwritable = "the archive cannot be made";

}  // namespace

struct ZipReader::Archive : Miniz {
  const InputFile* file = nullptr;
};

ZipReader::ZipReader(const InputFile& file) : archive_(std::make_unique<Archive>()) {
  archive_->file = &file;
  archive_->zip.m_pIO_opaque = archive_.get();
  archive_->zip.m_pRead = [](void* opaque, mz_uint64 offset, void* data, size_t count) -> size_t {
    auto& archive = *static_cast<Archive*>(opaque);
    const auto size = static_cast<mz_uint64>(archive.file->size());
    if (offset > size || count > size - offset) return 0;
    return archive.in_callback(count, [&] {
      archive.file->read(static_cast<int64_t>(offset), data, static_cast<int64_t>(count));
    });
  };
  archive_->check(mz_zip_reader_init(&archive_->zip, static_cast<mz_uint64>(file.size()), 0),
                  kDamaged);
  read_directory();
}

ZipReader::ZipReader(std::string_view bytes) : archive_(std::make_unique<Archive>()) {
  archive_->check(mz_zip_reader_init_mem(&archive_->zip, bytes.data(), bytes.size(), 0), kDamaged);
  read_directory();
}

ZipReader::~ZipReader() = default;

void ZipReader::read_directory() {
  // Deflate cannot shrink anything by more, and entries cannot share bytes. An archive that claims
  // otherwise could ask for any amount of memory.
  constexpr mz_uint64 kBestRatio = 1033;
  mz_zip_archive& zip = archive_->zip;
  mz_uint64 unclaimed = mz_zip_get_archive_size(&zip);
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&zip); ++index) {
    mz_zip_archive_file_stat stat;
    archive_->check(mz_zip_reader_file_stat(&zip, index, &stat), kDamaged);
    const std::string name = stat.m_filename;
    if (stat.m_is_directory != 0 || name.starts_with("__MACOSX/")) continue;
    require(stat.m_is_supported != 0, "its entry ", printable(name),
            " is encrypted, or compressed by an unusual method");
    require(stat.m_comp_size <= unclaimed &&
                (stat.m_method == 0 ? stat.m_uncomp_size == stat.m_comp_size
                                    : stat.m_uncomp_size / kBestRatio <= stat.m_comp_size),
            "its entry ", printable(name), " is damaged: it claims an impossible size");
    unclaimed -= stat.m_comp_size;
    entries_.push_back({name, static_cast<int64_t>(stat.m_uncomp_size), index});
  }
}

void ZipReader::extract(const Entry& entry,
                        const std::function<void(std::string_view)>& take) const {
  struct Extraction {
    Archive& archive;
    const std::function<void(std::string_view)>& take;
    int64_t missing;
    std::uint32_t checksum = 0;
  } extraction{*archive_, take, entry.size};
  const auto take_piece = [](void* opaque, mz_uint64, const void* data, size_t count) -> size_t {
    auto& own = *static_cast<Extraction*>(opaque);
    own.missing -= static_cast<int64_t>(count);
    if (own.missing < 0) return 0;
    own.checksum = libdeflate_crc32(own.checksum, data, count);
    return own.archive.in_callback(count,
                                   [&] { own.take({static_cast<const char*>(data), count}); });
  };
  mz_zip_archive_file_stat stat;
  archive_->check(mz_zip_reader_file_stat(&archive_->zip, entry.index, &stat), kDamaged);
  // This flag makes miniz skip its own CRC-32, which would take longer than all the rest of a load.
  const mz_uint flags = stat.m_method == 0 ? mz_uint{MZ_ZIP_FLAG_COMPRESSED_DATA} : 0;
  const std::string trouble = "its entry " + printable(entry.name) + " is corrupt";
  archive_->check(mz_zip_reader_extract_to_callback(&archive_->zip, entry.index, take_piece,
                                                    &extraction, flags),
                  trouble);
  // PyTorch can be told to write zeros for checksums.
  require(extraction.missing == 0 && (stat.m_crc32 == 0 || extraction.checksum == stat.m_crc32),
          trouble, ": the checksum differs");
}

std::string ZipReader::read(const Entry& entry) const {
  std::string bytes;
  bytes.reserve(static_cast<size_t>(entry.size));
  extract(entry, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

struct ZipWriter::Archive : Miniz {};

ZipWriter::ZipWriter() : archive_(std::make_unique<Archive>()) {
  archive_->check(mz_zip_writer_init_heap(&archive_->zip, 0, 0), kUnwritable);
}

ZipWriter::~ZipWriter() = default;

void ZipWriter::add(const std::string& name, std::string_view bytes) {
  archive_->check(mz_zip_writer_add_mem(&archive_->zip, name.c_str(), bytes.data(), bytes.size(),
                                        MZ_NO_COMPRESSION),
                  kUnwritable);
}

std::string ZipWriter::finish() {
  void* memory = nullptr;
  size_t size = 0;
  archive_->check(mz_zip_writer_finalize_heap_archive(&archive_->zip, &memory, &size), kUnwritable);
  const std::unique_ptr<void, decltype(&mz_free)> owner(memory, mz_free);
  return {static_cast<const char*>(memory), size};
}

}  // namespace opmux
