// Hands the model of a command line to the tools that run it in a worker process.
#pragma once

#include "commands.hpp"
#include "compare/comparison.hpp"
#include "files.hpp"
#include "model_inputs.hpp"

namespace opmux::cli {

/// Claims the model's file. The request's other fields keep their defaults.
inline compare::Request worker_request(const ToolOptions& options, const ModelRequest& model,
                                       double timeout_seconds) {
  compare::Request request;
  request.options = options;
  request.model = claim_input(model.file);
  request.program = model.program;
  request.optimize = !model.no_optimize;
  request.timeout = timeout_seconds;
  return request;
}

/// The inputs are read only once the model has loaded, since that takes their names.
inline auto input_reader(const ModelRequest& model) {
  return [words = model.inputs](const std::vector<std::string>& names) {
    const auto [args, keywords] = parse_inputs(names, words);
    return conformance::Case{args, keywords};
  };
}

}  // namespace opmux::cli
