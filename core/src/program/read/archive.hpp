// The zip archive that a .pt2 file is.
#pragma once

#include <map>
#include <opmux/tensor.hpp>
#include <optional>
#include <span>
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
  explicit Archive(const std::string& path);
  /// The bytes must outlive the archive.
  explicit Archive(std::span<const std::byte> bytes);

  bool has(const std::string& name) const { return entries_.contains(name); }
  std::int64_t size_of(const std::string& name) const { return entry(name).size; }

  /// The names of its programs, in order. Throws a File error if there is none.
  std::vector<std::string> programs() const;
  /// Checks the name that the user gave, or finds the one that no name stands for. Throws a
  /// Usage error for an unknown name, and a File error if one is needed.
  std::string choose_program(const std::string& wanted) const;
  JsonDocument graph_of(const std::string& program) const;

  /// Read-only bytes that have passed their checksum, and no longer depend on the archive.
  Tensor bytes(const std::string& name, WeightFile& weights) const;
  /// Gives `take` the same bytes piece by piece, and keeps none.
  void scan(const std::string& name, const std::function<void(std::string_view)>& take) const;
  JsonDocument json(const std::string& name) const;

 private:
  void read_directory();
  const ZipReader::Entry& entry(const std::string& name) const;
  std::string read(const std::string& name) const;

  std::optional<InputFile> file_;
  ZipReader zip_;
  std::map<std::string, const ZipReader::Entry*> entries_;
};

}  // namespace opmux::program
