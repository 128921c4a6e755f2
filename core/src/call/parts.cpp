#include "rules/parts.hpp"

#include "call/tracer.hpp"
#include "call/watch.hpp"
#include "rules/bind.hpp"

namespace opmux {

const OpForm& Parts::find_form(std::string_view name) {
  const OpForm* form = OpTable::builtin().find(name);
  require(form != nullptr && form->form != Form::Out, "its part ", name, " is not defined");
  return *form;
}

Results Parts::run(const OpForm& form, std::initializer_list<opmux_value> args,
                   const Destination& destination) const {
  const std::vector<Parameter>& parameters = form.op->schema.parameters;
  require(args.size() <= parameters.size(), "too many arguments for ", form.op->name());
  std::array<opmux_value, kMaxArguments> values;
  std::ranges::copy(args, values.begin());
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (i >= args.size()) {
      require(parameters[i].has_default(), form.op->name(), " needs ", parameters[i].name);
      values[i] = borrow(parameters[i].default_value);
    } else if (parameters[i].type == ArgType::Float && values[i].kind == OPMUX_VALUE_INT) {
      values[i] = Scalar(static_cast<double>(values[i].as.integer)).raw();
    }
  }
  Results results;
  if (form.form == Form::InPlace) {
    Tensor self = TensorImpl::handle(sdk::Arguments(values.data(), 1).tensor(schema::kSelf));
    dispatch_watched(context_, *form.op, values.data(), Destination::self(self), results);
    results.push_back(std::move(self));
  } else {
    dispatch_watched(context_, *form.op, values.data(), destination, results);
  }
  return results;
}

Tensor Parts::empty(IntList sizes, DType dtype, IntList strides) const {
  return context_.dry_run ? placeholder(sizes, strides, dtype)
                          : context_.device_context().allocate(sizes, strides, dtype);
}

Device Parts::device() const { return context_.device_context().device; }

bool Parts::is_dry_run() const {
  // A body that asks does less in a dry run than in a real one, and the graph would lack that.
  if (context_.tracer != nullptr)
    context_.tracer->refuse(text("core's part of ", op().name(), " needs real tensors"));
  return context_.dry_run;
}

}  // namespace opmux
