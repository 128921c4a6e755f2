#include "program/read/weight_file.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

namespace opmux::program {
namespace {

/// A smaller entry would give back too few pages to be worth a write.
constexpr int64_t kSmallestInFile = 16 << 10;

/// Linux may keep what one write brings as one unit, and maps all of that at a read of any part. So
/// with larger writes, looking up a few rows of an embedding would bring the whole table back.
constexpr size_t kLargestWrite = 64 << 10;

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

size_t in_whole_pages(size_t bytes) {
  return (bytes + page_size() - 1) / page_size() * page_size();
}

Tensor copy_to_heap(const ZipReader& archive, const ZipReader::Entry& entry) {
  const auto bytes = std::make_shared<Tensor>(Tensor::empty({entry.size}, DType::UInt8));
  auto* next = static_cast<char*>(bytes->data());
  archive.extract(entry,
                  [&](std::string_view piece) { next = std::ranges::copy(piece, next).out; });
  return Tensor::borrow(static_cast<const void*>(bytes->data()), {entry.size}, DType::UInt8, {},
                        bytes);
}

}  // namespace

WeightFile::~WeightFile() {
  if (mapping_ != nullptr) munmap(mapping_, capacity_);
}

void WeightFile::open(const ZipReader& archive) {
  was_opened_ = true;
  size_t capacity = 0;
  for (const ZipReader::Entry& entry : archive.entries())
    capacity += in_whole_pages(static_cast<size_t>(entry.size));
  // Writing past this limit would end the process.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || capacity > limit.rlim_cur) return;
  // Folding may replace each weight by another.
  capacity = std::min<size_t>(2 * capacity, limit.rlim_cur);
  Descriptor file = temporary_file();
  if (!file) return;
  void* mapped = mmap(nullptr, capacity, PROT_READ, MAP_SHARED, file.get(), 0);
  if (mapped == MAP_FAILED) return;
  file_ = std::move(file);
  mapping_ = static_cast<char*>(mapped);
  capacity_ = capacity;
}

template <class Produce>
const void* WeightFile::append(int64_t bytes, const Produce& produce) {
  const auto start = static_cast<off_t>(used_);
  const size_t room = in_whole_pages(static_cast<size_t>(bytes));
  if (!file_ || room > capacity_ - used_) return nullptr;
  bool is_written = lseek(file_.get(), start, SEEK_SET) == start;
  produce([&](std::string_view piece) {
    for (size_t done = 0; is_written && done < piece.size(); done += kLargestWrite)
      is_written = write_all(file_.get(), piece.substr(done, kLargestWrite));
  });
  if (!is_written) {
    // The disk is full, so the part that was written is given back to it.
    std::ignore = ftruncate(file_.get(), start);
    close();
    return nullptr;
  }
  used_ += room;
  return mapping_ + start;
}

Tensor WeightFile::copy_in(const ZipReader& archive, const ZipReader::Entry& entry) {
  if (entry.size < kSmallestInFile) return copy_to_heap(archive, entry);
  if (!was_opened_) open(archive);
  const void* bytes = append(entry.size, [&](const auto& write) { archive.extract(entry, write); });
  if (bytes == nullptr) return copy_to_heap(archive, entry);
  return Tensor::borrow(bytes, {entry.size}, DType::UInt8, {}, shared_from_this());
}

Tensor WeightFile::move_in(const Tensor& weight) {
  const int64_t size = weight.numel() * item_size(weight.dtype());
  if (size < kSmallestInFile) return weight;
  const void* bytes = append(size, [&](const auto& write) {
    write({static_cast<const char*>(weight.data()), static_cast<size_t>(size)});
  });
  if (bytes == nullptr) return weight;
  return Tensor::borrow(bytes, weight.sizes(), weight.dtype(), weight.strides(),
                        shared_from_this());
}

void WeightFile::evict(const void* start, int64_t count) const {
  const size_t first =
      reinterpret_cast<std::uintptr_t>(start) - reinterpret_cast<std::uintptr_t>(mapping_);
  if (first >= used_) return;
  const size_t begin = first / page_size() * page_size();
  const size_t end = std::min(in_whole_pages(first + static_cast<size_t>(count)), used_);
  madvise(mapping_ + begin, end - begin, MADV_DONTNEED);
}

}  // namespace opmux::program
