#include "call/tracer.hpp"

#include <algorithm>
#include <unordered_set>

#include "call/view_ops.hpp"
#include "rules/bind.hpp"
#include "rules/operands.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

const Storage* storage_of(const Tensor& tensor) { return TensorImpl::of(tensor.raw()).storage; }

bool has_elements(const Tensor& tensor) { return storage_of(tensor)->data != nullptr; }

/// A graph has no layouts, so a copy that keeps its dtype is the same value.
bool is_plain_copy(const Check& check) {
  return check.op().name() == "aten::_to_copy" && check.outputs()[0].dtype == check.dtype();
}

}  // namespace

Tracer::Tracer(const GraphBackend& backend, const Context& placed, bool is_query,
               std::set<const Plugin*> waiting)
    : backend_(backend),
      context_{.runtime = placed.runtime, .dry_run = true, .device = placed.device, .tracer = this},
      is_query_(is_query),
      waiting_(std::move(waiting)),
      view_(std::make_shared<GraphView>(placed.device_context().device,
                                        placed.device_context().threads)) {}

void Tracer::refuse(std::string reason) {
  if (!refusal_) refusal_ = {.reason = why_not_whole_.empty() ? std::move(reason) : why_not_whole_};
}

// ---- Values ----

Tensor Tracer::stand_in_for(const opmux_tensor* value) {
  Tensor tensor = placeholder(TensorView(value).sizes(), {}, TensorView(value).dtype());
  contents_[storage_of(tensor)] = {tensor, value, true};
  return tensor;
}

Tensor Tracer::add_input(DType dtype, IntList sizes) {
  return stand_in_for(view_->add_input(dtype, sizes));
}

Tensor Tracer::settle(const Tensor& result) {
  if (!result.defined() || has_elements(result)) return result;
  // Such a result is refused only if something reads it. A norm's unused statistics are empty.
  if (result.numel() == 0) return placeholder(result.sizes(), {}, result.dtype());
  return stand_in_for(value_of(result, result.dtype()));
}

const opmux_tensor* Tracer::add_node(std::string_view op, const opmux_tensor* self,
                                     std::initializer_list<opmux_value> others, DType dtype,
                                     IntList sizes) {
  const OpDef& definition = *OpTable::builtin().find(op)->op;
  std::vector<opmux_value> args{{OPMUX_VALUE_TENSOR, {.tensor = self}}};
  args.insert(args.end(), others);
  while (args.size() < definition.schema.parameters.size())
    args.push_back(borrow(definition.schema.parameters[args.size()].default_value));
  const opmux_tensor* result = view_->add_value(dtype, sizes);
  view_->add_node(view_->make_node(definition, TensorView(self).dtype(), args.data(),
                                   [](int, TensorView value) { return value.raw(); }, {result}),
                  definition);
  return result;
}

const opmux_tensor* Tracer::cast(const opmux_tensor* value, DType dtype) {
  if (TensorView(value).dtype() == dtype) return value;
  return add_node("aten::_to_copy", value, {detail::borrow(dtype)}, dtype,
                  TensorView(value).sizes());
}

const opmux_tensor* Tracer::constant_for(const Tensor& tensor, DType dtype) {
  auto& earlier = constants_[tensor.data()];
  for (const auto& [other, value] : earlier) {
    if (other.dtype() == tensor.dtype() && other.sizes() == tensor.sizes() &&
        other.strides() == tensor.strides() && other.raw()->flags == tensor.raw()->flags &&
        TensorView(value).dtype() == dtype)
      return value;
  }
  const Tensor elements = as_graph_constant(tensor, dtype, !is_query_);
  view_->keep(elements);
  return earlier.emplace_back(tensor, view_->add_constant(elements)).second;
}

