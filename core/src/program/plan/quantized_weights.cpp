// Follows a weight from its constant of 8 or 4 bits, through its views and its dequantisation, to
// the layer that reads it.
#include <algorithm>
#include <cmath>

#include "program/plan/quantized.hpp"
#include "tensor/layout.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

using Id = PatternMatcher::Id;

/// No spelling of a weight has more nodes. The limit also bounds the recursion.
constexpr size_t kMostNodes = 24;

/// (values - zero_point) * scale. The two parameters may be undefined. They have the rank of the
/// values, and along each dim one element for each block.
struct Dequantized {
  Tensor values;
  Tensor scale{};
  Tensor zero_point{};
  /// The dim along which each byte of `values` holds two of them.
  std::optional<int64_t> packed_dim{};

  bool is_plain() const { return !scale.defined() && !zero_point.defined(); }

  /// A damaged file may record other sizes than its ops give.
  bool has_sizes(Ints sizes) const {
    const auto has_rank = [&](const Tensor& part) {
      return !part.defined() || part.rank() == std::ssize(sizes);
    };
    if (!has_rank(values) || !has_rank(scale) || !has_rank(zero_point)) return false;
    if (packed_dim) sizes[static_cast<size_t>(*packed_dim)] /= 2;
    return values.sizes() == IntList(sizes);
  }
};
using Found = std::optional<Dequantized>;

/// A view where that is possible.
Tensor reshaped(const Tensor& tensor, IntList sizes) {
  if (!tensor.defined()) return {};
  const Tensor dense = tensor.is_contiguous() ? tensor : on_cpu(tensor).copy_as(tensor.dtype());
  return dense.as_strided(sizes, dense_strides(sizes, MemoryFormat::Contiguous),
                          dense.storage_offset());
}

Tensor transposed(const Tensor& matrix) {
  if (!matrix.defined()) return {};
  const TensorType type = TensorType::of(matrix).transposed();
  return matrix.as_strided(type.sizes, type.strides, type.offset);
}

Found transposed(Found weight) {
  if (!weight || weight->values.rank() != 2) return std::nullopt;
  for (Tensor* part : {&weight->values, &weight->scale, &weight->zero_point})
    *part = transposed(*part);
  if (weight->packed_dim) weight->packed_dim = 1 - *weight->packed_dim;
  return weight;
}

/// The blocks of a parameter once its weight has been reshaped. Empty if they are no blocks then.
std::optional<Ints> blocks_after_reshape(IntList blocks, IntList from, IntList to) {
  Ints result(static_cast<size_t>(to.size()), 1);
  const int64_t count = checked_numel(blocks);
  if (count == 1) return result;
  if (from[0] != to[0]) return std::nullopt;
  result[0] = blocks[0];
  if (count == blocks[0]) return result;
  if (from.size() != 3 || to.size() != 2 || blocks[2] != 1) return std::nullopt;
  result[1] = blocks[1];
  return result;
}

Found reshaped(Found weight, IntList from, Ints to) {
  if (!weight || to.empty() || !weight->values.is_contiguous()) return std::nullopt;
  for (Tensor* parameter : {&weight->scale, &weight->zero_point}) {
    if (!parameter->defined()) continue;
    const std::optional<Ints> blocks = blocks_after_reshape(parameter->sizes(), from, to);
    if (!blocks) return std::nullopt;
    *parameter = reshaped(*parameter, *blocks);
  }
  if (weight->packed_dim) {
    if (*weight->packed_dim != from.size() - 1 || to.back() % 2 != 0) return std::nullopt;
    to.back() /= 2;
    weight->packed_dim = std::ssize(to) - 1;
  }
  weight->values = reshaped(weight->values, to);
  return weight;
}

class WeightMatcher : public PatternMatcher {
 public:
  using PatternMatcher::PatternMatcher;

  Found weight(Id id) {
    if (!id || matched.size() > kMostNodes) return std::nullopt;
    const TensorType& type = rewriter.type(*id);
    if (type.rank() == 0 || checked_numel(type.sizes) == 0 || !type.has_fixed_shape())
      return std::nullopt;
    Found found = of_type(*id, type);
    return found && found->has_sizes(type.sizes) ? found : std::nullopt;
  }

