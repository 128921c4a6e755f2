// A .pt2 file, loaded and run. Checksums would stop changed bytes early, so an input may also be a
// JSON object of the archive's entries: each is text, JSON, or a number of bytes.
#include <miniz.h>

#include <nlohmann/json.hpp>
#include <opmux/detail/programs.hpp>
#include <opmux/program.hpp>

#include "fuzzing.hpp"

namespace {

std::string archive_of(const nlohmann::json& entries) {
  mz_zip_archive zip{};
  mz_zip_writer_init_heap(&zip, 0, 0);
  for (const auto& [name, entry] : entries.items()) {
    std::string bytes = entry.is_string() ? entry.get<std::string>() : entry.dump();
    if (entry.is_number_unsigned()) bytes.assign(entry.get<std::size_t>() % 65536, '\x3c');
    mz_zip_writer_add_mem(&zip, ("m/" + name).c_str(), bytes.data(), bytes.size(), 0);
  }
  void* data = nullptr;
  std::size_t size = 0;
  mz_zip_writer_finalize_heap_archive(&zip, &data, &size);
  std::string archive(static_cast<const char*>(data), size);
  mz_zip_writer_end(&zip);
  mz_free(data);
  return archive;
}

}  // namespace

void opmux::fuzzing::try_input(std::string_view bytes) try {
  const auto entries = nlohmann::json::parse(bytes, nullptr, false);
  const std::string archive = entries.is_object() ? archive_of(entries) : std::string(bytes);
  if (bytes.size() % 3 == 0) detail::inspect(small_runtime(), as_file(archive), {});
  const auto programs = Program::load_all(small_runtime(), std::as_bytes(std::span(archive)),
                                          {.optimize = bytes.size() % 4 != 0});
  const Values image = small_runtime().call("aten::ones", {Ints{2, 3, 4, 4}});
  for (const auto& [name, program] : programs) {
    // The second run replays what the first has recorded.
    for (int run = 0; run < 2; ++run) {
      for (const Value& output : program.run(image)) {
        if (const auto* tensor = output.get_if<Tensor>()) read_all(*tensor);
      }
    }
  }
} catch (const Error&) {
  return;
}

FUZZ_EXPORT std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                                std::size_t room, unsigned seed) {
  return opmux::fuzzing::mutate_json(data, size, room, seed);
}
