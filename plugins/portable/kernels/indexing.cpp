// Ops that pick or replace elements by tensors of indices, or by masks.
#include <numeric>

#include "indices.hpp"

namespace opmux::portable {
namespace {

/// What indices select: slices of a tensor, laid out in the indices' shape.
struct Slices {
  Dims index_sizes;
  int64_t place = 0;          ///< where the indices' dims start in the selection's shape
  int64_t* starts = nullptr;  ///< each slice's offset, in row-major order of the indices
  Dims strides;               ///< the tensor's, along the selection's dims: 0 along the indices'

  bool is_index_dim(int64_t dim) const { return dim >= place && dim < place + index_sizes.size(); }
};

Slices find_slices(const Call& call, TensorView tensor, TensorViews indices) {
  Slices slices;
  Dims indexed;
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    if (indices[dim] != nullptr) {
      indexed.push_back(dim);
    } else {
      slices.strides.push_back(tensor.stride(dim));
    }
  }
  slices.index_sizes = TensorView(indices[indexed[0]]).sizes();
  if (indexed.back() - indexed[0] < indexed.size()) slices.place = indexed[0];
  for (int64_t i = 0; i < slices.index_sizes.size(); ++i) slices.strides.insert(slices.place, 0);

  const int64_t count = product(slices.index_sizes);
  slices.starts = call.scratch<int64_t>(count);
  std::fill_n(slices.starts, count, 0);
  for (const int64_t dim : indexed) {
    const TensorView index = indices[dim];
    const StridedWalk<2> walk(index.sizes(), {row_major_strides(index.sizes()), index.strides()});
    parallel_for_each(call, walk, 1, [&](auto at) {
      slices.starts[at[0]] +=
          wrapped_index(index.data<int64_t>()[at[1]], tensor.size(dim)) * tensor.stride(dim);
    });
  }
  return slices;
}

void copy_slices(const Call& call, TensorView out, TensorView self, const Slices& slices) {
  Dims start_strides = Dims::filled(out.rank(), 0);
  std::ranges::copy(row_major_strides(slices.index_sizes), start_strides.begin() + slices.place);
  const StridedWalk<3> walk(out.sizes(), {out.strides(), slices.strides, start_strides});
  with_element_mover(out, self, [&](auto move) {
    parallel_for_each(call, walk, 1, [&](auto at) { move(at[0], at[1] + slices.starts[at[2]]); });
  });
}

void index_tensor(const Call& call) {
  const schema::index_Tensor args{call};
  copy_slices(call, call.output(), args.self, find_slices(call, args.self, args.indices));
}

void index_select(const Call& call) {
  const schema::index_select args{call};
  const TensorView self = args.self;
  const int64_t dim = args.dim;
  const TensorView index = args.index;
  Slices slices{{}, dim, call.scratch<int64_t>(index.numel()), self.strides()};
  for (int64_t i = 0; i < index.numel(); ++i) {
    const int64_t chosen =
        checked_index(index.data<int64_t>()[i * index.stride(0)], self.size(dim));
    slices.starts[i] = self.numel() > 0 ? chosen * self.stride(dim) : 0;
  }
  if (self.rank() > 0) {
    slices.index_sizes = {index.numel()};
    slices.strides[dim] = 0;
  }
  copy_slices(call, call.output(), self, slices);
}

void index_put(const Call& call) {
  const schema::index_put args{call};
  const Slices slices = find_slices(call, call.output(), args.indices);
  const TensorView values = unaliased_input(call, args.values);
  const TensorView out = copy_self_to_output(call, args.self);
  StridedWalk<1> across;  // from slice to slice, in values
  StridedWalk<2> within;  // one slice, in out and in values
  for (int64_t dim = 0; dim < values.rank(); ++dim) {
    if (slices.is_index_dim(dim)) {
      across.add_dim(values.size(dim), {values.stride(dim)});
    } else {
      within.add_dim(values.size(dim), {slices.strides[dim], values.stride(dim)});
    }
  }

  if (!args.accumulate) {
    // Each thread takes a part of every slice, so that the last of equal indices always wins.
    return with_element_mover(out, values, [&](auto move) {
      call.parallel_for(within.count(), grain_for(across.count()), [&](int64_t begin, int64_t end) {
        const int64_t* start = slices.starts;
        across.for_each([&](auto from) {
          within.for_each(begin, end, [&](auto at) { move(*start + at[0], from[0] + at[1]); });
          ++start;
        });
      });
    });
  }
  Groups groups;
  const int64_t* start = slices.starts;
  across.for_each([&](auto from) { groups.add(*start++, from[0]); });
  groups.sort();
  dispatch_wide<kEveryDType>(call.dtype(), [&]<class W>() {
    const Reader<W, kEveryDType> old(out);
    const Reader<W, kEveryDType> term(values);
    const Writer<W, kEveryDType> result(out);
    groups.parallel_for_each(call, within.count(), [&](List<Groups::Member> members) {
      within.for_each([&](auto at) {
        Sum<W> total;
        total.add(old[members[0].target + at[0]]);
        for (const auto& member : members) total.add(term[member.source + at[1]]);
        result.set(members[0].target + at[0], total.value());
      });
    });
  });
}

/// The positions in [0, size) that pass a test. They are counted block by block, so that each
/// thread knows how many come before its own.
template <class Test>
class Matches {
 public:
  Matches(const Call& call, int64_t size, Test test)
      : call_(call),
        size_(size),
        blocks_((size / kWorkPerThread) + 1),
        test_(test),
        before_(call.scratch<int64_t>(blocks_ + 1)) {
    std::fill_n(before_, blocks_ + 1, 0);
    call.parallel_for(blocks_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        int64_t count = 0;
        scan(block, block + 1, [&](int64_t) { ++count; });
        before_[block + 1] = count;
      }
    });
    std::partial_sum(before_, before_ + blocks_ + 1, before_);
  }

  int64_t count() const { return before_[blocks_]; }

  /// Calls `body(position, how many matches come before it)` for each, on the call's threads.
  template <class Body>
  void for_each(const Body& body) const {
    call_.parallel_for(blocks_, 1, [&](int64_t begin, int64_t end) {
      int64_t next = before_[begin];
      scan(begin, end, [&](int64_t position) { body(position, next++); });
    });
  }

 private:
  template <class Body>
  void scan(int64_t first_block, int64_t end_block, const Body& body) const {
    const int64_t end = std::min(size_, end_block * kWorkPerThread);
    for (int64_t position = first_block * kWorkPerThread; position < end; ++position) {
      if (test_(position)) body(position);
    }
  }

  const Call& call_;
  int64_t size_;
  int64_t blocks_;
  Test test_;
  int64_t* before_;
};

