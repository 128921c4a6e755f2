// The op database: one record for each op, which drives every test of it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "conformance/bounds/accuracy.hpp"
#include "conformance/cases/case.hpp"

namespace opmux::conformance {

class Samples;

/// Where random elements come from. Integer dtypes take the whole numbers in it that they can hold.
struct Domain {
  double low = -9;
  double high = 9;
  /// Integers avoid 0, as divisors must.
  bool nonzero = false;
};

using SampleWriter = std::function<void(Samples&)>;

struct Record {
  std::string op;
  Accuracy accuracy;
  /// The inputs' dtypes. Default: all that the op's definition takes.
  std::optional<DTypeSet> dtype_set{};
  /// By an operand's place among the tensor arguments. The others have operand 0's, or the default.
  std::map<size_t, Domain> domains{};
  /// Operands whose dtype does not follow the inputs', such as a mask.
  std::map<size_t, DType> fixed_dtypes{};
  std::function<Keywords(DType)> keywords_for{};
  SampleWriter sample_writer{};
  SampleWriter error_writer{};
  /// Derived cases grow no dim past this, where the work grows faster than the inputs, or the
  /// result is specified only for the record's own cases.
  int64_t longest_dim = INT64_MAX;
  /// Derived cases leave its indices alone: among equal ones, the winner is unspecified.
  bool needs_distinct_indices = false;
  /// Derived cases get no special values, whose effect hangs on how the shapes round.
  bool derives_finite_cases = false;

  Record& dtypes(DTypeSet set);
  Record& domain(Domain values, size_t operand = 0);
  Record& operand_dtype(size_t operand, DType dtype);
  /// What an elementwise op needs besides its tensors. With these, a generic test can build inputs
  /// of any shape and still make a valid call.
  Record& keywords(std::function<Keywords(DType)> for_dtype);
  /// Valid calls. An elementwise op gets `Samples::elementwise` without asking.
  Record& samples(SampleWriter writer);
  /// Calls that must fail, whether in the op's definition or in a kernel's checks of the data.
  Record& errors(SampleWriter writer);
  Record& grows_up_to(int64_t dim);
  Record& distinct_indices();
  Record& derives_finite_only();

  Domain domain_of(size_t operand) const;
  Keywords keywords_of(DType dtype) const {
    return keywords_for ? keywords_for(dtype) : Keywords();
  }
};

class Database {
 public:
  static const Database& builtin();

  Record& add(const std::string& op, Accuracy accuracy);
  /// Throws if the op has none.
  const Record& at(const std::string& op) const;

 private:
  std::map<std::string, Record> records_;
};

/// The dtypes of the inputs that the op is tested on.
DTypeSet input_dtypes(const Runtime& runtime, const OpInfo& op, const Record& record);

/// Calls each family's `describe_FAMILY`. The build writes it, from the files in records/.
void describe_all(Database& database);

}  // namespace opmux::conformance
