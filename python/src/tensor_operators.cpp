// `len`, indexing, iteration and comparisons of opmux.Tensor, with PyTorch's meaning.
#include <algorithm>
#include <opmux/detail/tool_options.hpp>
#include <opmux/sdk/text.hpp>

#include "convert.hpp"
#include "tensor.hpp"

namespace opmux::python {
namespace {

namespace nb = nanobind;
using sdk::text;
using std::int64_t;

/// Runs an op on the CPU, on the reference plugin. A tensor belongs to no runtime, and the user's
/// may lack the op.
Tensor call_reference(const char* op, const Values& args) {
  // The GIL guards it, and it is never destroyed, since tensors may be used as Python exits.
  static const Runtime* runtime = nullptr;
  if (runtime == nullptr) {
    detail::ToolOptions options{{.config = "", .load = {}, .backends = {"portable"}, .threads = 1}};
    options.may_load = [](const PluginInfo& plugin) {
      return plugin.path.ends_with("/libopmux_portable.so");
    };
    runtime = new Runtime(options);
  }
  return runtime->call(op, args)[0].tensor();
}

bool is_instance(nb::handle object, const char* module, const char* type) {
  return nb::isinstance(object, nb::module_::import_(module).attr(type));
}

/// No op compares 8-bit floats, and float32 holds them exactly.
Tensor comparable(const Tensor& tensor) {
  const Tensor here = on_cpu(tensor);
  return kFloat8s.contains(here.dtype()) ? here.copy_as(DType::Float32) : here;
}

nb::object compare(const char* op, const Tensor& self, nb::handle other) {
  // Python would take NotImplemented for "not equal", whatever the numbers are.
  if (is_instance(other, "collections.abc", "Sequence") && !nb::isinstance<nb::str>(other))
    throw nb::type_error(
        "an opmux.Tensor cannot be compared with a sequence; compare its tolist()");
  if (!nb::hasattr(other, "__dlpack__") && !nb::hasattr(other, "__float__") &&
      !is_instance(other, "numbers", "Number"))
    return nb::borrow(Py_NotImplemented);
  Value operand = to_value(other);
  if (const auto* tensor = operand.get_if<Tensor>()) operand = comparable(*tensor);
  return to_python(call_reference(op, {comparable(self), operand}));
}

int64_t length_of(const Tensor& tensor) {
  if (tensor.rank() == 0) throw nb::type_error("a 0-dim tensor has no length");
  return tensor.sizes()[0];
}

/// One item of an index, for the dims that it stands for.
struct IndexItem {
  enum class Kind : std::uint8_t { NewDim, Ellipsis, Integer, Slice, Array };

  Kind kind;
  nb::handle object;
  Tensor array{};

  int64_t dims() const {
    if (kind == Kind::NewDim || kind == Kind::Ellipsis) return 0;
    return kind == Kind::Array && array.dtype() == DType::Bool ? array.rank() : 1;
  }
};

Tensor array_of_list(nb::handle list) {
  const Value numbers = to_value(list);
  const auto* integers = numbers.get_if<Ints>();
  if (integers == nullptr) throw nb::index_error("a list in an index must hold integers or bools");
  bool is_mask = !integers->empty();
  for (const nb::handle item : list) {
    const Value number = to_value(item);
    is_mask = is_mask && number.get<Scalar>().is_bool();
  }
  return Tensor::borrow(integers->data(), {std::ssize(*integers)}, DType::Int64)
      .copy_as(is_mask ? DType::Bool : DType::Int64);
}

IndexItem classify(nb::handle object) {
  using enum IndexItem::Kind;
  if (object.is_none()) return {NewDim, object};
  if (object.is(nb::ellipsis())) return {Ellipsis, object};
  if (nb::isinstance<nb::slice>(object)) return {Slice, object};
  if (nb::isinstance<nb::list>(object)) return {Array, object, array_of_list(object)};
  if (is_instance(object, "numbers", "Integral") && !nb::isinstance<nb::bool_>(object))
    return {Integer, object};
  const Value value = nb::hasattr(object, "__dlpack__") ? to_value(object) : Value();
  const auto* array = value.get_if<Tensor>();
  // NumPy and PyTorch read a 0-dim bool, and an array of uint8, in different ways.
  if (array == nullptr || !is_integral(array->dtype()) || array->dtype() == DType::UInt8 ||
      (array->dtype() == DType::Bool && array->rank() == 0)) {
    throw nb::index_error(
        "an index must be an integer, a slice, None, ..., or an array of signed integers or bools");
  }
  if (array->rank() == 0) return {Integer, object};
  return {Array, object,
          on_cpu(*array).copy_as(array->dtype() == DType::Bool ? DType::Bool : DType::Int64)};
}

/// Takes the items of an index in turn. All but the arrays make a view, which they then index.
class Indexer {
 public:
  explicit Indexer(const Tensor& source) : source_(source), offset_(source.storage_offset()) {}

