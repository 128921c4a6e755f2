// Products of vectors, of tensors and of groups of rows, made of the matrix products.
#include <algorithm>

#include "rules/promotion.hpp"
#include "rules/restride.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

constexpr DTypeSet kMultiplied = kAllTypes - kBool;

void mv(Parts& call) {
  const schema::mv args{call};
  call.require_rank(args.kSelf, 2);
  call.require_rank(args.kVec, 1);
  call.forward<"aten::matmul">(args.self, args.vec);
}

template <bool Conjugates>
void dot(Parts& call) {
  const schema::vdot args{call};
  call.require_rank(args.kSelf, 1);
  call.require_rank(args.kOther, 1);
  const Tensor self = Conjugates && is_complex(args.self.dtype())
                          ? call.call<"aten::_conj_physical">(args.self)
                          : call.handle(args.kSelf);
  call.forward<"aten::matmul">(self, args.other);
}

void addmv(Parts& call) {
  const schema::addmv args{call};
  call.require_rank(args.kMat, 2);
  call.require_rank(args.kVec, 1);
  require(args.self.rank() <= 1, "self must have 0 or 1 dims, but has shape ", args.self.sizes());
  const Term column = Term(call, args.kSelf)
                          .unsqueeze(-1)
                          .apply<"aten::addmm">(args.mat, Term(call, args.kVec).unsqueeze(1),
                                                args.beta, args.alpha);
  call.result(column.squeeze(1));
}

/// A sum of products is one product of the matrices laid side by side.
void addbmm(Parts& call) {
  const schema::addbmm args{call};
  call.require_rank(args.kBatch1, 3);
  call.require_rank(args.kBatch2, 3);
  require(args.batch1.size(0) == args.batch2.size(0) && args.batch1.size(2) == args.batch2.size(1),
          "cannot multiply ", args.batch1.sizes(), " by ", args.batch2.sizes());
  const int64_t depth = args.batch1.size(0) * args.batch1.size(2);
  call.forward<"aten::addmm">(
      args.self, Term(call, args.kBatch1).transpose(0, 1).reshape({args.batch1.size(1), depth}),
      Term(call, args.kBatch2).reshape({depth, args.batch2.size(2)}), args.beta, args.alpha);
}

/// With beta = 0, self is not read.
void addr(Parts& call) {
  const schema::addr args{call};
  call.require_rank(args.kVec1, 1);
  call.require_rank(args.kVec2, 1);
  const DType dtype =
      promote_types(args.self.dtype(), promote_types(args.vec1.dtype(), args.vec2.dtype()));
  call.require_supported(dtype);
  const auto factor = [&](int index) {
    const Scalar number = call.scalar(index);
    require((!number.is_bool() || dtype == DType::Bool) &&
                (number.is_integral() || !is_integral(dtype)),
            call.name(index), " = ", number, " does not go with ", dtype);
    return full(call, {}, number, compute_dtype(dtype));
  };
  const auto wide = [&](int index) { return Term(call, index).to(dtype).widened(); };
  const Term self = wide(args.kSelf).expand({args.vec1.numel(), args.vec2.numel()});
  const Term beta = factor(args.kBeta);
  const Term outer = (wide(args.kVec1) * factor(args.kAlpha)).unsqueeze(1) * wide(args.kVec2);
  const Dims strides = elementwise_strides(self->sizes(), {self->raw(), outer->raw()});
  call.result((args.beta == 0 ? outer : (self * beta) + outer).laid_out(dtype, strides));
}

void cross_along(Parts& call, int64_t given_dim) {
  const schema::cross args{call};
  const DType dtype = call.same_dtype({args.kSelf, args.kOther});
  call.require_supported(dtype);
  const int64_t dim = wrap_dim(given_dim, args.self.rank());
  require(args.self.rank() == args.other.rank() && args.self.size(dim) == 3 &&
              args.other.size(dim) == 3,
          "the shapes ", args.self.sizes(), " and ", args.other.sizes(),
          " must have as many dims, and size 3 along dim ", dim);
  const Term a = Term(call, args.kSelf).widened();
  const Term b = Term(call, args.kOther).widened();
  const auto turned = [&](const Term& x, int64_t places) {
    return x.apply<"aten::roll">(IntList{places}, IntList{dim});
  };
  const Term product = (turned(a, -1) * turned(b, 1)) - (turned(a, 1) * turned(b, -1));
  call.result(product.to(dtype).apply<"aten::contiguous">());
}