auto matches_of_mask(const Call& call, TensorView mask) {
  return Matches(call, mask.numel(),
                 [flags = mask.data<const std::uint8_t>()](int64_t i) { return flags[i] != 0; });
}

void masked_select(const Call& call) {
  const schema::masked_select args{call};
  const auto matches = matches_of_mask(call, args.mask);
  with_element_mover(call.size_output(0, {matches.count()}), args.self, [&](auto move) {
    matches.for_each([&](int64_t position, int64_t number) { move(number, position); });
  });
}

void masked_scatter(const Call& call) {
  const schema::masked_scatter args{call};
  const auto matches = matches_of_mask(call, args.mask);
  const TensorView source = args.source;
  require(matches.count() <= source.numel(), "the mask selects ", matches.count(),
          " elements, but source has only ", source.numel());
  with_element_mover(copy_self_to_output(call, args.self), source,
                     [&](auto move) { matches.for_each(move); });
}

void nonzero(const Call& call) {
  const schema::nonzero args{call};
  const TensorView self = args.self;
  const int64_t rank = self.rank();
  const Matches matches(call, self.numel(), [x = Reader<bool>(self)](int64_t i) { return x[i]; });
  auto* const out = call.size_output(0, {matches.count(), rank}).data<int64_t>();
  matches.for_each([&](int64_t position, int64_t row) {
    for (int64_t dim = rank; dim-- > 0; position /= self.size(dim)) {
      out[(row * rank) + dim] = position % self.size(dim);
    }
  });
}

void repeat_interleave(const Call& call) {
  const schema::repeat_interleave_Tensor args{call};
  const int64_t count = args.repeats.numel();
  const Reader<int64_t> repeats(args.repeats);
  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    require(repeats[i] >= 0, "repeats must not be negative, but one is ", repeats[i]);
    require(!__builtin_add_overflow(total, repeats[i], &total), "the sum of repeats overflows");
  }
  const TensorView result = args.output_size ? call.output() : call.size_output(0, {total});
  require(result.numel() == total, "output_size is ", result.numel(), ", but repeats add up to ",
          total);
  const Writer<int64_t> out(result);
  call.parallel_for(total, kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t i = 0, start = 0; start < end; start += repeats[i++]) {
      const int64_t stop = std::min(start + repeats[i], end);
      for (int64_t position = std::max(start, begin); position < stop; ++position) {
        out.set(position, i);
      }
    }
  });
}

}  // namespace

void register_indexing(Registry& registry) {
  registry.add("aten::index.Tensor", kEveryDType, kTakesStrides, index_tensor);
  registry.add("aten::index_put", kEveryDType, kTakesStrides | kTakesAliasing, index_put);
  registry.add("aten::index_select", kEveryDType, kTakesStrides, index_select);
  registry.add("aten::masked_select", kEveryDType, masked_select);
  registry.add("aten::masked_scatter", kAllTypes, masked_scatter);
  registry.add("aten::nonzero", kAllTypes, nonzero);
  registry.add("aten::repeat_interleave.Tensor", kIntegers, repeat_interleave);
}

}  // namespace opmux::portable
