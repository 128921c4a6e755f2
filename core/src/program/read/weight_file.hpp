// A program's own copy of its weights, in a temporary file without a name.
//
// Nothing can change that copy, as it could a mapping of the user's file. And unlike the heap, it
// lets a weight leave memory once a plugin has packed it.
#pragma once

#include <memory>
#include <opmux/tensor.hpp>

#include "base/common.hpp"
#include "support/descriptor.hpp"
#include "support/zip.hpp"

namespace opmux::program {

class WeightFile : public std::enable_shared_from_this<WeightFile> {
 public:
  WeightFile() = default;
  WeightFile(const WeightFile&) = delete;
  WeightFile& operator=(const WeightFile&) = delete;
  ~WeightFile();

  /// Read-only bytes that keep this object alive. An entry goes to the heap instead if it is small,
  /// or if no temporary folder has room. All entries must come from one archive.
  Tensor copy_in(const ZipReader& archive, const ZipReader::Entry& entry);
  /// The same for a weight that was computed at load, which fills its memory on the CPU. It is
  /// returned as it is if it is small, or if there is no file or no room in it.
  Tensor move_in(const Tensor& weight);
  /// Call it once loading is done, so that a loaded program holds no descriptor.
  void close() { file_ = Descriptor(); }

  /// Gives back the memory of those of these bytes that are the file's. They are read in again if
  /// they are used again.
  void evict(const void* start, int64_t count) const;

 private:
  /// Leaves `file_` empty if it cannot make and map a file with room for the whole archive.
  void open(const ZipReader& archive);
  /// Gives `produce` a function that writes the next piece. Null if the bytes did not fit.
  template <class Produce>
  const void* append(int64_t bytes, const Produce& produce);

  Descriptor file_;
  bool was_opened_ = false;
  char* mapping_ = nullptr;
  size_t capacity_ = 0;
  size_t used_ = 0;
};

}  // namespace opmux::program
