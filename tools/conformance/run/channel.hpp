// What the suite and its workers share: messages on a socket, and a page that outlives a crash.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/bounds/tally.hpp"
#include "conformance/cases/plan.hpp"
#include "conformance/checks/test.hpp"
#include "conformance/runtimes/kernel_log.hpp"

namespace opmux::conformance {

/// How the message starts for a case that is not the plugin's fault.
inline constexpr const char* kReferenceFailed = "the reference failed: ";

/// The word on the command line that makes the program a worker, and its file descriptors.
inline constexpr const char* kWorkerWord = "conformance-worker";
inline constexpr int kWorkerSocket = 3;
inline constexpr int kWorkerStatusPage = 4;

/// The first part says what it is. That of a reply is "ok", or "error" before a kind and a text.
using Message = std::vector<std::string>;

/// False if the other side is gone.
bool send_message(int socket, const Message& message);
std::optional<Message> receive_message(int socket);

/// `crashed_files` are the plugin files that have crashed while loading.
Message encode_setup(const Setup& setup, const std::vector<std::string>& crashed_files);
Setup decode_setup(const Message& message, std::vector<std::string>& crashed_files);
std::string encode_job(const Job& job);
Job decode_job(const std::string& encoded);
std::string encode_kernels(const std::vector<OpInDType>& kernels);
/// The text may come from the shared page, so what names no op and dtype is dropped.
std::vector<OpInDType> decode_kernels(const std::string& encoded);

/// The job's plan. With `model_call`, an encoded case, it is that case with every check.
Plan plan_of(const Job& job, const std::string& model_call, std::uint64_t seed);

/// Text in the shared page. A stray write may have hit it, so its end is not trusted.
class SharedText {
 public:
  void set(std::string_view text) {
    letters_[text.copy(letters_.data(), letters_.size() - 1)] = '\0';
  }
  std::string get() const { return {letters_.begin(), std::ranges::find(letters_, '\0')}; }

 private:
  std::array<char, 4096> letters_{};
};

/// A position in a job's plan and in the list of checks.
struct Position {
  int64_t planned = -1;
  int64_t check = 0;
};

/// The shared page. The worker writes it, and the suite reads it, even after the worker's death.
struct WorkerStatus {
  /// Rises with each check. If it stops rising, the worker has hung.
  std::atomic<std::uint64_t> heartbeats{0};
  std::atomic<bool> in_reference{false};
  /// Whether the case is so large that a plain kernel may need a while for it.
  std::atomic<bool> in_large_case{false};
  SharedText loading_path;
  SharedText loading_name;

  // These describe the job that is running.
  Position running;
  SharedText first_decline;
  Tally tally;
  // These describe the largest of its cases on which a kernel was judged.
  int64_t most_elements = 0;
  int64_t longest_dim = 0;
  SharedText largest_call;

  /// The plugin's kernels that the running check has entered, the latest one last.
  SharedText kernels;
  /// While a case is tried again: what its kernel was last handed.
  SharedText arguments;
};

}  // namespace opmux::conformance
