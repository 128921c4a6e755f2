// Pooling in one dim, which is pooling of images that are one row high.
#include "rules/images.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

Tensor as_2d_images(const Parts& call) {
  return call.call<"aten::unsqueeze">(checked_images(call, schema::kSelf, 1), -2);
}

Dims as_2d_list(const Parts& call, int index, int64_t height) {
  const IntList values = call.ints(index);
  require(values.size() == 1, call.name(index), " must have 1 value, but is ", values);
  return {height, values[0]};
}

void avg_pool1d(Parts& call) {
  const schema::avg_pool1d args{call};
  const Dims kernel = as_2d_list(call, args.kKernelSize, 1);
  const Dims stride = args.stride.empty() ? kernel : as_2d_list(call, args.kStride, 1);
  const Dims padding = as_2d_list(call, args.kPadding, 0);
  const Tensor rows =
      call.call<"aten::avg_pool2d">(as_2d_images(call), IntList(kernel), IntList(stride),
                                    IntList(padding), args.ceil_mode, args.count_include_pad);
  call.result(call.call<"aten::squeeze.dim">(rows, -2));
}

void adaptive_avg_pool1d(Parts& call) {
  const Dims sizes = as_2d_list(call, schema::adaptive_avg_pool1d::kOutputSize, 1);
  const Tensor rows = call.call<"aten::adaptive_avg_pool2d">(as_2d_images(call), IntList(sizes));
  call.result(call.call<"aten::squeeze.dim">(rows, -2));
}

Results max_pool_rows(const Parts& call) {
  const schema::max_pool1d args{call};
  const Dims kernel = as_2d_list(call, args.kKernelSize, 1);
  const Dims stride = args.stride.empty() ? kernel : as_2d_list(call, args.kStride, 1);
  return call.call_all<"aten::max_pool2d_with_indices">(
      as_2d_images(call), IntList(kernel), IntList(stride),
      IntList(as_2d_list(call, args.kPadding, 0)), IntList(as_2d_list(call, args.kDilation, 1)),
      args.ceil_mode);
}

void max_pool1d(Parts& call) {
  call.require_supported(call.tensor(schema::kSelf).dtype());
  call.result(Term(call, max_pool_rows(call)[0]).squeeze(-2).contiguous());
}

void max_pool1d_with_indices(Parts& call) {
  for (const Tensor& rows : max_pool_rows(call)) call.result(Term(call, rows).squeeze(-2));
}

void adaptive_max_pool1d(Parts& call) {
  const schema::adaptive_max_pool1d args{call};
  const Tensor images = as_2d_images(call);
  const Dims sizes = as_2d_list(call, args.kOutputSize, 1);
  for (const Tensor& rows : call.call_all<"aten::adaptive_max_pool2d">(images, IntList(sizes)))
    call.result(Term(call, rows).squeeze(-2));
}

}  // namespace

void define_pooling_1d(OpTable& ops) {
  ops.composite(
      "aten::avg_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=[0], "
      "bool ceil_mode=False, bool count_include_pad=True) -> Tensor",
      {"aten::avg_pool2d"}, avg_pool1d);
  ops.composite("aten::adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor",
                {"aten::adaptive_avg_pool2d"}, adaptive_avg_pool1d);

  constexpr std::string_view kWindow1d =
      "(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=[0], "
      "int[1] dilation=[1], bool ceil_mode=False) -> ";
  ops.composite(text("aten::max_pool1d", kWindow1d, "Tensor"), {"aten::max_pool2d_with_indices"},
                max_pool1d)
      .unnamed_out()
      .dtypes = kFloats;
  ops.composite(text("aten::max_pool1d_with_indices", kWindow1d, "(Tensor, Tensor)"),
                {"aten::max_pool2d_with_indices"}, max_pool1d_with_indices)
      .unnamed_out()
      .dtypes = kNumbers;
  ops.composite("aten::adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)",
                {"aten::adaptive_max_pool2d"}, adaptive_max_pool1d)
      .unnamed_out()
      .dtypes = kFloats;
}

}  // namespace opmux
