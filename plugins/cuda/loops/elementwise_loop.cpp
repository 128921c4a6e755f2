#include "elementwise_loop.hpp"

#include <cstring>
#include <utility>

#include "driver.hpp"

namespace opmux::cuda::loops {
namespace {

/// Takes the place of a number in the iterator, since a number has no strides.
constexpr opmux_tensor kNoTensor{};

/// Whether loading `own` as the compute type of `wanted` gives what a cast to `wanted` would. The
/// exception is the one float32 operand that a 16-bit call can have, which should keep its
/// precision.
bool is_exact_without_cast(DType own, DType wanted) {
  if (is_integral(wanted))
    return own == wanted || own == DType::Bool || (wanted == DType::Int64 && is_integral(own));
  return compute_dtype(own) == compute_dtype(wanted);
}

DType integer_of_size(int64_t bytes) {
  if (bytes <= 2) return bytes == 1 ? DType::UInt8 : DType::Int16;
  return bytes == 4 ? DType::Int32 : DType::Int64;
}

}  // namespace

ScratchTensor::ScratchTensor(const Call& call, IntList sizes, DType dtype)
    : sizes_(sizes), strides_(sizes) {
  raw_.numel = 1;
  for (int64_t dim = sizes.size(); dim-- > 0; raw_.numel *= sizes[dim]) strides_[dim] = raw_.numel;
  raw_.data = call.scratch<std::byte>(raw_.numel * item_size(dtype));
  raw_.sizes = sizes_.data();
  raw_.strides = strides_.data();
  raw_.rank = static_cast<std::int32_t>(sizes.size());
  raw_.dtype = static_cast<opmux_dtype>(dtype);
  raw_.device = call.raw().device;
  raw_.flags = OPMUX_TENSOR_CONTIGUOUS;
}

bool can_vectorize(const StridedIterator& iter, List<LoopOperand> operands, int64_t width) {
  const std::vector<StridedIterator::Dim>& dims = iter.dims();
  for (size_t k = 0; std::cmp_less(k, operands.size()); ++k) {
    const LoopOperand& operand = operands[static_cast<int64_t>(k)];
    if (operand.kind != LoopOperand::Kind::Strided) continue;
    const int64_t item = item_size(operand.dtype);
    const int64_t word = std::min(item * width, kWidestWord);
    if (dims[0].strides[k] != item || alignment_of(operand.data) < word) return false;
    for (size_t dim = 1; dim < dims.size(); ++dim) {
      if (dims[dim].strides[k] % word != 0) return false;
    }
  }
  return iter.divides_into_vectors(width);
}

ElementwiseLoop::ElementwiseLoop(const Call& call, const Queue& queue, FunctorKind kind,
                                 List<opmux_value> inputs)
    : call_(call), queue_(queue), kind_(kind), dtype_(seen_as(call.dtype())) {
  add_output(call.output(), kind == FunctorKind::Predicate ? DType::Bool : call.dtype());
  for (const TensorView output : call.outputs().drop(1)) add(output, output.dtype());
  const size_t outputs = count_;
  for (const opmux_value& input : inputs) {
    const bool is_mask = kind == FunctorKind::Select && count_ == outputs;
    add_input(Operand(input).view(), is_mask ? DType::Bool : call.dtype());
  }
  iter_ = StridedIterator::over(List<TensorView>(tensors_.data(), count_));
  for (size_t k = outputs; k < count_; ++k) {
    if (operands_[k].kind == LoopOperand::Kind::Strided && iter_.dims()[0].strides[k] == 0)
      operands_[k].kind = LoopOperand::Kind::Broadcast;
  }
}

DType ElementwiseLoop::seen_as(DType dtype) const {
  return kind_ == FunctorKind::Select ? integer_of_size(item_size(dtype)) : dtype;
}

void ElementwiseLoop::add(TensorView tensor, DType wanted) {
  has_one_dtype_ = has_one_dtype_ && tensor.dtype() == wanted;
  tensors_.at(count_) = tensor;
  operands_[count_++] = {tensor.data<std::byte>(), seen_as(tensor.dtype()), {}, {}};
}

void ElementwiseLoop::add_output(TensorView tensor, DType wanted) {
  if (!is_exact_without_cast(tensor.dtype(), wanted))
    tensor = casts_.at(count_).emplace(call_, tensor.sizes(), wanted).view();
  add(tensor, wanted);
}

void ElementwiseLoop::add_input(TensorView tensor, DType wanted) {
  const DType precise = kind_ == FunctorKind::Select ? wanted : compute_dtype(wanted);
  if (tensor.is_on_cpu()) {
    int64_t bits = 0;
    call_.convert(&bits, precise, 1, tensor.data(), tensor.dtype(), 1, 1);
    LoopOperand& operand = operands_.at(count_);
    operand.kind = LoopOperand::Kind::Number;
    dispatch<kReals - kHalves>(seen_as(precise), [&]<class T>() {
      T value{};
      std::memcpy(&value, &bits, sizeof(T));
      operand.number = Number(value);
    });
    tensors_[count_++] = &kNoTensor;
    return;
  }
  if (!is_exact_without_cast(tensor.dtype(), wanted)) {
    const TensorView cast = casts_.at(count_).emplace(call_, tensor.sizes(), precise).view();
    copy_tensor(queue_, cast, tensor);
    tensor = cast;
  }
  add(tensor, wanted);
}

std::optional<StridedIterator> ElementwiseLoop::take_vectors(int64_t width) {
  if (!has_one_dtype_ || !can_vectorize(iter_, List<LoopOperand>(operands_.data(), count_), width))
    return std::nullopt;
  return iter_.take_vectors(width);
}

void ElementwiseLoop::finish() const {
  if (tensors_[0].raw() != call_.output().raw()) copy_tensor(queue_, call_.output(), tensors_[0]);
}

}  // namespace opmux::cuda::loops
