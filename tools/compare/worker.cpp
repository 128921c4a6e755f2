// To the request "compare", a worker sends these replies, of which only "inputs" gets an answer:
//
//   loading NAME       a plugin is about to load
//   plugins PATH...    all have loaded
//   progress TEXT      opmux's own work, or the reference's
//   inputs NAME...     the model has loaded
//   offer OFFER        a plugin's kernel is about to run
//   report REPORT      the last one
#include "worker.hpp"

#include <cmath>
#include <memory>

#include "call_recorder.hpp"
#include "conformance/run/worker_process.hpp"
#include "messages.hpp"
#include "model_channel.hpp"

namespace opmux::compare {
namespace {

using conformance::FailureKind;
using conformance::Seconds;
using conformance::WorkerDied;
using conformance::WorkerProcess;
using sdk::text;

Runtime start_runtime(const Request& request) {
  detail::ToolOptions options = request.options;
  options.may_load = [](const PluginInfo& plugin) {
    tell({"ok", "loading", plugin.name});
    return true;
  };
  Runtime runtime(options);
  Message files{"ok", "plugins"};
  for (const PluginInfo& plugin : runtime.plugins()) files.push_back(plugin.path);
  tell(files);
  if (!request.device.empty()) runtime.require_device(request.device);
  return runtime;
}

class Supervisor {
 public:
  Supervisor(const Request& request, const Host& host)
      : request_(request), host_(host), model_(held_model(request.model)) {}

  /// After a crash in a kernel, a second worker runs the model up to that call. It finds again what
  /// the first one had found, and saves the call.
  Report run() {
    Report report = attempt(std::nullopt);
    if (const std::optional<Offer> crash = crash_) {
      report = attempt(crash);
      if (!report.crash) report.crash = crash->place;
    }
    report.model = request_.model;
    return report;
  }

 private:
  Report attempt(const std::optional<Offer>& crash) {
    Request request = request_;
    request.crash = crash;
    if (model_) request.model = kWorkersInput;
    WorkerProcess worker(model_ ? model_->descriptor() : -1);
    if (crash) worker.silence();
    Report report{.model = {}, .reference = request.reference};
    try {
      begin("starting", Seconds(HUGE_VAL));
      worker.send(encode({"compare"}, request));
      report = follow(worker);
      begin("unloading the plugins", time_to_load());
      worker.finish(timeout_);
    } catch (const WorkerDied& death) {
      note_death(death, report);
    } catch (const Error& error) {
      std::string message = error.what();
      if (model_ && message.starts_with(kWorkersInput))
        message.replace(0, kWorkersInput.size(), request_.model);
      if (!crash) throw Error(error.kind(), message);
      report.warnings.push_back(text("on the way to the crash again, the model failed: ", message));
    }
    return report;
  }

  Report follow(WorkerProcess& worker) {
    while (true) {
      const Message reply = worker.receive(timeout_);
      const std::string& what = reply.at(0);
      const Message rest(reply.begin() + 1, reply.end());
      if (what == "report") return decode<Report>(reply);
      if (what == "loading") {
        begin("loading the plugin " + rest.at(0), time_to_load());
      } else if (what == "plugins") {
        begin("starting the reference", Seconds(HUGE_VAL));
        std::ranges::for_each(rest, host_.on_plugin_file);
      } else if (what == "progress") {
        begin(rest.at(0), Seconds(HUGE_VAL));
        host_.on_progress(stage_);
      } else if (what == "inputs") {
        if (inputs_.empty()) inputs_ = encode({"inputs"}, host_.inputs(rest));
        begin("running the model", Seconds(HUGE_VAL));
        worker.send(inputs_);
      } else {
        offer_ = decode<Offer>(reply);
        // `portable` is slow by design.
        const bool is_slow = offer_->place.kernel.plugin == conformance::kReference;
        timeout_ = Seconds(is_slow ? HUGE_VAL : request_.timeout);
      }
    }
  }

  void begin(std::string stage, Seconds timeout) {
    stage_ = std::move(stage);
    timeout_ = timeout;
    offer_.reset();
  }

  /// Loading can be slow on a busy machine, whatever a kernel is allowed.
  Seconds time_to_load() const { return Seconds(std::max(request_.timeout, 10.0)); }

  void note_death(const WorkerDied& death, Report& report) {
    if (!offer_) {
      report.objections.push_back(text("the worker was lost (", stage_, "): ", death.what()));
      return;
    }
    offer_->place.kind = death.hung ? FailureKind::Hang : FailureKind::Crash;
    offer_->place.message = death.what();
    crash_ = offer_;
  }

  const Request& request_;
  const Host& host_;
  const std::optional<InputFile> model_;
  Message inputs_;
  std::optional<Offer> crash_;
  // These describe what the worker is doing.
  std::string stage_;
  Seconds timeout_{};
  std::optional<Offer> offer_;
};

}  // namespace

Report compare_in_worker(const Request& request, const Host& host) {
  return Supervisor(request, host).run();
}

conformance::Service comparison_service() {
  // The runtime outlives the report, so that a crash while unloading does not lose that.
  return [runtime = std::make_shared<std::optional<Runtime>>()](const Message& message) -> Message {
    *runtime = std::nullopt;
    if (message.at(0) == "record") return send_model_calls(message);
    if (message.at(0) != "compare") return {"ok"};
    const auto request = decode<Request>(message);
    const Callbacks callbacks{ask_for_inputs,
                              [](const std::string& stage) { tell({"ok", "progress", stage}); },
                              [](const Offer& offer) { tell(encode({"ok", "offer"}, offer)); }};
    return encode({"ok", "report"},
                  compare_model(runtime->emplace(start_runtime(request)), request, callbacks));
  };
}

}  // namespace opmux::compare
