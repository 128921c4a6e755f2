#include <algorithm>
#include <iterator>
#include <opmux/detail/typed_call.hpp>

#include "call/dispatch.hpp"

namespace opmux::detail {
namespace {

Results run(const Runtime& runtime, const OpDef& op, opmux_value* args,
            const Destination& destination) {
  Results results;
  dispatch({runtime.state()}, op, args, destination, results);
  return results;
}

}  // namespace

const OpDef& builtin_op(std::string_view name) {
  const OpForm* form = OpTable::builtin().find(name);
  if (form == nullptr) raise(ErrorKind::Usage, "this opmux library is too old to have ", name);
  return *form->op;
}

void call(const Runtime& runtime, const OpDef& op, opmux_value* args, Tensor* results) {
  std::ranges::move(run(runtime, op, args, {}), results);
}

Tensors call_for_list(const Runtime& runtime, const OpDef& op, opmux_value* args) {
  Results results = run(runtime, op, args, {});
  return {std::make_move_iterator(results.begin()), std::make_move_iterator(results.end())};
}

Scalar call_for_number(const Runtime& runtime, const OpDef& op, opmux_value* args) {
  const std::optional<Scalar> number = run(runtime, op, args, {}).number;
  if (!number) raise(ErrorKind::Usage, op.name(), " does not return a number");
  return *number;
}

void call_out(const Runtime& runtime, const OpDef& op, opmux_value* args, TensorList outs) {
  run(runtime, op, args, Destination::out(outs));
}

void call_in_place(const Runtime& runtime, const OpDef& op, opmux_value* args, const Tensor& self) {
  run(runtime, op, args, Destination::self(self));
}

}  // namespace opmux::detail
