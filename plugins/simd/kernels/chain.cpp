// opmux::elementwise, in one pass over memory. Cheap steps keep a block of vectors in registers. A
// costly one is its single op's kernel, on a piece that stays in the first-level cache. The layers
// run their epilogues on the same code.
#include <algorithm>
#include <array>
#include <bit>
#include <opmux/sdk/fusion_schema.hpp>

#include "elementwise/chain_code.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/chain.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "elementwise/accumulator-inl.hpp"
#include "elementwise/functions-inl.hpp"
#include "products/fusion-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using Instruction = ChainCode::Instruction;
using Places = std::array<PlaceCursor, ChainCode::kMaxPlaces>;

static_assert(ChainCode::kFirstSlot <= kMaxOperands);

/// For all the slots together.
constexpr int64_t kSlotBytes = 20 << 10;
static_assert(kSlotBytes >= int64_t{ChainCode::kMaxSlots} * kMaxBlockBytes);
/// Long enough to pay for calling a single op's kernel.
constexpr int64_t kPieceBytes = 4 << 10;
/// The operands of a smaller result are likely to be in a cache, where prefetching costs a tenth.
constexpr int64_t kPrefetchedBytes = 8 << 20;

/// The processor looks only a block or so ahead of a chain's many instructions, and would then wait
/// for memory at each block. So the operands of a large call are prefetched.
struct Prefetcher {
  static constexpr int64_t kBytesAhead = 2 << 10;

  // The places whose blocks it fetches.
  size_t begin = 0;
  size_t end = 0;

  HWY_INLINE void fetch_after(const Places& places, int64_t block) const {
    for (size_t k = begin; k < end; ++k) {
      const std::uint8_t* const ahead = places[k].at + (block * places[k].advance) + kBytesAhead;
      HWY_UNROLL(8)
      for (int64_t at = 0; at < kMaxBlockBytes; at += kCacheLine) __builtin_prefetch(ahead + at);
    }
  }
};

ElementwiseKernel kernel_for(Expression::Function function, DType computed) {
  ElementwiseKernel found = activation_kernel(function, computed);
  if (found.run == nullptr) found = math_kernel(function, computed);
  return found.run == nullptr ? trigonometry_kernel(function, computed) : found;
}

/// One call's code, and all that it needs besides the operands. Threads share it.
template <class T>
class Chain {
 public:
  Chain(const Call& call, const Expression& expression)
      : call_(call),
        expression_(expression),
        code_(expression, kHasFloat16Casts ? kHalves : DTypeSet(DType::BFloat16)) {}

  /// Call this once, before `run`. It may decline the call.
  Status prepare() {
    if (!link()) return call_.unsupported("sin, cos and pow need fused multiply-adds");
    const hn::ScalableTag<T> d;
    for (size_t i = 0; i < code_.number_count; ++i) {
      for (size_t lane = 0; lane < kBlockSize; lane += hn::Lanes(d))
        hn::Store(splat(d, code_.numbers[i]), d, numbers_[i].data() + lane);
    }
    return Status::Ok;
  }

  /// `call` gives the threads.
  void run(const Call& call, TensorView output, TensorViews inputs) const {
    PerOperand<BlockOperand> operands;
    size_t count = 0;
    operands[count++] = {output, code_.in_memory(expression_.result_dtype())};
    for (const TensorView input : inputs)
      operands[count++] = {input, code_.in_memory(input.dtype())};
    const List<BlockOperand> all(operands.data(), count);
    if (only_kernel_.run != nullptr) return run_elementwise(call, only_kernel_, all);
    // The driver counts the cost for a vector of the last operand.
    const int64_t cost = cost_ * int64_t{sizeof(T)} / item_size(operands[count - 1].dtype);
    const bool is_large = output.numel() * item_size(output.dtype()) >= kPrefetchedBytes;
    run_elementwise(call, {is_large ? run_grid<true> : run_grid<false>, this, kBlockSize, cost},
                    all);
  }

  static void run_in_place(const void* chain, const Call& call, TensorViews inputs) {
    static_cast<const Chain*>(chain)->run(call, inputs[0], inputs);
  }

