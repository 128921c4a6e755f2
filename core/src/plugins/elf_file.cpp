#include "plugins/elf_file.hpp"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "base/common.hpp"
#include "support/input_file.hpp"

namespace opmux {
namespace {

using std::uint32_t;
using std::uint64_t;

/// The header of the library that this code is in.
const Elf64_Ehdr& own_header() {
  Dl_info own{};
  dladdr(reinterpret_cast<const void*>(&own_header), &own);
  return *static_cast<const Elf64_Ehdr*>(own.dli_fbase);
}

/// Every library has the same ones of these, so sharing them does no harm.
bool is_standard_library_symbol(std::string_view name) {
  constexpr std::array kPrefixes{"_ZSt",  "_ZNSt",   "_ZZNSt",   "_ZZNKSt",
                                 "_ZZSt", "_ZGVNSt", "_ZGVZNSt", "_ZGVZNKSt"};
  return std::ranges::any_of(kPrefixes, [&](const char* start) { return name.starts_with(start); });
}

class ElfFile {
 public:
  explicit ElfFile(const std::string& path) : file_(path) {
    require(file_.start().starts_with(ELFMAG), "it is not a shared library");
    const auto header = read<Elf64_Ehdr>(0, 1)[0];
    require(header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == own_header().e_machine,
            "it was built for another machine");
    require_within(header.e_shoff, header.e_shnum, header.e_shentsize);
    segments_ = read<Elf64_Phdr>(header.e_phoff, header.e_phnum);
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == PT_LOAD) require_within(segment.p_offset, segment.p_filesz, 1);
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto& tag :
           read<Elf64_Dyn>(segment.p_offset, segment.p_filesz / sizeof(Elf64_Dyn)))
        tags_.emplace(tag.d_tag, tag.d_un.d_val);
    }
    require(tags_.contains(DT_SYMTAB) && tags_.contains(DT_STRTAB), "it is not a shared library");
  }

  LibraryFacts facts(std::string_view wanted) {
    std::vector<char> names = read<char>(offset_of(DT_STRTAB), tags_[DT_STRSZ]);
    names.push_back('\0');
    LibraryFacts found;
    for (const Elf64_Sym& symbol : read<Elf64_Sym>(offset_of(DT_SYMTAB), symbol_count())) {
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= names.size()) continue;
      const std::string_view name = &names[symbol.st_name];
      found.exports_symbol |= name == wanted;
      found.has_unique_variables |=
          ELF64_ST_BIND(symbol.st_info) == STB_GNU_UNIQUE && !is_standard_library_symbol(name);
    }
    return found;
  }

 private:
  void require_within(uint64_t offset, uint64_t count, uint64_t item_size) const {
    const auto size = static_cast<uint64_t>(file_.size());
    require(count == 0 || (offset <= size && count <= (size - offset) / std::max(item_size, 1UL)),
            "it is truncated or damaged");
  }

  template <class T>
  std::vector<T> read(uint64_t offset, uint64_t count) const {
    require_within(offset, count, sizeof(T));
    std::vector<T> items(count);
    if (count > 0)
      file_.read(static_cast<int64_t>(offset), items.data(),
                 static_cast<int64_t>(count * sizeof(T)));
    return items;
  }

  /// Where in the file the table that a dynamic tag points to is.
  uint64_t offset_of(Elf64_Sxword tag) {
    const uint64_t address = tags_[tag];
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
        return segment.p_offset + (address - segment.p_vaddr);
    }
    fail("it is damaged: a table lies outside its segments");
  }

  /// Only the hash tables tell where the symbol table ends.
  uint64_t symbol_count() {
    if (!tags_.contains(DT_GNU_HASH)) return read<uint32_t>(offset_of(DT_HASH), 2)[1];
    // Its header has the number of buckets, the first hashed symbol, and the Bloom filter's words.
    const uint64_t table = offset_of(DT_GNU_HASH);
    const std::vector<uint32_t> header = read<uint32_t>(table, 4);
    const uint64_t buckets = table + (4 * sizeof(uint32_t)) + (header[2] * sizeof(uint64_t));
    uint64_t last = 0;
    for (const uint64_t first_in_bucket : read<uint32_t>(buckets, header[0]))
      last = std::max(last, first_in_bucket);
    if (last < header[1]) return header[1];
    // Each hashed symbol then has a word, whose lowest bit ends its bucket.
    const uint64_t chains = buckets + (header[0] * sizeof(uint32_t));
    while ((read<uint32_t>(chains + ((last - header[1]) * sizeof(uint32_t)), 1)[0] & 1U) == 0)
      ++last;
    return last + 1;
  }

  InputFile file_;
  std::vector<Elf64_Phdr> segments_;
  std::map<Elf64_Sxword, uint64_t> tags_;
};

}  // namespace

LibraryFacts inspect_library(const std::string& path, const char* symbol) {
  return ElfFile(path).facts(symbol);
}

}  // namespace opmux
