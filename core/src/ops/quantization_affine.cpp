// torchao's affine quantisation, with a scale for each block of any shape. The parts round where
// torchao's do, so the results are the same bit for bit.
#include <cmath>

#include "rules/quantization.hpp"

namespace opmux {
namespace {

/// A tensor cut into blocks. A dim that holds several blocks of several elements becomes two.
struct Blocks {
  Blocks(TensorView input, IntList block_size) {
    require(input && block_size.size() == input.rank(), "block_size ", block_size,
            " must have one size for each of the input's dims");
    for (int64_t dim = 0; dim < input.rank(); ++dim) {
      const int64_t size = input.size(dim);
      // As in torchao, a size below 1 means the whole dim.
      const bool is_whole = block_size[dim] < 1 || block_size[dim] == size;
      const int64_t block = is_whole ? size : block_size[dim];
      require(is_whole || size % block == 0, "block_size ", block_size,
              " does not divide the input's shape ", input.sizes());
      sizes.push_back(block);
      counts.push_back(is_whole ? 1 : size / block);
      if (block_size[dim] == 1 || !is_whole) add_outer(counts.back());
      if (block_size[dim] != 1) add_inner(block);
    }
  }

  Term split(const Parts& call, int index) const { return Term(call, index).reshape(split_shape); }
  /// The tensor at `index`, which has a value for each block, as it broadcasts to `split`.
  Term for_each(const Parts& call, int index) const {
    return Term(call, index).reshape(parameter_shape);
  }

  Dims sizes;   ///< of one block
  Dims counts;  ///< of blocks, along each of the input's dims
  Dims split_shape;
  Dims parameter_shape;
  Dims inner_dims;  ///< those of `split_shape` that lie within a block
  Dims outer_shape;

