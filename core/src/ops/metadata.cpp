// Ops that return or assert a tensor's metadata, or read its one element.
#include "rules/parts.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

int64_t checked_dim(const Parts& call) {
  const schema::sym_size_int args{call};
  require(args.self.rank() > 0, "self is 0-dim, and so has no dim ", args.dim);
  return wrap_dim(args.dim, args.self.rank());
}

void sym_is_contiguous(Parts& call) {
  const schema::sym_is_contiguous args{call};
  call.result(is_contiguous_in(
      args.self, call.memory_format_or(args.kMemoryFormat, MemoryFormat::Contiguous)));
}

/// As in PyTorch, a tensor of several elements gives its first.
void local_scalar_dense(Parts& call) {
  const schema::_local_scalar_dense args{call};
  require(args.self.numel() > 0, "self, of shape ", args.self.sizes(), ", has no element to give");
  require(!call.is_dry_run(), "the result depends on the data");
  call.result(call.handle(args.kSelf).at(0));
}

void assert_scalar(Parts& call) {
  const schema::_assert_scalar args{call};
  const std::string_view message = args.assert_msg;
  require(args.self.to<bool>(), "the assertion failed", message.empty() ? "" : ": ", message);
}

/// Unlike PyTorch's, it waits for a device.
void assert_element(Parts& call, std::string_view message) {
  const Tensor self = call.handle(schema::kSelf);
  require(self.numel() == 1, "self must have one element, but has shape ", self.sizes());
  require(call.is_dry_run() || self.at(0).to<bool>(), "the assertion failed",
          message.empty() ? "" : ": ", message);
}

void assert_tensor_metadata(Parts& call) {
  const schema::_assert_tensor_metadata args{call};
  require(!call.has(args.kSize) || args.a.sizes() == args.size, "expected the sizes ", args.size,
          ", but they are ", args.a.sizes());
  require(!call.has(args.kStride) || args.a.strides() == args.stride, "expected the strides ",
          args.stride, ", but they are ", args.a.strides());
  const DType dtype = args.dtype.value_or(args.a.dtype());
  require(dtype == args.a.dtype(), "expected the dtype ", dtype, ", but it is ", args.a.dtype());
  if (args.device && !call.is_dry_run() && args.device->type != args.a.raw()->device.type) {
    fail("expected the device ", name_of(*args.device), ", but it is ",
         name_of(args.a.raw()->device));
  }
  require(!args.layout || *args.layout == static_cast<int64_t>(Layout::Strided),
          "expected another layout, but the tensor is strided");
}

}  // namespace

void define_metadata(OpTable& ops) {
  ops.view("aten::sym_size.int(Tensor self, int dim) -> SymInt",
           [](Parts& call) { call.result(call.tensor(schema::kSelf).size(checked_dim(call))); });
  ops.view("aten::sym_stride.int(Tensor self, int dim) -> SymInt",
           [](Parts& call) { call.result(call.tensor(schema::kSelf).stride(checked_dim(call))); });
  ops.view("aten::sym_numel(Tensor self) -> SymInt",
           [](Parts& call) { call.result(call.tensor(schema::kSelf).numel()); });
  ops.view("aten::sym_storage_offset(Tensor self) -> SymInt",
           [](Parts& call) { call.result(call.handle(schema::kSelf).storage_offset()); });
  ops.view("aten::sym_is_contiguous(Tensor self, MemoryFormat memory_format=0) -> SymBool",
           sym_is_contiguous);
  ops.view("aten::_local_scalar_dense(Tensor self) -> Scalar", local_scalar_dense);
  ops.view("aten::_assert_scalar(Scalar self, str assert_msg) -> ()", assert_scalar);
  ops.view("aten::_assert_async(Tensor self) -> ()", [](Parts& call) { assert_element(call, ""); });
  ops.view("aten::_assert_async.msg(Tensor self, str assert_msg) -> ()",
           [](Parts& call) { assert_element(call, schema::_assert_async_msg{call}.assert_msg); });
  ops.view(
      "aten::_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, "
      "ScalarType? dtype=None, *, Device? device=None, Layout? layout=None) -> ()",
      assert_tensor_metadata);
}

}  // namespace opmux
