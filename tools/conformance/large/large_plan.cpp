#include "conformance/large/large_plan.hpp"

#include <algorithm>
#include <cmath>
#include <opmux/sdk/dims.hpp>

#include "conformance/bounds/profiles.hpp"
#include "conformance/cases/resizing.hpp"
#include "conformance/cases/value_patterns.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/large/gathered_calls.hpp"
#include "conformance/large/tiles.hpp"
#include "conformance/large/variants.hpp"

namespace opmux::conformance {
namespace {

/// A little over 2^24 elements of float32. A worker holds several copies of each tensor.
constexpr int64_t kMostBytes = 72'000'000;
constexpr int64_t kMostDeepBytes = 150'000'000;
constexpr int64_t kPast16Bits = 65543;
constexpr int64_t kPast21Bits = 2'200'000;
/// How much a job spends on the calls of real models, in the units of `GatheredCall::cost`.
constexpr int64_t kModelBudget = 150'000;

/// Operands of an elementwise op. The last shape serves the remaining operands too.
struct Operands {
  std::vector<Ints> shapes;
  std::vector<Ints> tiles;
  Ints first_memory_order{};
};

class LargePlanner {
 public:
  LargePlanner(const OpInfo& op, const Job& job, std::uint64_t seed)
      : op_(op), test_info_(test_info_of(op)), job_(job), seed_(seed) {}

  Plan plan(const std::vector<Case>& templates) {
    if (op_.elementwise && !kFloat8s.contains(job_.dtype)) add_elementwise_cases();
    const auto& table = LargeCaseTable::builtin().by_op();
    if (const auto written = table.find(op_.name); written != table.end()) {
      for (const LargeCase& large : written->second) add_written(large);
    } else if (!op_.elementwise && !templates.empty() && has_bound_for_any_size()) {
      add_grown_cases(templates.front());
    }
    if (gathered_calls().contains(op_.name)) add_gathered_calls(gathered_calls().at(op_.name));
    if (job_.coverage.is_deep && !kFloat8s.contains(job_.dtype)) add_deep_cases(templates);
    return std::move(plan_);
  }

 private:
  using Maker = std::function<Case(Samples&)>;

  /// Both makers get the same random numbers, which no limit on the elements changes.
  void add(int64_t elements, const Maker& make_whole, const Maker& make_tile = {}) {
    const std::uint64_t seed = (seed_ * 1000003) + 500009 + considered_++;
    if (elements > job_.coverage.max_elements || elements * item_size(job_.dtype) > most_bytes_)
      return;
    const auto seeded = [&](const Maker& make) {
      return seeded_case(op_, test_info_, job_.dtype, seed, make);
    };
    // A kernel that is already known to be wrong would need the reference for each whole case.
    plan_.push_back({seeded(make_whole), kPlain, true, RunsIf::NoneFailed});
    if (op_.name == "aten::rand" || op_.name == "aten::randn") plan_.back().groups |= kRareDraws;
    if (make_tile) plan_.back().make_tile = seeded(make_tile);
  }

  void add_written(const LargeCase& large) {
    if (!large.dtypes.contains(job_.dtype)) return;
    const Maker make_tile = [large, &op = op_](Samples& s) { return large.tile(op, s); };
    add(
        large.elements(), [large, &op = op_](Samples& s) { return large.whole(op, s); },
        large.has_tile() ? make_tile : Maker());
  }

  void add_deep_cases(const std::vector<Case>& templates) {
    most_bytes_ = kMostDeepBytes;
    Samples samples(op_, test_info_, job_.dtype, seed_);
    if (op_.elementwise && !op_.random) add_deep_elementwise_cases(samples);
    const LargeCaseTable& table = LargeCaseTable::builtin();
    if (table.by_op().contains(op_.name)) {
      // It is unspecified whether a NaN spreads through a mask, or through a convolution's gaps.
      const bool takes_specials = !templates.empty() && !test_info_.derives_finite_cases &&
                                  !op_.name.ends_with("attention") && !is_convolution(op_);
      add_variants(table.by_op().at(op_.name), takes_specials, samples);
    }
    const auto deep = table.deep_by_op().find(op_.name);
    if (deep == table.deep_by_op().end()) return;
    const auto& draws = deep->second.random;
    const size_t count = draws.empty() ? 0 : std::max<size_t>(60, 6 * draws.size());
    for (size_t i = 0; i < count; ++i) add_written(draws[i % draws.size()](samples));
    for (const LargeCase& large : deep->second.written) add_written(large);
  }

