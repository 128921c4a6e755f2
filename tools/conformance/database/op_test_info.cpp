#include "conformance/database/op_test_info.hpp"

#include <utility>

namespace opmux::conformance {

Record& Record::dtypes(DTypeSet set) {
  dtype_set = set;
  return *this;
}

Record& Record::domain(Domain values, size_t operand) {
  domains[operand] = values;
  return *this;
}

Record& Record::operand_dtype(size_t operand, DType dtype) {
  fixed_dtypes[operand] = dtype;
  return *this;
}

Record& Record::keywords(std::function<Keywords(DType)> for_dtype) {
  keywords_for = std::move(for_dtype);
  return *this;
}

Record& Record::samples(SampleWriter writer) {
  sample_writer = std::move(writer);
  return *this;
}

Record& Record::errors(SampleWriter writer) {
  error_writer = std::move(writer);
  return *this;
}

Record& Record::grows_up_to(int64_t dim) {
  longest_dim = dim;
  return *this;
}

Record& Record::distinct_indices() {
  needs_distinct_indices = true;
  return *this;
}

Record& Record::derives_finite_only() {
  derives_finite_cases = true;
  return *this;
}

Domain Record::domain_of(size_t operand) const {
  if (domains.contains(operand)) return domains.at(operand);
  return domains.contains(0) ? domains.at(0) : Domain();
}

const Database& Database::builtin() {
  static const Database kDatabase = [] {
    Database database;
    describe_all(database);
    return database;
  }();
  return kDatabase;
}

Record& Database::add(const std::string& op, Accuracy accuracy) {
  const auto [entry, added] = records_.emplace(op, Record{op, std::move(accuracy)});
  sdk::require(added, op, " has two records");
  return entry->second;
}

const Record& Database::at(const std::string& op) const {
  const auto found = records_.find(op);
  if (found == records_.end())
    throw Error(ErrorKind::Usage, op + " has no record in the op database");
  return found->second;
}

DTypeSet input_dtypes(const Runtime& runtime, const OpInfo& op, const Record& record) {
  if (record.dtype_set) return *record.dtype_set;
  DTypeSet dtypes;
  for (const DType dtype : kDTypes) {
    if (op.dtypes.contains(runtime.explain(op.name, dtype).dtype)) dtypes = dtypes | dtype;
  }
  return dtypes;
}

}  // namespace opmux::conformance
