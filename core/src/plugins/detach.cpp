#include "plugins/detach.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <span>

#include "support/fork.hpp"

namespace opmux {
namespace {

using ProgramHeader = ElfW(Phdr);

/// Not memcpy, in which a sanitizer would object to the gaps between the library's variables.
[[gnu::no_sanitize("address")]] void copy_words(const void* from, void* to, size_t bytes) {
  const auto* source = static_cast<const volatile std::uint64_t*>(from);
  auto* target = static_cast<std::uint64_t*>(to);
  for (size_t i = 0; i < bytes / sizeof(*target); ++i) target[i] = source[i];
}

void replace_by_copy(std::span<std::byte> pages, int protection) {
  void* copy =
      mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  copy_words(pages.data(), copy, pages.size());
  constexpr int kReplace = MREMAP_MAYMOVE | MREMAP_FIXED;
  if (mprotect(copy, pages.size(), protection) != 0 ||
      mremap(copy, pages.size(), pages.size(), kReplace, pages.data()) == MAP_FAILED)
    munmap(copy, pages.size());
}

/// The loader knows a library by its inode, so that number must never pass to another file. A
/// mapping that is never read keeps it in use.
bool pin_inode(const char* file) {
  const int descriptor = open(file, O_RDONLY | O_CLOEXEC);
  const bool is_pinned = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, descriptor, 0) != MAP_FAILED;
  if (descriptor >= 0) close(descriptor);
  return is_pinned;
}

void detach_segments(const dl_phdr_info& library) {
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  const auto pages_between = [&](std::uintptr_t begin, std::uintptr_t end) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    auto* const first = reinterpret_cast<std::byte*>(library.dlpi_addr + (begin / page * page));
    return std::span(first, ((end / page) - (begin / page)) * page);
  };
  const std::span<const ProgramHeader> segments(library.dlpi_phdr, library.dlpi_phnum);
  for (const ProgramHeader& segment : segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_R) == 0) continue;
    const int protection = PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                           ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
    replace_by_copy(pages_between(segment.p_vaddr, segment.p_vaddr + segment.p_filesz + page - 1),
                    protection);
  }
  // The loader had made the relocated part of the data read-only.
  for (const ProgramHeader& segment : segments) {
    if (segment.p_type != PT_GNU_RELRO) continue;
    const std::span pages = pages_between(segment.p_vaddr, segment.p_vaddr + segment.p_memsz);
    mprotect(pages.data(), pages.size(), PROT_READ);
  }
}

}  // namespace

void detach_from_file(void* handle) {
  link_map* library = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library));
  if (!pin_inode(library->l_name)) return;
  const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* wanted) {
    if (info->dlpi_name != static_cast<const link_map*>(wanted)->l_name) return 0;
    detach_segments(*info);
    return 1;
  };
  // The C library does not free this function's lock in a forked child.
  const auto held = hold_off_forks();
  dl_iterate_phdr(visit, library);
}

}  // namespace opmux