  /// Some of the written cases again: as views, unaligned, or with special values.
  void add_variants(const std::vector<LargeCase>& cases, bool takes_specials, Samples& samples) {
    constexpr int kCount = 24;
    for (int turn = 0; turn < kCount; ++turn) {
      LargeCase large = cases[static_cast<size_t>(samples.integer(0, std::ssize(cases)))];
      const bool is_factory = large.call.find("T[") == std::string::npos;
      if (!large.has_tile() || is_factory || large.elements() > kPast21Bits) continue;
      large.has_specials = turn % 3 == 0 && takes_specials &&
                           (large.filling == Filling::Random || large.filling == Filling::Rising);
      // A case in a dtype that the table spares is worth as much as a variant.
      if (large.dtypes.contains(DType::Float32) && is_float(job_.dtype)) large.dtypes = kFloats;
      const size_t before = plan_.size();
      add_written(large);
      if (plan_.size() > before && !large.has_specials) vary_last(turn % 3 == 1);
    }
  }

  void vary_last(bool is_unaligned) {
    Planned& last = plan_.back();
    if (is_unaligned) {
      last.groups = kUnaligned;
      return;
    }
    last.make = seeded_case(
        op_, test_info_, job_.dtype, seed_ + considered_,
        [&op = op_, make = last.make](Samples& s) { return in_random_layouts(op, make(), s); });
  }

  void add_deep_elementwise_cases(Samples& samples) {
    for (int turn = 0; turn < 24; ++turn) {
      const int64_t columns = any_size_up_to(samples, 70000);
      const int64_t rows = any_size_up_to(samples, 1'000'000 / columns);
      const Ints tile{std::min<int64_t>(rows, 7), std::min<int64_t>(columns, 263)};
      Operands operands{{{rows, columns}}, {tile}};
      if (turn % 4 > 1) {
        // The later operands are one row, or one column.
        const size_t dim = turn % 2 == 0 ? 0 : 1;
        for (std::vector<Ints>* shapes : {&operands.shapes, &operands.tiles}) {
          Ints line = shapes->front();
          line[dim] = 1;
          shapes->push_back(line);
        }
      }
      const size_t before = plan_.size();
      add_operands(operands);
      if (plan_.size() > before && turn % 3 != 0) vary_last(turn % 3 == 1);
    }
    add_operands({{{4099, 4111}}, {{67, 61}}, {1, 0}});
    const int64_t longest = (int64_t{1} << 27) / std::max<int64_t>(item_size(job_.dtype), 2);
    add_operands({{{longest + 4357}}, {{4099}}});
  }

  /// Each seed and dtype takes other calls.
  void add_gathered_calls(const std::vector<GatheredCall>& calls) {
    Samples samples(op_, test_info_, job_.dtype, seed_);
    std::vector<const GatheredCall*> shuffled;
    for (const GatheredCall& call : calls) {
      shuffled.push_back(&call);
      std::swap(shuffled.back(),
                shuffled[static_cast<size_t>(samples.integer(0, std::ssize(shuffled)))]);
    }
    int64_t left = kModelBudget;
    for (const GatheredCall* call : shuffled) {
      if (call->cost > left) continue;
      left -= call->cost;
      add_written(call->large);
    }
  }

  void add_elementwise_cases() {
    add_operands({{{2048, 1056}}, {{7, 1056}}});
    if (op_.random) return;
    add_operands({{{70001, 31}}, {{67, 31}}, {1, 0}});
    if (Samples(op_, test_info_, job_.dtype, 0).operand_count() > 1) {
      add_operands({{{70001, 31}, {31}}, {{67, 31}, {31}}});
      add_operands({{{31, 70001}, {31, 1}}, {{7, 263}, {7, 1}}});
      add_operands({{{2, 12, 301, 303}, {2, 1, 1, 303}}, {{2, 5, 2, 303}, {2, 1, 1, 303}}});
      add_operands({{{kPast21Bits + 1}, {}}, {{1021}, {}}});
    }
    // More than 65,535 blocks of 256 threads cover, and than a float32 can count.
    const int64_t longest = (int64_t{1} << 26) / std::max<int64_t>(item_size(job_.dtype), 4);
    add_operands({{{longest + 4357}}, {{4099}}});
  }

