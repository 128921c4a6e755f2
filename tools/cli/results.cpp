#include "results.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "conformance/runtimes/backend.hpp"

namespace opmux::cli {

Json element_json(const Scalar& element) {
  if (element.is_bool()) return element.to<bool>();
  if (element.is_integral()) return element.to<std::int64_t>();
  const auto real = element.to<double>();
  if (element.is_complex() || std::isinf(real)) return text(element);
  return std::isnan(real) ? Json("nan") : Json(real);
}

Results results_of(const Runtime& runtime, const Values& values,
                   const std::vector<ValueSpec>& specs) {
  runtime.synchronize();
  const Tensors tensors = conformance::flatten(values);
  Results results;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) continue;
    results.push_back({i < specs.size() ? specs[i].name : text("out", i),
                       conformance::moved_to(runtime, kCpu, tensors[i])});
  }
  return results;
}

void save_results(const std::string& file, const Results& results) {
  arrays::write_arrays(file, results);
  const auto widened = std::ranges::find_if(results, [](const auto& result) {
    return dtype_info(result.tensor.dtype()).numpy_code.empty();
  });
  if (widened != results.end() && arrays::format_to_write(file) != arrays::Format::Safetensors) {
    print_warning(text(
        "NumPy has no ", widened->tensor.dtype(),
        ", so those values are saved, exactly, as float32; a .safetensors file keeps the dtype"));
  }
}

void print_results(const Results& results) {
  for (const auto& [name, tensor] : results) print_line(text(name, " = ", to_string(tensor)));
  if (results.empty()) print_line("no outputs");
}

Json results_json(const Results& results, bool with_values) {
  Json described = Json::array();
  for (const auto& [name, tensor] : results) {
    Json& output =
        described.emplace_back(Json{{"name", name},
                                    {"dtype", name_of(tensor.dtype())},
                                    {"shape", Ints(tensor.sizes().begin(), tensor.sizes().end())}});
    if (!with_values) continue;
    Json& values = output["values"] = Json::array();
    for (std::int64_t i = 0; i < tensor.numel(); ++i) values.push_back(element_json(tensor.at(i)));
  }
  return described;
}

}  // namespace opmux::cli
