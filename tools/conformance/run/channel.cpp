#include "conformance/run/channel.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <sstream>

#include "conformance/cases/saved_case.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

/// Far above any case, so that stray bytes on the socket cannot ask for all memory.
constexpr std::uint64_t kLongestPart = std::uint64_t{1} << 30U;
constexpr std::uint64_t kMostParts = 1U << 20U;

void append_number(std::string& bytes, std::uint64_t number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

bool receive_all(int socket, void* data, size_t size) {
  for (auto* rest = static_cast<char*>(data); size > 0;) {
    const ssize_t count = recv(socket, rest, size, 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    rest += count;
    size -= static_cast<size_t>(count);
  }
  return true;
}

}  // namespace

bool send_message(int socket, const Message& message) {
  std::string bytes;
  append_number(bytes, message.size());
  for (const std::string& part : message) {
    append_number(bytes, part.size());
    bytes += part;
  }
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    rest.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

std::optional<Message> receive_message(int socket) {
  std::uint64_t count = 0;
  if (!receive_all(socket, &count, sizeof(count)) || count == 0 || count > kMostParts)
    return std::nullopt;
  Message message(count);
  for (std::string& part : message) {
    if (!receive_all(socket, &count, sizeof(count)) || count > kLongestPart) return std::nullopt;
    part.resize(count);
    if (!receive_all(socket, part.data(), part.size())) return std::nullopt;
  }
  return message;
}

Message encode_setup(const Setup& setup, const std::vector<std::string>& crashed_files) {
  const ToolOptions& options = setup.options;
  Message message{"setup", setup.device, setup.reference, text(options.threads),
                  text(options.seed)};
  message.insert(message.end(), {"precision", text(setup.precision.bits)});
  if (options.config) message.insert(message.end(), {"config", *options.config});
  if (options.config_text) message.insert(message.end(), {"config text", *options.config_text});
  for (const std::string& file : options.load) message.insert(message.end(), {"load", file});
  for (const std::string& name : options.backends) message.insert(message.end(), {"backend", name});
  for (const std::string& file : crashed_files)
    message.insert(message.end(), {"crashed file", file});
  return message;
}

Setup decode_setup(const Message& message, std::vector<std::string>& crashed_files) {
  Setup setup{{}, "", message.at(1), message.at(2)};
  setup.options.threads = std::stoi(message.at(3));
  setup.options.seed = std::stoull(message.at(4));
  for (size_t i = 5; i + 1 < message.size(); i += 2) {
    const std::string& value = message[i + 1];
    if (message[i] == "precision")
      setup.precision = {static_cast<std::uint32_t>(std::stoul(value))};
    if (message[i] == "config") setup.options.config = value;
    if (message[i] == "config text") setup.options.config_text = value;
    if (message[i] == "load") setup.options.load.push_back(value);
    if (message[i] == "backend") setup.options.backends.push_back(value);
    if (message[i] == "crashed file") crashed_files.push_back(value);
  }
  return setup;
}

std::string encode_job(const Job& job) {
  return text(job.op, " ", job.dtype, " ", job.input_dtypes.bits, " ", job.is_own_kernel ? 1 : 0,
              " ", job.sweep_part, " ", job.coverage.is_quick ? 1 : 0, " ",
              job.coverage.max_elements, " ", job.coverage.shard, " ", job.coverage.shard_count,
              " ", job.coverage.is_deep ? 1 : 0);
}

Job decode_job(const std::string& encoded) {
  Job job;
  std::string dtype;
  std::istringstream(encoded) >> job.op >> dtype >> job.input_dtypes.bits >> job.is_own_kernel >>
      job.sweep_part >> job.coverage.is_quick >> job.coverage.max_elements >> job.coverage.shard >>
      job.coverage.shard_count >> job.coverage.is_deep;
  job.dtype = parse_dtype(dtype);
  return job;
}

std::string encode_kernels(const std::vector<OpInDType>& kernels) {
  std::string encoded;
  for (const OpInDType& kernel : kernels) encoded += kernel.name() + "\n";
  return encoded;
}

std::vector<OpInDType> decode_kernels(const std::string& encoded) try {
  std::vector<OpInDType> kernels;
  std::istringstream words(encoded);
  for (std::string op, dtype; words >> op >> dtype;)
    kernels.push_back({op_named(op).name, parse_dtype(dtype)});
  return kernels;
} catch (const std::exception&) {
  return {};
}

Plan plan_of(const Job& job, const std::string& model_call, std::uint64_t seed) {
  if (model_call.empty()) return plan_for(op_named(job.op), job, seed);
  return {{[call = decode_case(model_call).call] { return call; },
           ~unsigned{kMustFail | kMoreLayouts | kUnaligned | kFarApart}}};
}

}  // namespace opmux::conformance
