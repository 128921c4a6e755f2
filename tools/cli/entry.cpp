// Starts the command or a worker, and turns errors into exit statuses.
#include "entry.hpp"

#include <algorithm>
#include <iostream>
#include <sstream>

#include "commands.hpp"
#include "compare/worker.hpp"
#include "conformance/run/worker.hpp"
#include "conformance/run/worker_process.hpp"
#include "graphs/worker.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

int report(const std::exception& error, int status, bool json) {
  // A list, such as that of the ops that a model lacks, keeps its lines.
  std::istringstream lines(error.what());
  std::cerr << "opmux: ";
  for (std::string line; std::getline(lines, line);) std::cerr << printable(line) << '\n';
  if (json) print_json_error(error.what());
  return status;
}

}  // namespace
}  // namespace opmux::cli

int opmux_command(int argc, char** argv, const char* const* restart) {
  using namespace opmux;
  const bool json = std::count(argv + 1, argv + argc, std::string_view("--json")) > 0;
  try {
    std::vector<std::string> words;
    while (restart != nullptr && *restart != nullptr) words.emplace_back(*restart++);
    conformance::start_workers_with(std::move(words));
    if (conformance::is_worker(argc, argv))
      return conformance::serve(graphs::graph_service(compare::comparison_service()));
    const int status = cli::run_command_line(argc, argv);
    if (!std::cout.flush()) throw Error(ErrorKind::File, "cannot write to standard output");
    return status;
  } catch (const Error& error) {
    const bool usage = error.kind() == ErrorKind::Usage || error.kind() == ErrorKind::File;
    return cli::report(error, usage ? cli::kWrongUsage : cli::kFailed, json);
  } catch (const std::exception& error) {
    return cli::report(error, cli::kFailed, json);
  }
}
