// A call to be timed, whose inputs keep changing, so that a kernel gains nothing by remembering an
// earlier result.
#pragma once

#include <cstddef>
#include <span>

#include "conformance/cases/case.hpp"

namespace opmux::bench {

/// The call with its data in other places. Constants, indices and masks stay as they are.
conformance::Case values_for_turn(const OpInfo& op, const conformance::Case& call,
                                  std::int64_t turn);

/// The call with two neighbouring elements of one input exchanged.
conformance::Case barely_changed(const OpInfo& op, const conformance::Case& call);

class ChangingCall {
 public:
  /// Copies the call to the device, with outs that are shaped as `like`.
  ChangingCall(const Runtime& runtime, Device device, const OpInfo& op,
               const conformance::Case& call, const Tensors& like);

  /// Writes the values of a case of the same shapes over the inputs, and waits for that.
  void set(const conformance::Case& values);
  void run();
  /// On the CPU, this first exchanges two elements, which takes a few nanoseconds.
  void change_and_run();
  /// Those of the last run, and then the mutated arguments, as copies on the CPU.
  Tensors results() const;

 private:
  const Runtime& runtime_;
  const OpInfo& op_;
  conformance::Case ready_;
  Tensors inputs_;
  Tensors mutated_;
  Values results_;
  std::span<std::byte> changing_;  ///< the memory of one input
  std::size_t item_size_ = 0;
  std::size_t position_ = 0;
};

}  // namespace opmux::bench
