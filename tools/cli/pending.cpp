#include "commands.hpp"
namespace opmux::cli {
int list_plugins(const Common&) { return 2; }
int list_ops(const Common&, const std::vector<std::string>&) { return 2; }
int explain(const Common&, const ExplainRequest&) { return 2; }
int call(const Common&, const CallRequest&) { return 2; }
int bench(const Common&, const BenchRequest&) { return 2; }
}  // namespace opmux::cli
