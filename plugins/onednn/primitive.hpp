// Runs oneDNN's primitives within a call: on its threads, with its scratch and its prepared state.
#pragma once

#include <omp.h>

#include <cstddef>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <unordered_map>
#include <vector>

#include "onednn.hpp"

namespace opmux::onednn {

using dnnl::memory;
using Operands = std::unordered_map<int, memory>;

inline memory::data_type type_of(DType dtype) {
  if (dtype == DType::Int8) return memory::data_type::s8;
  if (dtype == DType::UInt8) return memory::data_type::u8;
  if (dtype == DType::Int32) return memory::data_type::s32;
  return dtype == DType::BFloat16 ? memory::data_type::bf16 : memory::data_type::f32;
}

inline memory::dims dims_of(IntList list) { return {list.begin(), list.end()}; }

/// Whether oneDNN may use this instruction set here.
inline bool has_isa(dnnl::cpu_isa isa) {
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

/// Everything that tells one blocked layout from another. Calls that want the same one share one
/// packed copy.
std::vector<int64_t> signature_of(const memory::desc& layout);

/// The attributes that every primitive is made with.
dnnl::primitive_attr common_attributes();

/// Whether OpenMP's threads have the stack for oneDNN, some of whose frames take 200 KiB. They lack
/// it under a low `ulimit -s` or OMP_STACKSIZE. The host sees to the calling thread's stack.
bool workers_have_enough_stack();

/// oneDNN asks OpenMP how many threads to use. This makes the answer the call's, on this thread.
class ThreadBudget {
 public:
  explicit ThreadBudget(int threads) : before_(omp_get_max_threads()) {
    omp_set_num_threads(threads > 1 && workers_have_enough_stack() ? threads : 1);
  }
  ThreadBudget(const ThreadBudget&) = delete;
  ThreadBudget& operator=(const ThreadBudget&) = delete;
  ~ThreadBudget() { omp_set_num_threads(before_); }

 private:
  int before_;
};

/// One call's use of oneDNN.
struct Execution {
  memory wrap(const memory::desc& layout, void* data) const { return {layout, engine, data}; }
  memory scratch(const memory::desc& layout) const {
    return wrap(layout, call.scratch<std::byte>(static_cast<int64_t>(layout.get_size())));
  }

  const Call& call;
  const dnnl::engine& engine;
  dnnl::stream stream{engine};
};

/// A oneDNN primitive, which takes its scratchpad from the call that runs it.
class Primitive {
 public:
  explicit Primitive(const dnnl::primitive_desc_base& description)
      : primitive_(description.get()), scratchpad_(description.scratchpad_desc()) {}

  /// Returns when the work is done.
  void run(Execution& execution, Operands operands) const;

 private:
  dnnl::primitive primitive_;
  memory::desc scratchpad_;
};

/// An input in a primitive's layout, and whatever keeps its memory.
struct PackedWeights {
  memory operand;
  std::shared_ptr<const void> owner;
};

/// Moves one tensor between the caller's layout and a primitive's, if the two differ.
class Relayout {
 public:
  enum class Role : std::uint8_t { Input, Output };

  Relayout(const dnnl::engine& engine, const memory::desc& caller_layout,
           const memory::desc& primitive_layout, Role role);

  const memory::desc& primitive_layout() const { return primitive_layout_; }

  /// Returns the input in the primitive's layout.
  memory read(Execution& execution, StagedTensor& input) const;

  /// Like `read`, but if the call's argument at `index` is constant, it is packed once and kept.
  /// `variant` is part of the key: a plain and a transposed convolution pack one weight
  /// differently, and int8 weights carry corrections for the input's dtype and zero point.
  PackedWeights read_weights(Execution& execution, int64_t index, StagedTensor& weights,
                             IntList variant) const;

  /// Returns the memory that the primitive writes its result to.
  memory allocate(Execution& execution, StagedTensor& output) const;
  /// Moves the primitive's result to the caller's tensor.
  void write(Execution& execution, const memory& result, const StagedTensor& output) const;

 private:
  memory::desc caller_layout_;
  memory::desc primitive_layout_;
  std::optional<Primitive> reorder_;
};

}  // namespace opmux::onednn
