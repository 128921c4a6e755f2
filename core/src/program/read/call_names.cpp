#include "program/read/call_names.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <unordered_set>

#include "program/builder.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

using Kind = PathStep::Kind;

struct WantedName {
  std::string text;
  /// Of two that are equal, the one with the lower rank keeps the name.
  size_t rank;
};
constexpr size_t kLastRank = SIZE_MAX;

std::vector<std::string> made_unique(const std::vector<WantedName>& wanted) {
  std::vector<size_t> order(wanted.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::stable_sort(order, {}, [&](size_t i) { return wanted[i].rank; });
  std::vector<std::string> names(wanted.size());
  std::unordered_set<std::string> taken;
  std::erase_if(order, [&](size_t i) {
    names[i] = printable(wanted[i].text);
    return taken.insert(names[i]).second;
  });
  std::unordered_map<std::string, size_t> clashes;
  for (const size_t i : order) {
    const std::string stem = names[i];
    while (!taken.insert(names[i]).second) names[i] = text(stem, "_", ++clashes[stem]);
  }
  return names;
}

std::string joined(const std::string& outer, const std::string& key) {
  require(outer.size() + key.size() < GraphBuilder::kLongestName,
          "a name is longer than the limit of ", GraphBuilder::kLongestName, " bytes");
  return outer.empty() ? key : outer + "_" + key;
}

void name_inputs(const Pytree& tree, const WantedName& name, std::vector<WantedName>& names) {
  if (tree.is_leaf && !name.text.empty()) names[tree.first_leaf] = name;
  if (!tree.has_exact_keys) return;
  for (const Pytree& child : tree.children)
    name_inputs(child, {joined(name.text, child.key), name.rank + 1}, names);
}

void name_outputs(const Pytree& tree, const WantedName& name, std::vector<WantedName>& names) {
  if (tree.is_leaf && !name.text.empty()) names[tree.first_leaf] = name;
  for (const Pytree& child : tree.children) {
    const bool has_name = !name.text.empty() || !child.key_is_position;
    name_outputs(child, {has_name ? joined(name.text, child.key) : "", name.rank + 1}, names);
  }
}

/// The saved signature of the model as a whole.
std::optional<Json> call_signature(Json graph_module) {
  const std::optional<Json> calls = graph_module.find("module_call_graph");
  const std::vector<Json> entries = calls ? calls->items() : std::vector<Json>();
  return entries.empty() ? std::nullopt : entries[0].find("signature");
}

/// Empty unless the file has such a tree, with `count` leaves.
std::optional<Pytree> saved_tree(Json graph_module, std::string_view key, size_t count) {
  const std::optional<Json> signature = call_signature(graph_module);
  const std::string spec = signature ? signature->string_or(key, "") : "";
  if (spec.empty()) return std::nullopt;
  Pytree tree = Pytree::read(spec, graph_module.find("treespec_namedtuple_fields"));
  if (tree.leaf_count != count) return std::nullopt;
  return tree;
}

/// What the export makes of a name: each character but a letter or a digit of ASCII becomes `_`.
std::string as_exported(std::string_view name) {
  std::string result;
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    const bool continues_character = (byte & 0xC0U) == 0x80U;
    if (!continues_character) result += byte < 0x80 && std::isalnum(byte) != 0 ? c : '_';
  }
  return lower_case(result);
}

/// "x" for "x_1".
std::string without_number(const std::string& name) {
  const size_t last = name.find_last_not_of("0123456789");
  const bool has_number = last != std::string::npos && last + 1 < name.size() && name[last] == '_';
  return has_number ? name.substr(0, last) : name;
}

}  // namespace

