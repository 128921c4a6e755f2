// An entry's name is a digest of the graph, its constants and the plugin's options. It holds a
// digest of what it is compatible with, a digest of the backend's bytes, and then those bytes.
#include "plugins/graphs/disk_cache.hpp"

#include <boost/algorithm/hex.hpp>
#include <filesystem>

#include "support/input_file.hpp"
#include "support/output_file.hpp"

namespace opmux {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDigestBytes = 16;

/// Throws the reason if the entry cannot be used.
std::string read_entry(const fs::path& file, const std::string& compatibility) {
  const InputFile entry(file.string());
  require(entry.size() >= 2 * kDigestBytes, "it is damaged");
  require(entry.read(0, kDigestBytes) == compatibility, "it is stale");
  std::string saved = entry.read(2 * kDigestBytes, entry.size() - (2 * kDigestBytes));
  require(entry.read(kDigestBytes, kDigestBytes) == digest_of(saved), "it is damaged");
  return saved;
}

}  // namespace

Compilation compile_through_disk(const GraphBackend& backend,
                                 const std::shared_ptr<const GraphView>& view,
                                 const DeviceContext& device_context, const std::string& folder) {
  if (folder.empty() || backend.api.save == nullptr) return backend.compile(view, device_context);
  const PluginInfo& plugin = backend.plugin.info;
  const std::string name = digest_of(view->digest(GraphView::Detail::Whole) + backend.options);
  const fs::path file =
      fs::path(folder) / text(plugin.name, "-", boost::algorithm::hex_lower(name), ".subgraph");
  const std::string compatibility = digest_of(
      text(name, OPMUX_EXTENSION_GRAPHS, '\0', plugin.version, '\0', backend.api.compatibility));

  if (std::error_code error; fs::is_regular_file(file, error)) {
    try {
      Compilation restored = backend.compile(view, device_context, read_entry(file, compatibility));
      require(restored.graph != nullptr, restored.refusal.reason);
      backend.log.write(OPMUX_LOG_INFO, text("restored ", file.string()));
      return restored;
    } catch (const std::exception& reason) {
      backend.log.write(OPMUX_LOG_INFO, text(file.string(), " is compiled anew: ", reason.what()));
    }
  }
  Compilation compiled = backend.compile(view, device_context);
  if (!compiled.graph) return compiled;
  try {
    const std::string saved = compiled.graph->save();
    fs::create_directories(folder);
    write_file(file.string(), compatibility + digest_of(saved) + saved);
  } catch (const std::exception& reason) {
    backend.log.write(OPMUX_LOG_WARNING, text("cannot save a subgraph of ", plugin.name, " in ",
                                              folder, ": ", reason.what()));
  }
  return compiled;
}

}  // namespace opmux
