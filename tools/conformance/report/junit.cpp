// The report as JUnit XML: a suite for each plugin, and a test for each op and dtype.

#include "conformance/report/report.hpp"
#include "support/words.hpp"

namespace opmux::conformance {
namespace {

std::string escaped(std::string_view raw) {
  std::string xml;
  for (const char letter : printable(raw)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    xml += is_markup ? text("&#", static_cast<int>(letter), ";") : std::string(1, letter);
  }
  return xml;
}

using Properties = std::vector<std::pair<std::string, std::string>>;

std::string properties_xml(const Properties& properties) {
  std::string xml = "    <properties>\n";
  for (const auto& [name, value] : properties)
    xml += text("      <property name=\"", escaped(name), "\" value=\"", escaped(value), "\"/>\n");
  return xml + "    </properties>\n";
}

std::string largest_case_xml(const LargestCase& largest) {
  if (largest.elements == 0) return {};
  return text("<system-out>largest case: ", escaped(largest.call),
              "; longest dim: ", largest.longest_dim, "</system-out>");
}

struct Suite {
  std::string body;
  int tests = 0;
  int failures = 0;
  int errors = 0;
  int skipped = 0;

  void add(const std::string& owner, const std::string& name, double seconds,
           const std::string& inside) {
    ++tests;
    body += text("    <testcase classname=\"", escaped(owner), "\" name=\"", escaped(name),
                 "\" time=\"", std::to_string(seconds), "\">", inside, "</testcase>\n");
  }

  std::string skip(const std::string& reason) {
    ++skipped;
    return text("<skipped message=\"", escaped(reason), "\"/>");
  }

  std::string result_of(const Cell& cell) {
    if (cell.known_reason) return skip("a known failure: " + *cell.known_reason);
    const Counts& counts = cell.tally.counts;
    if (cell.failures.empty()) {
      for (const OpInDType& kernel : cell.charged_to) {
        if (kernel.op != cell.op) return skip("it inherits the failure of " + kernel.name());
      }
      if (counts.passed > 0) return {};
      return skip(counts.self_compared > 0 ? "only compared with itself"
                                           : "no kernel of the plugin ran");
    }
    const bool crashed = counts.crashed > 0;
    ++(crashed ? errors : failures);
    std::string detail;
    for (const Failure& failure : cell.failures) {
      for (const std::string& line : failure.lines()) detail += escaped(line) + "\n";
      detail += escaped(failure.replay) + "\n";
    }
    detail += escaped(cell.describe_inheritors());
    const char* element = crashed ? "error" : "failure";
    return text("<", element, " type=\"", name_of(cell.failures.back().kind), "\" message=\"",
                escaped(cell.failures.back().message), "\">", detail, "</", element, ">");
  }

  std::string xml(const std::string& name, const Properties& properties) const {
    return text("  <testsuite name=\"", escaped(name), "\" tests=\"", tests, "\" failures=\"",
                failures, "\" errors=\"", errors, "\" skipped=\"", skipped, "\">\n",
                properties_xml(properties), body, "  </testsuite>\n");
  }
};

std::string properties_of(const Cell& cell) {
  if (cell.tally.precision.is_strict()) return {};
  return properties_xml({{"precision", join(names_of(cell.tally.precision), ",")}});
}

}  // namespace

std::string to_junit(const Report& report) {
  std::string xml =
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"opmux conform\">\n";
  for (const PluginResult& plugin : report.plugins) {
    Suite suite;
    for (const Cell& cell : report.cells) {
      if (cell.plugin == plugin.name)
        suite.add(plugin.name, cell.op.empty() ? "loading" : text(cell.op, " ", cell.dtype),
                  cell.seconds,
                  properties_of(cell) + suite.result_of(cell) + largest_case_xml(cell.largest));
    }
    Properties properties = report.facts();
    properties.insert(properties.end(), {{"plugin version", plugin.version},
                                         {"deep cases", plugin.is_deep ? "yes" : "no"},
                                         {"plugin file", plugin.file},
                                         {"device", plugin.device}});
    for (const std::string& note : report.notes()) properties.emplace_back("note", note);
    for (const std::string& warning : report.warnings) properties.emplace_back("warning", warning);
    xml += suite.xml(plugin.name, properties);
  }
  Suite run;
  for (const std::string& objection : report.objections) {
    ++run.failures;
    run.add("opmux", objection, 0, text("<failure message=\"", escaped(objection), "\"/>"));
  }
  return xml + (run.tests > 0 ? run.xml("the run", report.facts()) : "") + "</testsuites>\n";
}

}  // namespace opmux::conformance
