#include "rules/views.hpp"

#include <algorithm>
#include <utility>

namespace opmux::views {
namespace {

/// More than any real list of views, and few enough to be made in a moment.
constexpr int64_t kMostViews = int64_t{1} << 24;

/// A view in the making.
struct Geometry {
  explicit Geometry(TensorView self)
      : base(self),
        sizes(self.sizes()),
        strides(self.strides()),
        offset(TensorImpl::of(self).offset_bytes / item_size(self.dtype())) {}

  void erase(int64_t dim) {
    sizes.erase(dim);
    strides.erase(dim);
  }

  void append(int64_t size, int64_t stride) {
    sizes.push_back(size);
    strides.push_back(stride);
  }

  void advance(int64_t dim, int64_t steps) {
    offset = checked_add(offset, checked_mul(steps, strides[dim]));
  }

  /// Keeps `count` of the dim's elements, `step` apart.
  void thin(int64_t dim, int64_t count, int64_t step) {
    sizes[dim] = count;
    // A step so long that this overflows is never taken.
    if (int64_t stride = 0; !__builtin_mul_overflow(strides[dim], step, &stride)) {
      strides[dim] = stride;
    }
  }

  /// An empty part of a tensor that runs backwards can start before the storage.
  Tensor view() const {
    return view_of(base, sizes, strides, std::max<int64_t>(offset, 0), base.dtype());
  }

  TensorView base;
  Dims sizes;
  Dims strides;
  int64_t offset;
};

/// The dim at `index`, for the ops that need the first argument to have one.
int64_t existing_dim(const OpArguments& call, int index) {
  require(call.tensor(0).rank() > 0, "self must have at least one dim, but is 0-dim");
  return wrap_dim(call.integer(index), call.tensor(0).rank());
}

int64_t divide_up(int64_t count, int64_t step) { return count <= 0 ? 0 : 1 + ((count - 1) / step); }

Tensor narrowed(TensorView self, int64_t dim, int64_t start, int64_t length) {
  Geometry part(self);
  part.advance(dim, start);
  part.sizes[dim] = length;
  return part.view();
}

Tensor selected(TensorView self, int64_t dim, int64_t index) {
  Geometry part(self);
  part.advance(dim, index);
  part.erase(dim);
  return part.view();
}

Tensor squeezed(TensorView self, IntList dims) {
  Geometry result(self);
  for (int64_t dim = self.rank(); dim-- > 0;) {
    if (self.size(dim) == 1 && dims.contains(dim)) result.erase(dim);
  }
  return result.view();
}

Tensor transposed(TensorView self, int64_t a, int64_t b) {
  Geometry result(self);
  if (a != b) {
    std::swap(result.sizes[a], result.sizes[b]);
    std::swap(result.strides[a], result.strides[b]);
  }
  return result.view();
}

Tensors room_for(int64_t count) {
  require(count <= kMostViews, "the result would be a list of ", count,
          " tensors, and the limit is ", kMostViews);
  Tensors list;
  list.reserve(static_cast<size_t>(count));
  return list;
}

/// The last piece may be shorter.
Tensors pieces_of(TensorView self, int64_t dim, int64_t count, int64_t length) {
  Tensors pieces = room_for(count);
  for (int64_t i = 0; i < count; ++i) {
    pieces.push_back(
        narrowed(self, dim, i * length, std::min(length, self.size(dim) - (i * length))));
  }
  return pieces;
}

}  // namespace

Tensor expanded(TensorView self, IntList sizes) {
  const int64_t added = sizes.size() - self.rank();
  require(added >= 0, "cannot expand ", self.sizes(), " to ", sizes, ", which has fewer dims");
  Geometry result(self);
  result.sizes = sizes;
  result.strides = Dims::filled(sizes.size(), 0);
  for (int64_t dim = sizes.size(); dim-- > 0;) {
    const int64_t own = dim < added ? 1 : self.size(dim - added);
    if (dim >= added && sizes[dim] == -1) result.sizes[dim] = own;
    if (result.sizes[dim] != own) {
      require(own == 1 && sizes[dim] >= 0, "cannot expand ", self.sizes(), " to ", sizes,
              ": a size of ", own, " cannot become ", sizes[dim]);
    } else if (dim >= added) {
      result.strides[dim] = self.stride(dim - added);
    } else if (self.rank() > 0) {
      result.strides[dim] = checked_mul(result.sizes[dim + 1], result.strides[dim + 1]);
    }
  }
  return result.view();
}

Dims infer_shape(IntList shape, int64_t count) {
  Dims sizes = shape;
  int64_t* const open = std::ranges::find(sizes, -1);
  if (open != sizes.end()) *open = 1;
  require(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }), "the shape ", shape,
          " may have one -1, and no other negative size");
  const int64_t known = checked_numel(sizes);
  if (open != sizes.end()) {
    require(known > 0 || count > 0, "the -1 in the shape ", shape,
            " is ambiguous: any size gives 0 elements");
    if (known > 0) *open = count / known;
  }
  require(product(sizes) == count, "the shape ", shape, " cannot hold ", count, " elements");
  return sizes;
}

