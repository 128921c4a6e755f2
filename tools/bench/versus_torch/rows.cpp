// The benchmark set. Outputs are allocated beforehand, except where PyTorch's out form only adds a
// copy to its allocating one: there PyTorch is timed on the faster, allocating form.
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/_native_batch_norm_legit_no_training.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/add.h>
#include <ATen/ops/amax.h>
#include <ATen/ops/argmax.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/clamp.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/cumsum.h>
#include <ATen/ops/div.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/erf.h>
#include <ATen/ops/exp.h>
#include <ATen/ops/frexp.h>
#include <ATen/ops/gather.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gt.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/log.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/native_group_norm.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/sigmoid.h>
#include <ATen/ops/sin.h>
#include <ATen/ops/sort.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/tanh.h>
#include <ATen/ops/topk.h>
#include <ATen/ops/unbind_copy.h>
#include <ATen/ops/upsample_bilinear2d.h>
#include <ATen/ops/var.h>
#include <ATen/ops/where.h>

#include <opmux/ops.hpp>
#include <opmux/sdk/text.hpp>

#include "harness.hpp"

namespace opmux::bench {
namespace {

using sdk::text;
using std::int64_t;

constexpr std::nullopt_t kNone = std::nullopt;

void common_elementwise(Harness& h, const std::string& size, const Shared& a, const Shared& b,
                        Shared& out) {
  const Runtime& rt = h.runtime();
  ROW("add " + size, {out}, ops::add_out(rt, out.ours, a.ours, b.ours),
      at::add_out(out.theirs, a.theirs, b.theirs));
  ROW("exp " + size, {out}, ops::exp_out(rt, out.ours, a.ours), at::exp_out(out.theirs, a.theirs));
  ROW("rsub " + size, {out}, ops::rsub_out(rt, out.ours, a.ours, 1.5),
      at::rsub_out(out.theirs, a.theirs, 1.5));
  ROW("clamp " + size, {out}, ops::clamp_out(rt, out.ours, a.ours, -0.5, 0.5),
      at::clamp_out(out.theirs, a.theirs, -0.5, 0.5));
}

void sum(Harness& h, const std::string& name, const Shared& x, int64_t dim) {
  Shared out(x.theirs.sum(dim));
  ROW(name, {out}, ops::sum_out(h.runtime(), out.ours, x.ours, IntList{dim}),
      at::sum_out(out.theirs, x.theirs, {dim}));
}

void unbind(Harness& h, const std::string& name, const Shared& x, int64_t dim) {
  const std::vector<at::Tensor> theirs = at::unbind_copy(x.theirs, dim);
  const Outs outs(theirs.begin(), theirs.end());
  const Tensors ours = ours_of(outs);
  ROW(name, outs, ops::unbind_copy_out(h.runtime(), ours, x.ours, dim),
      at::unbind_copy_out(theirs, x.theirs, dim));
}

void overhead(Harness& h) {
  h.begin_group("Overhead", false);
  const Shared a = random({h.size(4)});
  Shared out = random({h.size(4)});
  common_elementwise(h, "4", a, random({h.size(4)}), out);
  sum(h, "sum 4", a, 0);
  unbind(h, "unbind_copy 4", a, 0);
}

void elementwise(Harness& h, int64_t rows, const std::string& size) {
  h.begin_group("Elementwise", true);
  const Runtime& rt = h.runtime();
  const Ints shape{h.size(rows), h.size(1024)};
  const Shared a = random(shape);
  const Shared b = random(shape);
  const Shared positive(a.theirs.abs().add(0.01));
  const Shared line = random({shape[1]});
  Shared out = random(shape);
  Shared mask(b.theirs.gt(0));
  common_elementwise(h, size, a, b, out);
  ROW("add a row " + size, {out}, ops::add_out(rt, out.ours, a.ours, line.ours),
      at::add_out(out.theirs, a.theirs, line.theirs));
  ROW("div " + size, {out}, ops::div_out(rt, out.ours, a.ours, b.ours),
      at::div_out(out.theirs, a.theirs, b.theirs));
  ROW("where " + size, {out}, ops::where_out(rt, out.ours, mask.ours, a.ours, b.ours),
      at::where_out(out.theirs, mask.theirs, a.theirs, b.theirs));
  ROW("gt " + size, {mask}, ops::gt_out(rt, mask.ours, a.ours, b.ours),
      at::gt_out(mask.theirs, a.theirs, b.theirs));
  ROW("log " + size, {out}, ops::log_out(rt, out.ours, positive.ours),
      at::log_out(out.theirs, positive.theirs));
  ROW("sin " + size, {out}, ops::sin_out(rt, out.ours, a.ours), at::sin_out(out.theirs, a.theirs));
  ROW("tanh " + size, {out}, ops::tanh_out(rt, out.ours, a.ours),
      at::tanh_out(out.theirs, a.theirs));
  ROW("sigmoid " + size, {out}, ops::sigmoid_out(rt, out.ours, a.ours),
      at::sigmoid_out(out.theirs, a.theirs));
  ROW("erf " + size, {out}, ops::erf_out(rt, out.ours, a.ours), at::erf_out(out.theirs, a.theirs));
  ROW("gelu " + size, {out}, ops::gelu_out(rt, out.ours, a.ours),
      at::gelu_out(out.theirs, a.theirs));
  ROW("pow " + size, {out}, ops::pow_out(rt, out.ours, positive.ours, b.ours),
      at::pow_out(out.theirs, positive.theirs, b.theirs));

  const Shared half_a = random(shape, at::kBFloat16);
  const Shared half_b = random(shape, at::kBFloat16);
  Shared half = random(shape, at::kBFloat16);
  ROW("add bfloat16 " + size, {half}, ops::add_out(rt, half.ours, half_a.ours, half_b.ours),
      at::add_out(half.theirs, half_a.theirs, half_b.theirs));
  // copy_ is how PyTorch casts into memory that is already there.
  ROW("cast to bfloat16 " + size, {half}, ops::_to_copy_out(rt, half.ours, a.ours, DType::BFloat16),
      half.theirs.copy_(a.theirs));

  const Shared int_a = random(shape, at::kInt);
  const Shared int_b = random(shape, at::kInt);
  Shared ints = random(shape, at::kInt);
  ROW("mul int32 " + size, {ints}, ops::mul_out(rt, ints.ours, int_a.ours, int_b.ours),
      at::mul_out(ints.theirs, int_a.theirs, int_b.theirs));
  const Outs both{out, ints};
  const Tensors pair = ours_of(both);
  ROW("frexp " + size, both, ops::frexp_out(rt, pair, a.ours),
      at::frexp_out(out.theirs, ints.theirs, a.theirs));
}

void along_a_dim(Harness& h) {
  h.begin_group("Along", true);
  const Runtime& rt = h.runtime();
  const int64_t width = h.size(1024);
  const Shared x = random({h.size(1024), width});
  Shared out(x.theirs.clone());
  Shared line(x.theirs.amax(1));
  Shared places(x.theirs.argmax(1));
  sum(h, "sum on dim 0", x, 0);
  sum(h, "sum on dim 1", x, 1);
  ROW("amax", {line}, ops::amax_out(rt, line.ours, x.ours, {1}),
      at::amax_out(line.theirs, x.theirs, {1}));
  ROW("argmax", {places}, ops::argmax_out(rt, places.ours, x.ours, 1),
      at::argmax_out(places.theirs, x.theirs, 1));
  ROW("var", {line}, ops::var_out(rt, line.ours, x.ours, IntList{1}, std::optional<Scalar>(1)),
      at::var_out(line.theirs, x.theirs, at::IntArrayRef{1}, true));
  ROW("cumsum", {out}, ops::cumsum_out(rt, out.ours, x.ours, 1),
      at::cumsum_out(out.theirs, x.theirs, 1));
  ROW("softmax", {out}, ops::_softmax_out(rt, out.ours, x.ours, 1, false),
      at::_softmax_out(out.theirs, x.theirs, 1, false));
  ROW("log_softmax", {out}, ops::_log_softmax_out(rt, out.ours, x.ours, 1, false),
      at::_log_softmax_out(out.theirs, x.theirs, 1, false));

  const Shared w = random({width});
  const Shared b = random({width});
  const auto norm = [&] {
    return at::native_layer_norm(x.theirs, {width}, w.theirs, b.theirs, 1e-5);
  };
  Outs outs = outs_of(norm());
  Tensors ours = ours_of(outs);
  ROW("layer_norm", outs,
      ops::native_layer_norm_out(rt, ours, x.ours, {width}, w.ours, b.ours, 1e-5), norm());
  ours = ours_of(outs = outs_of(at::topk(x.theirs, 10)));
  ROW("topk 10", outs, ops::topk_out(rt, ours, x.ours, 10),
      at::topk_out(outs[0].theirs, outs[1].theirs, x.theirs, 10));
  ours = ours_of(outs = outs_of(at::sort(x.theirs)));
  // PyTorch's sort is not stable, so the indices of equal values may differ.
  ROW("sort", {outs[0]}, ops::sort_out(rt, ours, x.ours),
      at::sort_out(outs[0].theirs, outs[1].theirs, x.theirs));
}

void copy(Harness& h, const std::string& name, const Shared& to, const Shared& from,
          const Harness::Call& baseline = {}) {
  h.row(
      name, {to}, [&] { ops::copy_(h.runtime(), to.ours, from.ours); },
      [&] { to.theirs.copy_(from.theirs); }, baseline);
}

void movement(Harness& h) {
  h.begin_group("Movement", true);
  const Runtime& rt = h.runtime();
  const Shared square = random({h.size(1024), h.size(1024)});
  Shared out(square.theirs.clone());
  copy(h, "transposed copy", out, Shared(square.theirs.t()));
  const Shared images = random({8, h.size(64), h.size(56), h.size(56)});
  copy(h, "NCHW to channels-last", Shared(images.theirs.contiguous(at::MemoryFormat::ChannelsLast)),
       images);

  cat(h, "cat", 256, 512);
  unbind(h, "unbind_copy", random({h.size(4096), h.size(64), h.size(4)}), 2);
  if (h.wants("embedding")) {
    const Shared table = random({30000, h.size(384)});
    const Shared tokens(at::randint(30000, {h.size(4096)}, at::kLong));
    const Shared rows(at::embedding(table.theirs, tokens.theirs));
    ROW("embedding", {rows}, ops::embedding_out(rt, rows.ours, table.ours, tokens.ours),
        at::embedding(table.theirs, tokens.theirs));
  }
  const Shared index(at::randint(h.size(1024), square.theirs.sizes(), at::kLong));
  ROW("gather", {out}, ops::gather_out(rt, out.ours, square.ours, 1, index.ours),
      at::gather_out(out.theirs, square.theirs, 1, index.theirs));
  const Shared image = random({1, 64, h.size(112), h.size(112)});
  const Ints pad{1, 1, 1, 1};
  const Shared padded(at::constant_pad_nd(image.theirs, pad));
  ROW("constant pad", {padded}, ops::constant_pad_nd_out(rt, padded.ours, image.ours, pad),
      at::constant_pad_nd(image.theirs, pad));
}

void images(Harness& h) {
  h.begin_group("Image", true);
  const Runtime& rt = h.runtime();
  const int64_t side = h.size(112);
  const Shared x = random({1, 64, side, side});
  Outs outs = outs_of(at::max_pool2d_with_indices(x.theirs, 3, 2, 1));
  Tensors ours = ours_of(outs);
  ROW("max pool", outs, ops::max_pool2d_with_indices_out(rt, ours, x.ours, {3}, {2}, {1}),
      at::max_pool2d_with_indices_out(outs[0].theirs, outs[1].theirs, x.theirs, 3, 2, 1));
  Shared pooled(at::avg_pool2d(x.theirs, 2));
  ROW("average pool", {pooled}, ops::avg_pool2d_out(rt, pooled.ours, x.ours, {2}),
      at::avg_pool2d_out(pooled.theirs, x.theirs, 2));

  const Shared w = random({64});
  const Shared b = random({64});
  const Shared mean = random({64});
  const Shared var(random({64}).theirs.abs().add(0.5));
  const auto batch_norm = [&] {
    return at::_native_batch_norm_legit_no_training(x.theirs, w.theirs, b.theirs, mean.theirs,
                                                    var.theirs, 0.1, 1e-5);
  };
  ours = ours_of(outs = outs_of(batch_norm()));
  ROW("batch norm", outs,
      ops::_native_batch_norm_legit_no_training_out(rt, ours, x.ours, w.ours, b.ours, mean.ours,
                                                    var.ours, 0.1, 1e-5),
      batch_norm());
  const auto group_norm = [&] {
    return at::native_group_norm(x.theirs, w.theirs, b.theirs, 1, 64, side * side, 8, 1e-5);
  };
  ours = ours_of(outs = outs_of(group_norm()));
  // The means are near 0, where only an absolute tolerance would make sense.
  ROW("group norm", {outs[0]},
      ops::native_group_norm_out(rt, ours, x.ours, w.ours, b.ours, 1, 64, side * side, 8, 1e-5),
      group_norm());
  const Ints doubled{2 * side, 2 * side};
  Shared large(at::upsample_bilinear2d(x.theirs, doubled, false));
  ROW("bilinear upsampling", {large},
      ops::upsample_bilinear2d_out(rt, large.ours, x.ours, IntList(doubled), false, kNone),
      at::upsample_bilinear2d_out(large.theirs, x.theirs, doubled, false));
}

void mm(Harness& h, int64_t listed, at::ScalarType dtype = at::kFloat) {
  const std::string name = text(
      "mm ", listed, "^3", dtype == at::kFloat ? "" : text(" ", parse_dtype(c10::toString(dtype))));
  if (!h.wants(name)) return;
  const Ints shape{h.size(listed), h.size(listed)};
  const Shared a = random(shape, dtype);
  const Shared b = random(shape, dtype);
  Shared out = random(shape, dtype);
  const Outs single{random(shape), random(shape), random(shape)};
  const Harness::Call in_float32 = [&] {
    ops::mm_out(h.runtime(), single[0].ours, single[1].ours, single[2].ours);
  };
  h.row(
      name, {out}, [&] { ops::mm_out(h.runtime(), out.ours, a.ours, b.ours); },
      [&] { at::mm_out(out.theirs, a.theirs, b.theirs); },
      dtype == at::kFloat ? nullptr : in_float32);
}

void linears(Harness& h, bool marked) {
  for (const int64_t rows : {128, 1}) {
    const std::string name = text("linear ", rows, "x768x3072");
    if (!h.wants(name)) continue;
    const Shared x = random({rows == 1 ? 1 : h.size(rows), h.size(768)});
    const Shared w = random({h.size(3072), h.size(768)});
    const Shared b = random({h.size(3072)});
    const Tensor weight = marked ? constant(w.ours) : w.ours;
    Shared out(at::linear(x.theirs, w.theirs, b.theirs));
    ROW(name, {out}, ops::linear_out(h.runtime(), out.ours, x.ours, weight, b.ours),
        at::linear_out(out.theirs, x.theirs, w.theirs, b.theirs));
  }
}

void matrices(Harness& h) {
  h.begin_group("Matrix", true);
  mm(h, 64);
  mm(h, 1024);
  linears(h, true);
  const Shared a = random({12, h.size(128), h.size(64)});
  const Shared b = random({12, h.size(64), h.size(128)});
  Shared out = random({12, h.size(128), h.size(128)});
  ROW("bmm", {out}, ops::bmm_out(h.runtime(), out.ours, a.ours, b.ours),
      at::bmm_out(out.theirs, a.theirs, b.theirs));
  if (!h.wants("attention")) return;
  const Ints shape{1, 12, h.size(512), h.size(64)};
  const Shared q = random(shape);
  const Shared k = random(shape);
  const Shared v = random(shape);
  const auto attend = [&] {
    return at::scaled_dot_product_attention(q.theirs, k.theirs, v.theirs);
  };
  const Shared attended(attend());
  ROW("attention", {attended},
      ops::scaled_dot_product_attention_out(h.runtime(), attended.ours, q.ours, k.ours, v.ours),
      attend());
}

void convolutions(Harness& h, bool marked) {
  const auto row = [&](const char* name, int64_t side, int64_t groups, at::IntArrayRef filter) {
    if (!h.wants(name)) return;
    const Shared x = random({1, filter[1] * groups, h.size(side), h.size(side)});
    const Shared w = random(filter);
    const Tensor weight = marked ? constant(w.ours) : w.ours;
    const int64_t pad = filter[2] / 2;
    const auto theirs = [&] {
      return at::convolution(x.theirs, w.theirs, {}, {1, 1}, {pad, pad}, {1, 1}, false, {0, 0},
                             groups);
    };
    const Shared out(theirs());
    ROW(name, {out},
        ops::convolution_out(h.runtime(), out.ours, x.ours, weight, kNone, {1}, {pad}, {1}, false,
                             {0}, groups),
        theirs());
  };
  row("conv 3x3 64x56x56", 56, 1, {64, 64, 3, 3});
  row("conv 3x3 512x7x7", 7, 1, {512, 512, 3, 3});
  row("conv 1x1 256x56x56", 56, 1, {64, 256, 1, 1});
  row("conv depthwise 96x56x56", 56, 96, {96, 1, 3, 3});
}

void bandwidth(Harness& h) {
  h.begin_group("Bandwidth", true);
  if (!h.wants("copy 32 Mi") && !h.wants("add 32 Mi") && !h.wants("sum 32 Mi")) return;
  const Runtime& rt = h.runtime();
  const int64_t count = h.size(32 << 20);
  const int64_t bytes = count * 4;
  // Positive, so that the two sides' sums can be compared.
  const Shared a(random({count}).theirs.abs_());
  const Shared b(a.theirs.flip(0));
  Shared out(a.theirs.clone());
  if (h.wants("copy 32 Mi")) copy(h, "copy 32 Mi", out, a, copying(2 * bytes, rt.threads()).run);
  if (h.wants("add 32 Mi")) {
    h.row(
        "add 32 Mi", {out}, [&] { ops::add_out(rt, out.ours, a.ours, b.ours); },
        [&] { at::add_out(out.theirs, a.theirs, b.theirs); }, copying(3 * bytes, rt.threads()).run);
  }
  Shared total(a.theirs.sum(0));
  h.row(
      "sum 32 Mi", {total}, [&] { ops::sum_out(rt, total.ours, a.ours, IntList{0}); },
      [&] { at::sum_out(total.theirs, a.theirs, {0}); }, reading(bytes, rt.threads()).run);
}

}  // namespace

void cat(Harness& h, const std::string& name, int64_t rows, int64_t columns) {
  Outs pieces;
  std::vector<at::Tensor> theirs;
  theirs.reserve(8);
  for (int i = 0; i < 8; ++i)
    theirs.push_back(pieces.emplace_back(random({h.size(rows), h.size(columns)})).theirs);
  const Tensors ours = ours_of(pieces);
  Shared joined(at::cat(theirs, 1));
  ROW(name, {joined}, ops::cat_out(h.runtime(), joined.ours, ours, 1),
      at::cat_out(joined.theirs, theirs, 1));
}

void time_all_rows(Harness& h) {
  overhead(h);
  elementwise(h, 16, "16 Ki");
  elementwise(h, 1024, "1 Mi");
  along_a_dim(h);
  movement(h);
  images(h);
  matrices(h);
  h.begin_group("Convolution", true);
  convolutions(h, true);
  bandwidth(h);
  h.begin_group("Unmarked", false);
  linears(h, false);
  convolutions(h, false);
  h.begin_group("16-bit", false);
  mm(h, 512, at::kBFloat16);
  mm(h, 512, at::kHalf);
  time_hard_rows(h);
}

}  // namespace opmux::bench
