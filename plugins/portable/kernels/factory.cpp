// Ops that make a tensor from numbers.
#include "wide.hpp"

namespace opmux::portable {
namespace {

void full(const Call& call) {
  copy(call, call.output(), Operand(call.arg(schema::full::kFillValue)).view());
}

/// Each element is computed from its index, so that no error builds up. W is unsigned for integers,
/// which wrap.
template <class W>
void arange_in(const Call& call) {
  const schema::arange_start_step args{call};
  using Stored = std::conditional_t<std::is_integral_v<W>, int64_t, double>;
  const TensorView out = call.output();
  const Writer<Stored> writer(out);
  const W start = args.start.to<W>();
  const W step = args.step.to<W>();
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
  registry.add("aten::full", kEveryDType, kTakesStrides, full);
  registry.add("aten::arange.start_step", kNumbers, kTakesStrides, arange);
}

}  // namespace opmux::portable
