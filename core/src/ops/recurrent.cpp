// Recurrent layers and their cells. A layer loops over its input at run time, so any length will
// do.
#include <algorithm>

#include "rules/restride.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

enum class Cell : std::uint8_t { Tanh, Relu, Gru, Lstm };

constexpr int64_t gates_of(Cell cell) {
  if (cell == Cell::Lstm) return 4;
  return cell == Cell::Gru ? 3 : 1;
}

/// The weights of one layer in one direction. The biases may be None, and only an LSTM may have a
/// projection.
struct Weights {
  Tensor input;
  Tensor hidden;
  Tensor input_bias{};
  Tensor hidden_bias{};
  Tensor projection{};
};

/// Each is [batch, features]. Only an LSTM has a cell.
struct State {
  Tensor hidden;
  Tensor cell{};
};

/// Checks that a tensor has the input's dtype, and widens it. None stays None.
Tensor operand(const Parts& call, TensorView tensor) {
  if (!tensor) return {};
  const DType dtype = call.tensor(schema::lstm_input::kInput).dtype();
  call.require_supported(dtype);
  require(tensor.dtype() == dtype, "the input is ", dtype, ", but a weight or a state is ",
          tensor.dtype());
  return Term(call, TensorImpl::handle(tensor)).widened();
}

State initial_state(const Parts& call, Cell cell, int64_t rank) {
  using Args = schema::lstm_input;
  State state;
  if (cell == Cell::Lstm) {
    const TensorViews both = call.tensors(Args::kHx);
    require(both.size() == 2, "hx must hold 2 tensors, but holds ", both.size());
    state = {operand(call, both[0]), operand(call, both[1])};
  } else {
    state = {operand(call, call.tensor(Args::kHx))};
  }
  for (const Tensor& part : {state.hidden, state.cell}) {
    if (!part.defined()) continue;
    require(part.rank() == rank, "a state must have ", rank, " dims, but has shape ", part.sizes());
  }
  return state;
}

void check_shapes(Cell cell, const Tensor& input, const State& state, const Weights& weights) {
  const auto check = [](const Tensor& tensor, const char* name, IntList shape) {
    if (!tensor.defined()) return;
    require(tensor.sizes() == shape, name, " must have shape ", shape, ", but has ",
            tensor.sizes());
  };
  const int64_t batch = input.sizes()[input.rank() - 2];
  const int64_t units = (cell == Cell::Lstm ? state.cell : state.hidden).sizes().back();
  const int64_t outputs = weights.projection.defined() ? state.hidden.sizes().back() : units;
  const int64_t rows = checked_mul(gates_of(cell), units);
  check(state.hidden, "the hidden state", {batch, outputs});
  check(state.cell, "the cell state", {batch, units});
  check(weights.input, "weight_ih", {rows, input.sizes().back()});
  check(weights.hidden, "weight_hh", {rows, outputs});
  check(weights.input_bias, "bias_ih", {rows});
  check(weights.hidden_bias, "bias_hh", {rows});
  check(weights.projection, "weight_hr", {outputs, units});
}

/// `from_input` is the input's share of the gates, which does not depend on the state.
State advance(const Parts& call, Cell cell, const Term& from_input, const State& state,
              const Weights& weights) {
  const Term previous(call, state.hidden);
  const Term from_hidden = previous.apply<"aten::linear">(weights.hidden, weights.hidden_bias);
  const int64_t units = from_hidden->sizes()[1] / gates_of(cell);
  const auto gate = [&](const Term& all, int64_t number) {
    return narrowed(all, 1, number * units, units);
  };
  const Term sums = from_input + from_hidden;
  if (cell == Cell::Tanh) return {sums.apply<"aten::tanh">()};
  if (cell == Cell::Relu) return {sums.apply<"aten::relu">()};
  const Term open = sums.apply<"aten::sigmoid">();
  if (cell == Cell::Gru) {
    // The gates are reset, update and new.
    const Term candidate =
        (gate(from_input, 2) + (gate(open, 0) * gate(from_hidden, 2))).apply<"aten::tanh">();
    return {((previous - candidate) * gate(open, 1)) + candidate};
  }
  // The gates are input, forget, cell and output.
  const Term memory =
      (gate(open, 1) * state.cell) + (gate(open, 0) * gate(sums, 2).apply<"aten::tanh">());
  const Term hidden = gate(open, 3) * memory.apply<"aten::tanh">();
  if (!weights.projection.defined()) return {hidden, memory};
  return {hidden.apply<"aten::linear">(weights.projection), memory};
}

template <Cell Kind>
void one_step(Parts& call) {
  const schema::gru_cell args{call};
  call.require_rank(args.kInput, 2);
  const Term input(call, operand(call, args.input));
  const State state = initial_state(call, Kind, 2);
  const Weights weights{operand(call, args.w_ih), operand(call, args.w_hh),
                        operand(call, args.b_ih), operand(call, args.b_hh)};
  check_shapes(Kind, input, state, weights);
  const State next = advance(
      call, Kind, input.apply<"aten::linear">(weights.input, weights.input_bias), state, weights);
  call.result(Term(call, next.hidden).to(args.input.dtype()));
  if (Kind == Cell::Lstm) call.result(Term(call, next.cell).to(args.input.dtype()));
}

