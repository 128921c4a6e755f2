// Ops that read or write by indices or by masks.
#include <algorithm>

#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

/// Some are past what 8 bits can count.
Along indexed(Choices& c) { return c.along({5, 3, 1, 16, 40, 130, 300, 2100}); }

int64_t index_count(Choices& c) { return c.about("indices", {4, 1, 2, 9, 17, 33, 130, 600}); }

void select_slices(Choices& c) {
  const Along along = indexed(c);
  const int64_t count = index_count(c);
  c.costs(along.with_length(count));
  const bool writes = c.takes("source");
  const Tensor index = c.indices({count}, 0, along.length(), writes);
  c.set({{"self", c.tensor(along.sizes)},
         {"dim", c.spelled(along.dim, along.rank())},
         {"index", writes ? index : c.maybe_int32(index)}});
  if (writes) c.set({{"source", c.tensor(along.with_length(count))}});
}

/// For gather and the scatters. The index may be smaller than self, and src larger than the index.
void index_elements(Choices& c) {
  const Along along = indexed(c);
  Ints index = along.with_length(index_count(c));
  Ints source = index;
  const std::string_view uneven = c.pick_word("uneven", {"none", "none", "index", "src"});
  for (size_t dim = 0; dim < index.size(); ++dim) {
    if (uneven == "index" && index[dim] > 1) source[dim] = --index[dim];
    if (uneven == "src" && source[dim] > 1) ++source[dim];
  }
  c.costs(index);
  const bool distinct = c.op().name == "aten::scatter.src";
  c.set({{"self", c.tensor(along.sizes)},
         {"dim", c.spelled(along.dim, along.rank())},
         {"index", c.maybe_int32(c.indices(index, along.dim, along.length(), distinct))}});
  if (!c.takes("src")) return;
  const std::string reduce(
      c.takes("reduce") ? c.pick_word("reduce", {"sum", "amax", "mean", "amin", "prod"}) : "");
  // A long product must neither overflow nor vanish.
  const bool stays_near_1 = reduce == "prod" && is_float(c.dtype());
  c.set({{"src", stays_near_1 ? c.tensor(source, {0.9, 1.1}) : c.tensor(source)},
         {"reduce", reduce}});
}

/// Any of them may be counted from the end instead.
Tensor maybe_from_the_end(Choices& c, const Tensor& indices, int64_t size) {
  if (!c.flag("negative indices")) return indices;
  for (int64_t i = 0; i < indices.numel(); ++i)
    indices.data<int64_t>()[i] -= size * c.samples().integer(0, 2);
  return indices;
}

/// For index and index_put.
void advanced_index(Choices& c) {
  const bool accumulates = c.takes("accumulate") && c.flag("accumulate");
  const bool distinct = c.takes("values") && !accumulates;
  Ints sizes = c.sizes(c.pick("rank", {2, 3, 1, 4, 5, 7, 10}), 1100);
  const Ints dims = c.some_dims(std::ssize(sizes));
  const int64_t count = c.about("indices", {4, 1, 2, 9, 33, 130});
  const Ints picked = distinct ? Ints{count} : c.sizes(c.pick("index dims", {1, 2, 0, 4}), count);
  int64_t& first = sizes[static_cast<size_t>(dims[0])];
  if (distinct) first = std::max(first, count);
  Tensors indices(static_cast<size_t>(dims.back() + 1));
  Ints result;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    const int64_t size = sizes[static_cast<size_t>(dim)];
    if (!IntList(dims).contains(dim)) {
      result.push_back(size);
      continue;
    }
    const bool is_first = dim == dims[0];
    const Ints own = is_first ? picked : c.broadcast_from("later index", picked);
    indices[static_cast<size_t>(dim)] = maybe_from_the_end(
        c, c.indices(own, std::ssize(own) - 1, size, distinct && is_first), size);
  }
  const bool are_neighbours = dims.back() - dims[0] + 1 == std::ssize(dims);
  result.insert(result.begin() + (are_neighbours ? dims[0] : 0), picked.begin(), picked.end());
  c.costs(result);
  c.set({{"self", c.tensor(sizes)}, {"indices", indices}, {"accumulate", accumulates}});
  if (c.takes("values")) c.set({{"values", c.tensor(c.broadcast_from("values", result))}});
}

void by_mask(Choices& c) {
  const Ints sizes = c.shape();
  c.set({{"self", c.tensor(sizes)}, {"mask", c.mask(c.broadcast_from("mask's shape", sizes))}});
  if (c.takes("source")) c.set({{"source", c.tensor({sdk::product(sizes) + 3})}});
}

struct Table {
  int64_t rows;
  int64_t width;
  Tensor indices;
};

