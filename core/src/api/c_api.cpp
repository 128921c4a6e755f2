// <opmux/opmux.h>, on the C++ API.
#include <opmux/opmux.h>

#include <opmux/dlpack.hpp>
#include <opmux/program.hpp>

#include "rules/bind.hpp"
#include "tensor/tensor_impl.hpp"

struct opmux_runtime {
  opmux::Runtime runtime;
};

namespace opmux {

/// A program's inputs or outputs in C's form. They point into the program's own.
class SpecList {
 public:
  explicit SpecList(const std::vector<ValueSpec>& specs) {
    values_.reserve(specs.size());
    for (const ValueSpec& spec : specs) {
      const opmux_value* value = spec.value ? &values_.emplace_back(borrow(*spec.value)) : nullptr;
      specs_.push_back({spec.name.c_str(),
                        value != nullptr ? static_cast<std::int32_t>(value->kind) : kind_of(spec),
                        spec.dtype ? static_cast<opmux_dtype>(*spec.dtype) : -1,
                        spec.shape ? std::ssize(*spec.shape) : 0,
                        spec.shape ? spec.shape->data() : nullptr, value});
    }
  }

  const opmux_value_spec* find(int64_t index) const {
    return index >= 0 && index < std::ssize(specs_) ? &specs_[static_cast<size_t>(index)] : nullptr;
  }

 private:
  static std::int32_t kind_of(const ValueSpec& spec) {
    if (spec.shape) return OPMUX_VALUE_TENSOR;
    if (spec.dtype == DType::Bool) return OPMUX_VALUE_BOOL;
    return spec.dtype == DType::Int64 ? OPMUX_VALUE_INT : OPMUX_VALUE_FLOAT;
  }

  std::vector<opmux_value> values_;
  std::vector<opmux_value_spec> specs_;
};

}  // namespace opmux

struct opmux_program {
  opmux::Program program;
  opmux::SpecList inputs{program.inputs()};
  opmux::SpecList outputs{program.outputs()};
};

