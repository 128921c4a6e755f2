// Plants a miscompile, when it is preloaded: every optimised program is loaded from the file in
// MISCOMPILED_AS instead of its own, and so differs from the graph as it was saved.
#include <dlfcn.h>

#include <cstdlib>
#include <opmux/program.hpp>

// The symbol of Program(const Runtime&, const std::string&, const ProgramOptions&).
#define PROGRAM_CONSTRUCTOR                                                                  \
  "_ZN5opmux7ProgramC1ERKNS_7RuntimeERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE" \
  "RKNS_14ProgramOptionsE"

[[gnu::visibility("default")]] void construct(
    void* program, const opmux::Runtime& runtime, const std::string& file,
    const opmux::ProgramOptions& options) asm(PROGRAM_CONSTRUCTOR);

void construct(void* program, const opmux::Runtime& runtime, const std::string& file,
               const opmux::ProgramOptions& options) {
  const auto original =
      reinterpret_cast<decltype(&construct)>(dlsym(RTLD_NEXT, PROGRAM_CONSTRUCTOR));
  const char* other = std::getenv("MISCOMPILED_AS");
  original(program, runtime, options.optimize && other != nullptr ? other : file, options);
}
