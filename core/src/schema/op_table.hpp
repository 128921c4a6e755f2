// Every op's one definition, and the names that it answers to.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <opmux/reports.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "schema/schema.hpp"

namespace opmux {

class Check;
class Parts;
struct OwnOp;

/// Validates and normalises a call's arguments, and describes its outputs.
using Rule = void (*)(Check&);
/// Makes a view's results, or a composite's out of other ops.
using Body = void (*)(Parts&);

inline constexpr std::size_t kMaxArguments = 20;

/// What the author of a kernel must know beyond the schema. It stands beside the op's rule, and
/// `opmux ops --op NAME` and docs/ops.md show it. Both are whole sentences, in the schema's names.
struct Contract {
  /// What the rule has checked and normalised, and what the outputs are.
  std::string_view given;
  /// What depends on the data, and so is the kernel's to check. Empty if nothing is.
  std::string_view must_check{};
};

struct OpDef {
  Schema schema;
  OpKind kind = OpKind::Kernel;
  std::size_t index = 0;
  Rule rule = nullptr;  ///< optional for a composite
  Body body = nullptr;
  DTypeSet dtypes = kAllTypes;
  const OpDef* kernel_op = this;  ///< whose registrations serve it
  std::vector<std::string> main_part_names;
  std::vector<const OpDef*> main_parts;    ///< those of its main parts too
  std::string out_name;                    ///< empty if ATen has none
  std::vector<std::string> out_arguments;  ///< empty if it has no out form
  std::string in_place_name;
  std::uint32_t tensor_mask = 0;    ///< the arguments that hold tensors
  std::uint32_t required_mask = 0;  ///< those of them that cannot be None
  std::uint32_t mutated_mask = 0;
  int device_index = -1;  ///< of its Device argument
  bool copies_across_devices = false;
  bool is_elementwise = false;
  bool promotes_to_float = false;
  bool is_random = false;
  bool may_run_whole = true;
  bool has_float_parts = false;
  bool may_alias_inputs = false;  ///< although its schema has no alias mark
  Contract kernel_contract;
  std::shared_ptr<const OwnOp> own;  ///< if a plugin defined it

  const std::string& name() const { return schema.name; }
  bool mutates(int argument) const {
    return ((mutated_mask >> static_cast<unsigned>(argument)) & 1U) != 0;
  }
  /// The routing dtype of a main part, in a call of this op whose own is `dtype`.
  DType dtype_of(const OpDef& part, DType dtype) const;

  // The rest describe the op further, where it is defined.

  /// Names the out form's overload, if it is not "out" or "OVERLOAD_out", and its outputs, if they
  /// are not "out", the results' names, or "out0", "out1", ...
  OpDef& out(std::string_view overload, std::vector<std::string> arguments = {});
  /// ATen has no name for the out form. `out=` still works.
  OpDef& unnamed_out();
  /// Adds the form that writes to its first argument: "aten::add_.Tensor" for "aten::add.Tensor".
  OpDef& in_place(std::string_view name = {});
  /// Its tensor arguments broadcast, and a number may stand for one.
  OpDef& elementwise();
  /// Integers and bools are routed, and computed, as float32.
  OpDef& to_float();
  /// Each call gets a fresh Philox offset.
  OpDef& random();
  /// Its later tensors may be on another device than its first.
  OpDef& across_devices();
  /// Gives a composite a rule, for the plugins that register it whole. Without one, they get the
  /// arguments as the caller gave them, and the outputs come from a dry run of the parts.
  OpDef& checked_by(Rule check, DTypeSet routing_dtypes);
  /// Every kernel op needs one, and so does a composite with a rule. A Scalar form has its op's.
  OpDef& contract(const Contract& for_kernels);
  /// Where this composite is routed by an 8-bit dtype, its parts that take float32 run in that.
  OpDef& float_parts();
  /// No plugin may register this composite whole.
  OpDef& parts_only();
  /// A result may be an input, or a view of one, although the schema does not say so.
  OpDef& aliases_inputs();
  /// Gives a kernel op a body that sees each call before the rule, and may answer it with simpler
  /// calls. If it gives no result, the call goes on to the rule and the kernels.
  OpDef& simplified_by(Body simplify);
};

enum class Form : std::uint8_t { Functional, Out, InPlace };

struct OpForm {
  const OpDef* op;
  Form form;
};

class OpTable {
 public:
  /// Built once, and never changed.
  static const OpTable& builtin();

  /// A runtime's table has the built-in one's ops, and then its plugins' own.
  explicit OpTable(const OpTable* base = nullptr);
  OpTable(const OpTable&) = delete;
  OpTable& operator=(const OpTable&) = delete;
  ~OpTable() = default;

  /// `dtypes` are the routing dtypes that the op allows.
  OpDef& kernel(std::string_view schema, DTypeSet dtypes, Rule rule);
  /// An op that `kernel_op`'s rule and kernels serve: its arguments are in the same places, with
  /// numbers for some tensors, or it is only another name.
  OpDef& scalar_form(std::string_view schema, std::string_view kernel_op);
  /// Core answers it alone, with no kernel.
  OpDef& view(std::string_view schema, Body body);
  /// `main_parts` are the ops that do the bulk of its work.
  OpDef& composite(std::string_view schema, std::vector<std::string> main_parts, Body body);

  /// Gives names to the ops that were added since the last time. Throws if one is taken.
  void finish();
  /// Drops the ops from this index on.
  void truncate(std::size_t count);

  /// By their index.
  const std::vector<const OpDef*>& all() const { return all_; }

  /// By its exact name; null if there is none.
  const OpForm* find(std::string_view name) const;

  /// By a name as people type it. One without an overload gives them all, the exact match first.
  /// Throws, with suggestions, if there are none.
  std::vector<OpForm> resolve(std::string_view typed) const;

  /// The ops that have a name that `glob` matches.
  std::vector<const OpDef*> match(std::string_view glob) const;

  /// "; did you mean ...?", or nothing.
  std::string suggest(std::string_view name) const;

 private:
  OpDef& add(std::string_view schema, OpKind kind);
  std::string with_colons(std::string_view typed) const;
  /// Each with its "::".
  std::vector<std::string> namespaces() const;

  const OpTable* base_;
  std::deque<OpDef> ops_;
  std::size_t finished_ = 0;
  std::vector<const OpDef*> all_;
  std::unordered_map<std::string_view, OpForm> forms_;
};

/// Calls each family's `define_FAMILY`. The build writes it, from the files in ops/.
void define_all(OpTable& table);

}  // namespace opmux
