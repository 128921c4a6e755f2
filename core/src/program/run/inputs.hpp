// The tensors that a run works on. They are the caller's own, with their own strides, since those
// decide which of the model's ops copy. A copy stands in only for one that the graph cannot use.
#pragma once

#include "program/bind/binding_cache.hpp"

namespace opmux::program {

struct Plan;

class Inputs {
 public:
  /// `given` has one value for each input, and need not have been checked. Throws a Usage error if
  /// the model cannot write to them, or depends on strides that they do not have.
  Inputs(const Plan& plan, const Values& given);

  const Values& values() const { return copies_.empty() ? given_ : copies_; }

  void make_key(BindingKey& key) const;
  /// The same key for all inputs that differ only in sizes above 1. The outputs of such inputs have
  /// the same order of dims.
  void make_layout_key(BindingKey& key) const;

  /// After the run: the caller's tensors get what the model wrote to their copies.
  void write_back() const;

 private:
  void require_writable(size_t input) const;
  void move_to_device(size_t input);
  void give_recorded_layouts();
  void replace(size_t input, IntList strides, int64_t offset = 0);

  const Plan& plan_;
  const Values& given_;
  Values copies_;  ///< empty, or all of the inputs
};

}  // namespace opmux::program