 private:
  Found of_type(ValueId id, const TensorType& type) {
    if (const Tensor* values = constant_of(rewriter, id)) {
      // To the fused ops, a uint8 weight is a packed one.
      const bool fits = is_quantized_dtype(type.dtype) && type.dtype != DType::UInt8;
      return fits ? Found(Dequantized{*values}) : std::nullopt;
    }
    if (const Node* cast = match_cast(id)) {
      const Id from = operand(cast);
      const bool rounds = from && is_float(rewriter.type(*from).dtype) && is_float(type.dtype) &&
                          item_size(type.dtype) > 1;
      return rounds || widens_exactly(rewriter, *cast) ? weight(from) : std::nullopt;
    }
    if (const Node* reshape = match(id, {"aten::reshape"})) {
      const Id from = operand(reshape);
      return from ? reshaped(weight(from), rewriter.type(*from).sizes, type.sizes) : std::nullopt;
    }
    if (const Node* view = match(id, {"aten::t", "aten::permute", "aten::transpose.int"}))
      return swaps_two_dims(*view) ? transposed(weight(operand(view))) : std::nullopt;
    if (const Node* copy = match(id, {"aten::contiguous"})) return weight(operand(copy));
    if (const Node* product = match_mul(id)) return scaled(*product);
    if (const Node* difference = match_sub(id))
      return type.dtype == DType::Int8 ? unpacked(*difference) : shifted(*difference);
    return dequantized_by_op(id);
  }

  /// An argument that is a number, a constant tensor or a cast of one. Else undefined.
  Tensor parameter(const Node& node, size_t index) {
    const auto* given = rewriter.graph.constant_as<Scalar>(node, index);
    if (given != nullptr && !given->is_complex())
      return single(given->to<double>(), DType::Float64);
    Id id = operand(&node, index);
    if (const Node* cast = match_cast(id); cast != nullptr && widens_exactly(rewriter, *cast))
      id = operand(cast);
    const Tensor* tensor = constant_of(rewriter, id);
    return tensor == nullptr || is_complex(tensor->dtype()) ? Tensor() : *tensor;
  }

  /// The same, with the rank that broadcasting gives it.
  Tensor broadcast_parameter(const Node& node, size_t index) {
    const Tensor tensor = parameter(node, index);
    if (!tensor.defined()) return {};
    Ints sizes(tensor.sizes().begin(), tensor.sizes().end());
    sizes.insert(sizes.begin(),
                 static_cast<size_t>(
                     std::max<int64_t>(rewriter.type(node.result()).rank() - tensor.rank(), 0)),
                 1);
    return reshaped(tensor, sizes);
  }

  /// The node's operand at `index`, if it is a weight of the node's own shape.
  Found whole_weight(const Node& node, size_t index) {
    const Id id = operand(&node, index);
    const bool fits = id && rewriter.type(*id).has_shape_of(rewriter.type(node.result()));
    return fits ? weight(id) : std::nullopt;
  }

  bool swaps_two_dims(const Node& view) const {
    if (view.is("aten::t")) return true;
    if (view.is("aten::permute")) {
      const auto* dims = rewriter.graph.constant_as<Ints>(view, schema::permute::kDims);
      return dims != nullptr && dims->size() == 2 && dims->front() % 2 != 0;
    }
    const std::optional<double> first = number(&view, schema::transpose_int::kDim0);
    const std::optional<double> second = number(&view, schema::transpose_int::kDim1);
    return first && second && std::fmod(*first + *second, 2) != 0;
  }

  Found scaled(const Node& product) {
    if (!is_float(rewriter.type(product.result()).dtype)) return std::nullopt;
    for (const size_t side : kBinaryOperands) {
      const Tensor scale = broadcast_parameter(product, other_operand(side));
      if (!scale.defined() || is_quantized_dtype(scale.dtype())) continue;
      Found found = whole_weight(product, side);
      if (!found || found->scale.defined()) return std::nullopt;
      found->scale = scale;
      return found;
    }
    return std::nullopt;
  }

  Found shifted(const Node& difference) {
    // In 8 bits it would wrap around.
    if (item_size(rewriter.type(difference.result()).dtype) == 1) return std::nullopt;
    Found found = whole_weight(difference, schema::kSelf);
    if (!found || !found->is_plain()) return std::nullopt;
    found->zero_point = broadcast_parameter(difference, schema::kOther);
    return found->zero_point.defined() ? found : std::nullopt;
  }

