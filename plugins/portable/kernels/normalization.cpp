// Layer, group and batch norm: one computation, over different axes of a contiguous input.
#include <optional>

#include "rows.hpp"

namespace opmux::portable {
namespace {

/// The offsets that belong to one element: its own, its weight's and bias's, and its statistics'.
enum Offset : std::uint8_t { Element, Parameter, Statistic };
using Offsets = StridedWalk<3>::Offsets;

struct Axis {
  int64_t size;
  bool has_parameters;  ///< whether the weight and the bias vary along it
  bool has_statistics;
};

/// The input's axes, from the outermost to the innermost.
using Axes = std::vector<Axis>;

Axes layer_axes(TensorView input, IntList shape) {
  const int64_t rows = product(input.sizes().first(input.rank() - shape.size()));
  return {{rows, false, true}, {product(shape), true, false}};
}

/// `args` are those of group norm, or of its backward.
template <class Args>
Axes group_axes(const Args& args) {
  return {{args.N, false, true},
          {args.group, true, true},
          {args.C / args.group, true, false},
          {args.HxW, false, false}};
}

Axes batch_axes(TensorView input) {
  return {{input.size(0), false, false},
          {input.size(1), true, true},
          {product(input.sizes().drop(2)), false, false}};
}

/// The input as rows of the elements that share a statistic, or a parameter.
class InputRows {
 public:
  InputRows(const Call& call, const Axes& axes, bool Axis::* separates_rows)
      : across_(walk(axes, separates_rows, true)),
        along_(walk(axes, separates_rows, false)),
        scheduler_(call, across_.count(), along_.count(), kCost) {}

  double length() const { return static_cast<double>(along_.count()); }

  template <class Body>
  void for_each_row(const Body& body) const {
    scheduler_.for_each(across_, body);
  }

  /// Calls `body(offsets)` for each element of a row.
  template <class Body>
  void for_each_in(const Offsets& row, const Body& body) const {
    scheduler_.for_each_chunk([&](int64_t begin, int64_t end) { visit(row, begin, end, body); });
  }

  /// The sum of `term(offsets)` over a row.
  template <class Term>
  double sum(const Offsets& row, const Term& term) const {
    return scheduler_.sum<double>([&](int64_t begin, int64_t end, const auto& add) {
      visit(row, begin, end, [&](const Offsets& at) { add(term(at)); });
    });
  }

  Moments moments(const Offsets& row, const Reader<double>& x) const {
    return moments_of(scheduler_, [&](int64_t begin, int64_t end, const auto& take) {
      visit(row, begin, end, [&](const Offsets& at) { take(x[at[Element]]); });
    });
  }

 private:
  static constexpr int64_t kCost = 8;

  static StridedWalk<3> walk(const Axes& axes, bool Axis::* property, bool wanted) {
    std::vector<Offsets> strides(axes.size());
    Offsets extent{1, 1, 1};
    for (size_t i = axes.size(); i-- > 0;) {
      const std::array varies{true, axes[i].has_parameters, axes[i].has_statistics};
      for (size_t k = 0; k < varies.size(); ++k) {
        if (varies[k]) strides[i][k] = std::exchange(extent[k], extent[k] * axes[i].size);
      }
    }
    StridedWalk<3> result;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].*property == wanted) result.add_dim(axes[i].size, strides[i]);
    }
    return result;
  }

  template <class Body>
  void visit(const Offsets& row, int64_t begin, int64_t end, const Body& body) const {
    along_.for_each(begin, end, [&](const Offsets& within) {
      body(Offsets{row[0] + within[0], row[1] + within[1], row[2] + within[2]});
    });
  }

  StridedWalk<3> across_;
  StridedWalk<3> along_;
  RowScheduler scheduler_;
};

/// A weight or a bias, which reads as `neutral` if it is None.
class Parameters {
 public:
  Parameters(TensorView tensor, double neutral) : neutral_(neutral) {
    if (tensor) reader_.emplace(tensor);
  }

  double operator[](const Offsets& at) const {
    return reader_ ? (*reader_)[at[Parameter]] : neutral_;
  }

 private:
  std::optional<Reader<double>> reader_;
  double neutral_;
};

struct Statistics {
  double mean;
  double rstd;
};

/// Writes the first output. `args` has the input, the weight and the bias, and `statistics_of(rows,
/// row)` says how to centre and scale each row.
template <class Args, class StatisticsOf>
void normalize(const Call& call, const Args& args, const Axes& axes,
               const StatisticsOf& statistics_of) {
  const Reader<double> x(args.input);
  const Parameters weight(args.weight, 1);
  const Parameters bias(args.bias, 0);
  const Writer<double> out(call.output());
  const InputRows rows(call, axes, &Axis::has_statistics);
  rows.for_each_row([&](const Offsets& row) {
    const Statistics statistics = statistics_of(rows, row);
    rows.for_each_in(row, [&](const Offsets& at) {
      out.set(at[Element],
              ((x[at[Element]] - statistics.mean) * statistics.rstd * weight[at]) + bias[at]);
    });
  });
}

