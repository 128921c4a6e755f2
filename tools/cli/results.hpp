// The results of an op or a model, by their names or as out0, out1, ...
#pragma once

#include <opmux/program.hpp>

#include "arrays/array_file.hpp"
#include "output.hpp"

namespace opmux::cli {

using Results = std::vector<arrays::NamedArray>;

/// Waits for them, and brings them to the CPU. A None keeps its number, but is left out.
/// A model's outputs have the names in `specs`.
Results results_of(const Runtime& runtime, const Values& values,
                   const std::vector<ValueSpec>& specs = {});

/// Whole or not at all.
void save_results(const std::string& file, const Results& results);
void print_results(const Results& results);
/// JSON has no NaN, infinity or complex number, so those are text.
Json element_json(const Scalar& element);
Json results_json(const Results& results, bool with_values);

}  // namespace opmux::cli