 private:
  void add_outer(int64_t count) {
    split_shape.push_back(count);
    parameter_shape.push_back(count);
    outer_shape.push_back(count);
  }
  void add_inner(int64_t size) {
    inner_dims.push_back(split_shape.size());
    split_shape.push_back(size);
    parameter_shape.push_back(1);
  }
};

template <class Args>
QuantizedRange range_of(const Args& args, DType dtype) {
  const QuantizedRange whole = QuantizedRange::of(dtype);
  const auto end = [](const auto& given, int64_t fallback) {
    require(!given || given->is_integral(), "quant_min and quant_max must be integers");
    return given ? given->template to<int64_t>() : fallback;
  };
  return QuantizedRange{end(args.quant_min, whole.low), end(args.quant_max, whole.high)}.within(
      dtype);
}

template <class Args>
void normalize_range(Check& call, const Args& args, DType dtype) {
  const QuantizedRange range = range_of(args, dtype);
  call.set(args.kQuantMin, range.low);
  call.set(args.kQuantMax, range.high);
}

/// Checks the blocks and their parameters, and adds the output.
template <class Args>
void output_for_blocks(Check& call, const Args& args) {
  const Blocks blocks(args.input, args.block_size);
  const int64_t count = checked_numel(blocks.counts);
  require(args.scale.numel() == count && (!args.zero_point || args.zero_point.numel() == count),
          "scale and zero_point must have one value for each of the ", count, " blocks");
  require_dtype("scale", args.scale.dtype(), kFloats);
  call.route_as(args.input.dtype());
  call.set_ints(args.kBlockSize, blocks.sizes);
  call.output_like(args.output_dtype, args.input);
}

constexpr Contract kQuantizeContract{
    .given =
        "block_size divides input's shape. scale, in any float dtype, and zero_point, in any "
        "dtype, have one value for each block, in row-major order and in any shape. quant_min and "
        "quant_max are integers that output_dtype holds. An element is round(input * (1 / scale)) "
        "+ zero_point, clamped to those two, where each step may be rounded to its operands' "
        "promoted dtype. Ties round to even, and a NaN gives 0."};

void check_quantize(Check& call) {
  const schema::torchao_quantize_affine args{call};
  require(static_cast<bool>(args.zero_point), "zero_point must not be None");
  normalize_range(call, args, args.output_dtype);
  output_for_blocks(call, args);
}

Term quantize(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::torchao_quantize_affine args{call};
  const Blocks blocks(args.input, args.block_size);
  const Term steps =
      in_steps_of(blocks.split(call, args.kInput), blocks.for_each(call, args.kScale));
  return range_of(args, args.output_dtype)
      .clamp(rounded(steps) + blocks.for_each(call, args.kZeroPoint))
      .reshape(args.input.sizes());
}

constexpr Contract kDequantizeContract{
    .given =
        "block_size, scale and zero_point are as for torchao::quantize_affine, but zero_point may "
        "be None. An element is (input - zero_point) * scale, where the difference may be rounded "
        "to output_dtype. input_dtype, quant_min and quant_max are to be ignored."};

void check_dequantize(Check& call) {
  const schema::torchao_dequantize_affine args{call};
  require(args.input.dtype() == args.input_dtype, "input_dtype is ", args.input_dtype,
          ", but the input is ", args.input.dtype());
  require_dtype("output_dtype", args.output_dtype, kUnquantized);
  output_for_blocks(call, args);
}

Term dequantize(const Operands& operands) {
  const Parts& call = operands.call();
  const schema::torchao_dequantize_affine args{call};
  const Blocks blocks(args.input, args.block_size);
  Term values = blocks.split(call, args.kInput).to(args.output_dtype);
  if (args.zero_point)
    values = values - blocks.for_each(call, args.kZeroPoint).to(args.output_dtype);
  return (values * blocks.for_each(call, args.kScale)).reshape(args.input.sizes());
}

constexpr Contract kChooseContract{
    .given =
        "block_size divides input's shape, and no block is empty. quant_min, quant_max and eps are "
        "given. The outputs are a scale and a zero point for each block, in row-major order. With "
        "low and high for a block's extremes, widened to include 0, the scale is (high - low) / "
        "(quant_max - quant_min) for 'ASYMMETRIC', 2 * max(high, -low) / (quant_max - quant_min) "
        "for 'SYMMETRIC', and max(low / quant_min, high / quant_max) for "
        "'SYMMETRIC_NO_CLIPPING_ERR'; it is at least eps. The zero point is quant_min - round(low "
        "/ scale), clamped to the range, for the first, and (quant_min + quant_max + 1) / 2, "
        "truncated, for the others. Each step may be rounded to input's dtype. A NaN makes the "
        "scale NaN."};

using ChooseArgs = schema::torchao_choose_qparams_affine;

bool is_asymmetric(const ChooseArgs& args) { return args.mapping_type == "ASYMMETRIC"; }

double eps_of(const ChooseArgs& args) {
  const double smallest_normal = args.input.dtype() == DType::Float16 ? 0x1p-14 : 0x1p-126;
  return args.eps.value_or(smallest_normal);
}

DType zero_point_dtype_of(const ChooseArgs& args) {
  return args.zero_point_dtype.value_or(is_asymmetric(args) ? DType::Int32 : args.input.dtype());
}

void check_choose(Check& call) {
  const ChooseArgs args{call};
  const Blocks blocks(args.input, args.block_size);
  require(is_asymmetric(args) || args.mapping_type == "SYMMETRIC" ||
              args.mapping_type == "SYMMETRIC_NO_CLIPPING_ERR",
          "mapping_type must be ASYMMETRIC, SYMMETRIC or SYMMETRIC_NO_CLIPPING_ERR, not '",
          args.mapping_type, "'");
  require(!IntList(blocks.sizes).contains(0), "the blocks are empty: the input has shape ",
          args.input.sizes());
  // torchao would give one scale for the whole tensor here, which quantize_affine then refuses.
  require(!blocks.inner_dims.empty() || args.input.numel() == 1,
          "a block must have more than one element");
  const DType dtype = call.route_as(args.input.dtype());
  const DType scale_dtype = args.scale_dtype.value_or(dtype);
  require_dtype("scale_dtype", scale_dtype, kFloats);
  require_dtype("zero_point_dtype", zero_point_dtype_of(args), kNumbers);
  normalize_range(call, args, args.target_dtype);
  call.set(args.kEps, eps_of(args));
  call.set_ints(args.kBlockSize, blocks.sizes);
  Dims shape = blocks.inner_dims.empty() ? Dims() : blocks.outer_shape;
  if (args.keepdim) shape = blocks.counts;
  call.output(scale_dtype, shape);
  call.output(zero_point_dtype_of(args), shape);
}

Term width_of_step(const ChooseArgs& args, QuantizedRange range, const Term& low,
                   const Term& high) {
  if (is_asymmetric(args)) return (high - low) / range.steps();
  if (args.mapping_type == "SYMMETRIC") return high.maximum(-low) / (range.steps() / 2);
  const Term below = low / static_cast<double>(range.low);
  const Term above = high / static_cast<double>(range.high);
  return below.gt(above).select(below, above);
}

void choose(Parts& call) {
  const ChooseArgs args{call};
  const Blocks blocks(args.input, args.block_size);
  const QuantizedRange range = range_of(args, args.target_dtype);
  const auto [low, high] =
      extremes_with_zero(blocks.split(call, args.kInput), blocks.inner_dims, false);
  const Term scale = width_of_step(args, range, low, high).apply<"aten::clamp">(eps_of(args));
  const Term zero_point = is_asymmetric(args)
                              ? range.clamp(-rounded(low / scale) + range.low)
                              : scale.apply<"aten::full_like">((range.low + range.high + 1) / 2);
  const auto add = [&](const Term& result, DType dtype) {
    const IntList shape = args.keepdim ? IntList(blocks.counts) : result->sizes();
    call.result(result.to(dtype).reshape(shape));
  };
  add(scale, args.scale_dtype.value_or(args.input.dtype()));
  add(zero_point, zero_point_dtype_of(args));
}

}  // namespace

void define_quantization_affine(OpTable& ops) {
  ops.composite(
         "torchao::quantize_affine(Tensor input, SymInt[] block_size, Tensor scale, "
         "Tensor? zero_point, ScalarType output_dtype, Scalar? quant_min=None, "
         "Scalar? quant_max=None) -> Tensor",
         {"aten::round"}, computed_by<quantize>)
      .checked_by(check_quantize, kUnquantized)
      .contract(kQuantizeContract)
      .unnamed_out();
  ops.composite(
         "torchao::dequantize_affine(Tensor input, SymInt[] block_size, Tensor scale, "
         "Tensor? zero_point, ScalarType input_dtype, Scalar? quant_min=None, "
         "Scalar? quant_max=None, ScalarType output_dtype=float) -> Tensor",
         {"aten::mul.Tensor"}, computed_by<dequantize>)
      .checked_by(check_dequantize, kQuantized)
      .contract(kDequantizeContract)
      .float_parts()
      .unnamed_out();
  ops.composite(
         "torchao::choose_qparams_affine(Tensor? input, str mapping_type, SymInt[] block_size, "
         "ScalarType target_dtype, Scalar? quant_min=None, Scalar? quant_max=None, "
         "float? eps=None, ScalarType? scale_dtype=None, ScalarType? zero_point_dtype=None, "
         "bool keepdim=False) -> (Tensor, Tensor)",
         {"aten::amax"}, choose)
      .checked_by(check_choose, kUnquantized)
      .contract(kChooseContract)
      .unnamed_out();
}

}  // namespace opmux