  void add_operands(const Operands& operands) {
    const Keywords keywords = test_info_.keywords_of(job_.dtype);
    const int64_t elements = sdk::product(operands.shapes.front());
    if (op_.random) {
      add(elements, [=](Samples& s) { return s.call_on(s.operands(operands.shapes), keywords); });
      return;
    }
    const Maker make_tile = [=, &op = op_](Samples& s) {
      return map_tensors(op, s.call_on(s.operands(operands.tiles), keywords),
                         [&](size_t, const Tensor& tensor) {
                           return tensor.numel() > 1000 ? s.with_specials(tensor) : tensor;
                         });
    };
    const Maker make_whole = [=, &op = op_](Samples& s) {
      size_t next = 0;
      return map_tensors(op, make_tile(s), [&](size_t, const Tensor& tile) {
        const size_t operand = next++;
        return repeated(tile, operands.shapes[std::min(operand, operands.shapes.size() - 1)],
                        operand == 0 ? operands.first_memory_order : Ints());
      });
    };
    add(elements, make_whole, make_tile);
  }

  /// A brief op info may state a bound that holds only for the lengths of its samples.
  bool has_bound_for_any_size() const {
    return !test_info_.is_brief || test_info_.accuracy.kind != Accuracy::Kind::Bounded;
  }

  /// Each dim alone past 2^16, and then all of them at once.
  void add_grown_cases(const Case& base) {
    const Ints sizes = sizes_in(op_, base);
    if (sizes.empty() || test_info_.needs_distinct_indices) return;
    // The work of a plugin's own op may grow with the square of a dim.
    const int64_t most = op_.own ? kPast21Bits / 16 : kPast21Bits;
    for (const int64_t size : sizes) {
      int64_t grown = kPast16Bits;
      while (largest_after(op_, base, size, grown) > most && grown > size) grown = grown / 2;
      add_grown(base, {size}, {grown | 1});
    }
    if (sizes.size() == 1) return;
    // No product of the op's dims, and so no matrix product's work, is then above 2^21.
    size_t dims = sizes.size();
    for (const auto& [arg_index, tensor] : tensors_of(op_, base))
      dims = std::max(dims, static_cast<size_t>(tensor.rank()));
    auto next = static_cast<int64_t>(std::pow(kPast21Bits, 1.0 / static_cast<double>(dims)));
    Ints grown;
    for (; grown.size() < sizes.size(); ++next) {
      if (std::ranges::count(sizes, next) == 0) grown.push_back(next);
    }
    add_grown(base, sizes, grown);
  }

  void add_grown(const Case& base, const Ints& from, const Ints& to) {
    if (std::ranges::max(to) > test_info_.longest_dim) return;
    const auto grow = [=, &op = op_](const auto& refill) {
      Case call = base;
      for (size_t i = 0; i < from.size(); ++i) call = resized(op, call, from[i], to[i], refill);
      return call;
    };
    const Case shapes = grow([](size_t, const Tensor& like, const Ints& sizes) {
      return like.as_strided(sizes, Ints(sizes.size(), 0), like.storage_offset());
    });
    add(largest_in(op_, shapes), [grow](Samples& s) {
      return grow([&](size_t, const Tensor& like, const Ints& sizes) {
        return s.tensor_like(like, sizes);
      });
    });
  }

  const OpInfo& op_;
  const OpTestInfo& test_info_;
  const Job& job_;
  std::uint64_t seed_;
  std::uint64_t considered_ = 0;
  int64_t most_bytes_ = kMostBytes;
  Plan plan_;
};

}  // namespace

Plan plan_large(const OpInfo& op, const Job& job, std::uint64_t seed,
                const std::vector<Case>& templates) {
  // The kernels of a composite or of a Scalar form have jobs of their own.
  if (!job.is_own_kernel || !job.input_dtypes.contains(job.dtype)) return {};
  return LargePlanner(op, job, seed).plan(templates);
}

}  // namespace opmux::conformance
