#include "ceilings.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "timing.hpp"

namespace opmux::bench {
namespace {

using std::int64_t;
using std::size_t;

constexpr int64_t kSteps = 50000;
/// Enough to hide the latency of two units, and few enough for 16 registers.
constexpr size_t kChains = 12;

using Floats4 = float __attribute__((vector_size(16)));

template <class Vector>
[[gnu::always_inline]] inline float multiply_add(float seed) {
  std::array<Vector, kChains> sums{};
  for (size_t i = 0; i < kChains; ++i) sums[i] += seed * static_cast<float>(i);
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = (sum * seed) + seed;
  }
  float total = 0;
  for (const Vector& sum : sums) total += sum[0];
  return total;
}

template <class Vector>
[[gnu::always_inline]] inline float add_up(const float* data, size_t count) {
  constexpr size_t kLanes = sizeof(Vector) / sizeof(float);
  // Several streams keep more of the memory's requests in flight than one does.
  std::array<Vector, 4> sums{};
  const size_t each = count / sums.size();
  for (size_t i = 0; i + kLanes <= each; i += kLanes) {
#pragma GCC unroll 4
    for (size_t k = 0; k < sums.size(); ++k) {
      Vector loaded;
      std::memcpy(&loaded, data + (k * each) + i, sizeof(loaded));
      sums[k] += loaded;
    }
  }
  return (sums[0] + sums[1] + sums[2] + sums[3])[0];
}

using Copy = void (*)(char* to, const char* from, size_t bytes);

void plain_copy(char* to, const char* from, size_t bytes) { std::memcpy(to, from, bytes); }

struct Loops {
  int lanes;
  float (*multiply_add)(float);
  float (*add_up)(const float*, size_t);
  Copy streaming_copy = plain_copy;
};

#ifdef __x86_64__
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

[[gnu::target("avx2,fma")]] float multiply_add_avx2(float seed) {
  return multiply_add<Floats8>(seed);
}
[[gnu::target("avx512f")]] float multiply_add_avx512(float seed) {
  return multiply_add<Floats16>(seed);
}
[[gnu::target("avx2")]] float add_up_avx2(const float* data, size_t count) {
  return add_up<Floats8>(data, count);
}

/// Its stores go past the caches, and so need no read of the lines that they fill.
[[gnu::target("avx2")]] void streaming_copy_avx2(char* to, const char* from, size_t bytes) {
  constexpr size_t kWidth = sizeof(__m256i);
  for (size_t i = -reinterpret_cast<std::uintptr_t>(to) % (2 * kWidth); i + kWidth <= bytes;
       i += kWidth)
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + i)));
  _mm_sfence();
}
#endif

Loops widest_loops() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f"))
    return {16, multiply_add_avx512, add_up_avx2, streaming_copy_avx2};
  if (__builtin_cpu_supports("avx2"))
    return {8, multiply_add_avx2, add_up_avx2, streaming_copy_avx2};
#endif
  return {4, [](float seed) { return multiply_add<Floats4>(seed); },
          [](const float* data, size_t count) { return add_up<Floats4>(data, count); }};
}

template <class Body>
void on_each_thread(int threads, const Body& body) {
#pragma omp parallel for num_threads(threads) schedule(static, 1) if (threads > 1)
  for (int thread = 0; thread < threads; ++thread) body(static_cast<size_t>(thread));
}

/// Waking a thread would take longer than moving so little.
int threads_for(int64_t bytes, int threads) {
  return static_cast<int>(std::clamp<int64_t>(bytes / (128 << 10), 1, threads));
}

}  // namespace

double Ceiling::rate() const { return work / time_in_turns({run}, 5)[0].seconds; }

Ceiling copying(int64_t bytes, int threads) {
  threads = threads_for(bytes, threads);
  const auto each = static_cast<size_t>(bytes / 2 / threads);
  const auto memory =
      std::make_shared<std::vector<char>>((2 * each * static_cast<size_t>(threads)) + 1, 1);
  const auto with = [&](Copy copy) -> Ceiling {
    return {[=] {
              on_each_thread(threads, [&](size_t thread) {
                char* from = memory->data() + (2 * each * thread);
                copy(from + each, from, each);
              });
            },
            static_cast<double>(bytes)};
  };
  // Streaming pays only far above the caches.
  const Ceiling plain = with(plain_copy);
  const Ceiling streaming = with(widest_loops().streaming_copy);
  return bytes > (4 << 20) && streaming.rate() > plain.rate() ? streaming : plain;
}

Ceiling reading(int64_t bytes, int threads) {
  threads = threads_for(bytes, threads);
  const size_t each = static_cast<size_t>(bytes / threads) / sizeof(float);
  const auto memory = std::make_shared<std::vector<float>>(each * static_cast<size_t>(threads), 1);
  return {[=, loops = widest_loops()] {
            on_each_thread(threads, [&](size_t thread) {
              [[maybe_unused]] const volatile float total =
                  loops.add_up(memory->data() + (each * thread), each);
            });
          },
          static_cast<double>(bytes)};
}

Ceiling multiplying(int threads) {
  const Loops loops = widest_loops();
  return {[=] {
            on_each_thread(threads, [&](size_t /*thread*/) {
              const volatile float seed = 0.5F;
              [[maybe_unused]] const volatile float total = loops.multiply_add(seed);
            });
          },
          2.0 * kSteps * kChains * loops.lanes * threads};
}

}  // namespace opmux::bench
