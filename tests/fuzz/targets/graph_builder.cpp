// Calls of a GraphBuilder, one on each line: a letter, and then words between semicolons. The
// signature of the graph then checks some inputs.
#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "fuzzing.hpp"
#include "program/builder.hpp"
#include "program/run/signature.hpp"
#include "support/words.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

class Script {
 public:
  explicit Script(Graph& graph) : builder_(graph, OpTable::builtin()) {}

  void run(const std::string& line) {
    words_ = split(line.substr(1), ';');
    std::ranges::reverse(words_);
    if (line[0] == 'v') builder_.define(new_value());
    if (line[0] == 'c') builder_.constant(integer());
    if (line[0] == 'n') node();
    if (line[0] == '{') builder_.enter_block(word());
    if (line[0] == '(') builder_.enter_inlined(word());
    if (line[0] == ')') builder_.leave_inlined();
    if (line[0] == 'f') builder_.find(word());
    if (line[0] == 'g') builder_.add_guard(word(), last_index);
    if (line[0] == '}') {
      ValueIds inputs = ids();
      blocks_.push_back(builder_.leave_block(std::move(inputs), ids()));
    }
    if (line[0] == 'r') {
      const std::string expression = word();
      const int64_t lowest = integer();
      builder_.add_range(expression, lowest, integer());
    }
    const ValueId first = id();
    if (line[0] == 'a') builder_.alias(word(), first);
    if (line[0] == 'i') builder_.add_input(first, word(), "same");
    if (line[0] == 'u') builder_.add_update(first, id(), "target");
    if (line[0] == 'o') builder_.add_output(first, word());
  }

 private:
  static int64_t number_in(const std::string& digits) {
    return std::strtoll(digits.c_str(), nullptr, 10);
  }

  /// A guard names an input as L[0].
  static std::optional<size_t> last_index(List<PathStep> path) {
    if (path.empty() || path.back().kind != PathStep::Kind::Index) return std::nullopt;
    return static_cast<size_t>(number_in(path.back().text));
  }

  std::string word() {
    if (words_.empty()) return "";
    std::string next = std::move(words_.back());
    words_.pop_back();
    return next;
  }
  int64_t integer() { return number_in(word()); }
  ValueId id() { return static_cast<ValueId>(integer()); }
  ValueIds ids() {
    ValueIds all;
    for (const std::string& digits : split(word(), ','))
      all.push_back(static_cast<ValueId>(number_in(digits)));
    return all;
  }

  /// A name, and then "#" and a number's expression, or a size and a stride for each dim.
  GraphBuilder::NewValue new_value() {
    GraphBuilder::NewValue value{.name = word()};
    if (!words_.empty() && words_.back() == "#") {
      word();
      value.info.expression = word();
      return value;
    }
    TensorType& type = value.info.type.emplace();
    const auto add = [&](Ints& examples, std::vector<std::string>& expressions) {
      const std::string given = word();
      const int64_t fixed = number_in(given);
      const bool is_fixed = given == text(fixed);
      examples.push_back(is_fixed ? fixed : 2);
      expressions.push_back(is_fixed ? "" : given);
    };
    while (!words_.empty()) {
      add(type.sizes, type.symbolic_sizes);
      add(type.strides, type.symbolic_strides);
    }
    return value;
  }

  /// A target, two lists of values, and a result.
  void node() {
    Node node = builder_.start_node("node", "", word());
    ValueIds leading = ids();
    ValueIds trailing = ids();
    GraphBuilder::NewValues results{new_value()};
    if (node.kind == Node::Kind::Op) {
      const bool is_list = leading.size() > 1;
      GraphBuilder::NamedArguments arguments{{is_list ? "tensors" : "self", {leading, is_list}}};
      if (!trailing.empty()) arguments.emplace_back("other", Argument{trailing});
      builder_.add_op(std::move(node), std::move(arguments), std::move(results));
    } else if (node.kind == Node::Kind::Number) {
      builder_.add_number(std::move(node), std::move(leading), std::move(results));
    } else if (node.kind == Node::Kind::Unknown) {
      builder_.add_unknown(std::move(node), std::move(results));
    } else {
      node.blocks = std::exchange(blocks_, {});
      builder_.add_control_flow(std::move(node), std::move(leading), std::move(trailing),
                                std::move(results));
    }
  }

  GraphBuilder builder_;
  std::vector<std::string> words_;  ///< the next one last
  std::vector<Block> blocks_;
};

void use(const Graph& graph, int64_t size) {
  const Signature signature(graph);
  for (ValueId id = 0; id < graph.values.size(); ++id) signature.follows_from_input_shapes(id);
  Values given;
  for (const ValueId id : graph.main.inputs) {
    const TensorType* type = graph.type_of(id);
    Ints sizes;
    for (int64_t dim = 0; type != nullptr && dim < type->rank(); ++dim)
      sizes.push_back(type->is_fixed(dim) ? type->size(dim) : size);
    const Ints strides(sizes.size(), 1);
    given.push_back(type == nullptr ? Value(size) : placeholder(sizes, strides, type->dtype));
  }
  const Values inputs = signature.in_input_order(given, {});
  signature.check(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) signature.recorded_layout(i, inputs);
}

}  // namespace
}  // namespace opmux::program

void opmux::fuzzing::try_input(std::string_view bytes) try {
  program::Graph graph;
  program::Script script(graph);
  for (const std::string& line : split(bytes, '\n')) script.run(line);
  program::use(graph, std::ssize(bytes) % 8);
} catch (const std::invalid_argument&) {
  return;
} catch (const Error&) {
  return;
}

FUZZ_EXPORT int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  opmux::fuzzing::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
