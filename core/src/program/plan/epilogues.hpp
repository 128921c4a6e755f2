// Lets a chain of elementwise nodes take in the layer whose result it reads.
#pragma once

#include <string>

#include "program/plan/rewriter.hpp"

namespace opmux::program {

/// A chain, as an expression whose first input may be the result of a layer.
struct ChainAfterLayer {
  MatchedNodes earlier;  ///< all its nodes but the last
  ValueIds inputs;
  std::string expression;
  int64_t reads = 1;  ///< how many arguments of its nodes the first input is
};

/// Whether the chain that ends at `last` would gain by being the epilogue of whatever computes its
/// input `id`, and would give a result of that input's shape and layout.
bool suits_an_epilogue(const Rewriter& rewriter, const Node& last, ValueId id);

/// Replaces `last` by one call for the layer and the chain. Returns false if the first input is no
/// layer's result, if something else reads it, or if `try_fuse` refuses.
bool try_fuse_with_layer(Rewriter& rewriter, Node& last, const ChainAfterLayer& chain);

}  // namespace opmux::program
