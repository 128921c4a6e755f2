#include "program/guard_parser.hpp"

#include <charconv>

#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

using Kind = PathStep::Kind;

/// Whether `path` ends in a call of `method`, and `more` further steps.
bool ends_in_call(List<PathStep> path, std::string_view method, int64_t more) {
  return path.size() > more + 2 && path.last(more + 2)[0].is(Kind::Attribute, method) &&
         path.last(more + 1)[0].kind == Kind::Call;
}

std::optional<int64_t> dim_in(const PathStep& step, int64_t rank) {
  int64_t dim = 0;
  const char* end = step.text.data() + step.text.size();
  const auto [stop, error] = std::from_chars(step.text.data(), end, dim);
  if (step.kind != Kind::Index || error != std::errc() || stop != end || dim < -rank || dim >= rank)
    return std::nullopt;
  return dim < 0 ? dim + rank : dim;
}

/// In bytes from the start of the storage.
WideInt end_of(const TensorType& type) {
  return (WideInt{type.offset} * dtype_info(type.dtype).size) +
         bytes_to_allocate(type.sizes, type.strides, type.dtype);
}

bool may_be_base_of(const TensorType& base, const TensorType& view) {
  const bool fills_storage =
      base.offset == 0 &&
      end_of(base) == WideInt{checked_numel(base.sizes)} * dtype_info(base.dtype).size;
  return fills_storage && end_of(base) >= end_of(view) &&
         (base.dtype == view.dtype || is_complex(base.dtype) || is_complex(view.dtype));
}

}  // namespace

Graph::InputSize GuardParser::size_of(size_t index, const PathStep& dim) const {
  const std::optional<TensorType>& type = input(index).type;
  const std::optional<int64_t> found = dim_in(dim, type ? type->rank() : 0);
  if (!found) fail("the input '", graph_.input_names[index], "' has no such dim");
  return {index, *found};
}

Graph::InputSize GuardParser::number_of(size_t index) const {
  const ValueInfo& info = input(index);
  const Scalar* number = info.constant ? info.constant->get_if<Scalar>() : &info.example;
  require(!info.type && number != nullptr && !number->is_complex(), "the input '",
          graph_.input_names[index], "' is no real number");
  return {index, Graph::InputSize::kNumber};
}

// An export spells the strides of an example that is a view as the sizes of its `_base`. But if
// that base is a later input, it spells that input's sizes so too, and the file does not say which
// it is.
std::optional<Graph::InputSize> GuardParser::size_of_base(size_t view, const PathStep& dim) {
  const auto type_of = [&](size_t index) { return graph_.type_of(graph_.main.inputs[index]); };
  require(type_of(view) != nullptr, "the input '", graph_.input_names[view], "' is no tensor");
  const auto [entry, is_new] = bases_.try_emplace(view);
  require(bases_.size() <= kMostViews, "more inputs are views than the limit of ", kMostViews);
  // Two are enough to show that it is not certain.
  std::vector<size_t>& bases = entry->second;
  for (size_t i = view + 1; is_new && i < graph_.main.inputs.size() && bases.size() < 2; ++i) {
    const TensorType* type = type_of(i);
    if (type != nullptr && !type->has_fixed_shape() && may_be_base_of(*type, *type_of(view)))
      bases.push_back(i);
  }
  if (bases.empty()) return std::nullopt;
  require(bases.size() == 1, "the example of '", graph_.input_names[view],
          "' was a view, perhaps of another input; export with a clone of it");
  const TensorType& base = *type_of(bases[0]);
  const std::optional<int64_t> found = dim_in(dim, base.rank());
  if (!found || base.is_fixed(*found)) return std::nullopt;
  return Graph::InputSize{bases[0], *found};
}

bool GuardParser::holds_for_example(const SizeExpression& condition) const {
  const std::optional<Number> holds = condition.evaluate([&](size_t symbol) {
    const Graph::InputSize place = graph_.guarded[symbol];
    const ValueInfo& info = input(place.input);
    if (info.type) return Number(info.type->size(place.dim));
    return Number(info.constant ? info.constant->get<Scalar>() : info.example);
  });
  return holds && holds->is_true();
}

std::optional<SizeExpression> GuardParser::parse(std::string_view source, const InputOf& input_of) {
  bool reads_layout = false;
  bool reads_base = false;
  const auto find = [&](List<PathStep> path) {
    const std::optional<size_t> index = input_of(path);
    return index && *index < graph_.main.inputs.size() ? index : std::nullopt;
  };
  const auto place_of = [&](List<PathStep> path) -> std::optional<Graph::InputSize> {
    if (ends_in_call(path, "stride", 1) || ends_in_call(path, "storage_offset", 0))
      return std::nullopt;
    const bool is_size = ends_in_call(path, "size", 1);
    const List<PathStep> owner = path.first(path.size() - (is_size ? 3 : 0));
    if (const std::optional<size_t> index = find(owner))
      return is_size ? size_of(*index, path.back()) : number_of(*index);
    const bool is_base = is_size && owner.back().is(Kind::Attribute, "_base");
    const std::optional<size_t> view = is_base ? find(owner.first(owner.size() - 1)) : std::nullopt;
    if (!view) fail("it reads something other than an input's size, or an input that is a number");
    reads_base = true;
    return size_of_base(*view, path.back());
  };
  SizeExpression condition = SizeExpression::parse(source, [&](const Path& path) -> size_t {
    const std::optional<Graph::InputSize> place = place_of(path);
    reads_layout = reads_layout || !place;
    if (!place) return 0;
    const auto [entry, is_new] = symbols_.try_emplace(*place, graph_.guarded.size());
    if (is_new) graph_.guarded.push_back(*place);
    return entry->second;
  });
  // Every guard held for the example, so one that fails there was given the wrong base.
  if (reads_layout || (reads_base && !holds_for_example(condition))) return std::nullopt;
  return condition;
}

}  // namespace opmux::program