const opmux_tensor* Tracer::value_of(const Tensor& tensor, DType dtype) {
  const auto refused = [&](const char* reason) {
    refuse(reason);
    return view_->add_value(dtype, tensor.sizes());
  };
  if (refusal_ || tensor.numel() == 0) return refused("a graph cannot hold an empty tensor");
  if (has_elements(tensor)) return constant_for(tensor, dtype);
  const auto found = contents_.find(storage_of(tensor));
  if (found == contents_.end()) return refused("a graph cannot hold uninitialised memory");
  const Contents& contents = found->second;
  const auto view_ops =
      contents.layout.dtype() == tensor.dtype()
          ? view_ops_for(contents.layout.raw(), tensor.raw(), tensor.storage_offset())
          : std::nullopt;
  if (!view_ops) return refused("it needs a view that is no reshape, permute, slice or expand");
  const opmux_tensor* value = contents.value;
  for (const ViewOp& view_op : *view_ops) {
    const auto add = [&](std::string_view op, std::initializer_list<opmux_value> others) {
      value = add_node(op, value, others, tensor.dtype(), view_op.sizes);
    };
    const opmux_value sizes = detail::borrow(IntList(view_op.sizes));
    if (view_op.kind == ViewOp::Kind::Reshape) add("aten::view_copy", {sizes});
    if (view_op.kind == ViewOp::Kind::Expand) add("aten::expand_copy", {sizes});
    if (view_op.kind == ViewOp::Kind::Permute)
      add("aten::permute_copy", {detail::borrow(IntList(view_op.dims))});
    if (view_op.kind != ViewOp::Kind::Slice) continue;
    const int64_t end = view_op.start + view_op.sizes[static_cast<size_t>(view_op.dim)];
    add("aten::slice_copy.Tensor",
        {Scalar(view_op.dim).raw(), Scalar(view_op.start).raw(), Scalar(end).raw()});
  }
  return cast(value, dtype);
}

/// A rule may have put a tensor of its own in the place of `given`: a number's, or another view.
const opmux_tensor* Tracer::argument_value(const opmux_value& given, TensorView tensor,
                                           DType dtype) {
  if (tensors_in(given).contains(tensor.raw())) return value_of(TensorImpl::handle(tensor), dtype);
  if (given.kind == OPMUX_VALUE_TENSOR && given.as.tensor->data == tensor.data()) {
    return value_of(view_at_byte(given.as.tensor, tensor.sizes(), tensor.strides(),
                                 TensorImpl::of(given.as.tensor).offset_bytes, tensor.dtype()),
                    dtype);
  }
  if (tensor.data() != nullptr && tensor.is_on_cpu()) {
    return value_of(Tensor::borrow(tensor.data(), tensor.sizes(), tensor.dtype(), tensor.strides())
                        .copy_as(dtype),
                    dtype);
  }
  refuse("the tensors of one of its lists broadcast against each other");
  return view_->add_value(dtype, tensor.sizes());
}

void Tracer::write(const Tensor& target, const opmux_tensor* value) {
  const auto found = contents_.find(storage_of(target));
  if (has_elements(target) || (found != contents_.end() && found->second.is_settled))
    return refuse("it changes an argument, which a graph cannot");
  if (!is_dense(target.raw()) || target.sizes() != TensorView(value).sizes() ||
      target.numel() * item_size(target.dtype()) != storage_of(target)->bytes)
    return refuse("core computes its result piece by piece");
  contents_[storage_of(target)] = {target, cast(value, target.dtype()), false};
}

// ---- Calls ----

const Plugin* Tracer::rival_for(const Check& check, const Route& route) const {
  for (const Kernel* kernel : route.kernels) {
    const Plugin* plugin = kernel->plugin;
    if (plugin == &backend_.plugin)
      return backend_.declares(check.op(), check.dtype()) ? nullptr : plugin;
    if (kernel->run != run_as_graph || waiting_.contains(plugin)) return plugin;
  }
  return nullptr;
}

bool Tracer::is_in_line(const Route& route) const {
  return std::ranges::count(route.kernels, &backend_.plugin, &Kernel::plugin) > 0;
}

void Tracer::refuse_for(const Plugin& rival, const Check& check, const Route& route) {
  const std::string& op = check.op().kernel_op->name();
  if (&rival == &backend_.plugin) return refuse(text("it has ", op, " only as a kernel"));
  refuse(backend_.declares(check.op(), check.dtype())
             ? text(op, " goes to ", rival.name(), ", by ", route.ranking->source)
             : text("its graphs lack ", op, " for ", check.dtype()));
}

