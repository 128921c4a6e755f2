// Ops that reduce, scan, order or transform the rows along some dims.
#include <algorithm>

#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

struct Reduced {
  Ints sizes;
  Ints dims;
};

/// Sets `dim` or `dims`, by the schema: one dim, a list of them, or None for all.
Reduced set_dims(Choices& c, IntList lengths = {5, 2, 16, 1, 8, 33, 64, 130, 260, 1030}) {
  const OpInfo::Argument* argument = c.find(c.takes("dims") ? "dims" : "dim");
  const bool takes_list = argument != nullptr && argument->type.find('[') != std::string::npos;
  const bool takes_none = argument == nullptr || argument->type.ends_with('?');
  if (!c.long_rows() &&
      (argument == nullptr || (takes_none && c.pick("no dim", {0, 0, 0, 1}) != 0))) {
    const Ints sizes = c.shape();
    return {sizes, counting(0, std::ssize(sizes))};
  }
  if (!c.long_rows() && takes_list && c.flag("several dims")) {
    const Ints sizes = c.shape(2);
    const Ints dims = c.some_dims(std::ssize(sizes));
    c.set({{argument->name, c.spelled(dims, std::ssize(sizes))}});
    return {sizes, dims};
  }
  const Along along = c.along(lengths);
  Choices::require(argument != nullptr || along.rank() == 1);
  const int64_t dim = c.spelled(along.dim, along.rank());
  if (argument != nullptr) c.set({{argument->name, takes_list ? Value(Ints{dim}) : Value(dim)}});
  return {along.sizes, {along.dim}};
}

void along_dims(Choices& c) {
  const Reduced reduced = set_dims(c);
  c.set({{"self", c.rows(reduced.sizes, reduced.dims)}});
}

void product(Choices& c) {
  const Reduced reduced = set_dims(c, {5, 2, 16, 1, 3, 33, 130});
  // Long products of floats must neither overflow nor vanish.
  c.set({{"self",
          is_float(c.dtype()) ? c.tensor(reduced.sizes, {0.8, 1.25}) : c.tensor(reduced.sizes)}});
}

void top_k(Choices& c) {
  constexpr int64_t kAll = 1 << 20;
  const Reduced reduced = set_dims(c, {5, 16, 1, 40, 130, 300, 1100, 2600});
  const int64_t length = reduced.sizes[static_cast<size_t>(reduced.dims[0])];
  const int64_t k = c.about("k", {1, 2, 5, 9, 17, 33, 65, 129, 260, 520, 1030, 2050, kAll});
  Choices::require(k <= length || k >= kAll || c.long_rows());
  c.set({{"self", c.rows(reduced.sizes, reduced.dims)}, {"k", std::min(k, length)}});
}

void gate(Choices& c) {
  const Along along = c.along({3, 1, 8, 16, 33, 130});
  c.set({{"self", c.tensor(along.with_length(2 * along.length()))},
         {"dim", c.spelled(along.dim, along.rank())}});
}

void transform(Choices& c) {
  // Powers of two, products of small primes, and large primes each have their own algorithm.
  const int64_t length = c.size("length", {8, 6, 7, 15, 1, 49, 97, 128, 210, 400, 1024, 1331});
  const int64_t rank = c.pick("rank", {2, 1, 3, 4, 6});
  Ints sizes = c.sizes(rank, std::max<int64_t>(1000 / length, 2));
  Ints dims = c.some_dims(rank);
  if (c.flag("dims in disorder")) std::ranges::reverse(dims);
  sizes[static_cast<size_t>(dims.back())] = c.takes("last_dim_size") ? (length / 2) + 1 : length;
  c.set({{"self", c.tensor(sizes)}, {"dim", dims}, {"last_dim_size", length}});
}

}  // namespace

void state_rows(RangeTable& table) {
  table
      .add({"sum.dim_IntList", "sum", "mean.dim", "mean", "cumsum", "nansum", "nanmean"},
           along_dims)
      .long_rows(RowUse::Sums);
  table.add({"prod.dim_int", "prod"}, product).usual_magnitudes_only();
  table.add({"var_mean.correction", "var.correction", "var.dim", "std.correction"}, along_dims)
      .with("correction", {kNone, 0, 1, 0.5, 2, -1})
      .long_rows(RowUse::Moments);
  table.add({"_softmax", "_log_softmax", "softmax.int", "log_softmax.int", "logsumexp"}, along_dims)
      .with("half_to_float", {false})
      .long_rows(RowUse::Scores);
  table
      .add({"amax",           "amin",     "max",       "min",
            "max.dim",        "min.dim",  "argmax",    "argmin",
            "any.dims",       "any.dim",  "any",       "all",
            "sort",           "argsort",  "cummax",    "cummin",
            "all.dim",        "all.dims", "aminmax",   "sort.stable",
            "argsort.stable", "median",   "nanmedian", "count_nonzero.dim_IntList"},
           along_dims)
      .long_rows(RowUse::Compares);
  table.add({"linalg_vector_norm"}, along_dims)
      .with("ord", {2, 1, kInfinity, -kInfinity, 0, 3})
      .usual_magnitudes_only();
  table.add({"topk"}, top_k).long_rows(RowUse::Compares);
  table.add({"flip"}, along_dims);
  table.add({"nonzero"}, along_dims).rows(RowUse::Compares);
  table.add({"glu"}, gate);
  table.add({"_fft_c2c", "_fft_r2c", "_fft_c2r"}, transform).with("normalization", {0, 1, 2});
}

}  // namespace opmux::conformance