 private:
  using Linked = Accumulator<T>::Linked;
  static constexpr size_t kBlockSize = kMaxBlockBytes / sizeof(T);

  /// A single op's kernel, whose blocks are smaller.
  struct Borrowed {
    decltype(ElementwiseKernel::run) run;
    const void* state;
    int halvings;  ///< that take a block of the chain's to one of its own
  };

  /// Returns false if this instruction set lacks one of the functions.
  bool link() {
    for (size_t i = 0; i < code_.instruction_count; ++i) {
      const Instruction& instruction = code_.instructions[i];
      const Opcode opcode = instruction.opcode;
      linked_[i] = {Accumulator<T>::handler_of(opcode), instruction.first, instruction.second};
      cost_ +=
          opcode == Opcode::Div || opcode == Opcode::DivInto || opcode == Opcode::Sqrt ? 10 : 2;
      is_one_pass_ = is_one_pass_ && !instruction.works_in_memory();
      if (opcode != Opcode::Apply) continue;
      const ElementwiseKernel found =
          kernel_for(expression_.steps()[instruction.step].function, kDTypeOf<T>);
      if (found.run == nullptr) return false;
      borrowed_[instruction.step] = {
          found.run, found.state,
          std::countr_zero(kBlockSize) - std::countr_zero(static_cast<size_t>(found.block_size))};
      cost_ += found.cost;
      if (code_.instruction_count == 1 && expression_.steps()[0].arity == 1) only_kernel_ = found;
    }
    linked_[code_.instruction_count].handler = Accumulator<T>::stop;
    return true;
  }

  template <bool Prefetches>
  static void run_grid(const void* state, const BlockGrid& grid) {
    const Chain& chain = *static_cast<const Chain*>(state);
    const size_t count = chain.code_.instruction_count;
    if (!grid.stream || chain.code_.instructions[count - 1].opcode != Opcode::StoreResult)
      return chain.run_pieces(grid, chain.linked_.data(), Prefetches);
    auto streaming = chain.linked_;
    streaming[count - 1].handler = Accumulator<T>::streaming_store();
    chain.run_pieces(grid, streaming.data(), Prefetches);
  }

  HWY_NOINLINE void run_pieces(const BlockGrid& grid, const Linked* linked, bool prefetches) const {
    alignas(kBytesPerVector) std::array<std::uint8_t, kSlotBytes> slots;
    // In a single pass, each block is done with its slots before the next begins.
    int64_t capacity = is_one_pass_ ? 1 : kPieceBytes / kMaxBlockBytes;
    while (capacity * kMaxBlockBytes * static_cast<int64_t>(code_.slot_count) > kSlotBytes)
      capacity /= 2;
    Places places;
    for (size_t i = 0; i < code_.slot_count; ++i) {
      places[ChainCode::kFirstSlot + i] = {
          slots.data() + (static_cast<int64_t>(i) * capacity * kMaxBlockBytes),
          is_one_pass_ ? 0 : kMaxBlockBytes};
    }
    for (size_t i = 0; i < code_.number_count; ++i) {
      places[ChainCode::kFirstNumber + i] = {
          reinterpret_cast<std::uint8_t*>(const_cast<T*>(numbers_[i].data())), 0};
    }
    const Prefetcher prefetcher{grid.stream ? ChainCode::kFirstInput : ChainCode::kOutput,
                                prefetches ? 1 + expression_.input_count() : 0};
    const int64_t width = is_one_pass_ ? grid.blocks : capacity;
    for (int64_t row = 0; row < grid.rows; ++row) {
      for (int64_t block = 0; block < grid.blocks; block += width) {
        for (size_t k = 0; k <= expression_.input_count(); ++k) {
          places[k] = {grid.first.at[k] + (row * grid.pitch[k]) + (block * grid.advance[k]),
                       grid.advance[k]};
        }
        run_piece(linked, places, std::min(width, grid.blocks - block), grid.stream, prefetcher);
      }
    }
  }