  /// What `opmux.torch.export` writes for bytes [N, K / 2, 1]:
  /// `cat([bytes & 15, bytes >> 4], -1).reshape(N, K).to(int8) - 8`.
  Found unpacked(const Node& difference) {
    const Node* cast = match_cast(operand(&difference));
    const Node* reshape = match(operand(cast), {"aten::reshape"});
    const Node* pairs = match(operand(reshape), {"aten::cat"});
    if (number(&difference, schema::kOther) != 8 || !gives(cast, DType::Int8) ||
        !gives(pairs, DType::UInt8))
      return std::nullopt;
    const ValueIds& halves = pairs->arguments[schema::cat::kTensors].values;
    const std::optional<double> dim = number(pairs, schema::cat::kDim);
    if (halves.size() != 2 || (dim != -1 && dim != 2)) return std::nullopt;
    const Node* low = match(halves[0], {"aten::bitwise_and.Scalar"});
    const Node* high = match(halves[1], {"aten::bitwise_right_shift.Tensor_Scalar"});
    const Tensor* bytes = constant_of(rewriter, operand(low));
    if (bytes == nullptr || operand(low) != operand(high) || number(low, schema::kOther) != 15 ||
        number(high, schema::kOther) != 4 || bytes->dtype() != DType::UInt8 || bytes->rank() != 3 ||
        bytes->sizes()[2] != 1)
      return std::nullopt;
    return reshaped(Dequantized{.values = *bytes, .packed_dim = 2},
                    rewriter.type(pairs->result()).sizes, rewriter.type(difference.result()).sizes);
  }

  /// The node's first argument, with parameters that have `blocks` elements along each dim.
  Found with_parameters(const Node& node, size_t scale, size_t zero_point, const Ints& blocks) {
    Found found = whole_weight(node, schema::kSelf);
    if (!found || !found->is_plain()) return std::nullopt;
    const auto read = [&](size_t index) {
      const Tensor tensor = parameter(node, index);
      return tensor.defined() && tensor.numel() == checked_numel(blocks) ? reshaped(tensor, blocks)
                                                                         : Tensor();
    };
    found->scale = read(scale);
    found->zero_point = read(zero_point);
    const bool is_read =
        found->scale.defined() &&
        (found->zero_point.defined() || rewriter.graph.argument_is_none(node, zero_point));
    return is_read ? found : std::nullopt;
  }

  Found dequantized_by_op(ValueId id) {
    const Ints& sizes = rewriter.type(id).sizes;
    const auto rank = static_cast<double>(sizes.size());
    Ints blocks(sizes.size(), 1);
    if (const Node* node =
            match(id, {kDequantizePerTensor, "quantized_decomposed::dequantize_per_tensor.tensor"}))
      return with_parameters(*node, DequantizePerTensor::kScale, DequantizePerTensor::kZeroPoint,
                             blocks);
    if (const Node* node = match(id, {"quantized_decomposed::dequantize_per_channel"})) {
      using Op = schema::quantized_decomposed_dequantize_per_channel;
      const std::optional<double> axis = number(node, Op::kAxis);
      if (!axis || *axis < -rank || *axis >= rank) return std::nullopt;
      const auto dim = static_cast<size_t>(*axis < 0 ? *axis + rank : *axis);
      blocks[dim] = sizes[dim];
      return with_parameters(*node, Op::kScales, Op::kZeroPoints, blocks);
    }
    if (const Node* node = match(id, {"quantized_decomposed::dequantize_per_channel_group"})) {
      using Op = schema::quantized_decomposed_dequantize_per_channel_group;
      const auto* size = rewriter.graph.constant_as<Scalar>(*node, Op::kGroupSize);
      const int64_t group = size == nullptr ? 0 : size->to<int64_t>();
      if (sizes.size() != 2 || group <= 0 || sizes[1] % group != 0) return std::nullopt;
      return with_parameters(*node, Op::kScales, Op::kZeroPoints, {sizes[0], sizes[1] / group});
    }
    using Op = schema::torchao_dequantize_affine;
    const Node* node = match(id, {"torchao::dequantize_affine"});
    const auto* block =
        node == nullptr ? nullptr : rewriter.graph.constant_as<Ints>(*node, Op::kBlockSize);
    if (block == nullptr || block->size() != sizes.size()) return std::nullopt;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if ((*block)[dim] <= 0 || sizes[dim] % (*block)[dim] != 0) return std::nullopt;
      blocks[dim] = sizes[dim] / (*block)[dim];
    }
    return with_parameters(*node, Op::kScale, Op::kZeroPoint, blocks);
  }
};

