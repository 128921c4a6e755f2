#include "base/common.hpp"

#include <new>

namespace opmux {

void rethrow_as_error(std::string_view context) {
  try {
    throw;
  } catch (const Error& error) {
    raise(error.kind(), context, ": ", error.what());
  } catch (const std::bad_alloc&) {
    raise(ErrorKind::OutOfMemory, context, ": out of memory");
  } catch (const std::exception& error) {
    raise(ErrorKind::InvalidArgument, context, ": ", error.what());
  }
}

}  // namespace opmux
