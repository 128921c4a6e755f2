#include "tensor/convert.hpp"

#include <array>
#include <cstring>
#include <opmux/sdk/call.hpp>
#include <opmux/sdk/dispatch.hpp>
#include <opmux/sdk/strided_walk.hpp>
#include <utility>

#include "base/threads.hpp"

namespace opmux {
namespace {

/// memcpy, because the address may be misaligned.
template <class T>
T load(const std::byte* address) {
  if constexpr (std::is_same_v<T, bool>) {
    return *address != std::byte{0};
  } else {
    T value;
    std::memcpy(&value, address, sizeof(T));
    return value;
  }
}

template <class T>
void store(std::byte* address, T value) {
  if constexpr (kIsComplex<T>) {
    // Copied whole, the parts would go through the stack, where the load must wait for both stores.
    store(address, value.real());
    store(address + (sizeof(T) / 2), value.imag());
  } else {
    std::memcpy(address, &value, sizeof(T));
  }
}

template <class To, class From>
void convert_row(std::byte* __restrict to, int64_t to_stride, const std::byte* __restrict from,
                 int64_t from_stride, int64_t count) {
  constexpr auto kTo = static_cast<int64_t>(sizeof(To));
  constexpr auto kFrom = static_cast<int64_t>(sizeof(From));
  if (to_stride == 1 && from_stride == 1) {
    for (int64_t i = 0; i < count; ++i)
      store(to + (i * kTo), cast<To>(load<From>(from + (i * kFrom))));
  } else if (to_stride == 1 && from_stride == 0) {
    const To value = cast<To>(load<From>(from));
    for (int64_t i = 0; i < count; ++i) store(to + (i * kTo), value);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      store(to + (i * to_stride * kTo), cast<To>(load<From>(from + (i * from_stride * kFrom))));
    }
  }
}

using ConvertRow = void (*)(std::byte*, int64_t, const std::byte*, int64_t, int64_t);
constexpr size_t kCount = kDTypes.size();

constexpr auto kRows = []<size_t... I>(std::index_sequence<I...>) {
  return std::array<ConvertRow, sizeof...(I)>{
      &convert_row<TypeOf<kDTypes[I / kCount]>, TypeOf<kDTypes[I % kCount]>>...};
}(std::make_index_sequence<kCount * kCount>{});

}  // namespace

void convert(void* to, opmux_dtype to_dtype, int64_t to_stride, const void* from,
             opmux_dtype from_dtype, int64_t from_stride, int64_t count) noexcept {
  const auto to_index = static_cast<size_t>(to_dtype);
  const auto from_index = static_cast<size_t>(from_dtype);
  if (count <= 0 || to_index >= kCount || from_index >= kCount) return;
  if (to_dtype == from_dtype && to == from && to_stride == from_stride) return;
  if (to_dtype == from_dtype && to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, static_cast<size_t>(count * item_size(kDTypes[to_index])));
    return;
  }
  kRows[(to_index * kCount) + from_index](static_cast<std::byte*>(to), to_stride,
                                          static_cast<const std::byte*>(from), from_stride, count);
}

void copy_elements(TensorView to, TensorView from, int threads) {
  const sdk::StridedWalk<2> walk = sdk::walk_in_memory_order<2>({to, from});
  const auto strides = walk.row_strides();
  parallel_for(threads, walk.count(), sdk::kWorkPerThread, [&](int64_t begin, int64_t end) {
    walk.for_each_row(begin, end, [&](const auto& offsets, int64_t length) {
      convert(to.address(offsets[0]), to.raw()->dtype, strides[0], from.address(offsets[1]),
              from.raw()->dtype, strides[1], length);
    });
  });
}

Scalar read_element(const void* address, DType dtype) {
  Scalar value = 0;
  sdk::dispatch<kEveryDType>(
      dtype, [&]<class T>() { value = load<T>(static_cast<const std::byte*>(address)); });
  return value;
}

void write_element(void* address, DType dtype, const Scalar& value) {
  sdk::dispatch<kEveryDType>(
      dtype, [&]<class T>() { store(static_cast<std::byte*>(address), value.to<T>()); });
}

}  // namespace opmux
