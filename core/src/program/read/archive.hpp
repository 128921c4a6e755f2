// The zip archive that a .pt2 file is.
#pragma once

#include <map>
#include <opmux/tensor.hpp>
#include <string>
#include <vector>

#include "program/read/json.hpp"
#include "program/read/weight_file.hpp"
#include "support/input_file.hpp"
#include "support/zip.hpp"

namespace opmux::program {

/// Names leave out the root folder. Everything throws the bare reason.
class Archive {
 public:
  /// For a file of another kind, the reason says which, and how to get a .pt2.
  Archive(const std::string& path, WeightFile& weights);

  bool has(const std::string& name) const { return entries_.contains(name); }
  std::vector<std::string> names() const;

  /// Read-only bytes that have passed their checksum, and no longer depend on the archive.
  Tensor bytes(const std::string& name) const;
  JsonDocument json(const std::string& name) const;

 private:
  const ZipReader::Entry& entry(const std::string& name) const;
  std::string read(const std::string& name) const;

  InputFile file_;
  ZipReader zip_;
  WeightFile& weights_;
  std::map<std::string, const ZipReader::Entry*> entries_;
};

}  // namespace opmux::program
