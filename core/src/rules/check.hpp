// What an op's rule works with. A rule reads the arguments, throws if they are wrong (`require`,
// `fail`), normalises them for the kernels, names the routing dtype and describes each output.
// It never reads a tensor's elements, and never changes a tensor.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <opmux/detail/typed_call.hpp>
#include <opmux/sdk/schema.hpp>

#include "base/common.hpp"
#include "rules/arena.hpp"
#include "schema/op_table.hpp"

namespace opmux {

/// Positions in the schema.
using Positions = std::initializer_list<int>;

/// Makes `dim` non-negative. A 0-dim tensor takes dims 0 and -1.
inline int64_t wrap_dim(int64_t dim, int64_t rank) {
  const int64_t extent = rank == 0 ? 1 : rank;
  require(dim >= -extent && dim < extent, "dim ", dim, " is out of range [", -extent, ", ",
          extent - 1, "]");
  return dim < 0 ? dim + extent : dim;
}

/// The same, for the ops that do not take a 0-dim self.
inline int64_t existing_dim(TensorView self, int64_t dim) {
  require(self.rank() > 0, "self must have at least one dim, but is 0-dim");
  return wrap_dim(dim, self.rank());
}

/// Wraps each of `dims`, and keeps their order. A dim that is given twice is an error.
Dims wrap_dims(IntList dims, int64_t rank);

/// Returns `count` values. A single value is repeated, as PyTorch does for a stride or a padding.
Dims per_dim(IntList values, int64_t count, const char* name);

/// Bounds a list of results, so that a huge dim fails quickly instead of exhausting memory.
void check_result_count(int64_t count);

void require_strided(schema::Optional<int64_t> layout);

/// Checks a factory's layout and pin_memory, and returns its dtype, or `fallback` for None.
template <class Args>
DType requested_dtype(const Args& args, DType fallback) {
  require_strided(args.layout);
  require(!args.pin_memory.value_or(false), "pinned memory is not supported");
  return args.dtype.value_or(fallback);
}

struct OutputSpec {
  enum class Shape : std::uint8_t { Known, FromData, Absent };

  IntList sizes;
  IntList strides;  ///< empty for a contiguous output
  DType dtype;
  /// The dtype that the kernel writes. If it is not `dtype`, core casts the result afterwards.
  DType kernel_dtype;
  Shape shape;
  /// For a matrix whose shape depends on the data: the kernel writes it row-major, and core then
  /// makes it column-major.
  bool column_major = false;
};

/// A rule has read a tensor of one element, and gives the kernel a cast copy in its place.
struct CopiedElement {
  const opmux_tensor* copy;
  const opmux_tensor* source;
  /// Whether the copy's dtype was chosen by the element's value.
  bool depends_on_value;
  const CopiedElement* next;
};

/// A call's arguments, with the checks that rules, views and composites share.
class OpArguments : public sdk::Arguments {
 public:
  OpArguments(const OpDef& op, const opmux_value* values)
      : Arguments(values, static_cast<int64_t>(op.schema.parameters.size())), op_(op) {}

  const OpDef& op() const { return op_; }
  const std::string& name(int index) const {
    return op_.schema.parameters[static_cast<size_t>(index)].name;
  }

  MemoryFormat memory_format_or(int index, MemoryFormat fallback) const;

  /// Throws an UnsupportedDType error unless the op takes `dtype`.
  void require_supported(DType dtype) const {
    if (!op_.dtypes.contains(dtype)) [[unlikely]] {
      raise(ErrorKind::UnsupportedDType, "does not take ", dtype, "; it takes ", op_.dtypes);
    }
  }

  /// Throws unless the tensors at these positions, where present, have one dtype. Returns it.
  DType same_dtype(Positions positions) const;

  void require_rank(int index, int64_t rank) const {
    require(tensor(index).rank() == rank, name(index), " must have ", rank, " dims, but has shape ",
            tensor(index).sizes());
  }

  void require_rank_at_least(int index, int64_t rank) const {
    require(tensor(index).rank() >= rank, name(index), " must have at least ", rank,
            " dims, but has shape ", tensor(index).sizes());
  }

