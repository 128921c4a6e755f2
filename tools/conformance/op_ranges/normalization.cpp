// Layer, RMS, group and batch norm.
#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

/// An eps shows only beside a variance that is about as small.
double spread(Choices& c) {
  if (c.long_rows()) return 1;
  return c.pick_real("spread", {1, 1, 0x1p-10, c.dtype() == DType::Float16 ? 0x1p-7 : 0x1p-20});
}

/// Sets the input, which is `rows` in another shape, and the parameters. A backward op also gets
/// its statistics, which need not be the input's.
void normalize(Choices& c, const Tensor& rows, IntList sizes, IntList parameters,
               IntList statistics) {
  const Tensor input = Tensor::empty(sizes, c.dtype());
  input.as_strided(rows.sizes(), rows.strides(), 0).copy_from(rows);
  const Tensor weight = c.optional("weight", parameters);
  const Tensor bias = c.optional("bias", parameters);
  c.set({{"input", input}, {"weight", weight}, {"bias", bias}});
  if (!c.takes("grad_out")) return;
  Ints wanted{c.pick("input's gradient", {1, 0})};
  for (const Tensor& parameter : {weight, c.takes("bias") ? bias : weight})
    wanted.push_back(parameter.defined() ? c.pick("parameter's gradient", {1, 0}) : 0);
  c.set({{"grad_out", c.tensor(sizes)},
         {"mean", c.tensor(statistics)},
         {"rstd", c.tensor(statistics, {0.25, 3})},
         {"output_mask", wanted}});
}

void layer_norm(Choices& c) {
  Ints front;
  Ints normalized;
  if (const std::optional<LongRows>& rows = c.long_rows()) {
    Choices::require(!rows->along_first_dim);
    front = {rows->count};
    normalized = {rows->length};
  } else {
    const int64_t length = c.about("length", {8, 3, 16, 1, 2, 33, 64, 100, 256, 770, 2050});
    const int64_t dims = c.takes("normalized_shape") ? c.pick("dims", {1, 1, 2, 3, 6}) : 1;
    normalized = dims == 1 ? Ints{length} : c.sizes(dims, length);
    const int64_t count = length > 200 ? 4 : c.size("rows", {6, 40});
    front = c.sizes(c.pick("batch dims", {1, 2, 0, 3, 7}), count);
  }
  const Tensor rows = c.rows({sdk::product(front), sdk::product(normalized)}, {1}, spread(c));
  normalize(c, rows, joined(front, normalized), normalized,
            joined(front, Ints(normalized.size(), 1)));
  c.set({{"normalized_shape", normalized}});
}

void group_norm(Choices& c) {
  int64_t groups = 0;
  Ints sizes;
  if (const std::optional<LongRows>& rows = c.long_rows()) {
    Choices::require(!rows->along_first_dim);
    groups = rows->count;
    sizes = {1, 3 * groups, rows->length / 3};
  } else {
    groups = c.size("groups", {2, 1, 3, 8, 32, 67});
    sizes = {c.size("batch", {1, 2, 5}), groups * c.size("channels in a group", {2, 1, 3, 10, 40})};
    const int64_t dims = c.pick("spatial dims", {2, 1, 0, 3, 5});
    sizes = joined(sizes, c.sizes(dims, c.size("pixels", {9, 1, 40, 300})));
  }
  const int64_t count = sizes[0] * groups;
  normalize(c, c.rows({count, sdk::product(sizes) / count}, {1}, spread(c)), sizes, {sizes[1]},
            {sizes[0], groups});
  c.set({{"N", sizes[0]},
         {"C", sizes[1]},
         {"HxW", sdk::product(IntList(sizes).drop(2))},
         {"group", groups},
         {"num_groups", groups}});
}

void batch_norm(Choices& c) {
  Ints sizes;
  if (const std::optional<LongRows>& rows = c.long_rows()) {
    sizes = rows->along_first_dim ? Ints{rows->length, rows->count}
                                  : Ints{3, rows->count, rows->length / 3};
  } else {
    sizes = {c.size("batch", {2, 1, 5, 40}), c.size("channels", {3, 1, 8, 17, 64, 130})};
    const int64_t dims = c.pick("spatial dims", {2, 1, 0, 3, 5});
    sizes = joined(sizes, c.sizes(dims, c.size("pixels", {9, 1, 40, 300})));
  }
  const double scale = spread(c);
  const Ints channels{sizes[1]};
  const Ints reduced = joined({0}, counting(2, std::ssize(sizes)));
  normalize(c, c.rows(sizes, reduced, scale), sizes, channels, channels);
  const bool trains =
      c.takes("training") && (c.long_rows() || !c.takes("running_mean") || c.flag("training"));
  c.set({{"training", trains}});
  // By its schema batch_norm changes no argument, so it trains without running statistics.
  if (trains && c.takes("cudnn_enabled")) return;
  c.set({{"running_mean", c.tensor(channels, {-9 * scale, 9 * scale})},
         {"running_var", c.tensor(channels, {scale * scale / 4, 3 * scale * scale})}});
}

}  // namespace

void state_normalization(RangeTable& table) {
  // With an eps of 0, rounding would decide whether a constant row's rstd is infinite.
  const Values eps{1e-5, 1e-6, 1e-3, 1e-12, 1e-8, 0.1, 7.0};
  table.add({"native_layer_norm", "layer_norm", "rms_norm", "opmux::rms_norm"}, layer_norm)
      .with("eps", eps)
      .long_rows(RowUse::Moments);
  table.add({"native_group_norm", "group_norm"}, group_norm)
      .with("eps", eps)
      .long_rows(RowUse::Moments);
  table
      .add({"_native_batch_norm_legit", "_native_batch_norm_legit.no_stats", "batch_norm"},
           batch_norm)
      .with("eps", eps)
      .with("momentum", {0.1, 0.0, 1.0, 0.01, 0.75})
      .long_rows(RowUse::Moments);
  table.add({"_native_batch_norm_legit_no_training"}, batch_norm)
      .with("eps", eps)
      .with("momentum", {0.1, 1.0});
  table.add({"native_layer_norm_backward"}, layer_norm);
  table.add({"native_group_norm_backward"}, group_norm);
}

}  // namespace opmux::conformance