Tensor regrouped(TensorView self, IntList sizes) {
  Geometry result(self);
  if (self.numel() == 0 || self.rank() == 0) {
    if (sizes != self.sizes()) result.strides = Dims();
    result.sizes = sizes;
    return result.view();
  }
  result.sizes = sizes;
  result.strides = Dims::filled(sizes.size(), 0);
  // Self's dims fall into runs of evenly spaced elements. Each must be made of whole new dims.
  int64_t unplaced = sizes.size();
  for (int64_t rest = self.rank(); rest > 0;) {
    const int64_t spacing = self.stride(--rest);
    int64_t length = self.size(rest);
    while (rest > 0 &&
           (self.size(rest - 1) == 1 || self.stride(rest - 1) == checked_mul(length, spacing))) {
      length *= self.size(--rest);
    }
    int64_t covered = 1;
    while (unplaced > 0 && (covered < length || sizes[unplaced - 1] == 1)) {
      result.strides[--unplaced] = checked_mul(covered, spacing);
      covered *= sizes[unplaced];
    }
    if (covered != length) return {};
  }
  return result.view();
}

void copy_in_order(const Parts& parts, const Tensor& target, TensorView source) {
  if (target.sizes() == source.sizes()) return parts.call_into<"aten::_to_copy">(target, source);
  if (const Tensor alike = regrouped(target.raw(), source.sizes()); alike.defined()) {
    return parts.call_into<"aten::_to_copy">(alike, source);
  }
  Tensor alike = regrouped(source, target.sizes());
  if (!alike.defined()) {
    alike = parts.empty(target.sizes(), source.dtype());
    parts.call_into<"aten::_to_copy">(regrouped(alike.raw(), source.sizes()), source);
  }
  parts.call_into<"aten::_to_copy">(target, alike);
}

Tensor alias(const OpArguments& call) { return Geometry(call.tensor(0)).view(); }

Tensor as_strided(const OpArguments& call) {
  Geometry result(call.tensor(0));
  result.sizes = call.ints(1);
  result.strides = call.ints(2);
  if (call.has(3)) result.offset = call.integer(3);
  require(result.sizes.size() == result.strides.size(), "the sizes ", result.sizes,
          " and the strides ", result.strides, " differ in length");
  for (const int64_t stride : result.strides) {
    require(stride >= 0, "a stride is negative: ", result.strides);
  }
  require(result.offset >= 0, "storage_offset = ", result.offset, " is negative");
  return result.view();
}

Tensor diagonal(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  const int64_t offset = call.integer(1);
  const int64_t rows = wrap_dim(call.integer(2), self.rank());
  const int64_t columns = wrap_dim(call.integer(3), self.rank());
  require(rows != columns, "dim1 and dim2 must differ, but both are dim ", rows);
  const int64_t length = std::min(self.size(rows) + std::min<int64_t>(offset, 0),
                                  self.size(columns) - std::max<int64_t>(offset, 0));
  Geometry result(self);
  if (length > 0) result.advance(offset < 0 ? rows : columns, std::abs(offset));
  result.erase(std::max(rows, columns));
  result.erase(std::min(rows, columns));
  result.append(std::max<int64_t>(length, 0), checked_add(self.stride(rows), self.stride(columns)));
  return result.view();
}

Tensor expand(const OpArguments& call) { return expanded(call.tensor(0), call.ints(1)); }

Tensor narrow(const OpArguments& call) {
  const int64_t dim = existing_dim(call, 1);
  const int64_t size = call.tensor(0).size(dim);
  const int64_t start = call.integer(2) + (call.integer(2) < 0 ? size : 0);
  const int64_t length = call.integer(3);
  require(start >= 0 && length >= 0 && length <= size - start, "start = ", call.integer(2),
          " and length = ", length, " do not fit in dim ", dim, " of size ", size);
  return narrowed(call.tensor(0), dim, start, length);
}

Tensor permute(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  require(call.ints(1).size() == self.rank(), "dims = ", call.ints(1),
          " must name each dim of the shape ", self.sizes());
  const Dims order = wrap_dims(call.ints(1), self.rank());
  Geometry result(self);
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    result.sizes[dim] = self.size(order[dim]);
    result.strides[dim] = self.stride(order[dim]);
  }
  return result.view();
}

Tensor select(const OpArguments& call) {
  const int64_t dim = existing_dim(call, 1);
  const int64_t size = call.tensor(0).size(dim);
  const int64_t index = call.integer(2);
  require(index >= -size && index < size, "index ", index, " is out of range for dim ", dim,
          " of size ", size);
  return selected(call.tensor(0), dim, index < 0 ? index + size : index);
}

