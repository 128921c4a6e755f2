// To the request "record PLUGIN REQUEST", a worker sends these replies:
//
//   inputs NAME...                    the model has loaded; this one gets an answer
//   call OP DTYPE DESCRIPTION CASE    a new call; CASE is empty if it is too large
//   offer                             the plugin's kernel is about to run
//   done                              a kernel has run
//   end                               the last one
#include "call_recorder.hpp"

#include <unistd.h>

#include <cmath>

#include "conformance/cases/constants.hpp"
#include "conformance/cases/saved_case.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/run/worker_process.hpp"
#include "judge.hpp"
#include "messages.hpp"
#include "model_channel.hpp"
#include "support/words.hpp"

namespace opmux::compare {
namespace {

using namespace conformance;

/// What a saved case can hold, and one message can carry. NumPy's widest stand-in is float32.
bool fits_in_a_case(const OpInfo& op, const Case& call) {
  constexpr int64_t kMostBytes = 1'000'000'000;
  int64_t bytes = 0;
  for (const auto& [arg_index, tensor] : tensors_of(op, call))
    bytes += std::max(tensor.numel(), extent_of(tensor.sizes(), tensor.strides())) *
             std::max<int64_t>(item_size(tensor.dtype()), sizeof(float));
  return bytes <= kMostBytes;
}

/// The plugin first, then its device's provider and the reference, and whoever has an own op.
Runtime runtime_led_by(const std::string& plugin, const ToolOptions& given, Device device) {
  ToolOptions options = with_references(given, Runtime(given));
  options.backends.clear();
  for (const PluginInfo& info : runtime_with_only(given, plugin, device).plugins()) {
    if (info.status == PluginStatus::Loaded) options.backends.push_back(info.name);
  }
  if (plugin != kReference) options.backends.emplace_back(kReference);
  for (const std::string& name : options.backends) std::erase(options.references, name);
  return Runtime(options);
}

/// Keeps the cases out of memory, since they hold a model's weights and activations.
class CaseStore {
 public:
  /// Returns what reads the bytes again.
  std::function<std::string()> add(const std::string& bytes) {
    if (!*file_ || !write_all(file_->get(), bytes))
      throw Error(ErrorKind::File,
                  "cannot keep the model's calls in a temporary file: " + last_error());
    const auto offset = std::exchange(size_, size_ + std::ssize(bytes));
    return [file = file_, offset, size = bytes.size()] {
      std::string read(size, '\0');
      if (std::cmp_not_equal(pread(file->get(), read.data(), size, offset), size))
        throw Error(ErrorKind::File, "cannot read the model's calls again: " + last_error());
      return read;
    };
  }

 private:
  std::shared_ptr<Descriptor> file_ = std::make_shared<Descriptor>(temporary_file());
  off_t size_ = 0;
};

}  // namespace

struct CallRecorder::Recording {
  ModelCalls result;
  CaseStore store;
  std::set<std::string> seen;
};

CallRecorder::CallRecorder(Request request, Inputs inputs)
    : request_(std::move(request)),
      inputs_(std::move(inputs)),
      model_(held_model(request_.model)) {}

ModelCalls CallRecorder::record(const std::string& plugin, const std::string& device) {
  Recording recording;
  std::string& failure = recording.result.failure;
  try {
    run_model(plugin, device, recording);
    return recording.result;
  } catch (const WorkerDied& death) {
    failure = death.what();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Usage || error.kind() == ErrorKind::File) throw;
    failure = error.what();
  }
  try {
    run_model(kReference, "", recording);
  } catch (const WorkerDied& death) {
    throw Error(ErrorKind::KernelFailed,
                text("the model does not run on ", kReference, ": ", death.what()));
  }
  return recording.result;
}

void CallRecorder::run_model(const std::string& plugin, const std::string& device,
                             Recording& recording) {
  Request request = request_;
  request.device = device;
  if (model_) request.model = kWorkersInput;
  WorkerProcess worker(model_ ? model_->descriptor() : -1);
  // The checks will make the same calls, and show what the kernels print.
  worker.silence();
  worker.send(encode({"record", plugin}, request));
  for (Message reply{""}; reply.front() != "end";) {
    // `portable` is slow by design.
    const bool is_timed = reply.front() == "offer" && plugin != kReference;
    reply = worker.receive(Seconds(is_timed ? request.timeout : HUGE_VAL));
    if (reply.at(0) == "inputs") {
      if (encoded_inputs_.empty())
        encoded_inputs_ = encode({"inputs"}, inputs_(Message(reply.begin() + 1, reply.end())));
      worker.send(encoded_inputs_);
    } else if (reply[0] == "call" && recording.seen.insert(reply.at(1) + reply.at(3)).second) {
      recording.result.calls.push_back(
          {{reply[1], parse_dtype(reply[2])},
           reply[3],
           recording.result.failure.empty(),
           reply.at(4).empty() ? nullptr : recording.store.add(reply[4])});
    }
  }
}

Message send_model_calls(const Message& message) {
  const std::string& plugin = message.at(1);
  const auto request = decode<Request>(Message(message.begin() + 1, message.end()));
  const Device device = request.device.empty() ? kCpu : parse_device(request.device);
  const Runtime runtime = runtime_led_by(plugin, request.options, device);
  std::set<std::string> seen;
  const auto see_offer = [&](const KernelRun& run) {
    if (run.step.plugin != plugin) return;
    const std::string description = describe_call(run);
    if (seen.insert(run.step.op + description).second) {
      const SavedCase saved{run.step.op, run.step.dtype, "", case_of(run)};
      tell({"ok", "call", saved.op, text(saved.dtype), description,
            fits_in_a_case(op_named(saved.op), saved.call) ? encode_case(saved) : ""});
    }
    tell({"ok", "offer"});
  };
  const Watcher watcher{.on_kernel = [](const KernelRun&) { tell({"ok", "done"}); },
                        .before_kernel = see_offer};
  const Program program(runtime, request.model,
                        {device, request.optimize, watcher, request.program});
  const Case inputs = ask_for_inputs(program.input_names());
  program.run(inputs.args, inputs.keywords, watcher);
  return {"ok", "end"};
}

std::string describe_call(const KernelRun& run) {
  const auto describe_tensor = [](const Tensor& tensor) {
    return to_string(Value(tensor)) + (tensor.defined() && is_constant(tensor) ? " constant" : "");
  };
  std::vector<std::string> arguments;
  for (const auto& [name, value] : run.arguments) {
    std::string& argument = arguments.emplace_back(name + "=");
    if (const auto* tensors = value.get_if<Tensors>()) {
      std::vector<std::string> items(tensors->size());
      std::ranges::transform(*tensors, items.begin(), describe_tensor);
      argument += "[" + join(items) + "]";
    } else {
      const auto* tensor = value.get_if<Tensor>();
      argument += tensor != nullptr ? describe_tensor(*tensor) : to_string(value);
    }
  }
  return "(" + join(arguments) + ")";
}

}  // namespace opmux::compare
