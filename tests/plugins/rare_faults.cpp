// Planted faults that only some combinations of arguments, some integers or some patterns of data
// bring out. Each is in an op and dtype of its own. With the option `faults = false`, the same
// kernels are right.
#include <deque>
#include <numeric>
#include <opmux/sdk/schema.hpp>
#include <span>

#include "faulty/faulty.hpp"
#include "portable_kernels.hpp"

namespace opmux::faulty {
namespace {

/// A call whose arguments can be replaced before portable's kernel gets it.
class Misread {
 public:
  explicit Misread(const Call& call)
      : call_(call.raw()), args_(call_.args, call_.args + call_.arg_count) {}

  void set(int index, Scalar number) { at(index) = number.raw(); }
  void clear(int index) { at(index) = {}; }
  void set_list(int index, std::vector<int64_t> items) {
    const std::vector<int64_t>& kept = lists_.emplace_back(std::move(items));
    at(index).as.list = {kept.data(), std::ssize(kept)};
  }

  /// Replaces one tensor argument by a copy, and gives that copy's elements.
  template <class T>
  std::span<T> elements(int index) {
    copy_ = *at(index).as.tensor;
    const auto count = static_cast<std::size_t>(copy_.numel);
    const auto* first = static_cast<const T*>(copy_.data);
    copy_.data = lists_.emplace_back(count + 1).data();
    at(index).as.tensor = &copy_;
    std::copy_n(first, count, static_cast<T*>(copy_.data));
    return {static_cast<T*>(copy_.data), count};
  }

  Status run(const opmux_kernel& kernel) {
    call_.args = args_.data();
    call_.kernel_data = kernel.data;
    return static_cast<Status>(kernel.run(&call_));
  }

 private:
  opmux_value& at(int index) { return args_.at(static_cast<std::size_t>(index)); }

  opmux_call call_;
  std::vector<opmux_value> args_;
  std::deque<std::vector<int64_t>> lists_;
  opmux_tensor copy_{};
};

class RarePlanter {
 public:
  explicit RarePlanter(Registry& registry)
      : registry_(registry), has_faults_(registry.option("faults") != "false") {}

  /// `fault(args, call)` may change the call that portable's kernel then gets.
  template <class Args, class Fault>
  void misread(const char* op, DType dtype, Fault fault) {
    const std::vector<opmux_kernel>& kernels = portable_kernels(registry_.host());
    const auto kernel = std::ranges::find_if(kernels, [&](const opmux_kernel& one) {
      return one.op == std::string_view(op) && DTypeSet(one.dtypes).contains(dtype);
    });
    require(kernel != kernels.end(), "portable lacks ", op);
    registry_.add(op, dtype, [kernel, fault, has_fault = has_faults_](const Call& call) {
      Misread changed(call);
      if (has_fault) fault(Args(call), changed);
      return changed.run(*kernel);
    });
  }

  /// `kernel(call, has_fault)` does all the work.
  template <class Kernel>
  void write(const char* op, DType dtype, Kernel kernel, std::uint32_t takes = 0) {
    registry_.add(op, dtype, takes,
                  [kernel, has_fault = has_faults_](const Call& call) { kernel(call, has_fault); });
  }

