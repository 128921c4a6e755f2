#include "array_file.hpp"

#include <opmux/sdk/text.hpp>

#include "npy.hpp"
#include "safetensors.hpp"
#include "support/input_file.hpp"
#include "support/output_file.hpp"
#include "support/words.hpp"
#include "support/zip.hpp"

namespace opmux::arrays {
namespace {

using sdk::fail;
using sdk::require;
using sdk::text;

constexpr std::string_view kNpySuffix = ".npy";

bool looks_like_zip(std::string_view bytes) { return bytes.starts_with("PK"); }

void require_known_format(std::string_view start) {
  require(looks_like_npy(start) || looks_like_zip(start) || looks_like_safetensors(start),
          start.empty() ? "it is empty" : "it is neither an .npy, an .npz nor a .safetensors file");
}

std::vector<NamedArray> read_npz(const ZipReader& zip, const std::optional<std::string>& only) {
  std::vector<NamedArray> arrays;
  std::vector<std::string> names;
  for (const ZipReader::Entry& entry : zip.entries()) {
    if (!entry.name.ends_with(kNpySuffix)) continue;
    const std::string name = entry.name.substr(0, entry.name.size() - kNpySuffix.size());
    names.push_back(name);
    if (only && name != *only) continue;
    try {
      arrays.push_back({name, decode_npy(zip.read(entry))});
    } catch (const std::invalid_argument& reason) {
      fail("the array '", name, "': ", reason.what());
    }
  }
  require(!names.empty() || zip.entries().empty(),
          "it is a zip archive with no NumPy arrays in it");
  if (only && arrays.empty()) fail("it has no array '", *only, "', but: ", join(names));
  return arrays;
}

}  // namespace

std::optional<Format> format_named_by(std::string_view file) {
  const std::string name = lower_case(file);
  if (name.ends_with(kNpySuffix)) return Format::Npy;
  if (name.ends_with(".npz")) return Format::Npz;
  if (name.ends_with(".safetensors")) return Format::Safetensors;
  return std::nullopt;
}

Format format_to_write(const std::string& file) {
  if (const std::optional<Format> format = format_named_by(file)) return *format;
  if (is_stream(file)) return Format::Npz;
  throw Error(ErrorKind::File,
              text("cannot write ", file, ": its name must end in .npz, .npy or .safetensors"));
}

std::string encode_npz(const std::vector<NamedArray>& arrays) {
  ZipWriter zip;
  for (const auto& [name, tensor] : arrays) zip.add(text(name, kNpySuffix), encode_npy(tensor));
  return zip.finish();
}

std::vector<NamedArray> decode_npz(const std::string& bytes) {
  return read_npz(ZipReader(bytes), {});
}

std::vector<NamedArray> read_arrays(const std::string& file,
                                    const std::optional<std::string>& only) try {
  const InputFile input(file, require_known_format);
  if (looks_like_npy(input.start())) {
    require(!only, "it is an .npy file, whose one array has no name");
    return {{"", decode_npy(input.read(0, input.size()))}};
  }
  // Before zip, since the length of a header can spell "PK".
  if (looks_like_safetensors(input.start())) return read_safetensors(input, only);
  return read_npz(ZipReader(input), only);
} catch (const std::exception& reason) {
  throw Error(ErrorKind::File, text("cannot read ", file, ": ", reason.what()));
}

void write_arrays(const std::string& file, const std::vector<NamedArray>& arrays) {
  const Format format = format_to_write(file);
  try {
    if (format == Format::Safetensors) return write_file(file, encode_safetensors(arrays));
    if (format == Format::Npz) return write_file(file, encode_npz(arrays));
    require(arrays.size() == 1, "an .npy file holds one array, and there are ", arrays.size(),
            "; use .npz");
    write_file(file, encode_npy(arrays[0].tensor));
  } catch (const std::exception& reason) {
    throw Error(ErrorKind::File, text("cannot write ", file, ": ", reason.what()));
  }
}

}  // namespace opmux::arrays
