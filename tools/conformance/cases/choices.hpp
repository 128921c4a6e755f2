// What the files in op_ranges/ state their ranges with. They include only this.
#pragma once

#include <exception>
#include <opmux/sdk/dims.hpp>
#include <optional>
#include <string_view>

#include "conformance/cases/pair_coverage.hpp"
#include "conformance/database/op_ranges.hpp"

namespace opmux::conformance {

/// Ends a combination that is invalid or too large.
struct DroppedCase : std::exception {};

/// Rows that are longer than a kernel's blocks.
struct LongRows {
  int64_t count;
  int64_t length;
  /// The tensor is [length, count], and not [count, length].
  bool along_first_dim = false;
  int64_t first_pattern = 0;
  /// If it is not 0, the rows have no pattern, but integers of this many bits.
  int64_t bits = 0;
};

/// A tensor's sizes, and the dim that an op works along.
struct Along {
  Ints sizes;
  int64_t dim;  ///< not negative

  int64_t rank() const { return std::ssize(sizes); }
  int64_t length() const { return sizes[static_cast<size_t>(dim)]; }
  Ints with_length(int64_t length) const;
};

/// The arguments of one call, as they are picked. Each pick states a range, with its plain and
/// small values first. A value that is listed twice comes twice as often.
class Choices {
 public:
  Choices(const OpInfo& op, const OpRanges& ranges, Samples& samples, PairCoverage& coverage,
          std::optional<LongRows> long_rows = {});

  /// For a deep case. Sizes then stray from their listed values, and the call may be `room` times
  /// as large as usual.
  void stray(int64_t room) { room_ = room; }

  const OpInfo& op() const { return op_; }
  DType dtype() const { return samples_.dtype(); }
  /// For what need not be covered in pairs.
  Samples& samples() { return samples_; }
  bool takes(std::string_view argument) const { return find(argument) != nullptr; }
  /// Null if the op has none of that name.
  const OpInfo::Argument* find(std::string_view argument) const;
  /// If it is set, the call must be on such rows. `along` and `rows` see to that.
  const std::optional<LongRows>& long_rows() const { return long_rows_; }

  // Numbers and words.

  int64_t pick(std::string_view range, IntList values);
  double pick_real(std::string_view range, FloatList values);
  Value pick_value(std::string_view range, const Values& values);
  std::string_view pick_word(std::string_view range, List<std::string_view> words);
  bool flag(std::string_view range) { return pick(range, {0, 1}) != 0; }
  /// As `pick`, for a size that could as well be any other. A 0 always stays.
  int64_t size(std::string_view range, IntList values);
  /// A value above 20 stands for any up to a quarter larger, or for the power of two below it.
  int64_t about(std::string_view range, IntList values);
  /// One value for each of `count` spatial dims: the same for all, or small for all but one.
  Ints per_dim(std::string_view range, int64_t count, IntList values);
  /// An operand for the dtype. An integer has the magnitude of the call's tensors.
  Scalar number(std::string_view range);

  // Shapes.

  /// Up to the highest rank that a tensor may have.
  int64_t rank(int64_t least = 1);
  /// Random, with at most `most` elements and few sizes of 1.
  Ints sizes(int64_t rank, int64_t most);
  /// The same, of any rank, and with few elements or many.
  Ints shape(int64_t least_rank = 1);
  /// Any rank and dim. The length along the dim is about one of `lengths`.
  Along along(IntList lengths);
  /// `sizes`, or a shape that broadcasts to it.
  Ints broadcast_from(std::string_view range, IntList sizes);
  /// Some of a tensor's dims, in order.
  Ints some_dims(int64_t rank);
  /// A dim as a caller may give it: perhaps negative.
  int64_t spelled(int64_t dim, int64_t rank);
  /// The same for a list, which may also be out of order.
  Ints spelled(Ints dims, int64_t rank);

  // Tensors. A call whose tensors have too many elements is dropped.

  /// Random, from the op's domain. Integers may have any magnitude instead.
  Tensor tensor(IntList sizes, size_t operand = 0);
  /// Random, and from this domain in every dtype.
  Tensor tensor(IntList sizes, Domain domain, std::optional<DType> dtype = {});
  /// A tensor or None.
  Tensor optional(std::string_view range, IntList sizes);
  /// As `tensor`, or with a pattern in each row along `dims`.
  Tensor rows(IntList sizes, IntList dims, double scale = 1);
  /// Indices below `size`, in any order along `dim`: sorted, in runs, all equal and so on.
  Tensor indices(IntList sizes, int64_t dim, int64_t size, bool distinct = false);
  /// The same indices, perhaps as int32.
  Tensor maybe_int32(const Tensor& indices);
  /// Dense, sparse, or in runs.
  Tensor mask(IntList sizes);

  // The call.

  /// Arguments that the op lacks are passed over, so that one writer can serve a family of ops.
  void set(const Keywords& arguments);
  /// Sets `self`, or `input`.
  void set_input(const Tensor& tensor) { set({{"self", tensor}, {"input", tensor}}); }
  /// Drops the call unless the condition holds. What the op's definition rejects needs none.
  static void require(bool condition);
  /// Drops a call that would take the reference too long: one whose result has these sizes, and
  /// for each element so many terms. Say it before making the tensors.
  void costs(IntList result, int64_t terms = 1) const;
  /// The call is valid only with the strides that its tensors were made with.
  void layout_matters() { takes_any_layout_ = false; }
  /// A NaN or an infinity in its tensors would make the result unspecified.
  void finite_only() { takes_specials_ = false; }

  /// Picks the arguments that were not set, and the tensors' layout. A listed argument gets one of
  /// its values, a bool either, and a Scalar a `number` if the op's results are exact.
  Case finish();

 private:
  /// The same for all of a call's tensors. 0 bits means the op's own domain.
  Magnitude magnitude();
  int64_t maybe_strayed(int64_t listed, IntList values);
  double times_room(double limit) const;
  void spend(IntList sizes);
  std::optional<Value> value_of(const OpInfo::Argument& argument);
  Case in_any_layout(const Case& call);

  const OpInfo& op_;
  const OpTestInfo& test_info_;
  const OpRanges& ranges_;
  Samples& samples_;
  PairCoverage& coverage_;
  std::optional<LongRows> long_rows_;
  std::optional<Magnitude> magnitude_;
  Keywords arguments_;
  double elements_ = 0;
  int64_t room_ = 0;  ///< 0 unless sizes stray
  bool takes_any_layout_ = true;
  bool takes_specials_ = true;
};

/// `front`, and then `back`.
Ints joined(IntList front, IntList back);
/// The numbers from `first` up to and without `end`.
Ints counting(int64_t first, int64_t end);

}  // namespace opmux::conformance