/// Without a dim, it takes the first of size 3.
void cross(Parts& call) {
  const schema::cross args{call};
  const IntList sizes = args.self.sizes();
  require(args.dim || sizes.contains(3), "self, of shape ", sizes, ", has no dim of size 3");
  cross_along(call, args.dim.value_or(std::ranges::find(sizes, 3) - sizes.begin()));
}

/// Returns the dims of `x` that are not in `summed`, and adds their sizes to `shape`.
Dims free_dims(const Tensor& x, IntList summed, Dims& shape) {
  Dims dims;
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    if (summed.contains(dim)) continue;
    dims.push_back(dim);
    shape.push_back(x.sizes()[dim]);
  }
  return dims;
}

/// Multiplies self by other, and sums over the paired dims. A dim of size 1 broadcasts.
Term contracted(const Parts& call, IntList dims_self, IntList dims_other) {
  call.same_dtype({schema::kSelf, schema::kOther});
  Term a = checked_input(call, schema::kSelf);
  Term b = checked_input(call, schema::kOther);
  const DType dtype = a->dtype();
  require(
      dims_self.size() == dims_other.size() && dims_self.size() <= std::min(a->rank(), b->rank()),
      "cannot pair dims ", dims_self, " of shape ", a->sizes(), " with dims ", dims_other,
      " of shape ", b->sizes());
  const Dims left = wrap_dims(dims_self, a->rank());
  Dims right = wrap_dims(dims_other, b->rank());
  int64_t depth = 1;
  for (int64_t i = 0; i < left.size(); ++i) {
    const int64_t own = a->sizes()[left[i]];
    const int64_t other = b->sizes()[right[i]];
    require(own == other || own == 1 || other == 1, "dim ", left[i], " has size ", own,
            ", but dim ", right[i], " of the other tensor has size ", other);
    if (own == other) {
      depth *= own;
    } else if (other == 1) {
      a = a.sum({left[i]}, true).to(dtype);
    } else {
      b = b.sum({right[i]}, true).to(dtype);
    }
  }
  Dims shape;
  Dims order = free_dims(a, left, shape);
  const int64_t rows = product(shape);
  const int64_t left_rank = shape.size();
  order.append(left);
  right.append(free_dims(b, right, shape));
  const int64_t columns = product(IntList(shape).drop(left_rank));
  return a.permute(order)
      .reshape({rows, depth})
      .apply<"aten::mm">(b.permute(right).reshape({depth, columns}))
      .reshape(shape);
}

void tensordot(Parts& call) {
  const schema::tensordot args{call};
  call.result(contracted(call, args.dims_self, args.dims_other));
}

void inner(Parts& call) {
  const schema::inner args{call};
  if (args.self.rank() == 0 || args.other.rank() == 0)
    return call.forward<"aten::mul.Tensor">(args.self, args.other);
  require(args.self.size(-1) == args.other.size(-1), "the last sizes of ", args.self.sizes(),
          " and ", args.other.sizes(), " differ");
  call.result(contracted(call, {-1}, {-1}));
}

void kron(Parts& call) {
  const schema::kron args{call};
  Dims outer;
  Dims within;
  Dims shape;
  for (int64_t dim = -std::max(args.self.rank(), args.other.rank()); dim < 0; ++dim) {
    const auto size_of = [&](TensorView x) { return -dim <= x.rank() ? x.size(dim) : 1; };
    outer.append({size_of(args.self), 1});
    within.append({1, size_of(args.other)});
    shape.push_back(checked_mul(size_of(args.self), size_of(args.other)));
  }
  const Term blocks = checked_input(call, args.kSelf).reshape(outer) *
                      checked_input(call, args.kOther).reshape(within);
  call.result(blocks.reshape(shape));
}

