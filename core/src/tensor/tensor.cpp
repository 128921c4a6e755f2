#include <cstdlib>
#include <cstring>
#include <new>
#include <opmux/tensor.hpp>

#include "tensor/lifetime.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

constexpr int64_t kCacheLine = 64;
static_assert(sizeof(Storage) <= kCacheLine);

/// Returns whether that was the last reference. A sole owner needs no atomic write.
bool drop(std::atomic<int64_t>& references) {
  return references.load(std::memory_order_acquire) == 1 ||
         references.fetch_sub(1, std::memory_order_acq_rel) == 1;
}

struct StorageRelease {
  void operator()(Storage* storage) const {
    if (!drop(storage->references)) return;
    storage->~Storage();
    std::free(storage);
  }
};
using StorageRef = std::unique_ptr<Storage, StorageRelease>;

StorageRef share(Storage* storage) {
  storage->references.fetch_add(1, std::memory_order_relaxed);
  return StorageRef(storage);
}

/// The elements follow the header in one block.
StorageRef new_storage(int64_t bytes) {
  const auto size = static_cast<size_t>(checked_add(bytes, kCacheLine));
  void* block = nullptr;
  // Aligning costs more than it gains for a few elements.
  if (bytes < 4 * kCacheLine) {
    block = std::malloc(size);
  } else if (posix_memalign(&block, kCacheLine, size) != 0) {
    block = nullptr;
  }
  if (block == nullptr)
    raise(ErrorKind::OutOfMemory, "out of memory: cannot get ", bytes, " bytes");
  StorageRef storage(new (block) Storage);
  storage->data = static_cast<std::byte*>(block) + kCacheLine;
  storage->bytes = bytes;
  return storage;
}

/// How far a tensor's elements lie below and above its first, in bytes. Both are 0 if it is empty.
struct Reach {
  int64_t below = 0;
  int64_t above = 0;
};

Reach reach_of(IntList sizes, IntList strides, DType dtype) {
  require(static_cast<size_t>(dtype) < kDTypes.size(), "unknown dtype ", static_cast<int>(dtype));
  const int64_t numel = checked_numel(sizes);
  const int64_t bytes = checked_mul(numel, item_size(dtype));
  if (strides.empty()) return {0, bytes};
  require(strides.size() == sizes.size(), "the sizes ", sizes, " and the strides ", strides,
          " differ in length");
  if (numel == 0) {
    // No memory bounds these strides, and loops still do arithmetic on them.
    for (int64_t dim = 0; dim < sizes.size(); ++dim) checked_mul(sizes[dim], strides[dim]);
    return {};
  }
  Reach reach{0, item_size(dtype)};
  for (int64_t dim = 0; dim < sizes.size(); ++dim) {
    const int64_t step = checked_mul(checked_mul(sizes[dim] - 1, strides[dim]), item_size(dtype));
    int64_t& side = step < 0 ? reach.below : reach.above;
    side = checked_add(side, checked_mul(step, step < 0 ? -1 : 1));
  }
  return reach;
}

/// The shape has passed `reach_of`. Changes nothing if it throws.
void describe(TensorImpl& impl, StorageRef storage, int64_t offset_bytes, IntList sizes,
              IntList strides, DType dtype) {
  const int64_t rank = sizes.size();
  int64_t* own_sizes = impl.inline_dims.data();
  if (std::cmp_greater(rank, TensorImpl::kInlineRank)) {
    impl.spilled_dims.resize(static_cast<size_t>(2 * rank));
    own_sizes = impl.spilled_dims.data();
  }
  int64_t* own_strides = own_sizes + rank;
  int64_t numel = 1;
  int64_t dense_stride = 1;
  bool contiguous = true;
  bool backwards = false;
  for (int64_t dim = rank; dim-- > 0;) {
    own_sizes[dim] = sizes[dim];
    own_strides[dim] = strides.empty() ? dense_stride : strides[dim];
    contiguous = contiguous && (sizes[dim] == 1 || own_strides[dim] == dense_stride);
    backwards = backwards || own_strides[dim] < 0;
    numel *= sizes[dim];
    dense_stride *= std::max<int64_t>(sizes[dim], 1);
  }
  // An empty view may start past the end of its memory.
  std::byte* data =
      storage->data == nullptr || numel == 0 ? storage->data : storage->data + offset_bytes;
  const auto alignment = static_cast<std::uintptr_t>(item_size(real_dtype(dtype)));
  const bool misaligned = (reinterpret_cast<std::uintptr_t>(data) & (alignment - 1)) != 0;
  std::uint64_t flags = storage->read_only ? kReadOnly : 0;
  if (storage->prepared != nullptr) flags |= OPMUX_TENSOR_CONSTANT;
  if (contiguous || numel == 0) flags |= OPMUX_TENSOR_CONTIGUOUS;
  if (backwards || misaligned) flags |= kIrregular;
  if (!kAllTypes.contains(dtype)) flags |= kHasNewerDType;
  static_cast<opmux_tensor&>(impl) = {
      data,
      own_sizes,
      own_strides,
      numel,
      static_cast<std::int32_t>(rank),
      static_cast<opmux_dtype>(dtype),
      storage->on_device == nullptr ? kCpu : storage->on_device->device,
      flags};
  impl.offset_bytes = offset_bytes;
  const StorageRef old(std::exchange(impl.storage, storage.release()));
}

