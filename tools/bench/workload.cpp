#include "workload.hpp"

#include <algorithm>
#include <cmath>
#include <opmux/sdk/dims.hpp>

#include "conformance/cases/resizing.hpp"
#include "conformance/cases/samples.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::bench {
namespace {

using namespace conformance;
using sdk::product;

bool is_one_of(const OpInfo& op, std::initializer_list<std::string_view> names) {
  return !op.own &&
         std::ranges::count(names, std::string_view(op.name).substr(op.name.find("::") + 2)) > 0;
}
bool is_product(const OpInfo& op) {
  return is_one_of(op, {"mm", "addmm", "bmm", "matmul", "linear"});
}
bool is_convolution(const OpInfo& op) { return is_one_of(op, {"convolution", "conv2d"}); }
bool is_attention(const OpInfo& op) { return is_one_of(op, {"scaled_dot_product_attention"}); }

bool takes_images(const OpInfo& op) {
  const auto mentions = [&](std::string_view word) {
    return op.name.find(word) != std::string::npos;
  };
  return is_convolution(op) || mentions("2d") || mentions("batch_norm") || mentions("group_norm");
}

void add_product(const OpInfo& op, Ints shape, Samples& s) {
  if (shape.size() == 2) shape.push_back(shape[1]);
  if (shape.size() < 3 || shape.size() > 4) return;
  const int64_t batch = shape.size() == 4 ? shape[0] : 1;
  const auto [m, k, n] = std::array{shape.rbegin()[2], shape.rbegin()[1], shape.rbegin()[0]};
  if (is_one_of(op, {"bmm"}) || (shape.size() == 4 && is_one_of(op, {"matmul"}))) {
    s.add({s.tensor({batch, m, k}), s.tensor({batch, k, n})});
  } else if (shape.size() == 3 && is_one_of(op, {"addmm"})) {
    s.add({s.tensor({n}), s.tensor({m, k}), s.tensor({k, n})});
  } else if (shape.size() == 3) {
    is_one_of(op, {"linear"}) ? s.add({s.tensor({m, k}), s.tensor({n, k}), s.tensor({n})})
                              : s.add({s.tensor({m, k}), s.tensor({k, n})});
  }
}

/// 3 by 3 windows, as in most networks.
void add_image_call(const OpInfo& op, const Ints& shape, Samples& s) {
  const int64_t channels = shape[1];
  const auto each_channel = [&] { return s.tensor({channels}, {0.5, 2}); };
  if (is_convolution(op)) {
    Case& call = s.add({s.tensor(shape), s.tensor({channels, channels, 3, 3}), each_channel(),
                        Ints{1, 1}, Ints{1, 1}, Ints{1, 1}});
    if (is_one_of(op, {"convolution"})) call.args.insert(call.args.end(), {false, Ints{0, 0}, 1});
  }
  if (is_one_of(op, {"max_pool2d", "max_pool2d_with_indices", "avg_pool2d"}))
    s.add({s.tensor(shape), Ints{3, 3}, Ints{2, 2}, Ints{1, 1}});
  if (is_one_of(op, {"upsample_nearest2d.vec"})) s.add({s.tensor(shape), kNone, Floats{2, 2}});
  if (is_one_of(op, {"upsample_bilinear2d.vec"}))
    s.add({s.tensor(shape), kNone, false, Floats{2, 2}});
  if (is_one_of(op, {"_native_batch_norm_legit_no_training"}))
    s.add({s.tensor(shape), each_channel(), each_channel(), each_channel(), each_channel(), 0.1,
           1e-5});
  if (is_one_of(op, {"native_group_norm"}))
    s.add({s.tensor(shape), each_channel(), each_channel(), shape[0], channels, shape[2] * shape[3],
           channels % 8 == 0 ? 8 : 1, 1e-5});
}

/// For the ops that work along the last dim, and those that need only a shape.
void add_row_call(const OpInfo& op, const Ints& shape, Samples& s) {
  const int64_t width = shape.back();
  if (is_one_of(op, {"sum.dim_IntList", "mean.dim", "amax", "amin", "any.dims", "var.correction",
                     "var.dim", "var_mean.correction"}))
    s.add({s.tensor(shape), Ints{-1}});
  if (is_one_of(op, {"cumsum", "max.dim", "min.dim", "argmax", "argmin", "sort", "softmax.int",
                     "log_softmax.int"}))
    s.add({s.tensor(shape), -1});
  if (is_one_of(op, {"_softmax", "_log_softmax"})) s.add({s.tensor(shape), -1, false});
  if (is_one_of(op, {"topk"})) s.add({s.tensor(shape), std::min<int64_t>(10, width)});
  if (is_one_of(op, {"native_layer_norm", "layer_norm"}))
    s.add({s.tensor(shape), Ints{width}, s.tensor({width}), s.tensor({width}), 1e-5});
  if (is_one_of(op, {"gather"})) s.add({s.tensor(shape), -1, s.indices(shape, 0, width)});
  if (is_one_of(op, {"index_select"}))
    s.add({s.tensor(shape), 0, s.indices({shape[0]}, 0, shape[0])});
  if (is_one_of(op, {"embedding"})) s.add({s.tensor(shape), s.indices({shape[0]}, 0, shape[0])});
  if (is_one_of(op, {"cat", "stack"})) s.add({Tensors{s.tensor(shape), s.tensor(shape)}, -1});
  if (is_one_of(op, {"constant_pad_nd"})) s.add({s.tensor(shape), Ints{1, 1}});
  if (is_one_of(op, {"flip"})) s.add({s.tensor(shape), Ints{-1}});
  if (is_one_of(op, {"full"})) s.add({shape, 1}, {{"dtype", s.dtype()}});
  if (is_one_of(op, {"detach_copy", "clone", "unbind_copy.int", "sum", "mean", "max", "min", "all",
                     "any"}))
    s.add({s.tensor(shape)});
  if (is_attention(op)) s.add({s.tensor(shape), s.tensor(shape), s.tensor(shape)});
}

bool is_valid(const Runtime& reference, const OpInfo& op, const Case& call) {
  try {
    evaluate(reference, op, call);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// One of the suite's own calls, with its first tensor's last dims resized to `shape`.
std::optional<Case> resized_sample(const Runtime& reference, const OpInfo& op,
                                   const OpTestInfo& test_info, Samples& s, const Ints& shape) {
  const auto refill = [&](size_t, const Tensor& like, const Ints& sizes) {
    return s.tensor_like(like, sizes);
  };
  if (test_info.needs_distinct_indices) return std::nullopt;
  for (Case call : sample_cases(op, test_info, s.dtype(), 0)) {
    const auto tensors = tensors_of(op, call);
    if (call.has_specials || !call.takes_specials || tensors.empty() ||
        tensors[0].second.rank() != std::ssize(shape))
      continue;
    const auto first = [&] { return tensors_of(op, call)[0].second; };
    const bool is_plain =
        std::ranges::all_of(tensors, [](const auto& entry) { return entry.second.numel() > 0; });
    for (int64_t dim = 0; is_plain && dim < std::ssize(shape); ++dim) {
      const int64_t from = first().sizes()[dim];
      if (from > 1 && largest_after(op, call, from, IntList(shape)[dim]) <= 4 * product(shape))
        call = resized(op, call, from, IntList(shape)[dim], refill);
    }
    if (first().sizes() == IntList(shape) && is_valid(reference, op, call)) return call;
  }
  return std::nullopt;
}

double bytes_of(const Tensor& tensor) {
  return tensor.defined() ? static_cast<double>(tensor.numel() * item_size(tensor.dtype())) : 0;
}

/// The ceilings are plain loops in float32, timed on a machine that may be busy.
double leeway_of(const OpInfo& op, const Case& call) {
  constexpr double kUsual = 4;
  // Matrix units multiply narrow numbers this much faster than vector units do float32.
  constexpr double kMatrixUnits = 32;
  double leeway = kUsual;
  for (const auto& [arg_index, tensor] : tensors_of(op, call)) {
    // Indices and masks let a kernel skip any share of its inputs.
    if (is_index(op, arg_index) || op.arguments[arg_index].name.find("mask") != std::string::npos)
      return HUGE_VAL;
    if (!op.elementwise && item_size(tensor.dtype()) < 4) leeway = kUsual * kMatrixUnits;
  }
  return leeway;
}

}  // namespace

std::optional<Case> typical_call(const Runtime& reference, const OpInfo& op, DType dtype,
                                 const Ints& shape) {
  const OpTestInfo& test_info = test_info_of(op);
  Samples samples(op, test_info, dtype, 0);
  if (op.own) return resized_sample(reference, op, test_info, samples, shape);
  if (op.elementwise)
    return samples.call_on(samples.operands({shape}), test_info.keywords_of(dtype));
  if (is_product(op)) add_product(op, shape, samples);
  if (shape.size() == 4) add_image_call(op, shape, samples);
  if (!shape.empty()) add_row_call(op, shape, samples);
  if (!samples.cases().empty()) return samples.cases().front();
  return is_product(op) ? std::nullopt : resized_sample(reference, op, test_info, samples, shape);
}

Ints typical_shape(const OpInfo& op, int64_t elements) {
  const auto side = [&](double divisor) {
    return std::max<int64_t>(std::llround(std::sqrt(static_cast<double>(elements) / divisor)), 2);
  };
  if (op.own) {
    const std::deque<Case> cases = sample_cases(op, test_info_of(op), DType::Float32, 0);
    const auto tensors = cases.empty() ? tensors_of(op, {}) : tensors_of(op, cases.front());
    if (!tensors.empty())
      return {tensors[0].second.sizes().begin(), tensors[0].second.sizes().end()};
  }
  // These do much more work for each element, and the reference must check them in good time.
  if (is_product(op)) return {side(4), side(4), side(4)};
  if (is_attention(op)) return {1, 4, side(4), 32};
  if (is_convolution(op)) return {1, 32, side(128), side(128)};
  if (takes_images(op)) return {1, 16, side(16), side(16)};
  const int64_t longest = test_info_of(op).longest_dim;
  return {std::min(side(1), longest), std::min(side(1), longest)};
}

Work work_of(const OpInfo& op, const Case& call, const Tensors& results) {
  Work work;
  for (const auto& [arg_index, tensor] : tensors_of(op, call)) work.bytes_read += bytes_of(tensor);
  for (const Tensor& result : results) work.bytes_written += bytes_of(result);
  work.leeway = leeway_of(op, call);
  const auto per_result = [&](int64_t terms) {
    return 2 * static_cast<double>(results[0].numel()) * static_cast<double>(terms);
  };
  const auto sizes_of = [&](std::string_view name) {
    return find_argument(op, call, name)->tensor().sizes();
  };
  if (is_one_of(op, {"mm", "bmm", "matmul", "_int_mm", "_scaled_mm"}))
    work.flops = per_result(sizes_of("self").back());
  if (is_one_of(op, {"addmm"})) work.flops = per_result(sizes_of("mat1").back());
  if (is_one_of(op, {"linear", "fused_linear", "linear_elementwise", "quantized_linear"}))
    work.flops = per_result(sizes_of("input").back());
  if (is_convolution(op) ||
      is_one_of(op, {"fused_convolution", "convolution_elementwise", "quantized_convolution"})) {
    // A transposed convolution spreads each input over a window, rather than gathering each result.
    const Value* transposed = find_argument(op, call, "transposed");
    const bool spreads = transposed != nullptr && transposed->get_if<Scalar>()->to<bool>();
    work.flops = 2 *
                 static_cast<double>(spreads ? product(sizes_of("input")) : results[0].numel()) *
                 static_cast<double>(product(sizes_of("weight").drop(1)));
  }
  if (is_one_of(op, {"depthwise_block"})) {
    work.flops = per_result(product(sizes_of("weight").drop(1)));
    const Value* expansion = find_argument(op, call, "expand_weight");
    if (expansion != nullptr && !expansion->is_none())
      work.flops += 2 * static_cast<double>(product(sizes_of("input")) * sizes_of("weight")[0]);
  }
  if (is_attention(op) || is_one_of(op, {"softmax_attention"}))
    work.flops = 2 * per_result(sizes_of("key").last(2)[0]);
  // These read only the elements that they pick.
  if (is_one_of(op, {"embedding", "quantized_embedding", "index_select", "gather", "index.Tensor"}))
    work.bytes_read -= std::max(bytes_of(tensors_of(op, call)[0].second) - work.bytes_written, 0.0);
  return work;
}

}  // namespace opmux::bench
