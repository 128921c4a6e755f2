#include "primitive.hpp"

#include <pthread.h>

#include <atomic>
#include <cstring>
#include <new>
#include <vector>

namespace opmux::onednn {
namespace {

constexpr std::align_val_t kCacheLine{64};

struct FreeAligned {
  void operator()(void* bytes) const { ::operator delete(bytes, kCacheLine); }
};

}  // namespace

std::vector<int64_t> signature_of(const memory::desc& layout) {
  // The size counts the corrections that int8 weights may have at their end.
  std::vector<int64_t> signature{static_cast<int64_t>(layout.get_data_type()),
                                 static_cast<int64_t>(layout.get_size())};
  for (const memory::dims& part :
       {layout.get_dims(), layout.get_padded_dims(), layout.get_strides(), layout.get_inner_blks(),
        layout.get_inner_idxs()}) {
    signature.push_back(std::ssize(part));
    signature.insert(signature.end(), part.begin(), part.end());
  }
  return signature;
}

bool workers_have_enough_stack() {
  constexpr size_t kEnough = 512 << 10;
  // Not a guarded static, whose lock a forked child might inherit.
  static constinit std::atomic<size_t> stack_size{0};
  if (stack_size == 0) {
#pragma omp parallel num_threads(2)
    if (pthread_attr_t attributes;
        omp_get_thread_num() == 1 && pthread_getattr_np(pthread_self(), &attributes) == 0) {
      size_t size = 0;
      pthread_attr_getstacksize(&attributes, &size);
      pthread_attr_destroy(&attributes);
      stack_size = size;
    }
  }
  // Where OpenMP gave no second thread, it will give oneDNN none either.
  return stack_size == 0 || stack_size >= kEnough;
}

dnnl::primitive_attr common_attributes() {
  dnnl::primitive_attr attributes;
  // With the library's own scratchpad, a primitive is wrong on any thread but its first.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // Otherwise an environment variable could make oneDNN round float32 to 16 bits.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

void Primitive::run(Execution& execution, Operands operands) const {
  if (scratchpad_.get_size() > 0)
    operands.emplace(DNNL_ARG_SCRATCHPAD, execution.scratch(scratchpad_));
  primitive_.execute(execution.stream, operands);
  execution.stream.wait();
}

Relayout::Relayout(const dnnl::engine& engine, const memory::desc& caller_layout,
                   const memory::desc& primitive_layout, Role role)
    : caller_layout_(caller_layout), primitive_layout_(primitive_layout) {
  if (caller_layout == primitive_layout) return;
  const bool is_output = role == Role::Output;
  reorder_.emplace(dnnl::reorder::primitive_desc(
      engine, is_output ? primitive_layout : caller_layout, engine,
      is_output ? caller_layout : primitive_layout, common_attributes()));
}

memory Relayout::read(Execution& execution, StagedTensor& input) const {
  memory given = execution.wrap(caller_layout_, input.read());
  if (!reorder_) return given;
  memory reordered = execution.scratch(primitive_layout_);
  reorder_->run(execution, {{DNNL_ARG_FROM, given}, {DNNL_ARG_TO, reordered}});
  return reordered;
}

PackedWeights Relayout::read_weights(Execution& execution, int64_t index, StagedTensor& weights,
                                     IntList variant) const {
  const bool takes_work = reorder_ || weights.is_copy();
  if (!takes_work || !execution.call.tensor(index).is_constant() ||
      primitive_layout_.get_format_kind() != memory::format_kind::blocked) {
    return {read(execution, weights), nullptr};
  }
  std::vector<int64_t> key = signature_of(primitive_layout_);
  key.insert(key.end(), variant.begin(), variant.end());
  const auto packed = prepared(execution.call, index, key, [&] {
    std::unique_ptr<void, FreeAligned> bytes(
        ::operator new(primitive_layout_.get_size(), kCacheLine));
    if (reorder_) {
      reorder_->run(execution, {{DNNL_ARG_FROM, execution.wrap(caller_layout_, weights.read())},
                                {DNNL_ARG_TO, execution.wrap(primitive_layout_, bytes.get())}});
    } else {
      std::memcpy(bytes.get(), weights.read(), primitive_layout_.get_size());
    }
    return bytes;
  });
  return {execution.wrap(primitive_layout_, packed->get()), packed};
}

memory Relayout::allocate(Execution& execution, StagedTensor& output) const {
  void* data = output.allocate();
  return reorder_ ? execution.scratch(primitive_layout_) : execution.wrap(caller_layout_, data);
}

void Relayout::write(Execution& execution, const memory& result, const StagedTensor& output) const {
  if (reorder_) {
    reorder_->run(execution, {{DNNL_ARG_FROM, result},
                              {DNNL_ARG_TO, execution.wrap(caller_layout_, output.view().data())}});
  }
  output.write_back();
}

}  // namespace opmux::onednn