/// Sets the indices, and a padding index that is none, the first, the last or one that is used.
Table look_up(Choices& c, IntList index_dims) {
  const int64_t rows = c.about("rows", {5, 2, 1, 40, 300, 2100});
  const int64_t width = c.about("width", {3, 8, 1, 16, 33, 130});
  const int64_t count = index_count(c);
  c.costs({std::max(rows, count), width});
  const int64_t dims = c.pick("index dims", index_dims);
  const Tensor indices =
      c.maybe_int32(c.indices(dims == 1 ? Ints{count} : c.sizes(dims, count), dims - 1, rows));
  c.set({{"indices", indices},
         {"padding_idx", c.pick("padding_idx", {-1, indices.at(0).to<int64_t>(), 0, rows - 1})}});
  return {rows, width, indices};
}

void embed(Choices& c) {
  const Table table = look_up(c, {1, 2, 3, 5});
  if (c.takes("weight")) {
    c.set({{"weight", c.tensor({table.rows, table.width})}});
    return;
  }
  c.set({{"grad_output", c.tensor(joined(table.indices.sizes(), {table.width}))},
         {"num_weights", table.rows}});
}

void embed_bags(Choices& c) {
  const Table table = look_up(c, {1});
  const int64_t count = table.indices.numel();
  const int64_t bags = c.about("bags", {2, 1, 3, 9, 70, 300});
  c.costs({bags, table.width});
  const bool includes_last = c.flag("include_last_offset");
  // Where there are more bags than indices, many are empty.
  Floats offsets{0};
  while (std::ssize(offsets) < bags)
    offsets.push_back(static_cast<double>(c.samples().integer(0, count + 1)));
  std::ranges::sort(offsets);
  if (includes_last) offsets.push_back(static_cast<double>(count));
  const int64_t mode = c.pick("mode", {0, 1, 2});
  c.set({{"weight", c.tensor({table.rows, table.width})},
         {"offsets", Samples::values({std::ssize(offsets)}, offsets, table.indices.dtype())},
         {"mode", mode},
         {"per_sample_weights", mode == 0 ? c.optional("per_sample_weights", {count}) : Tensor()},
         {"include_last_offset", includes_last}});
  // Whether the second output is empty depends on the strides.
  c.layout_matters();
}

void repeat_positions(Choices& c) {
  // The result has the dtype of the counts, and must hold their positions.
  const int64_t count = c.about("count", {3, 1, 17, 70, item_size(c.dtype()) == 1 ? 100 : 1100});
  const int64_t most = c.pick("most repeats", {2, 1, 9, 120, 300});
  c.costs({count, (most / 2) + 1});
  const Tensor repeats = c.tensor({count}, {0, static_cast<double>(most)});
  double total = 0;
  for (const double one : elements_of(repeats)) total += one;
  c.set({{"repeats", repeats}});
  if (c.flag("output_size")) c.set({{"output_size", static_cast<int64_t>(total)}});
}

void replace_slice(Choices& c) {
  const Along along = c.along({5, 2, 1, 17, 70, 300});
  const int64_t start = c.samples().integer(0, along.length());
  const int64_t given = c.flag("negative start") ? start - along.length() : start;
  c.set({{"self", c.tensor(along.sizes)}, {"dim", c.spelled(along.dim, along.rank())}});
  if (c.takes("index")) {
    Ints slice = along.sizes;
    slice.erase(slice.begin() + along.dim);
    c.set({{"src", c.tensor(slice)}, {"index", given}});
    return;
  }
  const int64_t step = c.pick("step", {1, 2, 3, 7, 40});
  const int64_t end = c.pick("end", {along.length(), along.length() - 1, INT64_MAX});
  const int64_t length = (std::min(end, along.length()) - start + step - 1) / step;
  c.set({{"src", c.tensor(along.with_length(length))},
         {"start", given},
         {"end", end},
         {"step", step}});
}

}  // namespace

void state_indexing(RangeTable& table) {
  table.add({"index_select", "index_copy"}, select_slices);
  table.add({"gather", "scatter.src", "scatter_add"}, index_elements);
  table.add({"scatter_reduce.two"}, index_elements).usual_magnitudes_only();
  table.add({"index.Tensor", "index_put"}, advanced_index);
  table.add({"masked_select", "masked_scatter"}, by_mask);
  table.add({"embedding", "embedding_dense_backward"}, embed);
  table.add({"_embedding_bag"}, embed_bags);
  table.add({"repeat_interleave.Tensor"}, repeat_positions);
  table.add({"select_scatter", "slice_scatter"}, replace_slice);
}

}  // namespace opmux::conformance
