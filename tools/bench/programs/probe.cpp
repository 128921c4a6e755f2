// Takes one measurement of a program in a fresh process, for scripts/models/bench_programs.py, and
// prints it as numbers on one line. Times are in seconds, and memory is in bytes.
//
//   seen MODEL             one run of a chain of `sin` on the idle plugin
//   new MODEL COUNT        one such run with a new size; resident memory after COUNT / 10 sizes,
//                          and after COUNT
//   load MODEL             loading
//   memory MODEL INPUTS    the allocator's peak, and the largest live set
//   decode MODEL DEPTH     one token after a prompt of DEPTH tokens, and the process's peak memory
//   copies MODEL DEPTH     what copying ops move for such a token, and core's time in copies
#include <algorithm>
#include <iostream>
#include <numeric>

#include "arrays/array_file.hpp"
#include "memory.hpp"

namespace opmux::bench {
namespace {

using std::int64_t;

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// `work` gets the number of the turn.
template <class Work>
double median_seconds(int64_t turns, const Work& work) {
  Floats times(static_cast<std::size_t>(turns));
  int64_t turn = 0;
  for (double& time : times) time = seconds_for([&] { work(turn++); });
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Program on_idle_plugin(const std::string& model) {
  Options options;
  options.load = {OPMUX_IDLE_PLUGIN};
  options.backends = {"idle"};
  return {Runtime(options), model};
}

void time_seen_sizes(const std::string& model) {
  const Program program = on_idle_plugin(model);
  const Values inputs{Tensor::empty({4, 2}, DType::Float32)};
  std::cout << median_seconds(501, [&](int64_t) { program.run(inputs); });
}

void time_new_sizes(const std::string& model, int64_t count) {
  const Program program = on_idle_plugin(model);
  int64_t early_bytes = 0;
  const double seconds = median_seconds(count, [&](int64_t turn) {
    if (turn == count / 10) early_bytes = process_bytes("VmRSS");
    program.run({Tensor::empty({turn + 2, 2}, DType::Float32)});
  });
  std::cout << seconds << ' ' << early_bytes << ' ' << process_bytes("VmRSS");
}

void time_loading(const std::string& model) {
  const Runtime runtime;
  std::vector<Program> loaded;
  std::cout << median_seconds(3, [&](int64_t) { loaded.emplace_back(runtime, model); });
}

void measure_memory(const std::string& model, const std::string& file) {
  Keywords inputs;
  for (const auto& [name, tensor] : arrays::read_arrays(file)) inputs.emplace_back(name, tensor);
  std::cout << allocated_peak(model, inputs) << ' ' << largest_live_set(model, inputs);
}

/// Each token's id is its position, since the cost does not depend on it.
Keywords tokens_at(int64_t position, int64_t count) {
  const Tensor positions = Tensor::empty({count}, DType::Int64);
  std::iota(positions.data<int64_t>(), positions.data<int64_t>() + count, position);
  return {{"input_ids", positions.as_strided({1, count}, {count, 1}, 0).copy_as(DType::Int64)},
          {"cache_position", positions}};
}

Program after_prompt(const std::string& model, int64_t depth) {
  Program program(Runtime(), model);
  program.run({}, tokens_at(0, depth));
  return program;
}

void time_decoding(const std::string& model, int64_t depth) {
  const Program program = after_prompt(model, depth);
  std::cout << median_seconds(21, [&](int64_t turn) {
    program.run({}, tokens_at(depth + turn, 1));
  }) << ' ' << process_bytes("VmHWM");
}

void count_copies(const std::string& model, int64_t depth) {
  const Program program = after_prompt(model, depth);
  program.run({}, tokens_at(depth, 1));
  const Copies copies = copies_in_a_run(program, tokens_at(depth + 1, 1));
  std::cout << copies.bytes << ' ' << copies.core_seconds;
}

void probe(const std::vector<std::string>& words) {
  const auto is = [&](const char* name, std::size_t count) {
    return words.size() == count && words[0] == name;
  };
  if (is("seen", 2)) return time_seen_sizes(words[1]);
  if (is("new", 3)) return time_new_sizes(words[1], std::max(std::stoll(words[2]), 1LL));
  if (is("load", 2)) return time_loading(words[1]);
  if (is("memory", 3)) return measure_memory(words[1], words[2]);
  if (is("decode", 3)) return time_decoding(words[1], std::stoll(words[2]));
  if (is("copies", 3)) return count_copies(words[1], std::stoll(words[2]));
  throw Error(ErrorKind::Usage, "this program is for ./dev bench programs to start");
}

}  // namespace
}  // namespace opmux::bench

int main(int argc, char** argv) try {
  opmux::bench::probe({argv + 1, argv + argc});
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
