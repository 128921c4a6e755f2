// Ops that make a tensor from numbers.
#include "wide.hpp"

namespace opmux::portable {
namespace {

void full(const Call& call) { copy(call, call.output(), Operand(call.arg(1)).view()); }

/// Each element is computed from its index, so that no error builds up. W is unsigned for integers,
/// which wrap.
template <class W>
void arange_in(const Call& call) {
  using Stored = std::conditional_t<std::is_integral_v<W>, int64_t, double>;
  const TensorView out = call.output();
  const Writer<Stored> writer(out);
  const W start = call.scalar(0).to<W>();
  const W step = call.scalar(2).to<W>();
  call.parallel_for(out.numel(), kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      writer.set(i * out.stride(0), static_cast<Stored>(start + (static_cast<W>(i) * step)));
    }
  });
}

void arange(const Call& call) {
  if (is_integral(call.dtype())) return arange_in<std::uint64_t>(call);
  arange_in<double>(call);
}

}  // namespace

void register_factory(Registry& registry) {
  registry.add("aten::full", kAllTypes, kTakesStrides, full);
  registry.add("aten::arange.start_step", kNumbers, kTakesStrides, arange);
}

}  // namespace opmux::portable