 private:
  Registry& registry_;
  bool has_faults_;
};

int64_t largest(IntList values) { return values.empty() ? 0 : std::ranges::max(values); }

/// The list, with no item above `most`.
std::vector<int64_t> capped(IntList values, int64_t most) {
  std::vector<int64_t> items(values.begin(), values.end());
  for (int64_t& item : items) item = std::min(item, most);
  return items;
}

void plant_combinations(RarePlanter& bed) {
  using namespace schema;
  bed.misread<convolution>("aten::convolution", Float32, [](const auto& args, Misread& call) {
    const bool is_depthwise = args.groups > 1 && args.weight.size(1) == 1 && !args.transposed;
    if (is_depthwise && args.input.rank() == 4 && largest(args.stride) > 1)
      call.set_list(convolution::kDilation, capped(args.dilation, 1));
  });
  bed.misread<convolution>("aten::convolution", BFloat16, [](const auto& args, Misread& call) {
    if (args.transposed && args.groups > 1 && largest(args.output_padding) > 0)
      call.clear(convolution::kBias);
  });
  bed.misread<avg_pool2d>("aten::avg_pool2d", Float32, [](const auto& args, Misread& call) {
    if (args.ceil_mode && !args.count_include_pad && largest(args.padding) > 0)
      call.clear(avg_pool2d::kDivisorOverride);
  });
  using Attention = scaled_dot_product_attention;
  bed.misread<Attention>("aten::scaled_dot_product_attention", Float16,
                         [](const auto& args, Misread& call) {
                           if (args.is_causal && args.key.size(-1) != args.value.size(-1))
                             call.set(Attention::kScale, 1 / std::sqrt(args.value.size(-1)));
                         });
  bed.misread<addmm>("aten::addmm", Float32, [](const auto& args, Misread& call) {
    if (args.beta == 0 && args.mat1.size(0) == 1) call.set(addmm::kAlpha, 1.0);
  });
  bed.misread<native_group_norm>("aten::native_group_norm", Float16,
                                 [](const auto& args, Misread& call) {
                                   if (!args.bias && args.group == args.C)
                                     call.clear(native_group_norm::kWeight);
                                 });
  bed.misread<_embedding_bag>("aten::_embedding_bag", Float32, [](const auto& args, Misread& call) {
    if (args.per_sample_weights && args.padding_idx == 0) call.set(_embedding_bag::kPaddingIdx, -1);
  });
}

void plant_large_arguments(RarePlanter& bed) {
  using namespace schema;
  using MaxPool = max_pool2d_with_indices;
  bed.misread<MaxPool>("aten::max_pool2d_with_indices", Float32,
                       [](const auto& args, Misread& call) {
                         if (largest(args.padding) < 8)
                           call.set_list(MaxPool::kKernelSize, capped(args.kernel_size, 15));
                       });
  bed.misread<native_layer_norm>("aten::native_layer_norm", Float32,
                                 [](const auto& args, Misread& call) {
                                   call.set(native_layer_norm::kEps, std::max(args.eps, 1e-9));
                                 });
  bed.misread<topk>("aten::topk", Float32, [](const auto& args, Misread& call) {
    if (args.k > 1024) call.set(topk::kLargest, true);
  });
  bed.misread<flip>("aten::flip", Int16, [](const auto& args, Misread& call) {
    std::vector<int64_t> dims(args.dims.begin(), args.dims.end());
    std::erase_if(dims, [](int64_t dim) { return dim >= 8; });
    call.set_list(flip::kDims, dims);
  });
  bed.misread<constant_pad_nd>("aten::constant_pad_nd", Int32, [](const auto& args, Misread& call) {
    if (args.pad.size() > 8) call.set(constant_pad_nd::kValue, 0);
  });
  // The second batch of tensors is read from the start of the list again.
  bed.write("aten::cat", Float16, [](const Call& call, bool has_fault) {
    const cat args(call);
    const int64_t rows = product(call.output().sizes().first(args.dim));
    auto* out = call.output().data<Half>();
    for (int64_t i = 0; i < rows * args.tensors.size(); ++i) {
      const int64_t number = i % args.tensors.size();
      const TensorView own = args.tensors[number];
      const TensorView early = args.tensors[number % 512];
      const TensorView read = has_fault && early.numel() == own.numel() ? early : own;
      const int64_t length = own.numel() / rows;
      out = std::copy_n(read.data<Half>() + (i / args.tensors.size() * length), length, out);
    }
  });
}

/// A fast path through `Narrow`, whose test of the range is too generous.
template <class Narrow, class T>
void detour(std::span<T> values, double limit) {
  if (std::ranges::any_of(values, [&](T x) { return std::abs(cast<double>(x)) >= limit; })) return;
  for (T& x : values) x = cast<T>(cast<Narrow>(x));
}

template <class Narrow, class T>
auto detour_of_self(double limit) {
  return [limit](const Call&, Misread& call) {
    detour<Narrow>(call.elements<T>(schema::kSelf), limit);
  };
}

template <class Narrow>
Scalar after_detour(Scalar number, double limit) {
  auto value = number.to<int64_t>();
  detour<Narrow>(std::span(&value, 1), limit);
  return value;
}

void plant_integers(RarePlanter& bed) {
  using namespace schema;
  bed.misread<Call>("aten::lt.Tensor", Int32, detour_of_self<float, int>(0x1p26));
  bed.misread<Call>("aten::div.Tensor_mode", Int64, detour_of_self<int, int64_t>(0x1p32));
  bed.misread<Call>("aten::sort", Int64, detour_of_self<double, int64_t>(0x1p60));
  bed.misread<Call>("aten::amax", Int32, detour_of_self<float, int>(0x1p30));
  bed.misread<Call>("aten::cumsum", Int16, detour_of_self<opmux::BFloat16, std::int16_t>(1000));
  bed.misread<Call>("aten::mm", Int32, detour_of_self<std::int16_t, int>(0x1p16));
  bed.misread<Call>("aten::index_select", Int32, detour_of_self<Half, int>(65504));
  bed.misread<clamp>("aten::clamp", Int32, [](const auto& args, Misread& call) {
    call.set(clamp::kMax, after_detour<float>(*args.max, 0x1p30));
  });
  bed.misread<add_Tensor>("aten::add.Tensor", Int64, [](const auto& args, Misread& call) {
    call.set(add_Tensor::kAlpha, after_detour<double>(args.alpha, 0x1p63));
  });
  bed.misread<full>("aten::full", Int64, [](const auto& args, Misread& call) {
    call.set(full::kFillValue, after_detour<int>(args.fill_value, 0x1p33));
  });
}

/// Takes the maximum and the sum in one pass over blocks. With the fault, a first block that is
/// wholly masked gives exp(-inf + inf).
void online_softmax(const Call& call, bool has_fault) {
  constexpr int64_t kBlock = 2048;
  const schema::_softmax args(call);
  const auto* x = args.self.data<float>();
  for_each_row(args.self, args.dim, [&](int64_t first, int64_t length, int64_t step, int64_t) {
    const auto at = [&](int64_t i) { return x[first + (i * step)]; };
    float highest = -INFINITY;
    float sum = 0;
    for (int64_t begin = 0; begin < length; begin += kBlock) {
      const int64_t end = std::min(begin + kBlock, length);
      const float before = highest;
      for (int64_t i = begin; i < end; ++i) highest = std::max(highest, at(i));
      const float shift = highest == -INFINITY && !has_fault ? 0 : highest;
      sum *= std::exp(before - shift);
      for (int64_t i = begin; i < end; ++i) sum += std::exp(at(i) - shift);
    }
    for (int64_t i = 0; i < length; ++i)
      call.output().data<float>()[first + (i * step)] = std::exp(at(i) - highest) / sum;
  });
}

/// With the fault, the maximum is only that of the first block, and exp may overflow later.
void shifted_log_softmax(const Call& call, bool has_fault) {
  const schema::_log_softmax args(call);
  const auto* x = args.self.data<float>();
  for_each_row(args.self, args.dim, [&](int64_t first, int64_t length, int64_t step, int64_t) {
    const auto at = [&](int64_t i) { return x[first + (i * step)]; };
    float highest = -INFINITY;
    for (int64_t i = 0; i < length && (!has_fault || i < 1024 || highest == -INFINITY); ++i)
      highest = std::max(highest, at(i));
    float sum = 0;
    for (int64_t i = 0; i < length; ++i) sum += std::exp(at(i) - highest);
    for (int64_t i = 0; i < length; ++i)
      call.output().data<float>()[first + (i * step)] = (at(i) - highest) - std::log(sum);
  });
}

/// With the fault, one pass sums the distances from the first element, which may be an outlier.
void variance(const Call& call, bool has_fault) {
  const schema::var_mean_correction args(call);
  std::vector<std::vector<float>> rows(static_cast<std::size_t>(count_of(call)));
  for_each_term<float>(call,
                       [&](int64_t i, float x) { rows[static_cast<std::size_t>(i)].push_back(x); });
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto count = static_cast<float>(rows[i].size());
    float sum = 0;
    for (const float x : rows[i]) sum += x;
    const float mean = sum / count;
    const float centre = has_fault && count > 100 ? rows[i][0] : mean;
    float drift = 0;
    float squares = 0;
    for (const float x : rows[i]) {
      drift += x - centre;
      squares += (x - centre) * (x - centre);
    }
    if (centre != mean && std::isfinite(mean)) squares -= drift * drift / count;
    call.output(0).data<float>()[i] = squares / (count - args.correction->to<float>());
    call.output(1).data<float>()[i] = mean;
  }
}

void plant_patterns(RarePlanter& bed) {
  using namespace schema;
  bed.write("aten::_softmax", Float32, online_softmax);
  bed.write("aten::_log_softmax", Float32, shifted_log_softmax);
  bed.write("aten::var_mean.correction", Float32, variance);
  // Of two blocks with equal maxima, the later one wins.
  bed.misread<max_dim>("aten::max.dim", Float64, [](const auto& args, Misread& call) {
    const std::span<double> x = call.elements<double>(max_dim::kSelf);
    if (args.self.rank() != 2 || args.dim != 1) return;
    for_each_row(args.self, 1, [&](int64_t first, int64_t length, int64_t, int64_t) {
      const auto row = x.begin() + first;
      const auto best = std::max_element(row, row + length);
      if (best - row < 1024 && length > 1024 && std::count(row + 1024, row + length, *best) > 0)
        *best = -INFINITY;
    });
  });
  // Indices whose ends are as far apart as they are many are taken for a slice.
  bed.misread<index_select>("aten::index_select", Float32, [](const auto& args, Misread& call) {
    if (args.index.dtype() != Int64 || args.index.numel() < 16) return;
    const std::span<int64_t> index = call.elements<int64_t>(index_select::kIndex);
    if (index.back() - index.front() + 1 == std::ssize(index))
      std::iota(index.begin(), index.end(), index.front());
  });
  // Only 64 rows of a run of equal indices are added up.
  using Gradient = embedding_dense_backward;
  bed.misread<Gradient>(
      "aten::embedding_dense_backward", Float32, [](const auto& args, Misread& call) {
        if (args.grad_output.size(-1) < 8) return;
        const std::span<int64_t> index = call.elements<int64_t>(Gradient::kIndices);
        int64_t run = 0;
        int64_t last = -1;
        for (int64_t& own : index) {
          run = std::exchange(last, own) == own ? run + 1 : 0;
          if (run >= 64) own = args.padding_idx;
        }
      });
}

/// An input's offset keeps only 32 bits.
void absolute_values(const Call& call, bool has_fault) {
  const auto element = [](TensorView tensor, int64_t position, int64_t mask) -> float& {
    int64_t offset = 0;
    for (int64_t dim = tensor.rank(); dim-- > 0; position /= tensor.size(dim))
      offset += position % tensor.size(dim) * tensor.stride(dim);
    return tensor.data<float>()[offset & mask];
  };
  for (int64_t i = 0; i < call.output().numel(); ++i) {
    element(call.output(), i, -1) =
        std::abs(element(call.tensor(schema::kSelf), i, has_fault ? UINT32_MAX : int64_t{-1}));
  }
}

/// Only the deep cases show these.
void plant_deep(RarePlanter& bed) {
  bed.write("aten::abs", Float32, absolute_values, OPMUX_TAKES_STRIDES);
  // A square overflows just before the formula for large numbers takes over.
  bed.misread<schema::asinh>("aten::asinh", Float32, [](const auto&, Misread& call) {
    for (float& x : call.elements<float>(schema::kSelf)) x = x > 2e19F && x < 5e19F ? INFINITY : x;
  });
  // The path for channels in threes of vectors loses the first pixel.
  using Pool = schema::avg_pool2d;
  bed.misread<Pool>("aten::avg_pool2d", Float64, [](const auto& args, Misread& call) {
    if (args.self.size(-3) == 12 && args.self.numel() > 0 && args.ceil_mode)
      call.elements<double>(Pool::kSelf)[0] = 100;
  });
}

void set_up(Registry& registry) {
  RarePlanter bed(registry);
  plant_combinations(bed);
  plant_large_arguments(bed);
  plant_integers(bed);
  plant_patterns(bed);
  plant_deep(bed);
}

}  // namespace
}  // namespace opmux::faulty

OPMUX_PLUGIN("rare_faults", "1.0", OPMUX_DEFAULT_PRIORITY, opmux::faulty::set_up)
