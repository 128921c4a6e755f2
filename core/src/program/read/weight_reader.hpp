// Gives a graph its weights, from an archive or from tensors that are in memory already.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "program/graph.hpp"
#include "program/read/archive.hpp"

namespace opmux::program {

/// A weight as it was saved: a view of a storage.
struct SavedWeight {
  TensorType type;
  Tensor bytes;         ///< the whole storage
  std::string storage;  ///< the same for the weights of a program that share memory
};

/// Finds a weight by its name in the graph's signature. Throws the bare reason.
using WeightSource = std::function<std::optional<SavedWeight>(const std::string& name)>;

/// Gives the bytes of one of an archive's entries.
using EntryReader = std::function<Tensor(const std::string& entry)>;

/// The weights of one of an archive's programs.
WeightSource weights_in(const Archive& archive, const std::string& program, EntryReader read_entry);

/// The tensors themselves, without a copy. `tensors` must outlive the source.
WeightSource weights_among(const std::map<std::string, Tensor>& tensors);

class WeightReader {
 public:
  WeightReader(const WeightSource& source, Graph& graph) : source_(source), graph_(graph) {}

  /// Makes the value a weight of the graph. Throws the bare reason.
  void read(const std::string& name, ValueId id);

 private:
  void add(const std::string& name, const SavedWeight& saved, ValueId id);

  const WeightSource& source_;
  Graph& graph_;
  std::map<std::string, size_t> storages_;
};

}  // namespace opmux::program
