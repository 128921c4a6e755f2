// Ops that join, split, reorder or make tensors.
#include <algorithm>
#include <cmath>

#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

/// Each tensor takes guard pages, of which there are only so many.
constexpr int64_t kLongestList = 700;

/// Kernels pass their lists in batches of a fixed size.
int64_t list_length(Choices& c) {
  return std::min(c.about("tensors", {2, 3, 1, 5, 9, 17, 33, 66, 130, 520}), kLongestList);
}

void concatenate(Choices& c) {
  const int64_t count = list_length(c);
  const std::string_view lengths =
      c.pick_word("lengths", {"equal", "any", "ones", "some empty", "one long"});
  const int64_t usual = c.size("length", {2, 4, 3, 8, 17});
  const int64_t rank = c.rank();
  const Along along{c.sizes(rank, std::clamp<int64_t>(2000 / count / usual, 4, 600)),
                    c.pick("dim", {0, rank - 1, rank / 2})};
  const int64_t odd_one = c.samples().integer(0, count);
  Tensors tensors;
  for (int64_t i = 0; i < count; ++i) {
    int64_t length = lengths == "ones" ? 1 : usual;
    if (lengths == "any") length = c.samples().integer(1, 2 * usual);
    if (lengths == "some empty" && i != odd_one) length *= c.samples().integer(0, 2);
    if (lengths == "one long" && i == odd_one) length = 70;
    tensors.push_back(c.tensor(along.with_length(length)));
  }
  c.set({{"tensors", tensors}, {"dim", c.spelled(along.dim, rank)}});
}

void stack(Choices& c) {
  const Along along = c.along({2, 3, 1, 9, 33, 66, 130, 520});
  Choices::require(along.length() <= kLongestList);
  Ints sizes = along.sizes;
  sizes.erase(sizes.begin() + along.dim);
  Tensors tensors(static_cast<size_t>(along.length()));
  for (Tensor& tensor : tensors) tensor = c.tensor(sizes);
  c.set({{"tensors", tensors}, {"dim", c.spelled(along.dim, along.rank())}});
}

void unbind(Choices& c) {
  const Along along = c.along({2, 3, 1, 9, 33, 66, 130, 520});
  Choices::require(along.length() <= kLongestList);
  c.set({{"self", c.tensor(along.sizes)}, {"dim", c.spelled(along.dim, along.rank())}});
}

void roll(Choices& c) {
  const Ints sizes = c.shape();
  const int64_t rank = std::ssize(sizes);
  const Ints dims = c.flag("flat") ? Ints() : c.spelled(c.some_dims(rank), rank);
  const Ints shifts = c.per_dim("shifts", std::max<int64_t>(std::ssize(dims), 1),
                                {1, -1, 2, 0, -7, 40, -1001, (int64_t{1} << 32) + 1});
  c.set({{"self", c.tensor(sizes)}, {"shifts", shifts}, {"dims", dims}});
}

void repeat(Choices& c) {
  const int64_t rank = c.pick("rank", {2, 1, 3, 4, 5, 7, 9});
  const Ints sizes = c.sizes(rank, c.size("elements", {12, 130}));
  const int64_t dims = rank + c.pick("new dims", {0, 1, 3});
  c.set({{"self", c.tensor(sizes)}, {"repeats", c.sizes(dims, c.size("copies", {6, 70}))}});
}

void triangle(Choices& c) {
  const Ints batch = c.sizes(c.pick("batch dims", {0, 1, 2, 6}), 8);
  const int64_t rows = c.about("rows", {4, 1, 7, 17, 33, 130});
  const int64_t columns = c.about("columns", {4, 1, 7, 17, 33, 130});
  const Ints sizes = joined(batch, {rows, columns});
  c.costs(sizes);
  c.set({{"self", c.tensor(sizes)},
         {"diagonal", c.pick("diagonal", {0, 1, -1, 3, -5, columns - 1, 1 - rows, columns, -rows,
                                          40, -40, (int64_t{1} << 32) + 1})}});
}

void copy(Choices& c) { c.set({{"self", c.tensor(c.shape())}}); }

void fill(Choices& c) {
  const Ints sizes = c.sizes(c.rank(), 200);
  c.set({{"size", sizes}, {"self", c.tensor(sizes)}, {"dtype", c.dtype()}});
}

void count_up(Choices& c) {
  const int64_t count = c.about("count", {5, 1, 17, 70, 300, 2100});
  if (is_integral(c.dtype())) {
    // Half of it, so that the end does not overflow.
    auto start = c.number("start").to<int64_t>();
    if (std::abs(static_cast<double>(start)) > 0x1p62) start /= 2;
    const int64_t step = c.pick("step", {1, -1, 3, -7, 257, (1 << 24) + 1, (int64_t{1} << 32) + 1});
    c.set({{"start", start}, {"end", start + (count * step)}, {"step", step}});
  } else {
    const double start = c.pick_real("start", {0, 1, -2.5, 1000.1, -30000, 0x1p24 - 9, 0x1p40});
    const double step = c.pick_real("step", {1, 0.1, -1, -0.37, 1e-3, 7, 1000});
    const double end = start + ((static_cast<double>(count) - 0.5) * step);
    Choices::require(c.dtype() != DType::Float16 || std::max(std::abs(start), std::abs(end)) < 6e4);
    c.set({{"start", start}, {"end", end}, {"step", step}});
  }
  c.set({{"dtype", c.dtype()}});
}

}  // namespace

void state_rearrange(RangeTable& table) {
  table.add({"cat"}, concatenate);
  table.add({"stack"}, stack);
  table.add({"unbind_copy.int"}, unbind);
  table.add({"roll"}, roll);
  table.add({"repeat"}, repeat);
  table.add({"tril", "triu"}, triangle);
  table.add({"clone", "detach_copy"}, copy);
  table.add({"full", "full_like", "fill.Scalar"}, fill);
  table.add({"arange.start_step"}, count_up);
}

}  // namespace opmux::conformance
