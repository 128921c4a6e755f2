// Random numbers of other distributions, made from those of rand and randn. They are drawn in
// float64, and rounded once.
#include <limits>
#include <numbers>
#include <opmux/sdk/dispatch.hpp>

#include "rules/terms.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

constexpr std::string_view kGenerator = "*, Generator? generator=None) -> Tensor";
constexpr std::string_view kOptions =
    "Layout? layout=None, Device? device=None, bool? pin_memory=None";

Term uniforms(const Parts& call, IntList sizes) {
  return {call, call.call<"aten::rand">(sizes, DType::Float64)};
}

Term normals(const Parts& call, IntList sizes) {
  return {call, call.call<"aten::randn">(sizes, DType::Float64)};
}

/// Draws from the exponential distribution with a rate of 1.
Term exponentials(const Parts& call, IntList sizes) {
  return (uniforms(call, sizes) * -1).log1p() * -1;
}

/// The body of an op that replaces each element of self with one that `Draw` gives.
template <Term (*Draw)(const Parts&)>
void refill(Parts& call) {
  const TensorView self = call.tensor(schema::kSelf);
  call.require_supported(self.dtype());
  call.result(Draw(call).laid_out(self.dtype(), strides_like(self)));
}

Term uniform(const Parts& call) {
  const schema::uniform args{call};
  const DType dtype = args.self.dtype();
  const double largest = dtype_info(dtype).format.largest;
  require(args.from >= -largest && args.from <= args.to && args.to <= largest &&
              args.to - args.from <= largest,
          "[", args.from, ", ", args.to, ") is no range of ", dtype);
  const Term drawn =
      ((uniforms(call, args.self.sizes()) * (args.to - args.from)) + args.from).to(dtype);
  // Rounding can reach the bound that is left out.
  return drawn.eq(args.to).select(args.from, drawn);
}

Term normal_like_self(const Parts& call) {
  const schema::normal_functional args{call};
  require(args.std >= 0, "std must not be negative, but is ", args.std);
  return (normals(call, args.self.sizes()) * args.std) + args.mean;
}

Term log_normal(const Parts& call) {
  const schema::log_normal args{call};
  require(args.std > 0, "std must be positive, but is ", args.std);
  return normal_like_self(call).exp();
}

Term exponential(const Parts& call) {
  const schema::exponential args{call};
  require(args.lambd > 0, "lambd must be positive, but is ", args.lambd);
  return exponentials(call, args.self.sizes()) / args.lambd;
}

Term cauchy(const Parts& call) {
  const schema::cauchy args{call};
  require(args.sigma > 0, "sigma must be positive, but is ", args.sigma);
  const Term angles = (uniforms(call, args.self.sizes()) - 0.5) * std::numbers::pi;
  return (angles.apply<"aten::tan">() * args.sigma) + args.median;
}

Term geometric(const Parts& call) {
  const schema::geometric args{call};
  require(args.p > 0 && args.p < 1, "p must lie strictly between 0 and 1, but is ", args.p);
  return (exponentials(call, args.self.sizes()) / -std::log1p(-args.p)).floor() + 1;
}

/// The probabilities are the argument at `Index`: a number, or a tensor that broadcasts to self.
template <int Index>
Term bernoulli(const Parts& call) {
  constexpr std::string_view kOutOfRange = "a probability must be between 0 and 1";
  const IntList sizes = call.tensor(schema::kSelf).sizes();
  if (!call.is_tensor(Index)) {
    require(call.real(Index) >= 0 && call.real(Index) <= 1, kOutOfRange);
    return uniforms(call, sizes).lt(call.real(Index));
  }
  const Term p(call, Index);
  if (!kFloats.contains(p->dtype()))
    raise(ErrorKind::UnsupportedDType, "the probabilities must be floats, but are ", p->dtype());
  require_all((0 <= p).logical_and(p.le(1)), kOutOfRange);
  return uniforms(call, sizes).lt(p.expand(sizes));
}

template <int Index>
void contiguous_bernoulli(Parts& call) {
  const DType dtype = checked_input(call, schema::kSelf)->dtype();
  call.result(bernoulli<Index>(call).laid_out(dtype));
}

void bernoulli_in_place(Parts& call) {
  const schema::bernoulli_inplace_float args{call};
  call.call_all<"aten::copy_">(args.self, call.call<"aten::bernoulli.p">(args.self, args.p));
  call.result(call.handle(args.kSelf));
}

