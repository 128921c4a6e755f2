// Gives up and takes the GIL in ways that are safe while the interpreter exits.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace opmux::python {

/// Older Pythons end a daemon thread that wants the GIL once the interpreter is exiting. They do so
/// by unwinding its stack, which would abort the process in C++ code. So the thread waits for the
/// end here instead, as newer Pythons make it do. `body` must have nothing to destroy.
template <class Body>
auto wait_if_exiting(const Body& body) noexcept {
  try {
    return body();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    wait_if_exiting([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// On any thread, whether or not it has the GIL already.
class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = wait_if_exiting([] { return PyGILState_Ensure(); });
};

}  // namespace opmux::python