  HWY_INLINE void run_piece(const Linked* linked, const Places& places, int64_t blocks, bool stream,
                            const Prefetcher& prefetcher) const {
    bool starts_run = true;
    bool has_fetched = false;
    for (size_t i = 0; i < code_.instruction_count; ++i) {
      const Instruction& instruction = code_.instructions[i];
      if (instruction.opcode == Opcode::Apply) {
        apply(instruction, places, blocks, stream);
      } else if (instruction.opcode == Opcode::RoundInMemory) {
        round_in_memory(instruction, places, blocks);
      } else if (starts_run) {
        for (int64_t block = 0; block < blocks; ++block) {
          if (!has_fetched) prefetcher.fetch_after(places, block);
          Accumulator<T>::run(linked + i, places.data(), block);
        }
        has_fetched = true;
      }
      starts_run = instruction.works_in_memory();
    }
  }

  void apply(const Instruction& instruction, const Places& places, int64_t blocks,
             bool stream) const {
    const Borrowed& kernel = borrowed_[instruction.step];
    BlockGrid grid;
    size_t k = 0;
    for (const size_t place : {instruction.result, instruction.first, instruction.second}) {
      grid.first.at[k] = places[place].at;
      grid.advance[k] = places[place].advance >> kernel.halvings;
      grid.pitch[k++] = 0;
    }
    grid.blocks = blocks << kernel.halvings;
    grid.rows = 1;
    grid.stream = stream && instruction.result == ChainCode::kOutput;
    kernel.run(kernel.state, grid);
  }

  HWY_NOINLINE void round_in_memory(const Instruction& instruction, const Places& places,
                                    int64_t blocks) const {
    const DType dtype = expression_.steps()[instruction.step].dtype;
    const int64_t count = blocks * int64_t{kBlockSize};
    alignas(kBytesPerVector) std::array<std::uint8_t, kPieceBytes> narrow;
    std::uint8_t* const wide = places[instruction.first].at;
    convert(call_, narrow.data(), dtype, 1, wide, kDTypeOf<T>, 1, count);
    convert(call_, wide, kDTypeOf<T>, 1, narrow.data(), dtype, 1, count);
  }

  const Call& call_;
  const Expression& expression_;
  ChainCode code_;
  int64_t cost_ = 0;
  /// Whether every instruction works in registers.
  bool is_one_pass_ = true;
  /// A lone activation, as many epilogues are, needs no pieces: its op's kernel is all the code.
  ElementwiseKernel only_kernel_{};
  std::array<Linked, ChainCode::kMaxInstructions + 1> linked_;
  std::array<Borrowed, Expression::kMaxSteps> borrowed_;
  alignas(kBytesPerVector) std::array<std::array<T, kBlockSize>, ChainCode::kMaxNumbers> numbers_;
};

template <class T>
Status run_alone(const Call& call, const Expression& expression, TensorViews inputs) {
  Chain<T> chain(call, expression);
  const Status status = chain.prepare();
  if (status == Status::Ok) chain.run(call, call.output(), inputs);
  return status;
}

template <class T>
Status run_after_layer(const Call& call, const Expression& expression, TensorViews others,
                       LayerKernel layer) {
  Chain<T> chain(call, expression);
  if (const Status status = chain.prepare(); status != Status::Ok) return status;
  ExpressionEpilogue epilogue(call, others, Chain<T>::run_in_place, &chain);
  const Status status = layer(call, &epilogue);
  if (status == Status::Ok) epilogue.finish();
  return status;
}

Status run_chain(const Call& call) {
  const schema::opmux_elementwise args{call};
  const Expression expression(args.inputs, args.expression);
  if (call.dtype() == DType::Float64) return run_alone<double>(call, expression, args.inputs);
  return run_alone<float>(call, expression, args.inputs);
}

void register_chain(Registry& registry) {
  registry.add("opmux::elementwise", kFloats, kTakesStrides | kTakesAliasing, run_chain);
}

}  // namespace

inline namespace products {

Status run_with_expression(const Call& call, LayerKernel layer, TensorViews others,
                           std::string_view expression) {
  const Expression steps(call.dtype(), others, expression);
  if (call.dtype() == DType::Float64) return run_after_layer<double>(call, steps, others, layer);
  return run_after_layer<float>(call, steps, others, layer);
}

}  // namespace products
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(chain)
#endif
