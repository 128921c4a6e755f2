#include "program/read/archive.hpp"

#include <algorithm>
#include <filesystem>

#include "support/words.hpp"

namespace opmux::program {
namespace {

constexpr int64_t kLargestJson = 512 << 20;
constexpr std::string_view kFormatEntry = "archive_format";
constexpr std::string_view kGraphFolder = "models/";
constexpr std::string_view kGraphSuffix = ".json";

constexpr std::string_view kHowToExport =
    "; in PyTorch, write a .pt2 with opmux.torch.export(model, args, path) or torch.export.save";
constexpr std::string_view kGetItAgain = "; export or copy it again";

void require_zip(std::string_view bytes) {
  if (bytes.starts_with("PK")) return;
  require(!bytes.empty(), "it is empty", kGetItAgain);
  const auto is = [](bool found, std::string_view kind) {
    require(!found, "it is ", kind, kHowToExport);
  };
  // A FlatBuffers file names its format in its second four bytes.
  const std::string_view identifier = bytes.size() < 8 ? "" : bytes.substr(4, 4);
  is(identifier.starts_with("ET"), "an ExecuTorch program (.pte), which opmux does not read");
  is(identifier == "TFL3", "a LiteRT model (.tflite), which opmux does not read");
  is(bytes.size() > 8 && bytes[8] == '{', "a safetensors file, which has weights but no graph");
  is(bytes.starts_with('\x80'), "a pickle, as old versions of torch.save wrote");
  // A model's first field is its IR version, and the next is a text or a number.
  is(bytes.size() > 2 && bytes[0] == '\x08' &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a").find(bytes[2]) != std::string_view::npos,
     "an ONNX model, which opmux does not read");
  is(bytes.starts_with("GGUF"), "a GGUF model, which opmux does not read");
  is(bytes.starts_with("\x93NUMPY"), "a NumPy array, not a model");
  require(!bytes.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer; get the model itself with git lfs pull");
  fail("it is not a zip archive, as a .pt2 file is", kHowToExport);
}

InputFile open_model(const std::string& path) {
  std::error_code ignored;
  require(!std::filesystem::is_directory(path, ignored),
          "it is a folder; give the .pt2 file that torch.export.save wrote");
  return InputFile(path, require_zip);
}

/// Adds the way out to what the zip reader throws.
template <class Read>
auto unzip(const Read& read) try {
  return read();
} catch (const std::invalid_argument& reason) {
  fail(reason.what(), kGetItAgain);
}

ZipReader open_model(std::span<const std::byte> bytes) {
  const std::string_view content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  require_zip(content);
  return unzip([&] { return ZipReader(content); });
}

/// The folder that holds the format's entry. An archive that was zipped anew may have no such
/// folder, or several within each other.
std::string root_of(const std::vector<ZipReader::Entry>& entries) {
  for (const ZipReader::Entry& entry : entries) {
    if (entry.name == kFormatEntry || entry.name.ends_with(text("/", kFormatEntry)))
      return entry.name.substr(0, entry.name.size() - kFormatEntry.size());
  }
  // PyTorch's other archives have one root folder too.
  return entries.empty() ? "" : entries[0].name.substr(0, entries[0].name.find('/') + 1);
}

}  // namespace

Archive::Archive(const std::string& path)
    : file_(open_model(path)), zip_(unzip([&] { return ZipReader(*file_); })) {
  read_directory();
}

Archive::Archive(std::span<const std::byte> bytes) : zip_(open_model(bytes)) { read_directory(); }

void Archive::read_directory() {
  const std::string root = root_of(zip_.entries());
  for (const ZipReader::Entry& found : zip_.entries()) {
    if (!found.name.starts_with(root)) continue;
    require(entries_.emplace(found.name.substr(root.size()), &found).second, "it has the entry ",
            printable(found.name), " twice", kGetItAgain);
  }
  require(!has("constants.pkl"), "it is a TorchScript file", kHowToExport);
  require(!has("data.pkl"), "it is a pickle from torch.save, which opmux never opens",
          kHowToExport);
  require(!has("serialized_exported_program.json"),
          "it is in an old format, whose weights are pickled; export it again "
          "with PyTorch 2.14");
  require(has(std::string(kFormatEntry)), "it is a zip archive, but not a .pt2 file", kHowToExport);
  require(!has("byteorder") || read("byteorder") == "little",
          "it was saved on a big-endian machine; export it again on this one");
}

std::vector<std::string> Archive::programs() const {
  std::vector<std::string> names;
  for (const auto& [name, found] : entries_) {
    if (name.starts_with(kGraphFolder) && name.ends_with(kGraphSuffix))
      names.push_back(name.substr(kGraphFolder.size(), name.rfind('.') - kGraphFolder.size()));
  }
  if (names.empty()) {
    raise(ErrorKind::File, "it holds no graph, as a package from AOTInductor does not; save the ",
          "exported program itself, with torch.export.save");
  }
  std::ranges::sort(names);
  return names;
}

std::string Archive::choose_program(const std::string& wanted) const {
  const std::vector<std::string> names = programs();
  // This is what `torch.export.save` calls its one program.
  std::string name = wanted.empty() ? "model" : wanted;
  if (std::ranges::count(names, name) > 0) return name;
  if (!wanted.empty()) {
    raise(ErrorKind::Usage, "it has no program '", printable(wanted), "'",
          printable(suggestion_or_choices(wanted, names)));
  }
  if (names.size() > 1) {
    raise(ErrorKind::File, "it holds several programs (", printable(join(names)),
          "); give the name of the one to load");
  }
  return names[0];
}

JsonDocument Archive::graph_of(const std::string& program) const {
  return json(text(kGraphFolder, program, kGraphSuffix));
}

const ZipReader::Entry& Archive::entry(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail("it lacks the entry ", printable(name), kGetItAgain);
  return *found->second;
}

std::string Archive::read(const std::string& name) const {
  const ZipReader::Entry& found = entry(name);
  require(found.size <= kLargestJson, name, " is larger than the limit of ", kLargestJson >> 20U,
          " MiB");
  return unzip([&] { return zip_.read(found); });
}

Tensor Archive::bytes(const std::string& name, WeightFile& weights) const {
  const ZipReader::Entry& found = entry(name);
  return unzip([&] { return weights.copy_in(zip_, found); });
}

void Archive::scan(const std::string& name,
                   const std::function<void(std::string_view)>& take) const {
  const ZipReader::Entry& found = entry(name);
  unzip([&] { zip_.extract(found, take); });
}

JsonDocument Archive::json(const std::string& name) const { return {read(name), name}; }

}  // namespace opmux::program