Tensor make_tensor(StorageRef storage, int64_t offset_bytes, IntList sizes, IntList strides,
                   DType dtype, OutKind kind) {
  auto impl = std::make_unique_for_overwrite<TensorImpl>();
  impl->out_kind = kind;
  describe(*impl, std::move(storage), offset_bytes, sizes, strides, dtype);
  return TensorImpl::adopt(impl.release());
}

}  // namespace

Tensor view_at_byte(TensorView base, IntList sizes, IntList strides, int64_t start, DType dtype) {
  Storage* storage = TensorImpl::of(base).storage;
  const Reach reach = reach_of(sizes, strides, dtype);
  const bool inside = start >= reach.below &&
                      (reach.above == 0 || checked_add(start, reach.above) <= storage->bytes);
  require(inside, "a view with sizes ", sizes, ", strides ", strides, " and offset ",
          start / item_size(dtype), " reaches outside its storage of ",
          storage->bytes / item_size(dtype), " elements");
  return make_tensor(share(storage), start, sizes, strides, dtype, OutKind::Static);
}

int64_t checked_numel(IntList sizes) {
  require(sizes.size() <= kMaxRank, "a tensor can have at most ", kMaxRank, " dims, not ",
          sizes.size());
  // Zeros are left out, since the strides of an empty tensor must not overflow either.
  int64_t extent = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    require(size >= 0, "the shape ", sizes, " has a negative size");
    empty = empty || size == 0;
    require(!__builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent), "the shape ",
            sizes, " is too large: its size overflows");
  }
  return empty ? 0 : extent;
}

int64_t bytes_to_allocate(IntList sizes, IntList strides, DType dtype) {
  for (const int64_t stride : strides) require(stride >= 0, "a stride is negative: ", strides);
  return reach_of(sizes, strides, dtype).above;
}

[[gnu::flatten]] Tensor allocate_bytes(int64_t bytes, IntList sizes, IntList strides, DType dtype) {
  return make_tensor(new_storage(bytes), 0, sizes, strides, dtype, OutKind::Unbounded);
}

Tensor allocate(IntList sizes, IntList strides, DType dtype) {
  return allocate_bytes(bytes_to_allocate(sizes, strides, dtype), sizes, strides, dtype);
}

Tensor tensor_in(Memory memory, IntList sizes, IntList strides, DType dtype) {
  StorageRef storage = new_storage(0);
  storage->data = static_cast<std::byte*>(memory.data);
  storage->bytes = memory.bytes;
  storage->owner = std::move(memory.owner);
  storage->on_device = memory.on_device;
  return make_tensor(std::move(storage), 0, sizes, strides, dtype, OutKind::Unbounded);
}

Tensor borrow_memory(const void* data, IntList sizes, IntList strides, DType dtype,
                     std::shared_ptr<const void> owner, bool read_only, OnDevice* on_device) {
  return with_errors_named("cannot borrow a tensor", [&] {
    const Reach reach = reach_of(sizes, strides, dtype);
    require(data != nullptr || reach.above == 0, "its data is null, but its shape is ", sizes);
    StorageRef storage = new_storage(0);
    if (data != nullptr)
      storage->data = static_cast<std::byte*>(const_cast<void*>(data)) - reach.below;
    storage->bytes = checked_add(reach.below, reach.above);
    storage->read_only = read_only;
    storage->on_device = on_device;
    storage->owner = std::move(owner);
    return make_tensor(std::move(storage), reach.below, sizes, strides, dtype, OutKind::Static);
  });
}

