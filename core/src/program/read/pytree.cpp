#include "program/read/pytree.hpp"

#include <algorithm>

#include "base/common.hpp"

namespace opmux::program {
namespace {

using Kind = PathStep::Kind;

bool are_strings(const std::vector<Json>& keys) {
  return std::ranges::all_of(keys, &Json::is_string);
}

void name_children(Pytree& tree, const std::vector<Json>& keys) {
  const auto is_plain = [](Json key) { return key.is_string() || key.is_integer(); };
  if (keys.size() != tree.children.size() || !std::ranges::all_of(keys, is_plain))
    tree.has_exact_keys = false;
  for (size_t i = 0; i < keys.size() && keys.size() == tree.children.size(); ++i) {
    if (!is_plain(keys[i])) continue;
    Pytree& child = tree.children[i];
    child.key_is_position = false;
    if (keys[i].is_string()) {
      child.key = keys[i].string();
      tree.places[{Kind::Key, child.key}] = tree.places[{Kind::Attribute, child.key}] = i;
    } else {
      child.key = text(keys[i].integer());
      tree.places[{Kind::Index, child.key}] = i;
    }
  }
}

/// A class may save its context in any form.
std::optional<JsonDocument> parsed_if_list(Json context) {
  if (!context.is_string() || !context.string().starts_with('[')) return std::nullopt;
  try {
    return JsonDocument(context.string(), "a context");
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void read_keys(Pytree& tree, const std::string& type, Json context,
               std::optional<Json> named_tuples) {
  const bool is_named_tuple = type == "collections.namedtuple";
  if (is_named_tuple || type == "builtins.tuple" || type == "builtins.list" ||
      type == "collections.deque" || type.ends_with(".immutable_list")) {
    for (size_t i = 0; i < tree.children.size(); ++i) tree.places[{Kind::Index, text(i)}] = i;
    if (!is_named_tuple) return;
    const std::optional<Json> fields =
        named_tuples ? named_tuples->find(context.string()) : std::nullopt;
    return name_children(tree, fields ? fields->at("field_names").items() : std::vector<Json>());
  }
  if (const std::optional<Json> keys = context.find("dict_context"))
    return name_children(tree, keys->items());
  const std::optional<JsonDocument> document = parsed_if_list(context);
  std::vector<Json> keys = document ? document->root().items() : std::vector<Json>();
  const bool is_dict = type == "builtins.dict" || type == "collections.OrderedDict" ||
                       type.ends_with(".immutable_dict");
  // A dataclass lists the fields that it holds, and then those that are None.
  const bool is_dataclass = !is_dict && keys.size() == 2 && keys[0].is_list() && keys[1].is_list();
  if (is_dataclass) keys = keys[0].items();
  tree.has_exact_keys = is_dict || (is_dataclass && are_strings(keys));
  if (is_dict || are_strings(keys)) name_children(tree, keys);
}

Pytree read_tree(Json json, size_t first_leaf, std::optional<Json> named_tuples) {
  Pytree tree;
  tree.first_leaf = first_leaf;
  const std::optional<Json> type = json.find("type");
  if (!type) {
    tree.is_leaf = true;
    tree.leaf_count = 1;
    return tree;
  }
  for (const Json child : json.at("children_spec").items()) {
    tree.children.push_back(read_tree(child, first_leaf + tree.leaf_count, named_tuples));
    tree.children.back().key = text(tree.children.size() - 1);
    tree.leaf_count += tree.children.back().leaf_count;
  }
  read_keys(tree, type->string(), json.at("context"), named_tuples);
  return tree;
}

}  // namespace

Pytree Pytree::read(const std::string& spec, std::optional<Json> named_tuples) {
  const JsonDocument document(spec, "the nesting of its inputs or outputs");
  // The first item is the version of the form.
  const std::vector<Json> parts = document.root().items();
  require(parts.size() == 2, "the nesting of its inputs or outputs has an unknown form");
  return read_tree(parts[1], 0, named_tuples);
}

const Pytree* Pytree::child(const PathStep& step) const {
  const auto found = places.find(step);
  return found == places.end() ? nullptr : &children[found->second];
}

}  // namespace opmux::program
