// The activation functions of neural networks.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "comparison.hpp"
#include "loops/activations.hpp"
#include "loops/functor.hpp"

namespace opmux::cuda::loops {

struct Gated : Functor<2> {
  template <class W>
  OPMUX_DEVICE W operator()(W x, W gate) const {
    return gated(x, gate);
  }
};

struct Silu : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    return gated(x, x);
  }
};

struct Gelu : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    return erf_gelu(x);
  }
};

struct TanhGelu : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    return tanh_gelu(x);
  }
};

struct Hardswish : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    // 6 times the rounded sixth rounds to 1, so large numbers pass unchanged.
    return x * (Clamp{}(x + 3, W{0}, W{6}) * (W{1} / 6));
  }
};

struct LeakyRelu : Functor<1> {
  Number slope;

  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    return x > 0 ? x : x * slope.as<W>();
  }
};

struct Elu : Functor<1> {
  Number alpha;
  Number scale;
  Number input_scale;

  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    if (x < 0) return std::expm1(x * input_scale.as<W>()) * (alpha.as<W>() * scale.as<W>());
    return x * scale.as<W>();
  }
};

inline void relu(const Call& call, const Queue& queue) {
  apply<kReals, kModelFloats>(call, queue, MinOrMax{{}, true},
                              {call.arg(schema::kSelf), Scalar(0).raw()});
}

inline void gelu(const Call& call, const Queue& queue) {
  const schema::gelu args{call};
  if (args.approximate == "none") return apply<kFloats, kModelFloats>(call, queue, Gelu{});
  apply<kFloats, kModelFloats>(call, queue, TanhGelu{});
}

inline void sigmoid(const Call& call, const Queue& queue) {
  apply<kFloats, kModelFloats>(call, queue, Gated{}, {Scalar(1).raw(), call.arg(schema::kSelf)});
}

/// The second half of the dim gates the first.
inline void glu(const Call& call, const Queue& queue) {
  const schema::glu args{call};
  const TensorView self = args.self;
  const IntList sizes = call.output().sizes();
  SubView values(self, sizes, self.strides());
  SubView gates(self, sizes, self.strides());
  std::array<opmux_value, 2> halves{call.arg(args.kSelf), call.arg(args.kSelf)};
  halves[0].as.tensor = values.at(0).raw();
  halves[1].as.tensor = gates.at(sizes[args.dim] * self.stride(args.dim)).raw();
  apply<kFloats, kModelFloats>(call, queue, Gated{}, halves);
}

inline void leaky_relu(const Call& call, const Queue& queue) {
  const schema::leaky_relu args{call};
  apply<kFloats, kModelFloats>(call, queue, LeakyRelu{{}, Number(args.negative_slope)});
}

inline void elu(const Call& call, const Queue& queue) {
  const schema::elu args{call};
  apply<kFloats, kModelFloats>(
      call, queue, Elu{{}, Number(args.alpha), Number(args.scale), Number(args.input_scale)});
}

inline void register_activation(Kernels& kernels) {
  kernels.add("aten::relu", kNumbers, kTakesOperands, relu);
  kernels.add("aten::gelu", kFloats, kTakesOperands, gelu);
  kernels.add("aten::sigmoid", kFloats, kTakesOperands, sigmoid);
  add_float_functor<Silu>(kernels, "aten::silu");
  kernels.add("aten::glu", kFloats, kTakesStrides, glu);
  add_float_functor<Hardswish>(kernels, "aten::hardswish");
  kernels.add("aten::leaky_relu", kFloats, kTakesOperands, leaky_relu);
  kernels.add("aten::elu", kFloats, kTakesOperands, elu);
}

}  // namespace opmux::cuda::loops