namespace opmux {
namespace {

static_assert(static_cast<int>(ErrorKind::OutOfMemory) == OPMUX_ERROR_OUT_OF_MEMORY);
static_assert(kDynamicSize == OPMUX_DYNAMIC_SIZE);

struct OwnedError : opmux_error {
  std::string text;
};

struct OwnedResults : opmux_results {
  Values owners;
  std::vector<opmux_value> borrowed;
};

struct OwnedPrograms : opmux_programs {
  std::map<std::string, opmux_program> owners;
  std::vector<const char*> borrowed_names;
  std::vector<const opmux_program*> borrowed_programs;
};

constexpr opmux_error kOutOfMemory{OPMUX_ERROR_OUT_OF_MEMORY, 0, "out of memory"};

const opmux_error* make_error(ErrorKind kind, const char* message) noexcept {
  try {
    auto* error = new OwnedError{{static_cast<std::int32_t>(kind), 0, nullptr}, message};
    error->message = error->text.c_str();
    return error;
  } catch (const std::bad_alloc&) {
    return &kOutOfMemory;
  }
}

template <class Body>
const opmux_error* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    return make_error(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return &kOutOfMemory;
  } catch (const std::exception& error) {
    return make_error(ErrorKind::Usage, error.what());
  }
}

template <class T>
T* given(T* pointer, const char* name) {
  require(pointer != nullptr, name, " is NULL");
  return pointer;
}

template <class T>
List<T> list_of(const void* items, int64_t size, const char* name) {
  require(size == 0 || (size > 0 && items != nullptr), name, " is NULL, or its size is negative");
  return List<T>(static_cast<const T*>(items), size);
}

template <class Container>
Container copy_of(const opmux_list& list) {
  const auto items = list_of<typename Container::value_type>(list.items, list.size, "a list");
  return Container(items.begin(), items.end());
}

DType dtype_of(int64_t number) {
  require(number >= 0 && number < std::ssize(kDTypes), number, " is not a dtype");
  return static_cast<DType>(number);
}

Tensor handle_of(const opmux_tensor* tensor) {
  return TensorImpl::handle(given(tensor, "a tensor"));
}

/// The reference is the caller's from here on.
const opmux_tensor* hand_over(const Tensor& tensor) {
  TensorImpl::of(tensor.raw()).references.fetch_add(1, std::memory_order_relaxed);
  return tensor.raw();
}

Value value_of(const opmux_value& value) {
  switch (value.kind) {
    case OPMUX_VALUE_NONE:
      return {};
    case OPMUX_VALUE_BOOL:
      return value.as.integer != 0;
    case OPMUX_VALUE_INT:
    case OPMUX_VALUE_FLOAT:
    case OPMUX_VALUE_COMPLEX:
      return Scalar(value);
    case OPMUX_VALUE_TENSOR:
      return handle_of(value.as.tensor);
    case OPMUX_VALUE_INT_LIST:
      return copy_of<Ints>(value.as.list);
    case OPMUX_VALUE_FLOAT_LIST:
      return copy_of<Floats>(value.as.list);
    case OPMUX_VALUE_TENSOR_LIST: {
      Tensors tensors;
      for (const opmux_tensor* item : copy_of<std::vector<const opmux_tensor*>>(value.as.list))
        tensors.push_back(TensorImpl::handle(item));
      return tensors;
    }
    case OPMUX_VALUE_STRING:
      return copy_of<std::string>(value.as.list);
    case OPMUX_VALUE_DTYPE:
      return dtype_of(value.as.integer);
    case OPMUX_VALUE_DEVICE:
      return name_of(value.as.device);
    default:
      fail(value.kind, " is not a kind of value");
  }
}

std::pair<Values, Keywords> sort_arguments(const opmux_argument* arguments, int64_t count) {
  Values args;
  Keywords keywords;
  for (const opmux_argument& one : list_of<opmux_argument>(arguments, count, "the argument list")) {
    if (one.name != nullptr) {
      keywords.emplace_back(one.name, value_of(one.value));
    } else {
      require(keywords.empty(), "an argument by position follows one by name");
      args.push_back(value_of(one.value));
    }
  }
  return {std::move(args), std::move(keywords)};
}

void give_results(Values values, const opmux_results** results) {
  if (results == nullptr) return;
  auto owned = std::make_unique<OwnedResults>();
  owned->owners = std::move(values);
  for (const Value& value : owned->owners) owned->borrowed.push_back(borrow(value));
  owned->count = std::ssize(owned->borrowed);
  owned->values = owned->borrowed.data();
  *results = owned.release();
}

std::vector<std::string> texts_of(const char* const* list) {
  std::vector<std::string> texts;
  for (; list != nullptr && *list != nullptr; ++list) texts.emplace_back(*list);
  return texts;
}

Options options_of(const opmux_options* raw) {
  Options options;
  if (raw == nullptr) return options;
  // The first version's size: a later field may be read only if it lies within struct_size.
  require(raw->struct_size >= offsetof(opmux_options, seed) + sizeof(raw->seed),
          "set the options' struct_size to sizeof(opmux_options)");
  if (raw->config != nullptr) options.config = raw->config;
  options.load = texts_of(raw->load);
  options.backends = texts_of(raw->backends);
  options.threads = raw->threads;
  options.seed = raw->seed;
  return options;
}

/// Calls `load` with the file's path or its bytes, and the other options.
template <class Load>
auto load_with(const opmux_load_options* raw, const Load& load) {
  require(given(raw, "the options")->struct_size >=
              offsetof(opmux_load_options, name) + sizeof(raw->name),
          "set the options' struct_size to sizeof(opmux_load_options)");
  require((raw->flags & ~std::uint32_t{OPMUX_PROGRAM_NO_OPTIMIZE}) == 0,
          "unknown flags: ", raw->flags);
  require((raw->file == nullptr) != (raw->data == nullptr), "set either the file or the data");
  const ProgramOptions options{.device = raw->device == nullptr ? kCpu : parse_device(raw->device),
                               .optimize = (raw->flags & OPMUX_PROGRAM_NO_OPTIMIZE) == 0,
                               .name = raw->name == nullptr ? "" : raw->name};
  if (raw->file != nullptr) return load(std::string(raw->file), options);
  require(raw->size >= 0, "the data's size is negative");
  return load(std::span(static_cast<const std::byte*>(raw->data), static_cast<size_t>(raw->size)),
              options);
}

/// Makes the tensor only if there is a place for it.
template <class Make>
const opmux_error* give_tensor(const opmux_tensor** tensor, const Make& make) noexcept {
  return guarded([&] {
    given(tensor, "the place for the tensor");
    *tensor = hand_over(make());
  });
}

}  // namespace
}  // namespace opmux

using namespace opmux;

const char* opmux_version() { return version().data(); }

void opmux_error_free(const opmux_error* error) {
  if (error != &kOutOfMemory) delete static_cast<const OwnedError*>(error);
}

const opmux_error* opmux_runtime_create(const opmux_options* options, opmux_runtime** runtime) {
  return guarded([&] {
    given(runtime, "the place for the runtime");
    *runtime = new opmux_runtime{Runtime(options_of(options))};
  });
}

void opmux_runtime_free(opmux_runtime* runtime) { delete runtime; }

const opmux_error* opmux_runtime_synchronize(const opmux_runtime* runtime) {
  return guarded([&] { given(runtime, "the runtime")->runtime.synchronize(); });
}

const opmux_error* opmux_tensor_empty(opmux_dtype dtype, int32_t rank, const int64_t* sizes,
                                      const opmux_tensor** tensor) {
  return give_tensor(tensor, [&] {
    return Tensor::empty(list_of<int64_t>(sizes, rank, "sizes"), dtype_of(dtype));
  });
}

const opmux_error* opmux_tensor_borrow(void* data, opmux_dtype dtype, int32_t rank,
                                       const int64_t* sizes, const int64_t* strides,
                                       const opmux_tensor** tensor) {
  return give_tensor(tensor, [&] {
    const IntList shape = list_of<int64_t>(sizes, rank, "sizes");
    return Tensor::borrow(data, shape, dtype_of(dtype),
                          strides == nullptr ? IntList() : IntList(strides, rank));
  });
}

