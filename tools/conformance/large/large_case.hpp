// Large cases as text. They are written as in cases/written_cases.hpp, with three additions:
//
//   T[4099/7, 768]       4099 rows, which repeat the first 7. Only for a dim along which the op
//                        treats each slice independently. Other numbers may be such pairs too.
//   T[2, 64, 9, 9]@0231  The dims' order in memory, outermost first: here, channels-last.
//   const T[768, 768]    Marked constant, as a model's weight is.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// What a case's tensors hold. A row is a slice along the longest dim of the first tensor's tile.
enum class Filling : std::uint8_t {
  Random,
  /// Small whole numbers, whose sums show one lost term among millions.
  ExactSums,
  /// Ones of either sign, whose sums stay exact past 2^24 terms.
  Signs,
  /// Ones of either sign and a few threes, whose products are exact in any order.
  ExactProducts,
  /// Each row rises, so that its blocks have different means and maxima.
  Rising,
  /// Rows in which one or two late elements decide an extreme. The first row has a maximum.
  LateMaximum,
  /// The same, but the first row has a minimum.
  LateMinimum,
  /// No index names an element twice.
  DistinctIndices,
};

struct LargeCase {
  std::string call;
  Filling filling = Filling::Random;
  DTypeSet dtypes = kEveryDType;
  /// The tile's first tensor gets NaN, infinities and zeros in a few places.
  bool has_specials = false;

  bool has_tile() const { return call.find('/') != std::string::npos; }
  /// The elements of its largest tensor; or without a tensor, of its largest list of sizes.
  int64_t elements() const;
  /// The call with the second number of each pair.
  Case tile(const OpInfo& op, Samples& samples) const;
  /// The call with the first number of each pair. Its tensors repeat those of `tile`.
  Case whole(const OpInfo& op, Samples& samples) const;
};

/// What a deep run adds to an op's large cases.
struct DeepLargeCases {
  std::vector<LargeCase> written;
  /// Each gives a call of random sizes, which may be invalid.
  std::vector<std::function<LargeCase(Samples&)>> random;
};

/// The large cases of the ops that have some written for them.
class LargeCaseTable {
 public:
  static const LargeCaseTable& builtin();

  /// A name without a namespace is ATen's.
  void add(std::initializer_list<std::string> ops, const LargeCase& large);
  void add(std::initializer_list<std::string> ops, const std::string& call) {
    add(ops, LargeCase{call});
  }
  /// For a deep run only. It leaves out the 8-bit floats.
  void add_deep(std::initializer_list<std::string> ops, const LargeCase& large);
  void add_random(std::initializer_list<std::string> ops,
                  const std::function<LargeCase(Samples&)>& draw);

  const std::map<std::string, std::vector<LargeCase>>& by_op() const { return by_op_; }
  const std::map<std::string, DeepLargeCases>& deep_by_op() const { return deep_by_op_; }

 private:
  std::map<std::string, std::vector<LargeCase>> by_op_;
  std::map<std::string, DeepLargeCases> deep_by_op_;
};

/// Calls each family's `list_FAMILY`. The build writes it, from the files in large/families/.
void list_all(LargeCaseTable& table);

}  // namespace opmux::conformance
