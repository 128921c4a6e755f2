#include "conformance/database/op_test_info.hpp"

#include <utility>

namespace opmux::conformance {

OpTestInfo& OpTestInfo::dtypes(DTypeSet set) {
  dtype_set = set;
  return *this;
}

OpTestInfo& OpTestInfo::domain(Domain values, size_t operand) {
  domains[operand] = values;
  return *this;
}

OpTestInfo& OpTestInfo::operand_dtype(size_t operand, DType dtype) {
  fixed_dtypes[operand] = dtype;
  return *this;
}

OpTestInfo& OpTestInfo::keywords(std::function<Keywords(DType)> for_dtype) {
  keywords_for = std::move(for_dtype);
  return *this;
}

OpTestInfo& OpTestInfo::samples(SampleWriter writer) {
  sample_writer = std::move(writer);
  return *this;
}

OpTestInfo& OpTestInfo::errors(SampleWriter writer) {
  error_writer = std::move(writer);
  return *this;
}

OpTestInfo& OpTestInfo::grows_up_to(int64_t dim) {
  longest_dim = dim;
  return *this;
}

OpTestInfo& OpTestInfo::distinct_indices() {
  needs_distinct_indices = true;
  return *this;
}

OpTestInfo& OpTestInfo::derives_finite_only() {
  derives_finite_cases = true;
  return *this;
}

OpTestInfo& OpTestInfo::brief() {
  is_brief = true;
  return *this;
}

Domain OpTestInfo::domain_of(size_t operand) const {
  if (domains.contains(operand)) return domains.at(operand);
  return domains.contains(0) ? domains.at(0) : Domain();
}

const OpDatabase& OpDatabase::builtin() {
  static const OpDatabase kDatabase = [] {
    OpDatabase database;
    register_all(database);
    return database;
  }();
  return kDatabase;
}

OpTestInfo& OpDatabase::add(const std::string& op, Accuracy accuracy) {
  const auto [entry, added] = test_infos_.emplace(op, OpTestInfo{op, std::move(accuracy)});
  sdk::require(added, op, " has two op infos");
  return entry->second;
}

const OpTestInfo& OpDatabase::at(const std::string& op) const {
  const auto found = test_infos_.find(op);
  if (found == test_infos_.end())
    throw Error(ErrorKind::Usage, op + " has no op info in the op database");
  return found->second;
}

DTypeSet input_dtypes(const Runtime& runtime, const OpInfo& op, const OpTestInfo& test_info) {
  if (test_info.dtype_set) return *test_info.dtype_set;
  DTypeSet dtypes;
  for (const DType dtype : kDTypes) {
    if (op.dtypes.contains(runtime.explain(op.name, dtype).dtype)) dtypes = dtypes | dtype;
  }
  return dtypes;
}

}  // namespace opmux::conformance
