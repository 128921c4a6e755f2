// Turns calls into the graph that a backend is shown, by a dry run of them.
//
// Each call that the backend would get becomes a node, so a composite stays whole where the backend
// supports it whole, and otherwise shows as its parts. Bodies work on strided memory, and a graph
// has only values. So the tracer notes which value each block of memory holds, and spells out any
// view of one that a call reads.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <unordered_map>

#include "call/dispatch.hpp"
#include "plugins/graphs/graph_backend.hpp"
#include "rules/check.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {

class Tracer {
 public:
  /// `waiting` are the graph backends that have not yet had their turn. Only they, and kernels,
  /// keep a call from `backend` by ranking above it. A trace that `is_query` will not be compiled.
  Tracer(const GraphBackend& backend, const Context& placed, bool is_query,
         std::set<const Plugin*> waiting = {});
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() = default;

  /// Calls that are dispatched in this context are traced. Any tensor with elements is a constant.
  const Context& context() const { return context_; }

  /// Returns a tensor without elements, which stands for the graph's next input.
  Tensor add_input(DType dtype, IntList sizes);
  /// Returns a contiguous stand-in for the result of a call. What later calls become then does not
  /// depend on the calls before them.
  Tensor settle(const Tensor& result);

  /// Ends the trace, and asks the backend about each node. Null if there is a `refusal()`. Unless
  /// the trace is a query, each output must be the result of a node, and no two may be the same.
  std::shared_ptr<const GraphView> finish(TensorList outputs);
  const std::optional<Refusal>& refusal() const { return refusal_; }
  /// Whether any call has become a node, views and plain copies aside.
  bool computes() const { return computes_; }

  /// The first reason is kept. The dry run goes on, but nothing more is traced.
  void refuse(std::string reason);

  // The dispatcher calls these. `given` are the arguments as they were before the rule.

  /// For a composite: whether the backend takes it whole. If so, `on_call` must follow.
  bool takes_whole(const Check& check, const opmux_value* given, const Route& route);
  void on_call(const Check& check, const opmux_value* given, const Route& route,
               TensorList targets);
  void on_copy(const Tensor& to, const Tensor& from);

 private:
  struct Contents {
    Tensor layout;  ///< dense over all of the memory, with the value's shape
    const opmux_tensor* value;
    bool is_settled;
  };

  /// The plugin whose kernel gets the call before the backend can. Null if there is none.
  const Plugin* rival_for(const Check& check, const Route& route) const;
  bool is_in_line(const Route& route) const;
  void refuse_for(const Plugin& rival, const Check& check, const Route& route);
  std::optional<opmux_node> make_node(const Check& check, const opmux_value* given);
  const opmux_tensor* argument_value(const opmux_value& given, TensorView tensor, DType dtype);
  const opmux_tensor* constant_for(const Tensor& tensor, DType dtype);
  const opmux_tensor* value_of(const Tensor& tensor, DType dtype);
  const opmux_tensor* cast(const opmux_tensor* value, DType dtype);
  const opmux_tensor* add_node(std::string_view op, const opmux_tensor* self,
                               std::initializer_list<opmux_value> others, DType dtype,
                               IntList sizes);
  void write(const Tensor& target, const opmux_tensor* value);
  Tensor stand_in_for(const opmux_tensor* value);

  const GraphBackend& backend_;
  Context context_;
  bool is_query_;
  std::set<const Plugin*> waiting_;
  std::shared_ptr<GraphView> view_;
  std::unordered_map<const Storage*, Contents> contents_;
  /// By their address, so that a constant that is used twice is one value.
  std::unordered_map<const void*, std::vector<std::pair<Tensor, const opmux_tensor*>>> constants_;
  std::optional<opmux_node> whole_;  ///< what `takes_whole` has made
  /// Why the backend did not take a composite whole, which says more than what its parts lack.
  std::string why_not_whole_;
  std::optional<Refusal> refusal_;
  bool computes_ = false;
};

}  // namespace opmux