/// Layer norm and group norm.
template <class Args>
void normalize_by_own_statistics(const Call& call, const Args& args, const Axes& axes) {
  const double eps = args.eps;
  const Reader<double> x(args.input);
  const Writer<double> means(call.output(1));
  const Writer<double> rstds(call.output(2));
  normalize(call, args, axes, [&](const InputRows& rows, const Offsets& row) {
    const Moments moments = rows.moments(row, x);
    const double rstd = 1 / std::sqrt((moments.squares / rows.length()) + eps);
    means.set(row[Statistic], rows.length() > 0 ? moments.mean : 0);  // as in PyTorch
    rstds.set(row[Statistic], rstd);
    return Statistics{moments.mean, rstd};
  });
}

template <class Args>
void batch_norm_in_evaluation(const Call& call, const Args& args) {
  const double eps = args.eps;
  const Reader<double> means(args.running_mean);
  const Reader<double> variances(args.running_var);
  normalize(call, args, batch_axes(args.input), [&](const InputRows& /*rows*/, const Offsets& row) {
    return Statistics{means[row[Statistic]], 1 / std::sqrt(variances[row[Statistic]] + eps)};
  });
}

void batch_norm(const Call& call) {
  const schema::_native_batch_norm_legit args{call};
  const double momentum = args.momentum;
  const double eps = args.eps;
  if (!args.training) return batch_norm_in_evaluation(call, args);
  const Reader<double> x(args.input);
  const Writer<double> means(call.output(1));
  const Writer<double> rstds(call.output(2));
  const auto update = [&](TensorView running, int64_t channel, double value) {
    const double old = Reader<double>(running)[channel];
    Writer<double>(running).set(channel, (momentum * value) + ((1 - momentum) * old));
  };
  normalize(call, args, batch_axes(args.input), [&](const InputRows& rows, const Offsets& row) {
    const Moments moments = rows.moments(row, x);
    // As in PyTorch, a constant channel without an eps gives its bias rather than NaN.
    const bool flat = moments.squares == 0 && eps == 0;
    const double rstd = flat ? 0 : 1 / std::sqrt((moments.squares / rows.length()) + eps);
    means.set(row[Statistic], moments.mean);
    rstds.set(row[Statistic], rstd);
    update(args.running_mean, row[Statistic], moments.mean);
    update(args.running_var, row[Statistic], moments.squares / (rows.length() - 1));
    return Statistics{moments.mean, rstd};
  });
}

/// The backward of layer norm and of group norm.
template <class Args>
void backward(const Call& call, const Args& args, const Axes& axes) {
  const Reader<double> dy(args.grad_out);
  const Reader<double> x(args.input);
  const Reader<double> mean(args.mean);
  const Reader<double> rstd(args.rstd);
  const Parameters weight(args.weight, 1);
  const auto normalized = [&](const Offsets& at) {
    return (x[at[Element]] - mean[at[Statistic]]) * rstd[at[Statistic]];
  };
  if (call.output(0)) {
    const Writer<double> dx(call.output(0));
    const auto gradient = [&](const Offsets& at) { return dy[at[Element]] * weight[at]; };
    const auto correlation = [&](const Offsets& at) { return gradient(at) * normalized(at); };
    const InputRows rows(call, axes, &Axis::has_statistics);
    rows.for_each_row([&](const Offsets& row) {
      const double through_mean = rows.sum(row, gradient) / rows.length();
      const double through_rstd = rows.sum(row, correlation) / rows.length();
      rows.for_each_in(row, [&](const Offsets& at) {
        dx.set(at[Element], rstd[at[Statistic]] *
                                (gradient(at) - through_mean - (normalized(at) * through_rstd)));
      });
    });
  }
  const auto sum_per_parameter = [&](TensorView result, const auto& term) {
    if (!result) return;
    const Writer<double> out(result);
    const InputRows rows(call, axes, &Axis::has_parameters);
    rows.for_each_row([&](const Offsets& row) { out.set(row[Parameter], rows.sum(row, term)); });
  };
  sum_per_parameter(call.output(1),
                    [&](const Offsets& at) { return dy[at[Element]] * normalized(at); });
  sum_per_parameter(call.output(2), [&](const Offsets& at) { return dy[at[Element]]; });
}

}  // namespace

void register_normalization(Registry& registry) {
  const auto add = [&](const char* op, void (*kernel)(const Call&)) {
    registry.add(op, kFloats, kTakesMixedDTypes, kernel);
  };
  add("aten::native_layer_norm", [](const Call& call) {
    const schema::native_layer_norm args{call};
    normalize_by_own_statistics(call, args, layer_axes(args.input, args.normalized_shape));
  });
  add("aten::native_group_norm", [](const Call& call) {
    const schema::native_group_norm args{call};
    normalize_by_own_statistics(call, args, group_axes(args));
  });
  add("aten::native_layer_norm_backward", [](const Call& call) {
    const schema::native_layer_norm_backward args{call};
    backward(call, args, layer_axes(args.input, args.normalized_shape));
  });
  add("aten::native_group_norm_backward", [](const Call& call) {
    const schema::native_group_norm_backward args{call};
    backward(call, args, group_axes(args));
  });
  add("aten::_native_batch_norm_legit", batch_norm);
  add("aten::_native_batch_norm_legit_no_training", [](const Call& call) {
    batch_norm_in_evaluation(call, schema::_native_batch_norm_legit_no_training{call});
  });
}

}  // namespace opmux::portable
