// Rotary position embeddings, which turn pairs of a query's or a key's features by given angles.
#include <opmux/sdk/fusion_schema.hpp>

#include "rules/restride.hpp"
#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

using Args = schema::opmux_rotary_embedding;

constexpr Contract kRotaryContract{
    .given =
        "input, cos, sin and the output have one dtype, and cos and sin are expanded to input's "
        "shape, which is the output's. The last size is even. The output is input * cos + rotated "
        "* sin, in float32 or wider, where rotated has (-b, a) in the places of each pair (a, b) "
        "of a row of input. With interleaved, a pair is two neighbours; otherwise a is in the "
        "row's first half, and b at the same place in its second."};

void check_rotary_embedding(Check& call) {
  const Args args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kInput, args.kCos, args.kSin}));
  require(args.input.rank() > 0 && args.input.size(-1) % 2 == 0,
          "the input's last size must be even, but it has shape ", args.input.sizes());
  for (const int index : {args.kCos, args.kSin}) {
    require(broadcasts_to(call.tensor(index).sizes(), args.input.sizes()), "cannot broadcast ",
            call.name(index), " of shape ", call.tensor(index).sizes(), " to the input's shape ",
            args.input.sizes());
    expand_argument(call, index, args.input.sizes());
  }
  call.output_like(dtype, args.input);
}

Term rotary_embedding(const Operands& operands) {
  const Args args{operands.call()};
  const Term input = operands[args.kInput];
  const int64_t pairs = args.input.size(-1) / 2;
  Dims sizes = args.input.sizes().first(args.input.rank() - 1);
  const int64_t pair_dim = sizes.size() + (args.interleaved ? 1 : 0);
  sizes.push_back(pairs);
  sizes.insert(pair_dim, 2);
  const Term paired = input.reshape(sizes);
  const Term rotated = cat(-paired.narrow(pair_dim, 1, 1), paired.narrow(pair_dim, 0, 1), pair_dim);
  return (input * operands[args.kCos]) +
         (rotated.reshape(args.input.sizes()) * operands[args.kSin]);
}

}  // namespace

void define_rotary_embedding(OpTable& ops) {
  ops.composite(
         "opmux::rotary_embedding(Tensor input, Tensor cos, Tensor sin, bool interleaved=False) -> "
         "Tensor",
         {"aten::mul.Tensor", "aten::add.Tensor", "aten::neg", "aten::cat"},
         computed_by<rotary_embedding>)
      .checked_by(check_rotary_embedding, kFloats)
      .contract(kRotaryContract);
}

}  // namespace opmux