/// `parameter` with this dtype and these sizes. Undefined if it does not broadcast to them.
Tensor fitted(const Tensor& parameter, IntList sizes, DType dtype) {
  if (parameter.sizes() == sizes && parameter.dtype() == dtype) return reshaped(parameter, sizes);
  if (!broadcasts_to(parameter.sizes(), sizes)) return {};
  Tensor result = Tensor::empty(sizes, dtype);
  result.copy_from(on_cpu(parameter));
  return result;
}

/// Gives the weight a scale, and a zero point only if it needs one, as the fused ops take them.
Found normalized(const Target& target, Found weight) {
  if (!weight) return std::nullopt;
  const Ints ones(static_cast<size_t>(weight->values.rank()), 1);
  if (!weight->scale.defined()) weight->scale = reshaped(single(1, DType::Float32), ones);
  Ints blocks(weight->scale.sizes().begin(), weight->scale.sizes().end());
  if (weight->zero_point.defined()) {
    const Floats zero_points = elements_of(weight->zero_point);
    target.evict(weight->zero_point);
    if (std::ranges::all_of(zero_points, [](double point) { return point == 0; })) {
      weight->zero_point = {};
    } else {
      const auto is_int8 = [](double point) {
        return point >= INT8_MIN && point <= INT8_MAX && point == std::trunc(point);
      };
      if (!is_byte(weight->values.dtype()) || !std::ranges::all_of(zero_points, is_int8))
        return std::nullopt;
      std::ranges::transform(blocks, weight->zero_point.sizes(), blocks.begin(), std::ranges::max);
      weight->zero_point = fitted(weight->zero_point, blocks, DType::Int8);
      if (!weight->zero_point.defined()) return std::nullopt;
    }
  }
  const DType dtype = weight->scale.dtype();
  weight->scale = fitted(weight->scale, blocks,
                         is_float(dtype) && item_size(dtype) == 2 ? dtype : DType::Float32);
  return weight->scale.defined() ? weight : std::nullopt;
}

QuantizedOperand as_operand(WeightMatcher& matcher, const Dequantized& weight) {
  Rewriter& rewriter = matcher.rewriter;
  return {constant_argument(rewriter, weight.values), constant_argument(rewriter, weight.scale),
          constant_argument(rewriter, weight.zero_point), std::move(matcher.matched)};
}

}  // namespace

std::optional<QuantizedOperand> quantized_matrix(Rewriter& rewriter, std::optional<ValueId> id,
                                                 bool is_transposed) {
  WeightMatcher matcher(rewriter);
  const Found given = matcher.weight(id);
  const Found weight = normalized(rewriter.target, is_transposed ? transposed(given) : given);
  if (!weight || weight->values.rank() != 2 || weight->packed_dim == 0) return std::nullopt;
  const int64_t rows = weight->scale.sizes()[0];
  if (rows != 1 && rows != weight->values.sizes()[0]) return std::nullopt;
  return as_operand(matcher, *weight);
}

std::optional<QuantizedOperand> quantized_filters(Rewriter& rewriter, std::optional<ValueId> id) {
  WeightMatcher matcher(rewriter);
  Found weight = normalized(rewriter.target, matcher.weight(id));
  if (!weight || weight->values.dtype() != DType::Int8) return std::nullopt;
  const int64_t count = weight->scale.numel();
  if (count != weight->scale.sizes()[0] || (count != 1 && count != weight->values.sizes()[0]))
    return std::nullopt;
  weight->scale = reshaped(weight->scale, {count});
  weight->zero_point = reshaped(weight->zero_point, {count});
  return as_operand(matcher, *weight);
}

}  // namespace opmux::program