/// The mean and the deviation are each a tensor or a number.
void draw_normal(Parts& call, IntList sizes, DType dtype) {
  using Args = schema::normal_Tensor_Tensor;
  call.require_supported(dtype);
  const auto wide = [&](int index) {
    return call.is_tensor(index) ? checked_input(call, index).to(DType::Float64)
                                 : full(call, {}, call.real(index), DType::Float64);
  };
  constexpr std::string_view kNegative = "std must not be negative";
  const Term deviation = wide(Args::kStd);
  if (call.is_tensor(Args::kStd)) {
    require_all(0 <= deviation, kNegative);
  } else {
    require(call.real(Args::kStd) >= 0, kNegative);
  }
  call.result(((normals(call, sizes) * deviation) + wide(Args::kMean)).laid_out(dtype));
}

void normal_of_tensors(Parts& call) {
  const schema::normal_Tensor_Tensor args{call};
  const TensorView first = args.mean ? args.mean : args.std;
  draw_normal(call, broadcast_shapes(first.sizes(), (args.std ? args.std : first).sizes()),
              first.dtype());
}

void normal_of_size(Parts& call) {
  const schema::normal_float_float args{call};
  draw_normal(call, args.size, requested_dtype(args, DType::Float32));
}

void check_integer_range(int64_t low, int64_t high, DType dtype) {
  require(low < high, "low must be below high, but they are ", low, " and ", high);
  sdk::dispatch<kReals>(dtype, [&]<class T>() {
    for (const int64_t bound : {low, high - 1}) {
      if constexpr (std::is_integral_v<T>) {
        require(static_cast<int64_t>(static_cast<T>(bound)) == bound, dtype, " cannot hold ",
                bound);
      } else {
        require(std::abs(static_cast<double>(bound)) <= dtype_info(dtype).format.largest, dtype,
                " cannot hold ", bound);
      }
    }
  });
}

/// Draws int64 numbers from [low, high), which `dtype` must be able to hold.
Term random_integers(const Parts& call, IntList sizes, int64_t low, int64_t high, DType dtype) {
  call.require_supported(dtype);
  check_integer_range(low, high, dtype);
  const auto below = [&](double count) { return (uniforms(call, sizes) * count).to(DType::Int64); };
  const auto range =
      static_cast<int64_t>(static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low));
  constexpr int64_t kWord = int64_t{1} << 32;
  if (range > 0 && range <= kWord) return below(static_cast<double>(range)) + low;
  // One float64 has too few bits for a wider range. The integer arithmetic wraps around.
  const Term low_word = below(kWord);
  const Term bits = (below(kWord) * kWord) + low_word;
  if (range > 0) return bits.apply<"aten::remainder.Scalar">(range) + low;
  const Term raised = bits.lt(low).select(bits + range, bits);
  return (high <= bits).select(bits - range, raised);
}

template <class Args>
int64_t low_of(const Args& args) {
  if constexpr (requires { args.low; }) return args.low;
  return 0;
}

template <class Args>
void randint(Parts& call) {
  const Args args{call};
  const DType dtype = requested_dtype(args, DType::Float32);
  call.result(random_integers(call, args.size, low_of(args), args.high, dtype).to(dtype));
}

template <class Args>
Dims requested_strides(const Parts& call, const Args& args) {
  return strides_like(args.self, call.memory_format_or(args.kMemoryFormat, MemoryFormat::Preserve));
}

template <class Args>
void randint_like(Parts& call) {
  const Args args{call};
  const DType dtype = requested_dtype(args, args.self.dtype());
  const Term drawn = random_integers(call, args.self.sizes(), low_of(args), args.high, dtype);
  call.result(drawn.laid_out(dtype, requested_strides(call, args)));
}

template <OpName Draw>
void drawn_like(Parts& call) {
  const schema::rand_like args{call};
  const DType dtype = requested_dtype(args, args.self.dtype());
  const Tensor result = call.empty(args.self.sizes(), dtype, requested_strides(call, args));
  call.call_into<Draw>(result, args.self.sizes(), dtype);
  call.result(result);
}

void multinomial(Parts& call) {
  const schema::multinomial args{call};
  const Term weights = checked_input(call, args.kSelf).to(DType::Float64);
  require(weights->rank() == 1 || weights->rank() == 2,
          "self must have 1 or 2 dims, but has shape ", weights->sizes());
  const int64_t choices = args.self.size(-1);
  require(choices > 0 && args.num_samples > 0 && (args.replacement || args.num_samples <= choices),
          "cannot draw ", args.num_samples, " samples from ", choices, " categories");
  const Term largest = weights.amax({-1}, true);
  const Term is_finite = largest.lt(std::numeric_limits<double>::infinity());
  require_all((0 <= weights.amin({-1}, true)).logical_and((0 < largest).logical_and(is_finite)),
              "the probabilities must be finite and not negative, and not all 0");
  const Term scaled = weights / largest;
  if (!args.replacement || args.num_samples == 1) {
    // The categories race, each with an exponential time at the rate of its weight.
    const Term times =
        exponentials(call, weights->sizes()).maximum(std::numeric_limits<double>::min());
    return call.result(call.call_all<"aten::topk">(scaled / times, args.num_samples)[1]);
  }
  const Term totals = scaled.apply<"aten::cumsum">(-1);
  Dims sizes = weights->sizes();
  sizes.back() = args.num_samples;
  const Term shares = totals / narrowed(totals, totals->rank() - 1, choices - 1, 1);
  call.forward<"aten::searchsorted.Tensor">(shares, uniforms(call, sizes), false, true);
}

