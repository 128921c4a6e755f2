// Padding. A list of pads has a pair for each dim, from the last dim backwards; negative ones crop.
#include <algorithm>
#include <cstdlib>

#include "images.hpp"

namespace opmux::portable {
namespace {

void fill(const Call& call, TensorView tensor, const Scalar& value) {
  dispatch<kEveryDType>(tensor.dtype(), [&]<class T>() {
    T element = value.to<T>();
    opmux_tensor single = *tensor.raw();
    single.data = &element;
    copy(call, tensor, SubView(&single, {}, {}).at(0));
  });
}

void constant_pad(const Call& call) {
  const schema::constant_pad_nd args{call};
  const TensorView self = args.self;
  const TensorView result = call.output();
  const IntList pads = args.pad;
  Dims kept = self.sizes();
  int64_t source = 0;
  int64_t target = 0;
  for (int64_t pair = 0; pair < pads.size() / 2; ++pair) {
    const int64_t dim = self.rank() - 1 - pair;
    const int64_t before = pads[2 * pair];
    kept[dim] += std::min<int64_t>(before, 0) + std::min<int64_t>(pads[(2 * pair) + 1], 0);
    source += std::max<int64_t>(-before, 0) * self.stride(dim);
    target += std::max<int64_t>(before, 0) * result.stride(dim);
  }
  if (kept != result.sizes()) fill(call, result, args.value);
  copy(call, SubView(result, kept, result.strides()).at(target),
       SubView(self, kept, self.strides()).at(source));
}

/// `bring_inside(index, last)` maps an index that may lie beyond the input to one from 0 to `last`.
template <class BringInside>
void pad_from_edges(const Call& call, BringInside bring_inside) {
  // All six ops have these arguments.
  const schema::reflection_pad1d args{call};
  const IntList pads = args.padding;
  const int64_t count = pads.size() / 2;
  const Images input(args.self, count);
  Pixel before{};
  for (int64_t pair = 0; pair < count; ++pair) {
    // Past the end of a reflection, a longer crop changes nothing, and could overflow below.
    const auto dim = static_cast<size_t>(Width - pair);
    before[dim] = std::max(pads[2 * pair], -2 * input.sizes[dim]);
  }
  gather_pixels(call, args.self, count, [&](size_t dim, int64_t index) {
    return bring_inside(index - before[dim], input.sizes[dim] - 1);
  });
}

void reflection_pad(const Call& call) {
  pad_from_edges(
      call, [](int64_t index, int64_t last) { return last - std::abs(last - std::abs(index)); });
}

void replication_pad(const Call& call) {
  pad_from_edges(call,
                 [](int64_t index, int64_t last) { return std::clamp<int64_t>(index, 0, last); });
}

}  // namespace

void register_padding(Registry& registry) {
  registry.add("aten::constant_pad_nd", kEveryDType, kTakesStrides, constant_pad);
  for (const char* op :
       {"aten::reflection_pad1d", "aten::reflection_pad2d", "aten::reflection_pad3d"}) {
    registry.add(op, kAllTypes - kBool, kTakesStrides, reflection_pad);
  }
  for (const char* op :
       {"aten::replication_pad1d", "aten::replication_pad2d", "aten::replication_pad3d"}) {
    registry.add(op, kAllTypes - kBool, kTakesStrides, replication_pad);
  }
}

}  // namespace opmux::portable
