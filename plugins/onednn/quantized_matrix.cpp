// Matrix products of 8-bit integers.
#include <algorithm>
#include <memory>
#include <opmux/sdk/sub_view.hpp>
#include <vector>

#include "fork_gate.hpp"
#include "multiplier.hpp"
#include "quantized.hpp"

namespace opmux::onednn {
namespace {

/// The sum of each row of an int8 matrix.
std::vector<std::int32_t> row_sums(TensorView matrix) {
  std::vector<std::int32_t> sums(static_cast<std::size_t>(matrix.size(0)));
  const std::int8_t* row = matrix.data<std::int8_t>();
  const int64_t length = matrix.size(1);
  const int64_t stride = matrix.stride(1);
  for (std::int32_t& sum : sums) {
    std::int32_t total = 0;
    for (int64_t i = 0; i < length; ++i) total += row[i * stride];
    sum = total;
    row += matrix.stride(0);
  }
  return sums;
}

/// Some of oneDNN's kernels pass an int32 result through float32. So the product is cut into pieces
/// whose sums float32 holds exactly, and those are added up here.
bool multiply_bytes(Multiplier& multiplier, const Call& call, TensorView a, TensorView b,
                    int64_t b_position, std::int32_t* sums) {
  constexpr int64_t kExactDepth = 512;
  const int64_t depth = a.size(1);
  const int64_t count = a.size(0) * b.size(1);
  const Dims sizes{a.size(0), b.size(1)};
  const Dims strides{b.size(1), 1};
  // oneDNN packs weights for an int8 input only from dense ones. That copy is made once.
  const bool is_constant = call.tensor(b_position).is_constant();
  auto* const terms = depth > kExactDepth ? call.scratch<std::int32_t>(count) : nullptr;
  for (int64_t first = 0; first < depth; first += kExactDepth) {
    const int64_t length = std::min(kExactDepth, depth - first);
    SubView columns(a, {a.size(0), length}, a.strides());
    SubView rows(b, {length, b.size(1)}, b.strides());
    const TensorView a_piece = columns.at(first * a.stride(1));
    const TensorView b_piece = rows.at(first * b.stride(0));
    const opmux_tensor product = integer_sums(call, first == 0 ? sums : terms, sizes, strides);
    StagedTensor left(call, a_piece, a.dtype(), has_unit_stride_along(a_piece, -1));
    StagedTensor right(call, b_piece, b.dtype(), !is_constant && has_blas_layout(b_piece));
    StagedTensor output(call, &product, DType::Int32, true);
    if (!multiplier.multiply(call, left, right, {b_position, first}, {}, output)) return false;
    call.parallel_for(first == 0 ? 0 : count, 4 * kWorkPerThread, [&](int64_t begin, int64_t end) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) sums[i] += terms[i];
    });
  }
  return true;
}

Status int_mm(Multiplier& multiplier, const Call& call) {
  const ForkGate no_fork;
  const schema::_int_mm args{call};
  if (const char* reason = why_sums_are_inexact(args.self.size(1))) return call.unsupported(reason);
  StagedTensor output(call, call.output(), DType::Int32, call.output().is_contiguous());
  auto* const sums = static_cast<std::int32_t*>(output.allocate());
  if (!multiply_bytes(multiplier, call, args.self, args.mat2, args.kMat2, sums))
    return call.unsupported(kNoProductKernel);
  output.write_back();
  return Status::Ok;
}

Status quantized_linear(Multiplier& multiplier, const Call& call) {
  const ForkGate no_fork;
  const schema::opmux_quantized_linear args{call};
  const QuantizedLayer layer(args);
  if (const char* reason = layer.why_unsupported(call)) return call.unsupported(reason);
  const int64_t columns = args.weight.size(0);
  const int64_t depth = args.weight.size(1);
  const int64_t rows = args.input.numel() / depth;
  StagedTensor input(call, args.input, call.dtype(), args.input.is_contiguous());
  input.read();
  SubView a(input.view(), {rows, depth}, {depth, 1});
  SubView b(args.weight, {depth, columns}, {args.weight.stride(1), args.weight.stride(0)});
  auto* const sums = call.scratch<std::int32_t>(rows * columns);
  if (!multiply_bytes(multiplier, call, a.at(0), b.at(0), args.kWeight, sums))
    return call.unsupported(kNoProductKernel);
  // The key is empty, so it differs from that of any packed copy.
  const auto weight_sums = args.input_zero_point ? prepared(call, args.kWeight, {},
                                                            [&] { return row_sums(args.weight); })
                                                 : nullptr;
  layer.finish(call, sums, call.output().rank() - 1, weight_sums ? weight_sums->data() : nullptr);
  return Status::Ok;
}

}  // namespace

void register_quantized_matrix(Registry& registry) {
  if (!has_vnni()) return;
  const auto multiplier = std::make_shared<Multiplier>();
  registry.add("aten::_int_mm", kBytes, kTakesStrides,
               [multiplier](const Call& call) { return int_mm(*multiplier, call); });
  registry.add("opmux::quantized_linear", kBytes, kTakesStrides,
               [multiplier](const Call& call) { return quantized_linear(*multiplier, call); });
}

}  // namespace opmux::onednn
