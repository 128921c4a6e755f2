// The op database: one OpTestInfo for each op, which drives every test of it.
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

struct OpTestInfo {
  std::string op;
  Accuracy accuracy;
  /// The inputs' dtypes. Default: all that the op's definition takes.
  std::optional<DTypeSet> dtype_set{};
  /// By an operand's index among the tensor arguments, which is its index in the schema where
  /// tensors come first. The others have operand 0's domain, or the default.
  std::map<size_t, Domain> domains{};
  /// Operands whose dtype does not follow the inputs', such as a mask.
  std::map<size_t, DType> fixed_dtypes{};
  std::function<Keywords(DType)> keywords_for{};
  SampleWriter sample_writer{};
  SampleWriter error_writer{};
  /// Derived cases grow no dim past this, where the work grows faster than the inputs, or the
  /// result is specified only for the op's own samples.
  int64_t longest_dim = INT64_MAX;
  /// Derived cases leave its indices alone: among equal ones, the winner is unspecified.
  bool needs_distinct_indices = false;
  /// Derived cases get no special values, whose effect depends on how the shapes round.
  bool derives_finite_cases = false;
  /// The op only combines or renames others, whose own cases try every length and mixed dtypes. So
  /// it gets few elementwise cases, unless a plugin registered it whole.
  bool is_brief = false;

  OpTestInfo& dtypes(DTypeSet set);
  OpTestInfo& domain(Domain values, size_t operand = 0);
  OpTestInfo& operand_dtype(size_t operand, DType dtype);
  /// What an elementwise op needs besides its tensors. With these, a generic test can build inputs
  /// of any shape and still make a valid call.
  OpTestInfo& keywords(std::function<Keywords(DType)> for_dtype);
  /// Valid calls. An elementwise op gets `Samples::elementwise` by default.
  OpTestInfo& samples(SampleWriter writer);
  /// Calls that must fail, whether in the op's definition or in a kernel's checks of the data.
  OpTestInfo& errors(SampleWriter writer);
  OpTestInfo& grows_up_to(int64_t dim);
  OpTestInfo& distinct_indices();
  OpTestInfo& derives_finite_only();
  OpTestInfo& brief();

  Domain domain_of(size_t operand) const;
  Keywords keywords_of(DType dtype) const {
    return keywords_for ? keywords_for(dtype) : Keywords();
  }
};

class OpDatabase {
 public:
  static const OpDatabase& builtin();

  OpTestInfo& add(const std::string& op, Accuracy accuracy);
  /// Throws if the op has none.
  const OpTestInfo& at(const std::string& op) const;

 private:
  std::map<std::string, OpTestInfo> test_infos_;
};

/// The dtypes of the inputs that the op is tested on.
DTypeSet input_dtypes(const Runtime& runtime, const OpInfo& op, const OpTestInfo& test_info);

/// Calls each family's `register_FAMILY`. The build writes it, from the files in op_infos/.
void register_all(OpDatabase& database);

}  // namespace opmux::conformance