const opmux_error* opmux_tensor_constant(const opmux_tensor* tensor,
                                         const opmux_tensor** constant) {
  return give_tensor(constant, [&] { return opmux::constant(handle_of(tensor)); });
}

const opmux_error* opmux_tensor_from_dlpack(const opmux_runtime* runtime,
                                            DLManagedTensorVersioned* managed,
                                            const opmux_tensor** tensor) {
  return guarded([&] {
    const Tensor taken =
        from_dlpack(given(managed, "the tensor"), runtime == nullptr ? nullptr : &runtime->runtime);
    given(tensor, "the place for the tensor");
    *tensor = hand_over(taken);
  });
}

const opmux_error* opmux_tensor_to_dlpack(const opmux_tensor* tensor,
                                          DLManagedTensorVersioned** managed) {
  return guarded([&] {
    given(managed, "the place for the export");
    *managed = to_dlpack(handle_of(tensor));
  });
}

const opmux_error* opmux_tensor_copy(const opmux_tensor* to, const opmux_tensor* from) {
  return guarded([&] { handle_of(to).copy_from(handle_of(from)); });
}

const opmux_tensor* opmux_tensor_retain(const opmux_tensor* tensor) {
  return tensor == nullptr ? nullptr : hand_over(TensorImpl::handle(tensor));
}

void opmux_tensor_release(const opmux_tensor* tensor) {
  if (tensor != nullptr) TensorImpl::adopt(&TensorImpl::of(tensor));
}

void opmux_results_free(const opmux_results* results) {
  delete static_cast<const OwnedResults*>(results);
}

const opmux_error* opmux_runtime_call(const opmux_runtime* runtime, const char* op,
                                      const opmux_argument* arguments, int64_t count,
                                      const opmux_results** results) {
  return guarded([&] {
    const auto [args, keywords] = sort_arguments(arguments, count);
    give_results(given(runtime, "the runtime")->runtime.call(given(op, "the op"), args, keywords),
                 results);
  });
}

const opmux_error* opmux_program_load(const opmux_runtime* runtime, const char* file,
                                      const char* device, uint32_t flags, opmux_program** program) {
  if (file == nullptr) return make_error(ErrorKind::Usage, "the file is NULL");
  const opmux_load_options options{sizeof(options), flags, file, nullptr, 0, device, nullptr};
  return opmux_program_load_with(runtime, &options, program);
}

const opmux_error* opmux_program_load_with(const opmux_runtime* runtime,
                                           const opmux_load_options* options,
                                           opmux_program** program) {
  return guarded([&] {
    given(program, "the place for the program");
    *program = load_with(options, [&](const auto& source, const ProgramOptions& rest) {
      return new opmux_program{Program(given(runtime, "the runtime")->runtime, source, rest)};
    });
  });
}

const opmux_error* opmux_program_load_all(const opmux_runtime* runtime,
                                          const opmux_load_options* options,
                                          const opmux_programs** programs) {
  return guarded([&] {
    given(programs, "the place for the programs");
    auto loaded = load_with(options, [&](const auto& source, const ProgramOptions& rest) {
      return Program::load_all(given(runtime, "the runtime")->runtime, source, rest);
    });
    auto owned = std::make_unique<OwnedPrograms>();
    for (auto& [name, program] : loaded) {
      const auto& [own_name, own] =
          *owned->owners.emplace(name, opmux_program{std::move(program)}).first;
      owned->borrowed_names.push_back(own_name.c_str());
      owned->borrowed_programs.push_back(&own);
    }
    owned->count = std::ssize(owned->owners);
    owned->names = owned->borrowed_names.data();
    owned->programs = owned->borrowed_programs.data();
    *programs = owned.release();
  });
}

void opmux_programs_free(const opmux_programs* programs) {
  delete static_cast<const OwnedPrograms*>(programs);
}

const opmux_error* opmux_program_instance(const opmux_program* program, opmux_program** instance) {
  return guarded([&] {
    given(instance, "the place for the instance");
    *instance = new opmux_program{given(program, "the program")->program.instance()};
  });
}

const opmux_error* opmux_program_reset(const opmux_program* program) {
  return guarded([&] { given(program, "the program")->program.reset(); });
}

const opmux_value_spec* opmux_program_input(const opmux_program* program, int64_t index) {
  return program == nullptr ? nullptr : program->inputs.find(index);
}

const opmux_value_spec* opmux_program_output(const opmux_program* program, int64_t index) {
  return program == nullptr ? nullptr : program->outputs.find(index);
}

const char* opmux_program_input_name(const opmux_program* program, int64_t index) {
  const opmux_value_spec* input = opmux_program_input(program, index);
  return input == nullptr ? nullptr : input->name;
}

const opmux_error* opmux_program_run(const opmux_program* program, const opmux_argument* inputs,
                                     int64_t count, const opmux_results** outputs) {
  return guarded([&] {
    const auto [args, keywords] = sort_arguments(inputs, count);
    give_results(given(program, "the program")->program.run(args, keywords), outputs);
  });
}

void opmux_program_free(opmux_program* program) { delete program; }
