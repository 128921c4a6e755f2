// The names that a model's author gave its inputs and outputs. The graph's own names for them are
// in lower case, have no punctuation, and are renumbered where they clash.
#pragma once

#include <unordered_map>

#include "program/read/pytree.hpp"

namespace opmux::program {

class InputNames {
 public:
  /// `exported` has the graph's name for each of the user's inputs.
  InputNames(Json graph_module, std::vector<std::string> exported);
  InputNames(const InputNames&) = delete;
  InputNames& operator=(const InputNames&) = delete;
  ~InputNames() = default;

  /// A unique, printable name for each input: its argument's name and its keys, joined with `_`.
  std::vector<std::string> unique() const;
  /// The input that a guard means by a path such as `L['batch']['x']`, if that is certain.
  std::optional<std::size_t> find(List<PathStep> path) const;

 private:
  std::optional<std::size_t> find_by_name(List<PathStep> path) const;
  std::optional<std::size_t> find_within(const Pytree* argument, List<PathStep> path) const;

  std::vector<std::string> exported_;
  /// Empty if the file does not say how its inputs are nested.
  Pytree positional_;
  Pytree keywords_;
  /// The first and the last of the positional arguments of each name.
  std::unordered_map<std::string, std::pair<std::size_t, std::size_t>> positions_;
  /// The only input that may have been exported for each name, if there is just one.
  std::unordered_map<std::string, std::optional<std::size_t>> exported_for_;
};

/// A unique, printable name for each of the user's outputs: its keys joined with `_`, or "out0",
/// "out1" and so on where it has none.
std::vector<std::string> read_output_names(Json graph_module, std::size_t count);

}  // namespace opmux::program