  /// Throws unless the tensors at these positions, where present, have this shape.
  void require_shape(Positions positions, IntList shape) const;

 private:
  const OpDef& op_;
};

class Check : public OpArguments {
 public:
  Check(const OpDef& op, opmux_value* values) : OpArguments(op, values), values_(values) {
    outputs_ = arena_.make<OutputSpec>(output_capacity_);
  }

  // Normalising: kernels see the arguments as the rule leaves them.

  [[gnu::always_inline]] void set(int index, const Scalar& number) {
    // Copied field by field: one 16-byte load of two 8-byte stores defeats store forwarding.
    values_[index].kind = number.raw().kind;
    if (number.is_complex()) values_[index].as = number.raw().as;
    if (number.is_float()) values_[index].as.real = number.raw().as.real;
    if (number.is_integral()) values_[index].as.integer = number.raw().as.integer;
  }
  void set_ints(int index, IntList items) { values_[index] = detail::borrow(arena_.keep(items)); }
  void set_none(int index) { values_[index] = detail::borrow(std::nullopt); }

  /// Wraps the dim at `index`, and returns it.
  int64_t normalize_dim(int index, int64_t rank) {
    const int64_t dim = wrap_dim(integer(index), rank);
    set(index, dim);
    return dim;
  }

  /// Rounds the Scalar at `index` to `dtype`. One that overflows it is an error, as in PyTorch.
  void round_scalar(int index, DType dtype) {
    const opmux_value& value = arg(index);
    // Fast paths for the default alpha of 1, and for a number that fits in float32.
    if (value.kind == OPMUX_VALUE_INT && value.as.integer == 1 && is_float(dtype))
      return set(index, 1.0);
    if (value.kind == OPMUX_VALUE_FLOAT && dtype == DType::Float32 &&
        std::abs(value.as.real) <= std::numeric_limits<float>::max()) {
      return set(index, static_cast<float>(value.as.real));
    }
    round_any_scalar(index, dtype);
  }

  // Types.

  /// Sets the routing dtype, which the op must allow, and returns it. For an op defined with
  /// `to_float`, integers and bools become float32.
  DType route_as(DType dtype) {
    dtype_ = op().promotes_to_float && is_integral(dtype) ? DType::Float32 : dtype;
    require_supported(dtype_);
    return dtype_;
  }

  /// The kernel gets the tensor, or each in the list, at `index` as `dtype`, unless it takes mixed
  /// dtypes. A number becomes a 0-dim tensor.
  void cast(int index, DType dtype) {
    if (!is_tensor(index) || tensor(index).dtype() != dtype) cast_other(index, dtype);
  }

  /// As `cast`, but under a 16-bit dtype a single value keeps float32's precision. PyTorch treats
  /// the second operand of mul and the divisions so.
  void cast_keeping_precision(int index, DType dtype);

  /// The tensor at `index` broadcasts to the first output. Kernels that do not take strides get it
  /// expanded.
  void broadcast(int index) { broadcast_mask_ |= bit(index); }

  // Outputs, in the schema's order. Each reference is valid until the next is added.