std::optional<opmux_node> Tracer::make_node(const Check& check, const opmux_value* given) {
  if (check.has_output_from_data()) refuse("a graph's shapes cannot depend on the data");
  if (check.has_wide_operand()) refuse("a number in it needs more than the call's 16 bits");
  if (const int index = check.op().device_index;
      index >= 0 && check.has(index) &&
      !is_same_device(check.arg(index).as.device, context_.device_context().device))
    refuse("it gives its result on another device");
  if (refusal_) return std::nullopt;
  std::vector<const opmux_tensor*> results;
  for (const OutputSpec& spec : check.outputs()) {
    const bool exists = spec.shape == OutputSpec::Shape::Known && product(spec.sizes) > 0;
    results.push_back(exists ? view_->add_value(spec.kernel_dtype, spec.sizes) : nullptr);
  }
  const auto value_for = [&](int index, TensorView tensor) {
    return argument_value(given[index], tensor, check.wanted_dtype(index, tensor.dtype()));
  };
  const opmux_node node =
      view_->make_node(check.op(), check.dtype(), check.values(), value_for, results);
  return refusal_ ? std::nullopt : std::optional(node);
}

bool Tracer::takes_whole(const Check& check, const opmux_value* given, const Route& route) {
  if (refusal_) return false;
  if (const Plugin* rival = rival_for(check, route)) {
    refuse_for(*rival, check, route);
    return false;
  }
  if (is_in_line(route)) whole_ = make_node(check, given);
  if (!whole_) return false;
  const std::optional<Refusal> answer = backend_.ask(check.op(), *whole_);
  if (!answer) return true;
  whole_.reset();
  if (answer->kind == Refusal::Kind::Failed) refusal_ = answer;
  if (why_not_whole_.empty()) why_not_whole_ = answer->reason;
  return false;
}

void Tracer::on_call(const Check& check, const opmux_value* given, const Route& route,
                     TensorList targets) {
  const OpDef& op = check.op();
  if (refusal_) return;
  if (is_plain_copy(check) && check.is_tensor(schema::kSelf) && !check.has(op.device_index)) {
    return write(targets[0],
                 argument_value(given[schema::kSelf], check.tensor(schema::kSelf), check.dtype()));
  }
  if (!backend_.declares(op, check.dtype()))
    return refuse(text("its graphs lack ", op.kernel_op->name(), " for ", check.dtype()));
  if (const Plugin* rival = rival_for(check, route)) return refuse_for(*rival, check, route);
  if (!is_in_line(route)) return refuse(text("it is left out by ", route.ranking->source));
  const std::optional<opmux_node> node =
      whole_ ? std::exchange(whole_, std::nullopt) : make_node(check, given);
  if (!node) return;
  view_->add_node(*node, op);
  computes_ = true;
  for (int64_t i = 0; i < targets.size(); ++i) {
    if (node->outputs[i] != nullptr) write(targets[i], node->outputs[i]);
  }
}

void Tracer::on_copy(const Tensor& to, const Tensor& from) {
  if (!refusal_ && to.defined() && from.defined()) write(to, value_of(from, from.dtype()));
}

std::shared_ptr<const GraphView> Tracer::finish(TensorList outputs) {
  std::vector<const opmux_tensor*> values;
  for (const Tensor& output : outputs) values.push_back(value_of(output, output.dtype()));
  if (refusal_) return nullptr;
  view_->finish(values);
  const opmux_graph& graph = view_->raw();
  std::unordered_set<const opmux_tensor*> results;
  for (const opmux_node& node : List<opmux_node>(graph.nodes, graph.node_count))
    results.insert(node.outputs, node.outputs + node.output_count);
  const auto is_new = [&](const opmux_tensor* value) { return results.erase(value) > 0; };
  if (!is_query_ && (values.empty() || !std::ranges::all_of(values, is_new)))
    refuse("one of its outputs is only an input, a constant, or another output");
  if (!refusal_) {
    refusal_ = backend_.ask(*view_);
    if (refusal_ && refusal_->kind == Refusal::Kind::Unsupported && !why_not_whole_.empty())
      refusal_->reason = why_not_whole_;
  }
  return refusal_ ? nullptr : view_;
}

}  // namespace opmux