InputNames::InputNames(Json graph_module, std::vector<std::string> exported)
    : exported_(std::move(exported)) {
  for (size_t i = 0; i < exported_.size(); ++i) {
    for (const std::string& stem : {exported_[i], without_number(exported_[i])}) {
      std::optional<size_t>& only = exported_for_.try_emplace(stem, i).first->second;
      if (only != i) only.reset();
    }
  }
  std::optional<Pytree> tree = saved_tree(graph_module, "in_spec", exported_.size());
  if (!tree || tree->children.size() != 2) return;
  positional_ = std::move(tree->children[0]);
  keywords_ = std::move(tree->children[1]);
  const std::optional<Json> signature = call_signature(graph_module);
  const std::optional<Json> saved = signature ? signature->find("forward_arg_names") : std::nullopt;
  const std::vector<Json> names = saved ? saved->items() : std::vector<Json>();
  if (names.size() < positional_.children.size()) positional_ = {};
  for (size_t i = 0; i < positional_.children.size(); ++i) {
    positional_.children[i].key = names[i].string();
    positions_.try_emplace(names[i].string(), i, i).first->second.second = i;
  }
}

std::vector<std::string> InputNames::unique() const {
  std::vector<WantedName> names;
  names.reserve(exported_.size());
  for (const std::string& name : exported_) names.push_back({name, kLastRank});
  name_inputs(positional_, {"", 0}, names);
  name_inputs(keywords_, {"", 0}, names);
  return made_unique(names);
}

std::optional<size_t> InputNames::find_within(const Pytree* argument, List<PathStep> path) const {
  const Pytree* tree = argument;
  List<PathStep> rest = path;
  for (; tree != nullptr && tree->has_exact_keys && !rest.empty(); rest = rest.drop(1))
    tree = tree->child(rest[0]);
  if (tree == nullptr) return std::nullopt;
  if (rest.empty()) return tree->is_leaf ? std::optional(tree->first_leaf) : std::nullopt;
  // The file lacks the keys from here on. But the input's exported name was made from this path, so
  // if only one input can have been named after it, that is the one.
  std::string name = argument->key;
  for (const PathStep& step : path) name += "_" + step.text;
  const auto found = exported_for_.find(as_exported(name));
  const std::optional<size_t> only = found == exported_for_.end() ? std::nullopt : found->second;
  const bool is_within =
      only && *only >= tree->first_leaf && *only < tree->first_leaf + tree->leaf_count;
  return is_within ? only : std::nullopt;
}

std::optional<size_t> InputNames::find_by_name(List<PathStep> path) const {
  const std::string& name = path[0].text;
  const auto position = positions_.find(name);
  const bool is_positional = position != positions_.end();
  const Pytree* argument =
      is_positional ? &positional_.children[position->second.first] : keywords_.child(path[0]);
  const std::optional<size_t> input = find_within(argument, path.drop(1));
  if (input || path.size() < 2) return input;
  // The file does not have the name of a `**kwargs`, and calls the items of `*args` args_0, args_1.
  if (path[1].kind == Kind::Key)
    return is_positional ? std::nullopt : find_within(keywords_.child(path[1]), path.drop(2));
  const auto item = positions_.find(name + "_" + path[1].text);
  if (path[1].kind != Kind::Index || item == positions_.end()) return std::nullopt;
  return find_within(&positional_.children[item->second.second], path.drop(2));
}

std::optional<size_t> InputNames::find(List<PathStep> path) const {
  if (path.size() < 2 || !path[0].is(Kind::Attribute, "L") || path[1].kind != Kind::Key)
    return std::nullopt;
  const std::optional<size_t> named = find_by_name(path.drop(1));
  // A strict export numbers the inputs.
  constexpr size_t kMostDigits = 9;
  const std::string& digits = path.back().text;
  if (path.size() != 3 || path[1].text != "flat_args" || path[2].kind != Kind::Index ||
      digits.empty() || digits.size() > kMostDigits ||
      digits.find_first_not_of("0123456789") != std::string::npos)
    return named;
  const size_t numbered = std::stoul(digits);
  return !named || named == numbered ? std::optional(numbered) : std::nullopt;
}

std::vector<std::string> read_output_names(Json graph_module, size_t count) {
  std::vector<WantedName> names;
  names.reserve(count);
  for (size_t i = 0; i < count; ++i) names.push_back({text("out", i), kLastRank});
  if (const std::optional<Pytree> tree = saved_tree(graph_module, "out_spec", count))
    name_outputs(*tree, {"", 0}, names);
  return made_unique(names);
}

}  // namespace opmux::program