  /// Adds an output, which is contiguous if `strides` is empty.
  OutputSpec& output(DType dtype, IntList sizes, IntList strides = {}) {
    return add_output(dtype, arena_.keep(sizes), arena_.keep(strides));
  }
  /// Adds an output with the shape of `tensor`, and strides as `empty_like` gives them.
  OutputSpec& output_like(DType dtype, TensorView tensor,
                          MemoryFormat format = MemoryFormat::Preserve);
  /// Adds an output with the broadcast shape of the operands at these positions, and strides that
  /// follow theirs. Call it after `cast`.
  OutputSpec& output_broadcast(DType dtype, Positions operands);
  /// The fast path of elementwise ops: if the first `Count` arguments are contiguous tensors of one
  /// shape and of one dtype that the op takes, routes by that dtype and adds an output like them.
  template <int Count>
  [[gnu::always_inline]] bool output_like_equal_operands() {
    if (values_[schema::kSelf].kind != OPMUX_VALUE_TENSOR) return false;
    const TensorView first = values_[schema::kSelf].as.tensor;
    if (!first.is_contiguous() || !op().dtypes.contains(first.dtype())) return false;
    if (op().promotes_to_float && is_integral(first.dtype())) return false;
    for (int index = 1; index < Count; ++index) {
      if (values_[index].kind != OPMUX_VALUE_TENSOR) return false;
      const TensorView other = values_[index].as.tensor;
      if (!other.is_contiguous() || other.dtype() != first.dtype() ||
          other.sizes() != first.sizes())
        return false;
    }
    dtype_ = first.dtype();
    add_output(dtype_, first.sizes(), {});
    return true;
  }
  /// Adds an output with the shape and strides of the last one.
  OutputSpec& output_again(DType dtype) {
    return add_output(dtype, outputs().back().sizes, outputs().back().strides);
  }
  /// Adds an output whose shape depends on the data. The kernel sizes it, with `size_output`.
  OutputSpec& output_from_data(DType dtype) {
    OutputSpec& spec = add_output(dtype, {}, {});
    spec.shape = OutputSpec::Shape::FromData;
    has_output_from_data_ = true;
    return spec;
  }
  /// Adds an output that is None, both for the caller and for the kernel.
  void output_none() { add_output(dtype_, {}, {}).shape = OutputSpec::Shape::Absent; }
  OutputSpec& output_at(int64_t index) { return outputs_[index]; }
  /// Reserves room for a list of outputs. An absurd count fails here, before any is added.
  void expect_outputs(int64_t count);

  /// The kernel runs even if every output is empty, because it checks indices.
  void run_when_empty() { runs_when_empty_ = true; }

  // What the dispatcher reads.

  DType dtype() const { return dtype_; }
  List<OutputSpec> outputs() const { return List<OutputSpec>(outputs_, output_count_); }
  opmux_value* values() const { return values_; }
  Arena& arena() { return arena_; }
  bool needs_casts() const { return (cast_mask_ | wide_mask_) != 0; }
  bool has_wide_operand() const { return wide_mask_ != 0; }
  bool broadcasts(int index) const { return (broadcast_mask_ & bit(index)) != 0; }
  bool broadcasts_any() const { return broadcast_mask_ != 0; }
  bool has_output_from_data() const { return has_output_from_data_; }
  bool runs_when_empty() const { return runs_when_empty_; }
  /// The head of a list, or null.
  const CopiedElement* copied_elements() const { return copied_elements_; }
  /// The dtype that the rule casts the tensor at `index` to, or `own` if it does not cast it.
  DType wanted_dtype(int index, DType own) const {
    return (cast_mask_ & bit(index)) != 0 ? wanted_[static_cast<size_t>(index)] : own;
  }

 private:
  static std::uint32_t bit(int index) { return 1U << static_cast<unsigned>(index); }

  OutputSpec& add_output(DType dtype, IntList sizes, IntList strides) {
    if (output_count_ == output_capacity_) grow_outputs(2 * output_capacity_);
    return *new (outputs_ + output_count_++)
        OutputSpec{sizes, strides, dtype, dtype, OutputSpec::Shape::Known};
  }
  [[gnu::noinline]] void grow_outputs(int64_t capacity) {
    auto* larger = arena_.make<OutputSpec>(capacity);
    std::uninitialized_copy_n(outputs_, output_count_, larger);
    outputs_ = larger;
    output_capacity_ = capacity;
  }
  OutputSpec& output_broadcast_generally(DType dtype, Positions operands);
  void round_any_scalar(int index, DType dtype);
  void cast_other(int index, DType dtype);
  void replace_with_element(int index, const Scalar& value, DType dtype,
                            bool depends_on_value = false);

  opmux_value* values_;
  OutputSpec* outputs_ = nullptr;
  const CopiedElement* copied_elements_ = nullptr;
  int64_t output_count_ = 0;
  int64_t output_capacity_ = 4;
  DType dtype_ = DType::Float32;
  std::uint32_t cast_mask_ = 0;
  std::uint32_t wide_mask_ = 0;
  std::uint32_t broadcast_mask_ = 0;
  bool has_output_from_data_ = false;
  bool runs_when_empty_ = false;
  std::array<DType, kMaxArguments> wanted_;
  Arena arena_;
};

}  // namespace opmux
