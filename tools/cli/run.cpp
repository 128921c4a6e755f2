// opmux run
#include <nlohmann/json.hpp>
#include <opmux/program.hpp>

#include "commands.hpp"
#include "files.hpp"
#include "model_inputs.hpp"
#include "profile.hpp"
#include "results.hpp"

namespace opmux::cli {

int run_model(const Common& common, const RunRequest& request) {
  const std::string model = claim_input(request.model.file);
  const std::string output = claim_array_output(request.output);
  const std::string trace = claim_output(request.trace, {".json"});
  const Runtime runtime = common.runtime();
  const Program program(runtime, model, request.model.options_on(common.chosen_device()));
  const ParsedArguments inputs = parse_inputs(program.input_names(), request.model.inputs);
  Results results =
      results_of(runtime, program.run(inputs.args, inputs.keywords), program.outputs());

  Timeline timeline;
  if (request.profile || !trace.empty()) {
    // An output may be an input that the model updates, and the timed runs would update it again.
    for (arrays::NamedArray& result : results)
      result.tensor = result.tensor.copy_as(result.tensor.dtype());
    timeline = record_timeline(runtime, program, inputs);
  }
  if (!trace.empty()) save_file(trace, to_trace(timeline));
  if (!output.empty()) save_results(output, results);

  const bool shows_values = output.empty() && !request.profile;
  if (common.json) {
    Json report{{"inputs", program.input_names()},
                {"outputs", results_json(results, shows_values)}};
    if (request.profile) report["profile"] = profile_json(timeline);
    print_json(report);
  } else if (request.profile) {
    print_profile(timeline);
  } else if (shows_values) {
    print_results(results);
  }
  return kFine;
}

}  // namespace opmux::cli