void bilinear(Parts& call) {
  const schema::bilinear args{call};
  const DType dtype = call.same_dtype({args.kInput1, args.kInput2, args.kWeight, args.kBias});
  call.require_rank(args.kWeight, 3);
  const int64_t outputs = args.weight.size(0);
  const int64_t left = args.weight.size(1);
  const int64_t right = args.weight.size(2);
  require(args.input1.rank() > 0 && args.input1.size(-1) == left, "input1 must have ", left,
          " features, but has shape ", args.input1.sizes());
  Dims shape = args.input1.sizes();
  const int64_t rows = product(IntList(shape).first(shape.size() - 1));
  shape.back() = right;
  require(shape == args.input2.sizes(), "input2 must have shape ", shape, ", but has ",
          args.input2.sizes());
  call.require_shape({args.kBias}, {outputs});

  const auto wide = [&](int index, IntList sizes) {
    return checked_input(call, index).widened().reshape(sizes);
  };
  const Term halves = wide(args.kInput2, {rows, right})
                          .apply<"aten::linear">(wide(args.kWeight, {outputs * left, right}));
  shape.back() = outputs;
  Term result = halves.reshape({rows, outputs, left})
                    .apply<"aten::bmm">(wide(args.kInput1, {rows, left, 1}))
                    .reshape(shape);
  if (args.bias) result = result + args.bias;
  call.result(result.to(dtype));
}

/// Calls `multiply(group, start, count)` for each run of the `length` rows. The runs end at
/// `offsets`. A dry run cannot read those, and gives the first group all the rows.
template <class Multiply>
void for_each_group(const Parts& call, const Tensor& offsets, int64_t length,
                    const Multiply& multiply) {
  int64_t start = 0;
  for (int64_t group = 0; group < offsets.numel(); ++group) {
    const int64_t end = call.is_dry_run() ? length : offsets.at(group).to<int64_t>();
    require(end >= start && end <= length, "offs must not decrease or exceed ", length,
            ", but offs[", group, "] is ", end);
    if (end > start) multiply(group, start, end - start);
    start = end;
  }
}

/// Checks the first three arguments of either grouped product, and returns the offsets.
Tensor group_offsets(const Parts& call) {
  const schema::transformers_grouped_mm_fallback args{call};
  require(args.offs && args.offs.rank() == 1, "needs offs, with one dim");
  require_index_dtype(args.offs, "offs");
  for (const TensorView operand : {args.input, args.weight}) {
    require(operand.rank() == 2 || operand.size(0) == args.offs.numel(), "there are ",
            operand.size(0), " matrices, but ", args.offs.numel(), " offsets");
  }
  return call.handle(args.kOffs);
}

/// A 3-dim operand has one matrix for each group, and a 2-dim one is split among the groups. What
/// lies past the last offset is 0.
void multiply_groups(const Parts& call, const Term& a, const Term& b, const Term& result) {
  if (a->rank() == 3 && b->rank() == 3) return call.call_into<"aten::bmm">(result, a, b);
  call.call_all<"aten::fill_.Scalar">(result, 0);
  const int64_t length = b->rank() == 3 ? a->sizes()[0] : b->sizes()[a->rank() == 3 ? 1 : 0];
  for_each_group(call, group_offsets(call), length,
                 [&](int64_t group, int64_t start, int64_t count) {
                   const auto part = [&](const Term& x, int64_t dim) {
                     return narrowed(x, dim, start, count);
                   };
                   if (b->rank() == 3) {
                     call.call_into<"aten::mm">(part(result, 0), part(a, 0), b.slice_at(0, group));
                   } else if (a->rank() == 3) {
                     call.call_into<"aten::mm">(part(result, 1), a.slice_at(0, group), part(b, 1));
                   } else {
                     call.call_into<"aten::mm">(result.slice_at(0, group), part(a, 1), part(b, 0));
                   }
                 });
}

