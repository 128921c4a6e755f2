// The values of a dtype at which kernels change their formula, round, overflow or wrap.
#pragma once

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// About a hundred, which are few enough for every pair of them to be tried. It has one dim.
Tensor notable_values(DType dtype);

/// Every value of a dtype of up to 16 bits. Of a wider one, tens of thousands: each exponent, the
/// neighbours of each threshold, and fine steps through the ranges in which functions bend.
Tensor hard_values(Samples& s, DType dtype);

/// A contiguous tensor of the elements at these positions in `values`, which is contiguous too.
/// Their bits are kept.
Tensor taken_from(const Tensor& values, IntList positions, IntList sizes);

/// The same, at random positions.
Tensor drawn_from(Samples& s, const Tensor& values, IntList sizes);

}  // namespace opmux::conformance
