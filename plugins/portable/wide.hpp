// Computing in three wide types, whatever a tensor stores: int64, double and complex double. That
// is accurate, and a kernel is compiled three times at most.
#pragma once

#include <array>
#include <complex>
#include <utility>
#include <vector>

#include "portable.hpp"

namespace opmux::portable {

using Complex = std::complex<double>;

/// Runs `body`, a `[&]<class W>() {...}`, with the wide type for `dtype`, which is among `Types`.
template <DTypeSet Types, class Body>
void dispatch_wide(DType dtype, const Body& body) {
  if constexpr (!(Types & (kBool | kIntegers)).empty()) {
    if (is_integral(dtype)) return body.template operator()<int64_t>();
  }
  if constexpr (!(Types & kComplexes).empty()) {
    if (is_complex(dtype)) return body.template operator()<Complex>();
  }
  if constexpr (!(Types & kFloats).empty()) {
    if (is_float(dtype)) return body.template operator()<double>();
  }
  fail("the kernel was not built for ", dtype);
}

/// Reads a tensor's elements as W, by their offset in memory. The tensor's dtype is among `Types`.
/// A kernel that uses it must not take mixed dtypes, since it would skip a cast to a narrower
/// dtype.
template <class W, DTypeSet Types = kAllTypes>
class Reader {
 public:
  explicit Reader(TensorView tensor) : data_(tensor.data()) {
    dispatch<Types>(tensor.dtype(), [&]<class T>() {
      load_ = [](const void* data, int64_t offset) {
        return cast<W>(static_cast<const T*>(data)[offset]);
      };
    });
  }

  W operator[](int64_t offset) const { return load_(data_, offset); }

 private:
  const void* data_;
  W (*load_)(const void*, int64_t) = nullptr;
};

/// Writes W to a tensor's elements, by their offset in memory. Its dtype is among `Types`.
template <class W, DTypeSet Types = kAllTypes>
class Writer {
 public:
  explicit Writer(TensorView tensor) : data_(tensor.data()) {
    dispatch<Types>(tensor.dtype(), [&]<class T>() {
      store_ = [](void* data, int64_t offset, W value) {
        static_cast<T*>(data)[offset] = cast<T>(value);
      };
    });
  }

  void set(int64_t offset, W value) const { store_(data_, offset, value); }

 private:
  void* data_;
  void (*store_)(void*, int64_t, W) = nullptr;
};

/// All of a tensor's elements as W, in row-major order, for kernels that read each many times.
template <class W>
const W* contiguous_copy_as(const Call& call, TensorView tensor) {
  W* const wide = call.scratch<W>(tensor.numel());
  const StridedWalk<1> walk(tensor.sizes(), {tensor.strides()});
  W* next = wide;
  walk.for_each_row(0, walk.count(), [&](const auto& offsets, int64_t length) {
    call.convert(next, kDTypeOf<W>, 1, tensor.address(offsets[0]), tensor.dtype(),
                 walk.row_strides()[0], length);
    next += length;
  });
  return wide;
}

/// A sum whose error does not grow with the number of terms: what each addition rounds away is
/// kept, and added at the end (Neumaier's method).
template <class W>
class Sum {
 public:
  void add(W term) {
    const W next = total_ + term;
    if constexpr (std::is_floating_point_v<W>) {
      lost_ += std::abs(total_) >= std::abs(term) ? (total_ - next) + term : (term - next) + total_;
    }
    total_ = next;
  }

  W value() const { return is_nan(lost_) || std::isinf(total_) ? total_ : total_ + lost_; }

 private:
  W total_{};
  W lost_{};
};

template <>
class Sum<Complex> {
 public:
  void add(Complex term) {
    real_.add(term.real());
    imaginary_.add(term.imag());
  }

  Complex value() const { return {real_.value(), imaginary_.value()}; }

 private:
  Sum<double> real_;
  Sum<double> imaginary_;
};

/// Calls `body(offsets)` at each of the walk's positions, on the call's threads. `cost` is that of
/// one position, in simple operations.
template <size_t N, class Body>
void parallel_for_each(const Call& call, const StridedWalk<N>& walk, int64_t cost,
                       const Body& body) {
  call.parallel_for(walk.count(), grain_for(cost),
                    [&](int64_t begin, int64_t end) { walk.for_each(begin, end, body); });
}

}  // namespace opmux::portable
