// Ops that read or write along one dim, at an index for each element.
#include <string_view>

#include "indices.hpp"

namespace opmux::portable {
namespace {

void gather(const Call& call) {
  const schema::gather args{call};
  const TensorView self = args.self;
  const int64_t dim = args.dim;
  const TensorView index = args.index;
  const TensorView out = call.output();
  StridedWalk<3> walk;
  for (int64_t d = 0; d < index.rank(); ++d) {
    walk.add_dim(index.size(d), {out.stride(d), index.stride(d), d == dim ? 0 : self.stride(d)});
  }
  const int64_t size = self.size(dim);
  const int64_t stride = self.stride(dim);
  with_element_mover(out, self, [&](auto move) {
    parallel_for_each(call, walk, 1, [&](auto at) {
      move(at[0], at[2] + (checked_index(index.data<int64_t>()[at[1]], size) * stride));
    });
  });
}

/// A scatter, as rows along its dim. No two rows write to one place, so threads may share them
/// out. The constructor copies self to the output. scatter_reduce starts with the same arguments.
struct ScatterRows {
  ScatterRows(const Call& call, const schema::scatter_src& args)
      : dim(args.dim),
        index(unaliased_input(call, args.index)),
        src(unaliased_input(call, args.src)),
        out(copy_self_to_output(call, args.self)) {
    if (index.numel() == 0) {
      walk.add_dim(0, {});
      return;
    }
    length = index.size(dim);
    for (int64_t d = 0; d < index.rank(); ++d) {
      if (d != dim) walk.add_dim(index.size(d), {out.stride(d), index.stride(d), src.stride(d)});
    }
  }

  /// The offset in its row of `out` that element `i` of a row goes to.
  int64_t target(int64_t index_start, int64_t i) const {
    const int64_t chosen = index.data<int64_t>()[index_start + (i * index.stride(dim))];
    return checked_index(chosen, out.size(dim)) * out.stride(dim);
  }

  int64_t dim;
  TensorView index;
  TensorView src;
  TensorView out;
  int64_t length = 0;
  StridedWalk<3> walk;  ///< each row's start in out, index and src
};

void scatter(const Call& call) {
  const ScatterRows rows(call, schema::scatter_src{call});
  with_element_mover(rows.out, rows.src, [&](auto move) {
    parallel_for_each(call, rows.walk, rows.length, [&](auto at) {
      for (int64_t i = 0; i < rows.length; ++i) {
        move(at[0] + rows.target(at[1], i), at[2] + (i * rows.src.stride(rows.dim)));
      }
    });
  });
}

/// As in PyTorch, the sum and the count both wrap around in the tensor's dtype, and the quotient
/// rounds down.
int64_t mean_of(int64_t sum, int64_t count, DType dtype) {
  dispatch<kIntegers>(dtype, [&]<class T>() {
    sum = static_cast<T>(sum);
    count = static_cast<T>(count);
  });
  if (count == 0) return sum;
  const bool rounded_up = sum % count != 0 && (sum < 0) != (count < 0);
  return (sum / count) - (rounded_up ? 1 : 0);
}

double mean_of(double sum, int64_t count, DType /*dtype*/) {
  return sum / static_cast<double>(count);
}

enum class Reduce : std::uint8_t { Sum, Mean, Prod, Amax, Amin };

Reduce parse_reduce(std::string_view name) {
  if (name == "sum") return Reduce::Sum;
  if (name == "mean") return Reduce::Mean;
  if (name == "prod") return Reduce::Prod;
  return name == "amax" ? Reduce::Amax : Reduce::Amin;
}

/// `terms` is not empty.
template <class W>
W reduced(Reduce reduce, const std::vector<W>& terms, DType dtype) {
  if (reduce == Reduce::Sum || reduce == Reduce::Mean) {
    Sum<W> total;
    for (const W term : terms) total.add(term);
    return reduce == Reduce::Sum ? total.value() : mean_of(total.value(), std::ssize(terms), dtype);
  }
  W result = terms[0];
  for (const W term : List<W>(terms).drop(1)) {
    if (reduce == Reduce::Prod) {
      result *= term;
    } else if (is_nan(term) || (reduce == Reduce::Amax ? term > result : term < result)) {
      result = term;
    }
  }
  return result;
}

template <class W>
void reduce_rows(const Call& call, const ScatterRows& rows, int64_t begin, int64_t end) {
  const schema::scatter_reduce_two args{call};
  const Reduce reduce = parse_reduce(args.reduce);
  const bool include_self = args.include_self;
  const Reader<W> self(rows.out);
  const Reader<W> src(rows.src);
  const Writer<W> out(rows.out);
  Groups groups;
  std::vector<W> terms;
  int64_t grouped = -1;
  rows.walk.for_each(begin, end, [&](auto at) {
    // An expanded index gives many rows the same groups.
    if (std::exchange(grouped, at[1]) != at[1]) {
      groups.clear();
      for (int64_t i = 0; i < rows.length; ++i) {
        groups.add(rows.target(at[1], i), i * rows.src.stride(rows.dim));
      }
      groups.sort();
    }
    for (int64_t group = 0; group < groups.size(); ++group) {
      const int64_t target = at[0] + groups[group][0].target;
      terms.clear();
      if (include_self) terms.push_back(self[target]);
      for (const auto& member : groups[group]) terms.push_back(src[at[2] + member.source]);
      out.set(target, reduced(reduce, terms, call.dtype()));
    }
  });
}

void scatter_reduce(const Call& call) {
  const ScatterRows rows(call, schema::scatter_src{call});
  dispatch_wide<kReals>(call.dtype(), [&]<class W>() {
    call.parallel_for(rows.walk.count(), grain_for(rows.length),
                      [&](int64_t begin, int64_t end) { reduce_rows<W>(call, rows, begin, end); });
  });
}

}  // namespace

void register_scatter(Registry& registry) {
  registry.add("aten::gather", kAllTypes, kTakesStrides, gather);
  registry.add("aten::scatter.src", kAllTypes, kTakesStrides | kTakesAliasing, scatter);
  registry.add("aten::scatter_reduce.two", kReals, kTakesStrides | kTakesAliasing, scatter_reduce);
}

}  // namespace opmux::portable
