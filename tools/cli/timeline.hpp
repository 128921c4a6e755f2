// When each node and kernel of one run of a model ran.
#pragma once

#include <chrono>
#include <opmux/detail/programs.hpp>

#include "arguments.hpp"

namespace opmux::cli {

struct Timeline {
  struct Span {
    std::string node;
    std::string module;
    std::chrono::nanoseconds start{};  ///< from the start of the run
    std::chrono::nanoseconds duration{};
  };
  struct Node : Span {
    std::string op;
  };
  struct Kernel : Span {
    Step step;
    std::string shapes;
    /// The part of `duration` in which core copied or cast tensors for the kernel.
    std::chrono::nanoseconds copy_duration{};
  };

  struct Subgraph : Span {
    std::string plugin;
    std::vector<std::string> nodes;
    std::string refusal;  ///< if it is set, its nodes ran one by one
  };

  std::vector<Node> nodes;
  std::vector<Kernel> kernels;
  std::vector<Subgraph> subgraphs;
  std::vector<detail::Partition::LeftOut> left_out;
  /// Of a run that nobody watched.
  std::chrono::nanoseconds whole{};
};

/// Times new instances of a program that has run before, and keeps the fastest of a few runs.
Timeline record_timeline(const Runtime& runtime, const Program& program,
                         const ParsedArguments& inputs);

/// Chrome's trace-event JSON.
std::string to_trace(const Timeline& timeline);

}  // namespace opmux::cli