Tensor slice(const OpArguments& call) {
  const int64_t dim = existing_dim(call, 1);
  const int64_t size = call.tensor(0).size(dim);
  const int64_t step = call.integer(4);
  require(step > 0, "step = ", step, " must be positive");
  const auto bound = [&](int index, int64_t fallback) {
    const int64_t given = call.has(index) ? call.integer(index) : fallback;
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t start = bound(2, 0);
  Geometry result(call.tensor(0));
  result.advance(dim, start);
  result.thin(dim, divide_up(bound(3, size) - start, step), step);
  return result.view();
}

Tensor squeeze(const OpArguments& call) {
  Dims all;
  for (int64_t dim = 0; dim < call.tensor(0).rank(); ++dim) all.push_back(dim);
  return squeezed(call.tensor(0), all);
}

Tensor squeeze_dim(const OpArguments& call) {
  return squeezed(call.tensor(0), {wrap_dim(call.integer(1), call.tensor(0).rank())});
}

Tensor squeeze_dims(const OpArguments& call) {
  return squeezed(call.tensor(0), wrap_dims(call.ints(1), call.tensor(0).rank()));
}

Tensor t(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  require(self.rank() <= 2, "self must have at most 2 dims, but has shape ", self.sizes());
  return transposed(self, 0, self.rank() == 2 ? 1 : 0);
}

Tensor transpose(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  return transposed(self, wrap_dim(call.integer(1), self.rank()),
                    wrap_dim(call.integer(2), self.rank()));
}

Tensor unfold(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  const int64_t dim = wrap_dim(call.integer(1), self.rank());
  const int64_t window = call.integer(2);
  const int64_t step = call.integer(3);
  require(window >= 0 && window <= self.size(dim), "a window of size ", window,
          " does not fit in dim ", dim, " of size ", self.size(dim));
  require(step > 0, "step = ", step, " must be positive");
  Geometry result(self);
  result.append(window, self.stride(dim));
  if (self.rank() > 0) result.thin(dim, checked_add((self.size(dim) - window) / step, 1), step);
  return result.view();
}

Tensor unsqueeze(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  const int64_t dim = wrap_dim(call.integer(1), self.rank() + 1);
  Geometry result(self);
  result.sizes.insert(dim, 1);
  result.strides.insert(dim,
                        dim == self.rank() ? 1 : checked_mul(self.size(dim), self.stride(dim)));
  return result.view();
}

Tensor view_as_real(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  if (!is_complex(self.dtype())) {
    raise(ErrorKind::UnsupportedDType, "does not take ", self.dtype(), "; it takes ", kComplexes);
  }
  Geometry parts(self);
  for (int64_t& stride : parts.strides) stride = checked_mul(stride, 2);
  parts.append(2, 1);
  return view_of(self, parts.sizes, parts.strides, 2 * parts.offset, real_dtype(self.dtype()));
}

Tensors chunk(const OpArguments& call) {
  const int64_t dim = existing_dim(call, 2);
  const int64_t size = call.tensor(0).size(dim);
  const int64_t chunks = call.integer(1);
  require(chunks > 0, "chunks = ", chunks, " must be positive");
  const int64_t length = divide_up(size, chunks);
  return pieces_of(call.tensor(0), dim, size == 0 ? chunks : divide_up(size, length), length);
}

Tensors split(const OpArguments& call) {
  const int64_t dim = existing_dim(call, 2);
  const int64_t size = call.tensor(0).size(dim);
  const int64_t length = call.integer(1);
  require(length > 0 || (length == 0 && size == 0), "cannot split dim ", dim, " of size ", size,
          " into pieces of size ", length);
  return pieces_of(call.tensor(0), dim, size == 0 ? 1 : divide_up(size, length), length);
}

Tensors split_with_sizes(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  const int64_t dim = existing_dim(call, 2);
  const IntList lengths = call.ints(1);
  int64_t total = 0;
  for (const int64_t length : lengths) {
    require(length >= 0, "split_sizes = ", lengths, " has a negative size");
    total = checked_add(total, length);
  }
  require(total == self.size(dim), "split_sizes = ", lengths, " add up to ", total, ", but dim ",
          dim, " has size ", self.size(dim));
  Tensors pieces = room_for(lengths.size());
  int64_t start = 0;
  for (const int64_t length : lengths) {
    pieces.push_back(narrowed(self, dim, start, length));
    start += length;
  }
  return pieces;
}

Tensors unbind(const OpArguments& call) {
  const TensorView self = call.tensor(0);
  const int64_t dim = existing_dim(call, 1);
  Tensors slices = room_for(self.size(dim));
  for (int64_t i = 0; i < self.size(dim); ++i) slices.push_back(selected(self, dim, i));
  return slices;
}

}  // namespace opmux::views
