// Shows a program's subgraphs, and why its other nodes are in none.
#pragma once

#include <opmux/detail/programs.hpp>

#include "output.hpp"

namespace opmux::cli {

Json subgraphs_json(const detail::Partition& partition);
Json left_out_json(const std::vector<detail::Partition::LeftOut>& nodes);

// Each prints an empty line and a table, or nothing.
void print_subgraphs(const detail::Partition& partition);
/// Nodes with one op and one reason share a row.
void print_left_out(const std::vector<detail::Partition::LeftOut>& nodes);

}  // namespace opmux::cli