Tensor constant_view(const Tensor& tensor, std::shared_ptr<const void> owner,
                     PreparedStates* prepared) {
  const TensorImpl& impl = TensorImpl::of(tensor.raw());
  StorageRef storage = new_storage(0);
  storage->data = impl.storage->data;
  storage->bytes = impl.storage->bytes;
  storage->read_only = true;
  storage->owner = std::move(owner);
  storage->on_device = impl.storage->on_device;
  storage->prepared = prepared;
  return make_tensor(std::move(storage), impl.offset_bytes, tensor.sizes(), tensor.strides(),
                     tensor.dtype(), OutKind::Static);
}

Tensor placeholder(IntList sizes, IntList strides, DType dtype) {
  StorageRef storage = new_storage(0);
  storage->data = nullptr;
  storage->bytes = reach_of(sizes, strides, dtype).above;
  return make_tensor(std::move(storage), 0, sizes, strides, dtype, OutKind::Unbounded);
}

Tensor view_of(TensorView base, IntList sizes, IntList strides, int64_t offset, DType dtype) {
  return view_at_byte(base, sizes, strides, checked_mul(offset, item_size(dtype)), dtype);
}

int64_t capacity_of(TensorView tensor) {
  const TensorImpl& impl = TensorImpl::of(tensor);
  return std::max<int64_t>(impl.storage->bytes - impl.offset_bytes, 0) / item_size(tensor.dtype());
}

bool handle_keeps_memory(TensorView tensor) {
  if ((tensor.raw()->flags & kIsTemporary) != 0) return false;
  const Storage* storage = TensorImpl::of(tensor).storage;
  return storage->owner != nullptr ||
         storage->data == reinterpret_cast<const std::byte*>(storage) + kCacheLine;
}

void become(const Tensor& tensor, const Tensor& replacement) {
  if (tensor.raw() == replacement.raw()) return;
  const TensorImpl& from = TensorImpl::of(replacement.raw());
  describe(TensorImpl::of(tensor.raw()), share(from.storage), from.offset_bytes,
           replacement.sizes(), replacement.strides(), replacement.dtype());
}

Tensor TensorImpl::adopt(TensorImpl* impl) {
  Tensor tensor;
  tensor.raw_ = impl;
  return tensor;
}

Tensor TensorImpl::handle(TensorView view) {
  if (!view) return {};
  of(view).references.fetch_add(1, std::memory_order_relaxed);
  return adopt(&of(view));
}

Tensor::Tensor(const Tensor& other) noexcept : Tensor(TensorImpl::handle(other.raw_)) {}

void Tensor::release() noexcept {
  TensorImpl* impl = &TensorImpl::of(raw_);
  if (!drop(impl->references)) return;
  StorageRelease()(impl->storage);
  delete impl;
}

Tensor Tensor::empty(IntList sizes, DType dtype, OutKind kind) {
  return empty_strided(sizes, {}, dtype, kind);
}

Tensor Tensor::empty_strided(IntList sizes, IntList strides, DType dtype, OutKind kind) {
  return with_errors_named("cannot make a tensor", [&] {
    Tensor tensor = allocate(sizes, strides, dtype);
    TensorImpl::of(tensor.raw_).out_kind = kind;
    return tensor;
  });
}

Tensor Tensor::borrow(void* data, IntList sizes, DType dtype, IntList strides,
                      std::shared_ptr<const void> owner) {
  return borrow_memory(data, sizes, strides, dtype, std::move(owner), false);
}

Tensor Tensor::borrow(const void* data, IntList sizes, DType dtype, IntList strides,
                      std::shared_ptr<const void> owner) {
  return borrow_memory(data, sizes, strides, dtype, std::move(owner), true);
}

bool Tensor::is_read_only() const { return (raw_->flags & kReadOnly) != 0; }

OutKind Tensor::out_kind() const { return TensorImpl::of(raw_).out_kind; }

int64_t Tensor::storage_offset() const {
  return TensorImpl::of(raw_).offset_bytes / item_size(dtype());
}

void Tensor::expect_dtype(DType wanted) const {
  if (dtype() != wanted) raise(ErrorKind::Usage, "the tensor holds ", dtype(), ", not ", wanted);
}

Tensor Tensor::as_strided(IntList sizes, IntList strides, int64_t storage_offset) const {
  return with_errors_named("as_strided",
                           [&] { return view_of(raw_, sizes, strides, storage_offset, dtype()); });
}

}  // namespace opmux
