#include "program/read/weight_reader.hpp"

#include "program/read/export_types.hpp"
#include "support/words.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {

WeightSource weights_in(const Archive& archive, const std::string& program,
                        EntryReader read_entry) {
  std::vector<std::pair<std::string, JsonDocument>> indexes;
  for (const std::string kind : {"weights", "constants"}) {
    const std::string folder = text("data/", kind, "/");
    require(!archive.has(text(folder, program, ".pt")), "its ", kind, " are one pickle, which ",
            "opmux never opens; export it again with PyTorch 2.14");
    const std::string index = text(folder, program, "_", kind, "_config.json");
    if (archive.has(index)) indexes.emplace_back(folder, archive.json(index));
  }
  return [indexes = std::move(indexes), read_entry = std::move(read_entry)](
             const std::string& name) -> std::optional<SavedWeight> {
    for (const auto& [folder, index] : indexes) {
      const std::optional<Json> payload = index.root().at("config").find(name);
      if (!payload) continue;
      require(!payload->at("use_pickle").boolean(), "it is pickled, as torchao's weights and ",
              "other tensor subclasses are, and opmux never opens a pickle; export the model with ",
              "opmux.torch.export, or call torchao.utils.unwrap_tensor_subclass(model) before ",
              "torch.export.export");
      const std::string entry = folder + payload->at("path_name").string();
      return SavedWeight{read_tensor_type(payload->at("tensor_meta")), read_entry(entry), entry};
    }
    return std::nullopt;
  };
}

WeightSource weights_among(const std::map<std::string, Tensor>& tensors) {
  return [&tensors](const std::string& name) -> std::optional<SavedWeight> {
    const auto found = tensors.find(name);
    if (found == tensors.end()) return std::nullopt;
    const Tensor& tensor = found->second;
    require((tensor.raw()->flags & kIrregular) == 0, "it is misaligned, or has a negative stride");
    const Storage& storage = *TensorImpl::of(tensor.raw()).storage;
    return SavedWeight{TensorType::of(tensor),
                       view_of(tensor.raw(), {storage.bytes}, {1}, 0, DType::UInt8),
                       text(reinterpret_cast<std::intptr_t>(storage.data), "+", storage.bytes)};
  };
}

void WeightReader::read(const std::string& name, ValueId id) {
  const bool was_found = with_errors_named(text("the weight '", printable(name), "'"), [&] {
    const std::optional<SavedWeight> saved = source_(name);
    if (saved) add(name, *saved, id);
    return saved.has_value();
  });
  require(was_found, "it lacks the weight '", printable(name), "'; export the model again");
}

void WeightReader::add(const std::string& name, const SavedWeight& saved, ValueId id) {
  const TensorType& type = saved.type;
  const TensorType* expected = graph_.type_of(id);
  require(expected != nullptr && type.dtype == expected->dtype && type.sizes == expected->sizes,
          "it is ", type.dtype, IntList(type.sizes), ", which is not what the graph takes");
  require(saved.bytes.numel() > 0 || checked_numel(type.sizes) == 0, "it has no data, as in a ",
          "model that was exported on the meta device; export it with its weights loaded");
  try {
    view_of(saved.bytes.raw(), type.sizes, type.strides, type.offset, type.dtype);
  } catch (const std::exception& error) {
    fail(error.what(), "; the file is damaged, so export it again");
  }
  const auto [place, is_new] = storages_.emplace(saved.storage, graph_.storages.size());
  if (is_new) graph_.storages.push_back(saved.bytes);
  graph_.values[id].type = type;
  graph_.weights.push_back({id, place->second, name});
}

}  // namespace opmux::program
