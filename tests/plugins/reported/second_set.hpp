// A second set of faults, from other threads than the first. Its plugins are numbered from 5, so
// that the two can be scored apart.
#pragma once

#include "helpers.hpp"

namespace opmux::reported {

Faults second_attention_faults();
Faults second_elementwise_faults();
Faults second_image_faults();
Faults second_indexing_faults();
Faults second_product_faults();
Faults second_statistics_faults();

}  // namespace opmux::reported
