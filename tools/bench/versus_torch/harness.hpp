// Times opmux against libtorch in one process: the same threads, the same inputs, each side's
// public call, and results compared first.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <opmux/runtime.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "bench/ceilings.hpp"

/// A row whose two calls are expressions, on the Harness `h`.
#define ROW(NAME, OUTS, OURS, THEIRS) h.row(NAME, OUTS, [&] { OURS; }, [&] { THEIRS; })

namespace opmux::bench {

/// The same memory on both sides.
struct Shared {
  at::Tensor theirs;
  Tensor ours;

  explicit Shared(at::Tensor tensor);
};

using Outs = std::vector<Shared>;

template <class... Results>
Outs outs_of(const std::tuple<Results...>& results) {
  return std::apply([](const auto&... each) { return Outs{Shared(each)...}; }, results);
}

Shared random(at::IntArrayRef sizes, at::ScalarType dtype = at::kFloat);
Tensors ours_of(const std::vector<Shared>& tensors);

class Harness {
 public:
  using Call = std::function<void()>;

  /// Runs only the rows whose name has one of `filters`, if there are any.
  Harness(int threads, std::vector<std::string> filters, bool neighbours);

  const Runtime& runtime() const { return runtime_; }
  /// `listed` itself, or with --neighbours an odd size near it.
  std::int64_t size(std::int64_t listed) const;
  bool wants(const std::string& name) const;

  /// The rows that follow belong to this group. Only some groups count in the headline.
  void begin_group(std::string name, bool in_headline);

  /// `ours` must leave in `outs` what they hold after `theirs`. With a `baseline`, the row also
  /// gives our speed as a share of that call's.
  void row(const std::string& name, const std::vector<Shared>& outs, const Call& ours,
           const Call& theirs, const Call& baseline = {});

  /// Prints the geometric means. False if a result was wrong.
  bool finish() const;

 private:
  struct Row {
    std::string group;
    bool in_headline;
    double speedup;
  };

  Runtime runtime_;
  std::vector<std::string> filters_;
  bool neighbours_;
  std::string group_;
  bool in_headline_ = false;
  std::vector<Row> rows_;
  bool all_right_ = true;
};

/// The benchmark set.
void time_all_rows(Harness& harness);
/// Its last group.
void time_hard_rows(Harness& harness);
/// Times joining eight matrices of this size, side by side.
void cat(Harness& harness, const std::string& name, std::int64_t rows, std::int64_t columns);

}  // namespace opmux::bench
