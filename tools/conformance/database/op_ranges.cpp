#include "conformance/database/op_ranges.hpp"

#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {

OpRanges& OpRanges::with(const std::string& argument, Values values) {
  listed.emplace_back(argument, std::move(values));
  return *this;
}

OpRanges& OpRanges::with_floats(const std::string& argument, Values values) {
  listed_for_floats.emplace_back(argument, std::move(values));
  return *this;
}

OpRanges& OpRanges::usual_magnitudes_only() {
  takes_far_values = false;
  return *this;
}

OpRanges& OpRanges::rows(RowUse use) {
  row_use = use;
  return *this;
}

OpRanges& OpRanges::long_rows(RowUse use) {
  has_long_rows = true;
  return rows(use);
}

const RangeTable& RangeTable::builtin() {
  static const RangeTable kTable = [] {
    RangeTable table;
    state_all(table);
    return table;
  }();
  return kTable;
}

OpRanges& RangeTable::add(const std::vector<std::string>& ops, RangeWriter writer) {
  for (const std::string& given : ops) {
    const OpInfo& op = op_named(with_namespace(given));
    sdk::require(numbers_.emplace(op.name, entries_.size()).second, op.name, " has two ranges");
  }
  return entries_.emplace_back(OpRanges{std::move(writer)});
}

const OpRanges* RangeTable::find(const std::string& op) const {
  const auto found = numbers_.find(op);
  return found == numbers_.end() ? nullptr : &entries_[found->second];
}

}  // namespace opmux::conformance
