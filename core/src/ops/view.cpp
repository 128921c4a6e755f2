// Views: ops whose results share self's memory, under other sizes and strides.
#include "rules/views.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

template <Tensor (*View)(const OpArguments&)>
void single_view(Parts& call) {
  call.result(View(call));
}

template <Tensors (*Views)(const OpArguments&)>
void view_list(Parts& call) {
  for (Tensor& view : Views(call)) call.result(std::move(view));
}

void view_to(Parts& call, IntList shape) {
  const TensorView self = call.tensor(schema::kSelf);
  const Dims sizes = views::infer_shape(shape, self.numel());
  Tensor result = views::try_view(self, sizes);
  require(result.defined(), "a tensor with sizes ", self.sizes(), " and strides ", self.strides(),
          " has no view of shape ", sizes, "; use reshape, which copies");
  call.result(std::move(result));
}

/// A view where there is one, and otherwise a contiguous copy.
void reshape_to(Parts& call, IntList sizes) {
  const TensorView self = call.tensor(schema::kSelf);
  Tensor result = views::try_view(self, sizes);
  if (!result.defined()) {
    result = call.empty(sizes, self.dtype());
    views::copy_in_order(call, result, self);
  }
  call.result(std::move(result));
}

void reshape(Parts& call, IntList shape) {
  reshape_to(call, views::infer_shape(shape, call.tensor(schema::kSelf).numel()));
}

/// `sizes` with the dims from `first` to `last` replaced.
Dims spliced(IntList sizes, int64_t first, int64_t last, IntList replacement) {
  Dims result = sizes.first(first);
  result.append(replacement);
  result.append(sizes.drop(last + 1));
  return result;
}

void flatten(Parts& call) {
  const schema::flatten_using_ints args{call};
  const IntList sizes = args.self.sizes();
  const int64_t first = wrap_dim(args.start_dim, sizes.size());
  const int64_t last = wrap_dim(args.end_dim, sizes.size());
  require(first <= last, "start_dim = ", first, " comes after end_dim = ", last);
  if (sizes.empty()) return reshape_to(call, {1});
  if (first == last) return call.result(call.handle(args.kSelf));
  reshape_to(call, spliced(sizes, first, last, {product(sizes.first(last + 1).drop(first))}));
}

void unflatten(Parts& call) {
  const schema::unflatten_int args{call};
  const int64_t dim = existing_dim(args.self, args.dim);
  require(!args.sizes.empty(), "sizes must not be empty");
  const Dims pieces = views::infer_shape(args.sizes, args.self.size(dim));
  call.result(views::try_view(args.self, spliced(args.self.sizes(), dim, dim, pieces)));
}

/// A copy of all of `self`'s storage, with room for `count` elements from where `self` starts.
Tensor grown_storage(const Parts& call, const Tensor& self, int64_t count) {
  require(self.out_kind() == OutKind::Unbounded, "self cannot grow to ", count,
          " elements: it is not resizable, and has room for only ", capacity_of(self.raw()));
  const Tensor storage = call.empty({checked_add(self.storage_offset(), count)}, self.dtype());
  const int64_t kept = TensorImpl::of(self.raw()).storage->bytes / item_size(self.dtype());
  storage.as_strided({kept}, {1}, 0).copy_from(self.as_strided({kept}, {1}, 0));
  return storage;
}

/// The elements keep their places in memory. If self needs a larger storage, other views of it keep
/// the old one.
void resize(Parts& call) {
  const schema::resize_inplace args{call};
  const Tensor self = call.handle(args.kSelf);
  const IntList sizes = args.size;
  const MemoryFormat format = call.memory_format_or(args.kMemoryFormat, MemoryFormat::Contiguous);
  require(format != MemoryFormat::Preserve, "memory_format must name a format, not preserve one");
  if (sizes == self.sizes() && !args.memory_format) return call.result(self);
  const Dims strides = dense_strides(sizes, format);
  if (call.is_dry_run()) return call.result(call.empty(sizes, self.dtype(), strides));
  const int64_t count = product(sizes);
  const Tensor memory = count <= capacity_of(self.raw()) ? self : grown_storage(call, self, count);
  become(self, view_of(memory.raw(), sizes, strides, self.storage_offset(), self.dtype()));
  call.result(self);
}

}  // namespace

void define_view(OpTable& ops) {
  ops.view("aten::alias(Tensor(a) self) -> Tensor(a)", single_view<views::alias>);
  ops.view("aten::detach(Tensor(a) self) -> Tensor(a)", single_view<views::alias>);
  ops.view("aten::detach_(Tensor(a!) self) -> Tensor(a!)",
           [](Parts& call) { call.result(call.handle(schema::kSelf)); });
  ops.view(
      "aten::as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, "
      "SymInt? storage_offset=None) -> Tensor(a)",
      single_view<views::as_strided>);
  ops.view("aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
           single_view<views::expand>);
  ops.view("aten::expand_as(Tensor(a) self, Tensor other) -> Tensor(a)", [](Parts& call) {
    call.result(views::expanded(call.tensor(schema::kSelf), call.tensor(schema::kOther).sizes()));
  });

  ops.view("aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)", single_view<views::permute>);
  ops.view("aten::t(Tensor(a) self) -> Tensor(a)", single_view<views::t>);
  ops.view("aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
           single_view<views::transpose>);

  ops.view("aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
           single_view<views::diagonal>);
  ops.view("aten::narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)",
           single_view<views::narrow>);
  ops.view("aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)",
           single_view<views::select>);
  ops.view(
      "aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor(a)",
      single_view<views::slice>);

  ops.view("aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
           view_list<views::chunk>);
  ops.view("aten::split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
           view_list<views::split>);
  ops.view(
      "aten::split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
      view_list<views::split_with_sizes>);
  ops.view("aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
           view_list<views::unbind>);

  ops.view("aten::squeeze(Tensor(a) self) -> Tensor(a)", single_view<views::squeeze>);
  ops.view("aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
           single_view<views::squeeze_dim>);
  ops.view("aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)",
           single_view<views::squeeze_dims>);
  ops.view("aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", single_view<views::unsqueeze>);

  ops.view("aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)",
           [](Parts& call) { view_to(call, schema::view{call}.size); });
  ops.view("aten::view_as(Tensor(a) self, Tensor other) -> Tensor(a)",
           [](Parts& call) { view_to(call, call.tensor(schema::kOther).sizes()); });
  ops.view("aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)",
           [](Parts& call) { reshape(call, schema::reshape{call}.shape); });
  ops.view("aten::reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)",
           [](Parts& call) { reshape(call, call.tensor(schema::kOther).sizes()); });
  ops.view("aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
           flatten);
  ops.view("aten::unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)", unflatten);
  ops.view(
      "aten::resize_(Tensor(a!) self, SymInt[] size, *, MemoryFormat? memory_format=None) -> "
      "Tensor(a!)",
      resize);
}

}  // namespace opmux
