#include "call/view_ops.hpp"

#include <algorithm>
#include <numeric>

namespace opmux {
namespace {

/// A list of view ops. An op that would change nothing is left out.
class ViewChain {
 public:
  explicit ViewChain(IntList sizes) : first_(sizes.begin(), sizes.end()) {}

  const Ints& sizes() const { return ops.empty() ? first_ : ops.back().sizes; }

  void reshape(const Ints& shape) {
    if (!ops.empty() && ops.back().kind == ViewOp::Kind::Reshape) ops.pop_back();
    if (shape != sizes()) ops.push_back({ViewOp::Kind::Reshape, shape});
  }

  void permute(const Ints& dims) {
    Ints shape;
    Ints moved;
    for (const int64_t dim : dims) {
      shape.push_back(sizes()[static_cast<size_t>(dim)]);
      if (shape.back() > 1) moved.push_back(dim);
    }
    if (std::ranges::is_sorted(moved)) return reshape(shape);
    ops.push_back({ViewOp::Kind::Permute, shape, dims});
  }

  void slice(int64_t dim, int64_t start, int64_t length) {
    Ints shape = sizes();
    if (std::exchange(shape[static_cast<size_t>(dim)], length) != length)
      ops.push_back({ViewOp::Kind::Slice, shape, {}, dim, start});
  }

  std::vector<ViewOp> ops;

 private:
  Ints first_;
};

/// Whether the dim runs over several elements of the base.
bool spans(TensorView view, int64_t dim) { return view.size(dim) > 1 && view.stride(dim) > 0; }

/// Finishes the chain if each dim of the view runs along one dim of its result so far, which is
/// dense and has these strides.
bool select(ViewChain& chain, const Ints& strides, TensorView view, int64_t offset) {
  const Ints sizes = chain.sizes();
  Ints lengths(sizes.size(), 1);
  Ints order(static_cast<size_t>(view.rank()), -1);
  Ints unexpanded(order.size(), 1);
  for (int64_t dim = 0; dim < view.rank(); ++dim) {
    if (!spans(view, dim)) continue;
    size_t along = 0;
    while (along < sizes.size() && (sizes[along] == 1 || strides[along] != view.stride(dim)))
      ++along;
    if (along == sizes.size() || lengths[along] > 1) return false;
    lengths[along] = unexpanded[static_cast<size_t>(dim)] = view.size(dim);
    order[static_cast<size_t>(dim)] = static_cast<int64_t>(along);
  }
  Ints others;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const int64_t start = sizes[dim] == 1 ? 0 : (offset / strides[dim]) % sizes[dim];
    if (start + lengths[dim] > sizes[dim]) return false;
    chain.slice(static_cast<int64_t>(dim), start, lengths[dim]);
    if (lengths[dim] == 1) others.push_back(static_cast<int64_t>(dim));
  }
  // The dims of size 1 fill the gaps, so that a plain transpose is one permute.
  auto next = others.begin();
  for (int64_t& dim : order) {
    if (dim < 0 && next != others.end()) dim = *next++;
  }
  std::erase(order, -1);
  order.insert(order.end(), next, others.end());
  chain.permute(order);
  chain.reshape(unexpanded);
  if (view.sizes() != unexpanded)
    chain.ops.push_back({ViewOp::Kind::Expand, Ints(view.sizes().begin(), view.sizes().end())});
  return true;
}

}  // namespace

std::optional<std::vector<ViewOp>> view_ops_for(TensorView base, TensorView view, int64_t offset) {
  if (ViewChain direct(base.sizes());
      select(direct, Ints(base.strides().begin(), base.strides().end()), view, offset))
    return std::move(direct.ops);

  // Otherwise the base is put in the order of its memory, and cut into dims at the view's strides.
  ViewChain chain(base.sizes());
  Ints order(static_cast<size_t>(base.rank()));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(), [&](int64_t dim) { return base.stride(dim); });
  chain.permute(order);
  Ints strides;
  for (int64_t dim = 0; dim < view.rank(); ++dim) {
    if (spans(view, dim)) strides.push_back(view.stride(dim));
  }
  std::ranges::sort(strides, std::greater<>());
  if (strides.empty() || strides.back() > 1) strides.push_back(1);
  Ints sizes;
  int64_t extent = base.numel();
  for (const int64_t stride : strides) {
    if (extent % stride != 0) return std::nullopt;
    sizes.push_back(std::exchange(extent, stride) / stride);
  }
  chain.reshape(sizes);
  if (!select(chain, strides, view, offset)) return std::nullopt;
  return std::move(chain.ops);
}

}  // namespace opmux
