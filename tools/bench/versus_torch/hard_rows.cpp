// Shapes that tuned kernels tend to miss: single long rows, short inner dims, odd sizes and FFTs.
// They are reported apart from the headline.
#include <ATen/ops/_adaptive_avg_pool2d.h>
#include <ATen/ops/_fft_c2c.h>
#include <ATen/ops/_fft_r2c.h>
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/add.h>
#include <ATen/ops/amax.h>
#include <ATen/ops/cumsum.h>
#include <ATen/ops/group_norm.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/topk.h>

#include <opmux/ops.hpp>
#include <opmux/sdk/text.hpp>

#include "harness.hpp"

namespace opmux::bench {
namespace {

using sdk::text;
using std::int64_t;

/// Such as "sum 2x3".
std::string named(const char* what, const Ints& listed) {
  std::string name = what;
  for (const int64_t& size : listed) name += text(&size == listed.data() ? " " : "x", size);
  return name;
}

/// One row, as long as a large vocabulary.
void long_rows(Harness& h) {
  const Runtime& rt = h.runtime();
  const int64_t length = h.size(128256);
  const Shared x = random({1, length});
  const Shared w = random({length});
  const Shared b = random({length});
  Shared out(x.theirs.clone());
  ROW("softmax of one row", {out}, ops::_softmax_out(rt, out.ours, x.ours, 1, false),
      at::_softmax_out(out.theirs, x.theirs, 1, false));
  ROW("log_softmax of one row", {out}, ops::_log_softmax_out(rt, out.ours, x.ours, 1, false),
      at::_log_softmax_out(out.theirs, x.theirs, 1, false));
  ROW("cumsum of one row", {out}, ops::cumsum_out(rt, out.ours, x.ours, 1),
      at::cumsum_out(out.theirs, x.theirs, 1));
  Outs best = outs_of(at::topk(x.theirs, 50));
  const Tensors ours = ours_of(best);
  ROW("topk 50 of one row", best, ops::topk_out(rt, ours, x.ours, 50),
      at::topk_out(best[0].theirs, best[1].theirs, x.theirs, 50));

  const auto layer_norm = [&] { return at::layer_norm(x.theirs, {length}, w.theirs, b.theirs); };
  out = Shared(layer_norm());
  ROW("layer_norm of one row", {out},
      ops::layer_norm_out(rt, out.ours, x.ours, {length}, w.ours, b.ours), layer_norm());
  const auto rms_norm = [&] { return at::rms_norm(x.theirs, {length}, w.theirs, 1e-6); };
  out = Shared(rms_norm());
  ROW("rms_norm of one row", {out}, ops::rms_norm_out(rt, out.ours, x.ours, {length}, w.ours, 1e-6),
      rms_norm());
  const Shared maps = random({1, h.size(2048), 7, 7});
  out = Shared(at::group_norm(maps.theirs, 1));
  ROW("group_norm of one row", {out}, ops::group_norm_out(rt, out.ours, maps.ours, 1),
      at::group_norm(maps.theirs, 1));
}

void short_dims(Harness& h) {
  const Runtime& rt = h.runtime();
  for (const Ints& listed : {Ints{32768, 4, 4}, Ints{16384, 16, 3}, Ints{4096, 8, 16}}) {
    const Shared x = random({h.size(listed[0]), listed[1], listed[2]});
    Shared out(x.theirs.sum(1));
    ROW(named("sum on dim 1 of", listed), {out}, ops::sum_out(rt, out.ours, x.ours, IntList{1}),
        at::sum_out(out.theirs, x.theirs, {1}));
    ROW(named("amax on dim 1 of", listed), {out}, ops::amax_out(rt, out.ours, x.ours, {1}),
        at::amax_out(out.theirs, x.theirs, {1}));
  }
  for (const Ints& listed : {Ints{1, 3, 224, 224}, Ints{64, 4, 14, 14}}) {
    // Positive, so that the two sides' sums can be compared.
    const Shared x(random({listed[0], listed[1], h.size(listed[2]), h.size(listed[3])})
                       .theirs.abs()
                       .contiguous(at::MemoryFormat::ChannelsLast));
    const Shared out(at::_adaptive_avg_pool2d(x.theirs, {1, 1}));
    ROW(named("NHWC global pool", listed), {out},
        ops::_adaptive_avg_pool2d_out(rt, out.ours, x.ours, {1, 1}),
        at::_adaptive_avg_pool2d(x.theirs, {1, 1}));
  }
}

void odd_sizes(Harness& h) {
  const Runtime& rt = h.runtime();
  cat(h, "cat of 8 of 261x521", 261, 521);
  const Shared matrix = random({h.size(1024), h.size(1024)});
  const Shared column = random({h.size(1024), 1});
  Shared out(matrix.theirs.clone());
  ROW("mul by a column", {out}, ops::mul_out(rt, out.ours, matrix.ours, column.ours),
      at::mul_out(out.theirs, matrix.theirs, column.theirs));
  const Shared maps = random({8, h.size(2048), 7, 7});
  const Shared biases = random({h.size(2048), 1, 1});
  out = Shared(maps.theirs.clone());
  ROW("add a bias to 7x7 maps", {out}, ops::add_out(rt, out.ours, maps.ours, biases.ours),
      at::add_out(out.theirs, maps.theirs, biases.theirs));
}

/// An FFT's speed depends on its length's factors, so `--neighbours` leaves these as they are.
void fft(Harness& h, const Ints& shape, at::ScalarType dtype, const Ints& dims) {
  const bool is_real = dtype == at::kFloat;
  const std::string name =
      named(is_real ? "fft r2c" : "fft c2c", shape) + (dims.size() > 1 ? " in 2-D" : "");
  if (!h.wants(name)) return;
  const Shared x(at::randn(shape, dtype));
  const auto theirs = [&] {
    return is_real ? at::_fft_r2c(x.theirs, dims, 0, true) : at::_fft_c2c(x.theirs, dims, 0, true);
  };
  const Shared out(theirs());
  ROW(name, {out},
      is_real ? ops::_fft_r2c_out(h.runtime(), out.ours, x.ours, dims, 0, true)
              : ops::_fft_c2c_out(h.runtime(), out.ours, x.ours, dims, 0, true),
      theirs());
}

}  // namespace

void time_hard_rows(Harness& h) {
  h.begin_group("Hard", false);
  long_rows(h);
  short_dims(h);
  odd_sizes(h);
  fft(h, {3000, 400}, at::kFloat, {1});
  fft(h, {256, 1024}, at::kComplexFloat, {1});
  fft(h, {1 << 20}, at::kComplexFloat, {0});
  fft(h, {64, 4099}, at::kComplexFloat, {1});  // a prime length
  fft(h, {512, 512}, at::kComplexFloat, {0, 1});
}

}  // namespace opmux::bench
