#include "memory.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <mutex>
#include <new>
#include <ranges>
#include <utility>

namespace opmux::bench {
namespace {

using std::int64_t;

std::shared_ptr<void> heap_block(int64_t bytes, int64_t alignment) {
  const auto aligned = static_cast<std::align_val_t>(alignment);
  return {operator new(static_cast<std::size_t>(bytes), aligned),
          [aligned](void* block) { operator delete(block, aligned); }};
}

int64_t bytes_of(const Tensor& tensor) { return tensor.numel() * item_size(tensor.dtype()); }

Tensors tensors_in(const Keywords& arguments) {
  Tensors tensors;
  for (const auto& [name, value] : arguments) {
    if (const auto* tensor = value.get_if<Tensor>()) tensors.push_back(*tensor);
    if (const auto* list = value.get_if<Tensors>())
      std::ranges::copy_if(*list, std::back_inserter(tensors), &Tensor::defined);
  }
  return tensors;
}

/// Follows the results of a watched run by their addresses, so that a view counts as its base.
class Lifetimes {
 public:
  void see(const KernelRun& run) {
    ++now_;
    Tensors untracked;
    for (const Tensor& argument : tensors_in(run.arguments)) {
      if (!use(argument) && !argument.is_read_only()) untracked.push_back(argument);
    }
    for (const Tensor& result : run.results) {
      if (!result.defined()) continue;
      // A watcher is shown a copy of an argument that the call writes over.
      const bool overwrites = std::ranges::any_of(
          untracked, [&](const Tensor& copy) { return copy.sizes() == result.sizes(); });
      if (!overwrites || !use(result))
        lives_.push_back({address_of(result), bytes_of(result), now_, now_});
    }
  }

  /// An input takes none of the program's memory, but must not be taken for a copy.
  void add_input(const Tensor& input) { lives_.push_back({address_of(input), bytes_of(input)}); }

  /// False if no result has this memory.
  bool use(const Tensor& tensor) {
    for (Life& life : std::views::reverse(lives_)) {
      if (address_of(tensor) < life.start || address_of(tensor) >= life.start + life.bytes)
        continue;
      life.last_use = now_;
      return true;
    }
    return false;
  }

  int64_t largest_set() const {
    int64_t largest = 0;
    for (int64_t call = 1; call <= now_; ++call) {
      int64_t total = 0;
      for (const Life& life : lives_)
        total += life.birth > 0 && life.birth <= call && call <= life.last_use ? life.bytes : 0;
      largest = std::max(largest, total);
    }
    return largest;
  }

 private:
  struct Life {
    std::intptr_t start = 0;
    int64_t bytes = 0;
    int64_t birth = 0;
    int64_t last_use = 0;
  };

  static std::intptr_t address_of(const Tensor& tensor) {
    return reinterpret_cast<std::intptr_t>(tensor.data());
  }

  std::vector<Life> lives_;
  int64_t now_ = 0;
};

/// Such as "index_put" for "aten::index_put.default".
std::string_view stem_of(std::string_view op) {
  op.remove_prefix(op.rfind(':') + 1);
  return op.substr(0, op.find('.'));
}

bool only_moves_data(std::string_view op) {
  constexpr std::array<std::string_view, 7> kWords{"copy",    "clone",  "contiguous", "index_put",
                                                   "scatter", "repeat", "stack"};
  const std::string_view stem = stem_of(op);
  return stem == "cat" || std::ranges::any_of(kWords, [&](std::string_view word) {
           return stem.find(word) != std::string_view::npos;
         });
}

}  // namespace

int64_t allocated_peak(const std::string& model, const Keywords& inputs) {
  struct Totals {
    std::mutex mutex;
    int64_t out = 0;
    int64_t peak = 0;

    void add(int64_t bytes) {
      const std::scoped_lock held(mutex);
      peak = std::max(peak, out += bytes);
    }
  };
  const auto totals = std::make_shared<Totals>();
  Options options;
  options.allocator = [totals](int64_t bytes, int64_t alignment) {
    const std::shared_ptr<void> block = heap_block(bytes, alignment);
    totals->add(bytes);
    return std::shared_ptr<void>(block.get(),
                                 [block, totals, bytes](void*) { totals->add(-bytes); });
  };
  const Program program(Runtime(options), model);
  const int64_t loaded = totals->out;
  program.run({}, inputs);
  totals->peak = totals->out;
  int64_t outputs = 0;
  {
    const Values results = program.run({}, inputs);
    outputs = totals->out;
  }
  outputs -= totals->out;
  return totals->peak - loaded - outputs;
}

int64_t largest_live_set(const std::string& model, const Keywords& inputs) {
  // No block is freed, so that no address has two meanings by chance.
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> blocks;
  Options options;
  options.allocator = [&](int64_t bytes, int64_t alignment) {
    const std::scoped_lock held(mutex);
    return blocks.emplace_back(heap_block(bytes, alignment));
  };
  const Program program(Runtime(options), model);
  Lifetimes lifetimes;
  for (const Tensor& input : tensors_in(inputs)) lifetimes.add_input(input);
  const Watcher watcher{.on_kernel = [&](const KernelRun& run) { lifetimes.see(run); }};
  for (const Value& output : program.run({}, inputs, watcher)) {
    if (const auto* tensor = output.get_if<Tensor>()) lifetimes.use(*tensor);
  }
  return lifetimes.largest_set();
}

Copies copies_in_a_run(const Program& program, const Keywords& inputs) {
  Copies copies;
  // Of the running node's last call that moved data: its result, and the values that it put there.
  int64_t result_bytes = 0;
  int64_t source_bytes = 0;
  const auto on_kernel = [&](const KernelRun& run) {
    copies.core_seconds += std::chrono::duration<double>(run.copy_duration).count();
    if (!only_moves_data(run.step.op)) return;
    result_bytes = source_bytes = bytes_of(run.results.at(0));
    copies.bytes += result_bytes;
    if (!stem_of(run.step.op).starts_with("copy"))
      source_bytes = bytes_of(tensors_in(run.arguments).back());
  };
  const auto on_node = [&](const NodeRun& run) {
    // An update in place returns the whole tensor, but writes only the new values.
    if (stem_of(run.op).ends_with('_')) copies.bytes -= result_bytes - source_bytes;
    result_bytes = source_bytes = 0;
  };
  program.run({}, inputs, {on_node, on_kernel});
  return copies;
}

int64_t process_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t kibibytes = 0; word == field + ":" && status >> kibibytes) return kibibytes * 1024;
  }
  throw Error(ErrorKind::File, "/proc/self/status has no " + field);
}

}  // namespace opmux::bench
