#include "rules/views.hpp"

#include <algorithm>
#include <utility>

namespace opmux::views {
namespace {

/// The sizes, strides and offset of a view, which start as those of its base.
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
  void take_every(int64_t dim, int64_t count, int64_t step) {
    sizes[dim] = count;
    // If the product overflows, at most one element is left, so the stride does not matter.
    if (int64_t stride = 0; !__builtin_mul_overflow(strides[dim], step, &stride)) {
      strides[dim] = stride;
    }
  }

  /// The offset is clamped, since an empty slice of a tensor with negative strides can start before
  /// the storage.
  Tensor view() const {
    return view_of(base, sizes, strides, std::max<int64_t>(offset, 0), base.dtype());
  }

  TensorView base;
  Dims sizes;
  Dims strides;
  int64_t offset;
};

int64_t ceil_div(int64_t count, int64_t step) { return count <= 0 ? 0 : 1 + ((count - 1) / step); }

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

Tensors reserved_list(int64_t count) {
  check_result_count(count);
  Tensors list;
  list.reserve(static_cast<size_t>(count));
  return list;
}

/// Returns `count` pieces of `length` along `dim`. The last may be shorter.
Tensors split_evenly(TensorView self, int64_t dim, int64_t count, int64_t length) {
  Tensors pieces = reserved_list(count);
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

Tensor try_view(TensorView self, IntList sizes) {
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
  if (const Tensor alike = try_view(target.raw(), source.sizes()); alike.defined()) {
    return parts.call_into<"aten::_to_copy">(alike, source);
  }
  Tensor alike = try_view(source, target.sizes());
  if (!alike.defined()) {
    alike = parts.empty(target.sizes(), source.dtype());
    parts.call_into<"aten::_to_copy">(try_view(alike.raw(), source.sizes()), source);
  }
  parts.call_into<"aten::_to_copy">(target, alike);
}

Tensor alias(const OpArguments& call) { return Geometry(call.tensor(schema::kSelf)).view(); }

Tensor as_strided(const OpArguments& call) {
  const schema::as_strided args{call};
  Geometry result(args.self);
  result.sizes = args.size;
  result.strides = args.stride;
  if (args.storage_offset) result.offset = *args.storage_offset;
  require(result.sizes.size() == result.strides.size(), "the sizes ", result.sizes,
          " and the strides ", result.strides, " differ in length");
  for (const int64_t stride : result.strides) {
    require(stride >= 0, "a stride is negative: ", result.strides);
  }
  require(result.offset >= 0, "storage_offset = ", result.offset, " is negative");
  return result.view();
}

Tensor diagonal(const OpArguments& call) {
  const schema::diagonal args{call};
  const int64_t rows = wrap_dim(args.dim1, args.self.rank());
  const int64_t columns = wrap_dim(args.dim2, args.self.rank());
  require(rows != columns, "dim1 and dim2 must differ, but both are dim ", rows);
  const int64_t length = std::min(args.self.size(rows) + std::min<int64_t>(args.offset, 0),
                                  args.self.size(columns) - std::max<int64_t>(args.offset, 0));
  Geometry result(args.self);
  if (length > 0) result.advance(args.offset < 0 ? rows : columns, std::abs(args.offset));
  result.erase(std::max(rows, columns));
  result.erase(std::min(rows, columns));
  result.append(std::max<int64_t>(length, 0),
                checked_add(args.self.stride(rows), args.self.stride(columns)));
  return result.view();
}

Tensor expand(const OpArguments& call) {
  const schema::expand args{call};
  return expanded(args.self, args.size);
}

Tensor narrow(const OpArguments& call) {
  const schema::narrow args{call};
  const int64_t dim = existing_dim(args.self, args.dim);
  const int64_t size = args.self.size(dim);
  const int64_t start = args.start + (args.start < 0 ? size : 0);
  require(start >= 0 && args.length >= 0 && args.length <= size - start, "start = ", args.start,
          " and length = ", args.length, " do not fit in dim ", dim, " of size ", size);
  return narrowed(args.self, dim, start, args.length);
}

Tensor permute(const OpArguments& call) {
  const schema::permute args{call};
  require(args.dims.size() == args.self.rank(), "dims = ", args.dims,
          " must name each dim of the shape ", args.self.sizes());
  const Dims order = wrap_dims(args.dims, args.self.rank());
  Geometry result(args.self);
  for (int64_t dim = 0; dim < args.self.rank(); ++dim) {
    result.sizes[dim] = args.self.size(order[dim]);
    result.strides[dim] = args.self.stride(order[dim]);
  }
  return result.view();
}

Tensor select(const OpArguments& call) {
  const schema::select_int args{call};
  const int64_t dim = existing_dim(args.self, args.dim);
  const int64_t size = args.self.size(dim);
  require(args.index >= -size && args.index < size, "index ", args.index,
          " is out of range for dim ", dim, " of size ", size);
  return selected(args.self, dim, args.index < 0 ? args.index + size : args.index);
}

Tensor slice(const OpArguments& call) {
  const schema::slice_Tensor args{call};
  const int64_t dim = existing_dim(args.self, args.dim);
  const int64_t size = args.self.size(dim);
  require(args.step > 0, "step = ", args.step, " must be positive");
  const auto bound = [&](int64_t given) {
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t start = bound(args.start.value_or(0));
  Geometry result(args.self);
  result.advance(dim, start);
  result.take_every(dim, ceil_div(bound(args.end.value_or(size)) - start, args.step), args.step);
  return result.view();
}

Tensor squeeze(const OpArguments& call) {
  const schema::squeeze args{call};
  Dims all;
  for (int64_t dim = 0; dim < args.self.rank(); ++dim) all.push_back(dim);
  return squeezed(args.self, all);
}

Tensor squeeze_dim(const OpArguments& call) {
  const schema::squeeze_dim args{call};
  return squeezed(args.self, {wrap_dim(args.dim, args.self.rank())});
}

Tensor squeeze_dims(const OpArguments& call) {
  const schema::squeeze_dims args{call};
  return squeezed(args.self, wrap_dims(args.dim, args.self.rank()));
}

Tensor t(const OpArguments& call) {
  const schema::t args{call};
  require(args.self.rank() <= 2, "self must have at most 2 dims, but has shape ",
          args.self.sizes());
  return transposed(args.self, 0, args.self.rank() == 2 ? 1 : 0);
}

Tensor transpose(const OpArguments& call) {
  const schema::transpose_int args{call};
  return transposed(args.self, wrap_dim(args.dim0, args.self.rank()),
                    wrap_dim(args.dim1, args.self.rank()));
}

Tensor unfold(const OpArguments& call) {
  const schema::unfold_copy args{call};
  const int64_t dim = wrap_dim(args.dimension, args.self.rank());
  const int64_t window = args.size;
  require(window >= 0 && window <= args.self.size(dim), "a window of size ", window,
          " does not fit in dim ", dim, " of size ", args.self.size(dim));
  require(args.step > 0, "step = ", args.step, " must be positive");
  Geometry result(args.self);
  result.append(window, args.self.stride(dim));
  if (args.self.rank() > 0)
    result.take_every(dim, checked_add((args.self.size(dim) - window) / args.step, 1), args.step);
  return result.view();
}

Tensor unsqueeze(const OpArguments& call) {
  const schema::unsqueeze args{call};
  const int64_t dim = wrap_dim(args.dim, args.self.rank() + 1);
  Geometry result(args.self);
  result.sizes.insert(dim, 1);
  result.strides.insert(
      dim, dim == args.self.rank() ? 1 : checked_mul(args.self.size(dim), args.self.stride(dim)));
  return result.view();
}

Tensor view_as_real(const OpArguments& call) {
  const schema::view_as_real_copy args{call};
  if (!is_complex(args.self.dtype())) {
    raise(ErrorKind::UnsupportedDType, "does not take ", args.self.dtype(), "; it takes ",
          kComplexes);
  }
  Geometry parts(args.self);
  for (int64_t& stride : parts.strides) stride = checked_mul(stride, 2);
  parts.append(2, 1);
  return view_of(args.self, parts.sizes, parts.strides, 2 * parts.offset,
                 real_dtype(args.self.dtype()));
}

Tensors chunk(const OpArguments& call) {
  const schema::chunk args{call};
  const int64_t dim = existing_dim(args.self, args.dim);
  const int64_t size = args.self.size(dim);
  require(args.chunks > 0, "chunks = ", args.chunks, " must be positive");
  const int64_t length = ceil_div(size, args.chunks);
  return split_evenly(args.self, dim, size == 0 ? args.chunks : ceil_div(size, length), length);
}

Tensors split(const OpArguments& call) {
  const schema::split_Tensor args{call};
  const int64_t dim = existing_dim(args.self, args.dim);
  const int64_t size = args.self.size(dim);
  const int64_t length = args.split_size;
  require(length > 0 || (length == 0 && size == 0), "cannot split dim ", dim, " of size ", size,
          " into pieces of size ", length);
  return split_evenly(args.self, dim, size == 0 ? 1 : ceil_div(size, length), length);
}

Tensors split_with_sizes(const OpArguments& call) {
  const schema::split_with_sizes args{call};
  const int64_t dim = existing_dim(args.self, args.dim);
  const IntList lengths = args.split_sizes;
  int64_t total = 0;
  for (const int64_t length : lengths) {
    require(length >= 0, "split_sizes = ", lengths, " has a negative size");
    total = checked_add(total, length);
  }
  require(total == args.self.size(dim), "split_sizes = ", lengths, " add up to ", total,
          ", but dim ", dim, " has size ", args.self.size(dim));
  Tensors pieces = reserved_list(lengths.size());
  int64_t start = 0;
  for (const int64_t length : lengths) {
    pieces.push_back(narrowed(args.self, dim, start, length));
    start += length;
  }
  return pieces;
}

Tensors unbind(const OpArguments& call) {
  const schema::unbind_int args{call};
  const int64_t dim = existing_dim(args.self, args.dim);
  Tensors slices = reserved_list(args.self.size(dim));
  for (int64_t i = 0; i < args.self.size(dim); ++i) slices.push_back(selected(args.self, dim, i));
  return slices;
}

}  // namespace opmux::views
