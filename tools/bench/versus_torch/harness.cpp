// usage: opmux_versus_torch [--threads N] [--neighbours] [TEXT...]
#include "harness.hpp"

#include <ATen/Parallel.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <opmux/sdk/text.hpp>

#include "bench/timing.hpp"

namespace opmux::bench {
namespace {

constexpr int kRounds = 41;

Options options_for(int threads) {
  Options options;
  options.threads = threads;
  return options;
}

bool agree(const at::Tensor& actual, const at::Tensor& expected) {
  if (actual.is_complex()) return agree(at::view_as_real(actual), at::view_as_real(expected));
  if (!actual.is_floating_point()) return actual.equal(expected);
  if (actual.numel() == 0) return true;
  const double tolerance = actual.element_size() == 2 ? 1e-2 : 1e-5;
  const at::Tensor wide = expected.to(at::kFloat);
  return actual.to(at::kFloat)
      .allclose(wide, tolerance, tolerance * wide.abs().mean().item<double>());
}

}  // namespace

Shared::Shared(at::Tensor tensor) : theirs(std::move(tensor)) {
  const at::ScalarType type = theirs.scalar_type();
  const DType dtype =
      type == at::kComplexFloat ? DType::Complex64 : parse_dtype(c10::toString(type));
  ours = Tensor::borrow(theirs.data_ptr(), theirs.sizes(), dtype, theirs.strides());
}

Shared random(at::IntArrayRef sizes, at::ScalarType dtype) {
  return Shared(at::randn(sizes).mul_(dtype == at::kInt ? 100 : 1).to(dtype));
}

Tensors ours_of(const std::vector<Shared>& tensors) {
  Tensors ours(tensors.size());
  std::ranges::transform(tensors, ours.begin(), &Shared::ours);
  return ours;
}

Harness::Harness(int threads, std::vector<std::string> filters, bool neighbours)
    : runtime_(options_for(threads)), filters_(std::move(filters)), neighbours_(neighbours) {
  at::set_num_threads(runtime_.threads());
  std::printf("%d threads\n%-12s %-38s %12s %12s %9s\n", runtime_.threads(), "group", "row",
              "opmux us", "libtorch us", "speed");
}

std::int64_t Harness::size(std::int64_t listed) const {
  return neighbours_ ? (listed + (listed / 80) + 2) | 1 : listed;
}

bool Harness::wants(const std::string& name) const {
  const std::string whole = group_ + " " + name;
  return filters_.empty() || std::ranges::any_of(filters_, [&](const std::string& filter) {
           return whole.find(filter) != std::string::npos;
         });
}

void Harness::begin_group(std::string name, bool in_headline) {
  group_ = std::move(name);
  in_headline_ = in_headline;
}

void Harness::row(const std::string& name, const std::vector<Shared>& outs, const Call& ours,
                  const Call& theirs, const Call& baseline) {
  if (!wants(name)) return;
  std::printf("%-12s %-38s ", group_.c_str(), name.c_str());
  theirs();
  std::vector<at::Tensor> expected;
  for (const Shared& out : outs) {
    expected.push_back(out.theirs.clone());
    out.theirs.fill_(77);
  }
  ours();
  if (!std::ranges::equal(outs, expected, agree, &Shared::theirs)) {
    std::printf("WRONG\n");
    all_right_ = false;
    return;
  }
  const auto times = time_in_turns({ours, theirs}, kRounds);
  std::printf("%12.3f %12.3f %8.2fx", times[0].seconds * 1e6, times[1].seconds * 1e6,
              times[0].speedup);
  if (baseline) std::printf(" %4.0f%%", 100 * time_in_turns({ours, baseline}, kRounds)[0].speedup);
  std::printf("\n");
  rows_.push_back({group_, in_headline_, times[0].speedup});
}

bool Harness::finish() const {
  const auto print_mean = [&](const char* name, const auto& counts) {
    double logs = 0;
    double lowest = INFINITY;
    int count = 0;
    for (const Row& row : rows_) {
      if (!counts(row)) continue;
      logs += std::log(row.speedup);
      lowest = std::min(lowest, row.speedup);
      ++count;
    }
    if (count > 0)
      std::printf("%s: geometric mean %.2fx over %d rows, lowest %.2fx\n", name,
                  std::exp(logs / count), count, lowest);
  };
  print_mean("Overhead", [](const Row& row) { return row.group == "Overhead"; });
  print_mean("Hard", [](const Row& row) { return row.group == "Hard"; });
  print_mean("Kernel headline", [](const Row& row) { return row.in_headline; });
  return all_right_;
}

}  // namespace opmux::bench

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  int threads = 0;
  if (const auto flag = std::ranges::find(words, "--threads"); flag != words.end()) {
    opmux::sdk::require(flag + 1 != words.end(), "--threads needs a number");
    threads = std::stoi(*(flag + 1));
    words.erase(flag, flag + 2);
  }
  const bool neighbours = std::erase(words, "--neighbours") > 0;
  const c10::InferenceMode inference;
  opmux::bench::Harness harness(threads, words, neighbours);
  opmux::bench::time_all_rows(harness);
  return harness.finish() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
