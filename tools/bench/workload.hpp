// A call that is worth timing, for any op and shape, and how much work it is.
#pragma once

#include <optional>

#include "conformance/cases/case.hpp"

namespace opmux::bench {

/// `shape` is the first input's. For a matrix product it is M,K,N, after a batch size for bmm.
/// Nothing if no call of that shape is known. The reference may still reject it.
std::optional<conformance::Case> typical_call(const Runtime& reference, const OpInfo& op,
                                              DType dtype, const Ints& shape);

/// A shape that suits the op, for about this many elements.
Ints typical_shape(const OpInfo& op, std::int64_t elements);

struct Work {
  double bytes_read = 0;
  double bytes_written = 0;
  double flops = 0;  ///< 0 unless arithmetic, rather than memory, bounds the op
  /// How many times the ceiling a kernel that does the work might reach.
  double leeway = 0;
};

Work work_of(const OpInfo& op, const conformance::Case& call, const Tensors& results);

}  // namespace opmux::bench