  void add(const IndexItem& item, int64_t unnamed_dims) {
    switch (item.kind) {
      case IndexItem::Kind::NewDim:
        return add_dim(1, 1);
      case IndexItem::Kind::Ellipsis:
        return keep(unnamed_dims);
      case IndexItem::Kind::Integer:
        return select(item.object);
      case IndexItem::Kind::Slice:
        return slice(item.object);
      case IndexItem::Kind::Array:
        arrays_.resize(arrays_.size() + sizes_.size() - indexed_dims_);
        arrays_.push_back(item.array);
        keep(item.dims());
        indexed_dims_ = sizes_.size();
    }
  }

  Tensor finish() {
    keep(source_.rank() - dim_);
    const bool is_empty = std::ranges::count(sizes_, 0) > 0;
    Tensor view =
        source_.as_strided(sizes_, strides_, is_empty ? source_.storage_offset() : offset_);
    if (arrays_.empty()) return view;
    try {
      return call_reference("aten::index.Tensor", {on_cpu(view), arrays_});
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::OutOfMemory) throw;
      throw nb::index_error(error.what());
    }
  }

 private:
  void add_dim(int64_t size, int64_t stride) {
    sizes_.push_back(size);
    strides_.push_back(stride);
  }

  void keep(int64_t dims) {
    for (; dims > 0; --dims, ++dim_) add_dim(source_.sizes()[dim_], source_.strides()[dim_]);
  }

  void select(nb::handle object) {
    const int64_t size = source_.sizes()[dim_];
    const int64_t index = PyNumber_AsSsize_t(object.ptr(), PyExc_IndexError);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    if (index < -size || index >= size)
      throw nb::index_error(text("index ", index, " is out of range for size ", size).c_str());
    offset_ += (index < 0 ? index + size : index) * source_.strides()[dim_++];
  }

  void slice(nb::handle object) {
    const auto [start, stop, step, length] =
        nb::borrow<nb::slice>(object).compute(static_cast<std::size_t>(source_.sizes()[dim_]));
    // PyTorch ends the process when it is handed a negative stride.
    if (step < 0) throw nb::value_error("a slice's step must be positive; flip the numpy() of it");
    const int64_t stride = source_.strides()[dim_++];
    offset_ += start * stride;
    add_dim(static_cast<int64_t>(length), length > 1 ? step * stride : stride);
  }

  const Tensor& source_;
  int64_t dim_ = 0;  ///< the next of the source's
  Ints sizes_;
  Ints strides_;
  int64_t offset_;
  Tensors arrays_;  ///< as aten::index takes them, with None for a dim that is kept whole
  std::size_t indexed_dims_ = 0;
};

Tensor subscript(const Tensor& self, nb::handle index) {
  const nb::tuple objects =
      nb::isinstance<nb::tuple>(index) ? nb::borrow<nb::tuple>(index) : nb::make_tuple(index);
  std::vector<IndexItem> items;
  int64_t unnamed_dims = self.rank();
  for (const nb::handle object : objects)
    unnamed_dims -= items.emplace_back(classify(object)).dims();
  if (unnamed_dims < 0)
    throw nb::index_error(text("too many indices for a tensor of ", self.rank(), " dims").c_str());
  if (std::ranges::count(items, IndexItem::Kind::Ellipsis, &IndexItem::kind) > 1)
    throw nb::index_error("an index may have only one ...");
  Indexer indexer(self);
  for (const IndexItem& item : items) indexer.add(item, unnamed_dims);
  return indexer.finish();
}

nb::object iterate(nb::handle self) {
  const nb::module_ builtins = nb::module_::import_("builtins");
  const int64_t length = length_of(nb::cast<const Tensor&>(self));
  return builtins.attr("map")(self.attr("__getitem__"), builtins.attr("range")(length));
}

bool contains(const Tensor& self, nb::handle item) {
  const nb::object equal = compare("aten::eq", self, item);
  return !equal.is(Py_NotImplemented) &&
         call_reference("aten::any", {nb::cast<Tensor>(equal)}).at(0).to<bool>();
}

}  // namespace

void bind_operators(TensorClass& tensor) {
  tensor.def("__len__", length_of)
      .def("__getitem__", subscript, nb::arg().none())
      .def("__iter__", iterate)
      .def("__contains__", contains, nb::arg().none());
  for (const std::string name : {"eq", "ne", "lt", "le", "gt", "ge"}) {
    tensor.def(
        text("__", name, "__").c_str(),
        [op = "aten::" + name](const Tensor& self, nb::handle other) {
          return compare(op.c_str(), self, other);
        },
        nb::arg().none());
  }
}

}  // namespace opmux::python
