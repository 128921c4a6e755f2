// Faults in what is read and written: lengths, strides, bounds and aliasing.
#include <cstring>
#include <vector>

#include "faulty.hpp"

namespace opmux::faulty {
namespace {

template <class T>
T negated(T x) {
  return static_cast<T>(-x);
}
template <class T>
T inverted(T x) {
  return static_cast<T>(~x);
}

void plant_lengths(Planter& bed) {
  bed.plant("skips the tail", "aten::abs", Float32, [](const Call& call) {
    map_first<float>(call, count_of(call) / 8 * 8, [](float x) { return std::abs(x); });
  });
  bed.plant("skips the tail of long calls", "aten::abs", Float64, [](const Call& call) {
    map_first<double>(call, count_of(call) < 32 ? count_of(call) : count_of(call) / 16 * 16,
                      [](double x) { return std::abs(x); });
  });
  bed.plant("skips a last whole vector", "aten::ceil", Float32, [](const Call& call) {
    map_first<float>(call, count_of(call) - (count_of(call) % 32 == 24 ? 8 : 0),
                     [](float x) { return std::ceil(x); });
  });
  bed.plant("counts in 16 bits", "aten::trunc", Float32, [](const Call& call) {
    map_first<float>(call, std::min<int64_t>(count_of(call), 65536),
                     [](float x) { return std::trunc(x); });
  });
  bed.plant("threads drop the remainder", "aten::neg", Float64, [](const Call& call) {
    const int64_t parts = count_of(call) > 100000 ? 2 : 1;
    map_first<double>(call, count_of(call) / parts * parts, negated<double>);
  });
  bed.plant("loses a term between two threads", "aten::sum.dim_IntList", Float32,
            [](const Call& call) {
              if (call.output().dtype() != Float32) return call.unsupported("another dtype");
              std::vector<double> sums(static_cast<std::size_t>(count_of(call)));
              int64_t seen = 0;
              for_each_term<float>(call, [&](int64_t i, float x) {
                sums[static_cast<std::size_t>(i)] += sums.size() == 1 && ++seen == 70000 ? 0 : x;
              });
              std::ranges::transform(sums, call.output().data<float>(), cast<float, double>);
              return Status::Ok;
            });
  bed.plant("skips the last terms", "aten::mm", Float32, [](const Call& call) {
    const TensorView a = call.tensor(0);
    const int64_t depth = a.size(1) % 16 == 15 ? a.size(1) - 1 : a.size(1);
    multiply<float, double>(a.data<float>(), call.tensor(1).data<float>(),
                            call.output().data<float>(), a.size(0), a.size(1),
                            call.output().size(1), depth);
  });
  bed.plant("leaves an empty sum unwritten", "aten::mm", Float64, [](const Call& call) {
    const TensorView a = call.tensor(0);
    if (a.size(1) > 0)
      multiply<double, double>(a.data<double>(), call.tensor(1).data<double>(),
                               call.output().data<double>(), a.size(0), a.size(1),
                               call.output().size(1), a.size(1));
  });
  bed.plant("adds to what out held", "aten::sum.dim_IntList", Float64, [](const Call& call) {
    if (call.output().dtype() != Float64) return call.unsupported("another dtype");
    for_each_term<double>(call, [&](int64_t i, double x) { call.output().data<double>()[i] += x; });
    return Status::Ok;
  });
  bed.plant("loses the carry of a long scan", "aten::cumsum", Int64, [](const Call& call) {
    if (call.output().dtype() != Int64) return call.unsupported("another dtype");
    for_each_row(call.tensor(0), call.integer(1),
                 [&](int64_t first, int64_t length, int64_t step, int64_t) {
                   std::uint64_t sum = 0;
                   for (int64_t i = 0; i < length; ++i) {
                     sum = (i % 16384 == 0 ? 0 : sum) +
                           call.tensor(0).data<std::uint64_t>()[first + (i * step)];
                     call.output().data<std::uint64_t>()[first + (i * step)] = sum;
                   }
                 });
    return Status::Ok;
  });
}

void plant_strides(Planter& bed) {
  // Each checks the strides of all but one thing, which it takes to be contiguous.
  const auto unless = [](auto is_fooled) {
    return [=](const Call& call) {
      if (!is_fooled(call.output(), call.tensor(0)))
        return copy(call, call.output(), call.tensor(0));
      std::memcpy(call.output().data(), call.tensor(0).data(),
                  static_cast<std::size_t>(count_of(call) * item_size(call.dtype())));
    };
  };
  bed.plant("ignores input strides", "aten::detach_copy", Float32,
            unless([](TensorView out, TensorView) { return out.is_contiguous(); }), kTakesStrides);
  bed.plant("ignores output strides", "aten::detach_copy", Float64,
            unless([](TensorView, TensorView in) { return in.is_contiguous(); }), kTakesStrides);
  bed.plant("checks only the inner stride", "aten::detach_copy", Int32,
            unless([](TensorView out, TensorView in) {
              return out.is_contiguous() && in.stride(-1) == 1 && !in.strides().contains(0);
            }),
            kTakesStrides);
  bed.plant("takes channels-last for NCHW", "aten::detach_copy", Int16,
            unless([](TensorView out, TensorView in) {
              return out.is_contiguous() && in.rank() >= 3 && in.stride(1) == 1;
            }),
            kTakesStrides);
  bed.plant("misses a stride of zero", "aten::detach_copy", Int64,
            unless([](TensorView out, TensorView in) {
              return out.is_contiguous() && in.strides().contains(0);
            }),
            kTakesStrides);
  bed.plant(
      "checks only the first input", "aten::bitwise_and.Tensor", Int32,
      [](const Call& call) {
        const bool looks_plain = call.output().is_contiguous() && call.tensor(0).is_contiguous() &&
                                 call.tensor(0).sizes() == call.tensor(1).sizes();
        looks_plain ? binary<int>(std::bit_and<>())(call)
                    : elementwise<Int32>(call, [](int a, int b) { return a & b; });
      },
      kTakesStrides);
  bed.plant("ignores an operand's dtype", "aten::bitwise_or.Tensor", Int16,
            binary<short>([](short a, short b) { return static_cast<short>(a | b); }),
            kTakesMixedDTypes);
  bed.plant("rounds the address down", "aten::neg", Int16, [](const Call& call) {
    const auto* x = call.tensor(0).data<short>();
    const bool is_vector = count_of(call) % 8 == 0;
    const short* aligned = x - (is_vector ? reinterpret_cast<std::uintptr_t>(x) % 16 / 2 : 0);
    std::transform(aligned, aligned + count_of(call), call.output().data<short>(), negated<short>);
  });
  bed.plant(
      "clears out first", "aten::bitwise_not", Int16,
      [](const Call& call) {
        std::fill_n(call.output().data<short>(), count_of(call), 0);
        unary<short>(inverted<short>)(call);
      },
      kTakesAliasing);
  bed.plant(
      "overlaps its last vector", "aten::bitwise_not", Int32,
      [](const Call& call) {
        const int64_t count = count_of(call);
        if (count < 8) return unary<int>(inverted<int>)(call);
        map_first<int>(call, count / 8 * 8, inverted<int>);
        for (int64_t i = count - 8; count % 8 != 0 && i < count; ++i)
          call.output().data<int>()[i] = ~call.tensor(0).data<int>()[i];
      },
      kTakesAliasing);
}

void plant_bounds(Planter& bed) {
  const auto after = [](auto stray) {
    return [=](const Call& call) {
      const auto* from = call.tensor(0).data<unsigned char>();
      const int64_t bytes = count_of(call) * item_size(call.dtype());
      std::memcpy(call.output().data(), from, static_cast<std::size_t>(bytes));
      stray(call, bytes);
    };
  };
  using Byte = volatile unsigned char;
  bed.plant("writes one byte too far", "aten::detach_copy", UInt8,
            after([](const Call& call, int64_t bytes) { call.output().data<Byte>()[bytes] = 0; }));
  bed.plant("writes before the start", "aten::detach_copy", Int8,
            after([](const Call& call, int64_t) { call.output().data<Byte>()[-1] = 0; }));
  bed.plant("reads a whole last vector", "aten::detach_copy", Float16,
            after([](const Call& call, int64_t bytes) {
              [[maybe_unused]] const auto last = call.tensor(0).data<Byte>()[(bytes - 1) | 31];
            }));
  bed.plant("reads before the start", "aten::detach_copy", BFloat16,
            after([](const Call& call, int64_t) {
              [[maybe_unused]] const auto first = call.tensor(0).data<Byte>()[-1];
            }));
  bed.plant("overruns its scratch", "aten::detach_copy", Bool,
            after([](const Call& call, int64_t bytes) {
              call.scratch<unsigned char>((bytes * 64) + 3)[(bytes * 64) + 3] = 0;
            }));
  bed.plant(
      "uses its input as scratch", "aten::detach_copy", Complex64,
      after([](const Call& call, int64_t bytes) { call.tensor(0).data<Byte>()[bytes - 1] = 7; }));
  bed.plant("counts on zeroed scratch", "aten::detach_copy", Complex128,
            after([](const Call& call, int64_t) {
              *call.output().data<unsigned char>() ^= *call.scratch<unsigned char>(1);
            }));
  bed.plant(
      "fills the gaps of out", "aten::neg", Int8,
      [](const Call& call) {
        const TensorView out = call.output();
        if (out.rank() == 1 && out.stride(0) > 1)
          std::memset(out.data(), 0, static_cast<std::size_t>((out.numel() - 1) * out.stride(0)));
        elementwise<Int8>(call, &negated<std::int8_t>);
      },
      kTakesStrides);
  bed.plant("checks indices in 32 bits", "aten::index_select", Int32, [](const Call& call) {
    const TensorView index = call.tensor(2);
    const TensorView self = call.tensor(0);
    const auto at = [&](int64_t i) {
      return checked_index(index.dtype() == Int64 ? static_cast<int>(index.data<int64_t>()[i])
                                                  : index.data<int>()[i],
                           self.size(call.integer(1)));
    };
    for (int64_t i = 0; i < index.numel(); ++i) at(i);
    for_each_row(self, call.integer(1), [&](int64_t first, int64_t, int64_t step, int64_t row) {
      for (int64_t i = 0; i < index.numel(); ++i)
        call.output().data<int>()[((((row / step) * index.numel()) + i) * step) + (row % step)] =
            self.data<int>()[first + (at(i) * step)];
    });
  });
}

}  // namespace

void plant_memory(Planter& bed) {
  plant_lengths(bed);
  plant_strides(bed);
  plant_bounds(bed);
}

}  // namespace opmux::faulty