DType check_grouped_operands(const Parts& call) {
  const schema::mm args{call};
  const DType dtype = call.same_dtype({args.kSelf, args.kMat2});
  call.require_supported(dtype);
  const auto is_matrices = [](TensorView x) { return x.rank() == 2 || x.rank() == 3; };
  require(
      is_matrices(args.self) && is_matrices(args.mat2) && args.self.size(-1) == args.mat2.size(-2),
      "cannot multiply ", args.self.sizes(), " by ", args.mat2.sizes());
  return dtype;
}

void grouped_mm(Parts& call) {
  const schema::_grouped_mm args{call};
  const DType dtype = check_grouped_operands(call);
  require(!args.bias && args.out_dtype.value_or(dtype) == dtype,
          "takes no bias, and no other out_dtype");
  const bool is_batched = args.self.rank() == 3 && args.mat2.rank() == 3;
  require(is_batched != call.has(args.kOffs), "needs offs if, and only if, an operand has 2 dims");
  Dims sizes{args.self.size(-2), args.mat2.size(-1)};
  if (args.self.rank() == args.mat2.rank())
    sizes.insert(0, (is_batched ? args.self : args.offs).size(0));
  const Tensor result = call.empty(sizes, dtype);
  multiply_groups(call, Term(call, args.kSelf), Term(call, args.kMat2), {call, result});
  call.result(result);
}

/// What the mixtures of experts of the transformers library call in place of _grouped_mm.
void grouped_mm_fallback(Parts& call) {
  const schema::transformers_grouped_mm_fallback args{call};
  call.require_rank(args.kInput, 2);
  call.require_rank(args.kWeight, 3);
  const Tensor result =
      call.empty({args.input.size(0), args.weight.size(2)}, check_grouped_operands(call));
  multiply_groups(call, Term(call, args.kInput), Term(call, args.kWeight), {call, result});
  call.result(result);
}

}  // namespace

void define_products(OpTable& ops) {
  const auto define = [&](std::string_view schema, const char* part, Body body) -> OpDef& {
    OpDef& op = ops.composite(schema, {part}, body);
    op.dtypes = kMultiplied;
    return op;
  };
  const auto scaled = [](std::string_view start) {
    return text(start, ", *, Scalar beta=1, Scalar alpha=1) -> Tensor");
  };
  define("aten::mv(Tensor self, Tensor vec) -> Tensor", "aten::mm", mv);
  define("aten::dot(Tensor self, Tensor tensor) -> Tensor", "aten::mm", dot<false>);
  define("aten::vdot(Tensor self, Tensor other) -> Tensor", "aten::mm", dot<true>);
  define("aten::inner(Tensor self, Tensor other) -> Tensor", "aten::mm", inner);
  define("aten::tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
         "aten::mm", tensordot);
  define(scaled("aten::addmv(Tensor self, Tensor mat, Tensor vec"), "aten::addmm", addmv)
      .in_place();
  define(scaled("aten::addbmm(Tensor self, Tensor batch1, Tensor batch2"), "aten::addmm", addbmm)
      .in_place();
  define("aten::bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
         "aten::mm", bilinear)
      .unnamed_out();
  define("aten::cross(Tensor self, Tensor other, int? dim=None) -> Tensor", "aten::mul.Tensor",
         cross);
  define("aten::linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor",
         "aten::mul.Tensor",
         [](Parts& call) { cross_along(call, schema::linalg_cross{call}.dim); });
  ops.composite(scaled("aten::addr(Tensor self, Tensor vec1, Tensor vec2"), {"aten::mul.Tensor"},
                addr)
      .in_place();
  ops.composite("aten::kron(Tensor self, Tensor other) -> Tensor", {"aten::mul.Tensor"}, kron);
  ops.composite(
         "aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
         "ScalarType? out_dtype=None) -> Tensor",
         {"aten::mm"}, grouped_mm)
      .unnamed_out()
      .dtypes = kFloats;
  define("transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor",
         "aten::mm", grouped_mm_fallback)
      .unnamed_out();
}

}  // namespace opmux
