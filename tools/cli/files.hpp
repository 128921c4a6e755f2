// The files that this command reads and writes. Each is claimed before it is used, so that no
// output replaces an input, and no work is done for an output that cannot be written.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace opmux::cli {

/// Returns the path to read, which for "-" is standard input. Throws if it is also an output.
std::string claim_input(const std::string& word);

/// Returns the path to write, which for "-" is standard output; an empty word stays empty. Throws
/// if it cannot be written, or is an input or another output. `endings` are those of the format
/// that is to be written: a name with the ending of another of opmux's formats is refused.
std::string claim_output(const std::string& word, std::initializer_list<std::string_view> endings);

/// The same for a file of arrays, whose name must tell its format.
std::string claim_array_output(const std::string& word);

/// Throws unless files can be saved in the folder. It need not exist yet.
void check_output_folder(const std::string& folder);

/// Makes "-" an error as an output, since `flag` prints there.
void reserve_standard_output(std::string_view flag);

/// Whether "-" is an output. Text for people then goes to standard error.
bool standard_output_is_a_file();

/// Whole or not at all.
void save_file(const std::string& file, const std::string& content);

}  // namespace opmux::cli
