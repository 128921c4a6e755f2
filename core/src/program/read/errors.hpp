// How what goes wrong in loading is reported.
#pragma once

#include <string>

#include "base/common.hpp"
#include "support/words.hpp"

namespace opmux::program {

/// Whatever goes wrong in reading is the file's fault.
template <class Read>
auto from_file(const Read& read) {
  try {
    return read();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const Error*>(&error);
    if (own != nullptr && own->kind() == ErrorKind::OutOfMemory) throw;
    raise(ErrorKind::File, error.what());
  }
}

/// Says in an error which program it is about, if that is one of several.
template <class Body>
auto naming_program(const std::string& name, size_t programs, const Body& body) {
  if (programs == 1) return body();
  return with_errors_named(text("the program '", printable(name), "'"), body);
}

}  // namespace opmux::program
