// A sum of doubles for one thread to add many terms to, one after another.
#pragma once

#include <cmath>

#include "launch.hpp"

namespace opmux::cuda::loops {

/// It keeps what each addition rounds away, by Knuth's method.
class CompensatedSum {
 public:
  OPMUX_DEVICE void add(double term) {
    const double sum = total_ + term;
    const double added = sum - total_;
    lost_ += (total_ - (sum - added)) + (term - added);
    total_ = sum;
  }

  /// An infinite total leaves a NaN in what was lost.
  OPMUX_DEVICE double value() const { return std::isnan(lost_) ? total_ : total_ + lost_; }

 private:
  double total_ = 0;
  double lost_ = 0;
};

}  // namespace opmux::cuda::loops