void define_refills(OpTable& ops) {
  const auto define = [&](std::string_view start, Body body, DTypeSet dtypes) -> OpDef& {
    OpDef& op = ops.composite(text("aten::", start, ", ", kGenerator), {"aten::rand"}, body);
    op.dtypes = dtypes;
    return op.random();
  };
  define("uniform(Tensor self, float from=0., float to=1.", refill<uniform>, kFloats).in_place();
  define("exponential(Tensor self, float lambd=1.", refill<exponential>, kFloats).in_place();
  define("cauchy(Tensor self, float median=0., float sigma=1.", refill<cauchy>, kFloats).in_place();
  define("geometric(Tensor self, float p", refill<geometric>, kNumbers).in_place();
  define("bernoulli(Tensor self", contiguous_bernoulli<schema::kSelf>, kFloats);
  define("bernoulli.p(Tensor self, float p", contiguous_bernoulli<schema::bernoulli_p::kP>, kReals)
      .unnamed_out();
  define("bernoulli.Tensor(Tensor self, Tensor p", refill<bernoulli<schema::bernoulli_Tensor::kP>>,
         kReals)
      .in_place();
  define("multinomial(Tensor self, SymInt num_samples, bool replacement=False", multinomial,
         kFloats);
  ops.composite(
         "aten::bernoulli_.float(Tensor(a!) self, float p=0.5, *, Generator? generator=None) -> "
         "Tensor(a!)",
         {"aten::rand"}, bernoulli_in_place)
      .random()
      .dtypes = kReals;
}

void define_normals(OpTable& ops) {
  const auto define = [&](const std::string& schema, Body body) -> OpDef& {
    OpDef& op = ops.composite("aten::" + schema, {"aten::randn"}, body);
    op.dtypes = kFloats;
    return op.random();
  };
  define(text("normal_functional(Tensor self, float mean=0., float std=1., ", kGenerator),
         refill<normal_like_self>)
      .unnamed_out()
      .in_place("aten::normal_");
  define(text("log_normal(Tensor self, float mean=1., float std=2., ", kGenerator),
         refill<log_normal>)
      .in_place();
  for (const char* form :
       {"Tensor_float(Tensor mean, float std=1., ", "float_Tensor(float mean, Tensor std, ",
        "Tensor_Tensor(Tensor mean, Tensor std, "})
    define(text("normal.", form, kGenerator), normal_of_tensors);
  define(text("normal.float_float(float mean, float std, SymInt[] size, *, "
              "Generator? generator=None, ScalarType? dtype=None, ",
              kOptions, ") -> Tensor"),
         normal_of_size);
}

void define_factories(OpTable& ops) {
  const auto define = [&](std::string_view start, std::string_view end, const char* part, Body body,
                          DTypeSet dtypes) {
    ops.composite(text("aten::", start, end), {part}, body).random().dtypes = dtypes;
  };
  const std::string sized =
      text("SymInt[] size, *, ScalarType? dtype=long, ", kOptions, ") -> Tensor");
  const std::string like = text("*, ScalarType? dtype=None, ", kOptions,
                                ", MemoryFormat? memory_format=None) -> Tensor");
  define("rand_like(Tensor self, ", like, "aten::rand", drawn_like<"aten::rand">, kFloats);
  define("randn_like(Tensor self, ", like, "aten::randn", drawn_like<"aten::randn">, kFloats);
  define("randint(SymInt high, ", sized, "aten::rand", randint<schema::randint>, kReals);
  define("randint.low(SymInt low, SymInt high, ", sized, "aten::rand", randint<schema::randint_low>,
         kReals);
  define("randint_like(Tensor self, SymInt high, ", like, "aten::rand",
         randint_like<schema::randint_like>, kReals);
  define("randint_like.low_dtype(Tensor self, SymInt low, SymInt high, ", like, "aten::rand",
         randint_like<schema::randint_like_low_dtype>, kReals);
}

}  // namespace

void define_distributions(OpTable& ops) {
  define_refills(ops);
  define_normals(ops);
  define_factories(ops);
}

}  // namespace opmux