/// Runs over `input`, which is [length, batch, features], and fills `output` with the hidden
/// states. Returns the last state.
State run_direction(const Parts& call, Cell cell, const Term& input, State state,
                    const Weights& weights, bool is_reversed, const Term& output) {
  const Term from_input = input.apply<"aten::linear">(weights.input, weights.input_bias);
  // Every step has the same shapes, so one is enough where there are no elements to compute.
  const int64_t length = call.is_dry_run() || output->numel() == 0 ? 1 : input->sizes()[0];
  for (int64_t step = 0; step < length; ++step) {
    const int64_t time = is_reversed ? length - 1 - step : step;
    state = advance(call, cell, from_input.slice_at(0, time), state, weights);
    copy_into(call, output.slice_at(0, time), state.hidden);
  }
  return state;
}

Weights weights_in(const Parts& call, TensorViews params, bool has_biases, bool projects) {
  Weights weights{operand(call, params[0]), operand(call, params[1])};
  if (has_biases) {
    weights.input_bias = operand(call, params[2]);
    weights.hidden_bias = operand(call, params[3]);
  }
  if (projects) weights.projection = operand(call, params[params.size() - 1]);
  return weights;
}

void run_layers(Parts& call, Cell cell) {
  const schema::gru_input args{call};
  call.require_rank(args.kInput, 3);
  Term x(call, operand(call, args.input));
  if (args.batch_first) x = x.transpose(0, 1);
  require(x->sizes()[0] > 0, "the sequence must not be empty");
  const State first = initial_state(call, cell, 3);
  const int64_t features = first.hidden.sizes()[2];
  const bool projects = cell == Cell::Lstm && features != first.cell.sizes()[2];
  const int64_t directions = args.bidirectional ? 2 : 1;
  const int64_t passes = checked_mul(args.num_layers, directions);
  const int64_t each = (args.has_biases ? 4 : 2) + (projects ? 1 : 0);
  require(passes > 0 && args.params.size() == checked_mul(passes, each), args.num_layers,
          " layers in ", directions, " directions need ", each, " params each, but there are ",
          args.params.size());
  require(
      first.hidden.sizes()[0] == passes && (cell != Cell::Lstm || first.cell.sizes()[0] == passes),
      "hx must hold ", passes, " states, one for each layer and direction");
  Tensors hidden;
  Tensors cells;
  for (int64_t layer = 0; layer < args.num_layers; ++layer) {
    if (layer > 0 && args.train) x = x.apply<"aten::dropout">(args.dropout, true);
    const Term output(
        call,
        call.empty({x->sizes()[0], x->sizes()[1], checked_mul(directions, features)}, x->dtype()));
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t pass = (layer * directions) + direction;
      const Weights weights =
          weights_in(call, args.params.drop(pass * each).first(each), args.has_biases, projects);
      const State state{
          Term(call, first.hidden).slice_at(0, pass),
          cell == Cell::Lstm ? Term(call, first.cell).slice_at(0, pass).tensor() : Tensor()};
      check_shapes(cell, x, state, weights);
      const State last = run_direction(call, cell, x, state, weights, direction == 1,
                                       narrowed(output, 2, direction * features, features));
      hidden.push_back(last.hidden);
      cells.push_back(last.cell);
    }
    x = output;
  }
  const DType dtype = args.input.dtype();
  call.result(args.batch_first ? x.to(dtype).transpose(0, 1) : x.to(dtype));
  call.result(Term(call, call.call<"aten::stack">(TensorList(hidden))).laid_out(dtype));
  if (cell == Cell::Lstm)
    call.result(Term(call, call.call<"aten::stack">(TensorList(cells))).laid_out(dtype));
}

template <Cell Kind>
void define_forms(OpTable& ops, std::string_view name) {
  const bool is_lstm = Kind == Cell::Lstm;
  const std::string inputs = text("(Tensor input, Tensor", is_lstm ? "[]" : "", " hx, ");
  ops.composite(text(name, ".input", inputs,
                     "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
                     "bool bidirectional, bool batch_first) -> (Tensor, Tensor",
                     is_lstm ? ", Tensor)" : ")"),
                {"aten::linear"}, [](Parts& call) { run_layers(call, Kind); })
      .unnamed_out()
      .dtypes = kFloats;
  ops.composite(text(name, "_cell", inputs,
                     "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> ",
                     is_lstm ? "(Tensor, Tensor)" : "Tensor"),
                {"aten::linear"}, one_step<Kind>)
      .unnamed_out()
      .dtypes = kFloats;
}

}  // namespace

void define_recurrent(OpTable& ops) {
  define_forms<Cell::Tanh>(ops, "aten::rnn_tanh");
  define_forms<Cell::Relu>(ops, "aten::rnn_relu");
  define_forms<Cell::Gru>(ops, "aten::gru");
  define_forms<Cell::Lstm>(ops, "aten::lstm");
}

}  // namespace opmux
