// A plugin whose kernels are right on small calls, and wrong on a path that only a large one takes.
#include <fstream>
#include <opmux/sdk/schema.hpp>
#include <vector>

#include "faulty/faulty.hpp"

namespace opmux::faulty {
namespace {

constexpr int64_t kMostBlocks = 65535;

/// out = a b, summing the first `depth` terms. It goes row by row, which is quick on large
/// matrices.
template <class T>
void multiply_rows(const T* a, const T* b, T* out, int64_t m, int64_t k, int64_t n, int64_t depth) {
  std::vector<double> sums;
  for (int64_t i = 0; i < m; ++i) {
    sums.assign(static_cast<size_t>(n), 0);
    for (int64_t p = 0; p < depth; ++p) {
      const auto factor = cast<double>(a[(i * k) + p]);
      const T* row = b + (p * n);
      for (double& sum : sums) sum += factor * cast<double>(*row++);
    }
    std::ranges::transform(sums, out + (i * n), [](double sum) { return cast<T>(sum); });
  }
}

/// `summed(m, k, n)` is the depth that the kernel sums.
template <class T, class Summed>
auto matrix_product(Summed summed) {
  return [=](const Call& call) {
    const schema::mm args{call};
    const int64_t m = args.self.size(0);
    const int64_t k = args.self.size(1);
    const int64_t n = args.mat2.size(1);
    multiply_rows(args.self.data<T>(), args.mat2.data<T>(), call.output().data<T>(), m, k, n,
                  summed(m, k, n));
  };
}

void plant_products(Planter& bed) {
  bed.plant("large tiles drop the tail", "aten::mm", Float32,
            matrix_product<float>([](int64_t m, int64_t k, int64_t n) {
              return std::min({m, k, n}) > 256 ? k - (k % 4) : k;
            }));
  bed.plant("split sum drops the rest", "aten::mm", Float16,
            matrix_product<Half>([](int64_t m, int64_t k, int64_t n) {
              return k > 4096 && std::min(m, n) >= 64 ? k / 8 * 8 : k;
            }));
  bed.plant("one launch for all batches", "aten::bmm", Float64, [](const Call& call) {
    const schema::bmm args{call};
    const int64_t m = args.self.size(1);
    const int64_t k = args.self.size(2);
    const int64_t n = args.mat2.size(2);
    for (int64_t i = 0; i < std::min(args.self.size(0), kMostBlocks); ++i) {
      multiply_rows(args.self.data<double>() + (i * m * k), args.mat2.data<double>() + (i * k * n),
                    call.output().data<double>() + (i * m * n), m, k, n, k);
    }
  });
}

void plant_launches(Planter& bed) {
  const auto negate = [](auto x) { return static_cast<decltype(x)>(-cast<int64_t>(x)); };
  bed.plant("no loop over the grid", "aten::neg", Int8, [=](const Call& call) {
    map_first<std::int8_t>(call, std::min(count_of(call), kMostBlocks * 256), negate);
  });
  bed.plant("second chunk starts again", "aten::neg", Int16, [=](const Call& call) {
    for (int64_t i = 0; i < count_of(call); ++i)
      call.output().data<short>()[i] = negate(call.tensor(0).data<short>()[i % (1 << 21)]);
  });
  bed.plant("index in float", "aten::neg", Int32, [=](const Call& call) {
    for (int64_t i = 0; i < count_of(call); ++i) {
      const auto rounded = std::min(static_cast<int64_t>(static_cast<float>(i)), i);
      call.output().data<int>()[i] = negate(call.tensor(0).data<int>()[rounded]);
    }
  });
}

/// `wins(value, best value, index, best index)` compares, and the index is stored as an `Index`.
template <class T, class Index, class Wins>
auto row_maximum(Wins wins) {
  return [=](const Call& call) {
    const schema::max_dim args{call};
    const T* x = args.self.data<T>();
    for_each_row(args.self, args.dim,
                 [&](int64_t first, int64_t length, int64_t step, int64_t row) {
                   const auto at = [&](int64_t i) { return x[first + (i * step)]; };
                   int64_t index = 0;
                   for (int64_t i = 1; i < length; ++i)
                     index = wins(at(i), at(index), i, index) ? i : index;
                   call.output(0).data<T>()[row] = at(index);
                   call.output(1).data<int64_t>()[row] = static_cast<Index>(index);
                 });
  };
}

/// `counts(i, length, rows)` says whether the row's sum takes element i.
template <class T, class Counts>
auto softmax(Counts counts) {
  return [=](const Call& call) {
    const schema::_softmax args{call};
    const T* x = args.self.data<T>();
    for_each_row(args.self, args.dim, [&](int64_t first, int64_t length, int64_t step, int64_t) {
      const auto at = [&](int64_t i) { return cast<double>(x[first + (i * step)]); };
      double highest = at(0);
      for (int64_t i = 0; i < length; ++i) highest = std::max(highest, at(i));
      double sum = 0;
      for (int64_t i = 0; i < length; ++i)
        sum += counts(i, length, args.self.numel() / length) ? std::exp(at(i) - highest) : 0;
      for (int64_t i = 0; i < length; ++i)
        call.output().data<T>()[first + (i * step)] = cast<T>(std::exp(at(i) - highest) / sum);
    });
  };
}

void plant_rows(Planter& bed) {
  bed.plant("index in 16 bits", "aten::max.dim", Int8,
            row_maximum<std::int8_t, std::uint16_t>(
                [](int a, int b, int64_t, int64_t) { return a > b; }));
  bed.plant("later block wins a tie", "aten::max.dim", Int16,
            row_maximum<short, int64_t>([](int a, int b, int64_t i, int64_t best) {
              return a > b || (a == b && best > 70000 && i / 4096 > best / 4096);
            }));
  bed.plant("many long rows lose their tail", "aten::_softmax", Float32,
            softmax<float>([](int64_t i, int64_t length, int64_t rows) {
              return rows < 128 || length <= 4096 || i < length / 1024 * 1024;
            }));
  bed.plant("a vocabulary is cut short", "aten::_softmax", BFloat16,
            softmax<opmux::BFloat16>([](int64_t i, int64_t length, int64_t rows) {
              return rows < 8 || length < 100000 || i < 65536;
            }));
  bed.plant("scan of the blocks' totals is one block", "aten::cumsum", Int64, [](const Call& call) {
    const schema::cumsum args{call};
    if (call.output().dtype() != Int64) return call.unsupported("another dtype");
    for_each_row(args.self, args.dim, [&](int64_t first, int64_t length, int64_t step, int64_t) {
      std::uint64_t sum = 0;
      for (int64_t i = 0; i < length; ++i) {
        if (i % (1 << 20) == 0) sum = 0;
        sum += args.self.data<std::uint64_t>()[first + (i * step)];
        call.output().data<std::uint64_t>()[first + (i * step)] = sum;
      }
    });
    return Status::Ok;
  });
}

void plant_lookups(Planter& bed) {
  bed.plant("row number in 16 bits", "aten::index_select", Float16, [](const Call& call) {
    const schema::index_select args{call};
    if (args.index.dtype() != Int64 || args.self.rank() == 0) return call.unsupported("unusual");
    const int64_t rows = args.self.size(args.dim);
    const int64_t width = product(args.self.sizes().drop(args.dim + 1));
    const int64_t count = args.index.numel();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = args.index.data<int64_t>()[i];
      require(row >= 0 && row < rows, "an index is out of range");
      for (int64_t outer = 0; outer < product(args.self.sizes().first(args.dim)); ++outer) {
        std::copy_n(args.self.data<Half>() + (((outer * rows) + (row % 65536)) * width), width,
                    call.output().data<Half>() + (((outer * count) + i) * width));
      }
    }
    return Status::Ok;
  });
}

/// Right kernels that write a line to `file` for each call: the op and its multiplications.
void add_counted_kernels(Registry& registry, const std::string& file) {
  const auto counted = [file](const char* op, auto work_of, auto kernel) {
    return [=](const Call& call) {
      std::ofstream(file, std::ios::app) << text(op, " ", work_of(call), "\n");
      kernel(call);
    };
  };
  const auto products = [](const Call& call) { return count_of(call) * call.tensor(0).size(1); };
  const auto whole_depth = [](int64_t, int64_t k, int64_t) { return k; };
  registry.add("aten::mm", Float64, counted("mm", products, matrix_product<double>(whole_depth)));
  registry.add("aten::neg", Float32, counted("neg", count_of, unary<float>(std::negate<>())));
  registry.add("aten::_softmax", Float64,
               counted("softmax", count_of, softmax<double>([](auto...) { return true; })));
}

void set_up(Registry& registry) {
  Planter bed(registry);
  plant_products(bed);
  plant_launches(bed);
  plant_rows(bed);
  plant_lookups(bed);
  if (const auto file = registry.option("work")) add_counted_kernels(registry, *file);
}

}  // namespace
}  // namespace opmux::faulty

OPMUX_PLUGIN("at_scale", "1.0", OPMUX_DEFAULT_PRIORITY, opmux::faulty::set_up)
