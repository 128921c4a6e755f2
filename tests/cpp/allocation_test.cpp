// A call into `out` allocates nothing.
#include <atomic>
#include <cstdlib>
#include <new>
#include <opmux/ops.hpp>

#include "support.hpp"

namespace {
std::atomic<int> allocations{0};
}

// Every tensor and container of opmux goes through these.
void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace opmux::testing {
namespace {

TEST(Allocation, IsAbsentFromOutCalls) {
  const Runtime rt(options_for({}));
  const Tensor x = kFloat32.ones({4});
  const Tensor out = kFloat32.ones({4});
  const Tensors parts = TensorListFactory(DType::Float32).zeros({{}, {}, {}, {}});
  const int before = allocations;
  ops::add_out(rt, out, x, x);
  ops::exp_out(rt, out, x);
  ops::rsub_out(rt, out, x, 1.5);
  ops::clamp_out(rt, out, x, 0, 1);
  ops::sum_out(rt, parts[0], x, IntList{0});
  ops::unbind_copy_out(rt, parts, x);
  EXPECT_EQ(allocations, before);
  ops::exp(rt, x);
  EXPECT_EQ(allocations, before + 1) << "the counter must see the library's allocations";
}

}  // namespace
}  // namespace opmux::testing
