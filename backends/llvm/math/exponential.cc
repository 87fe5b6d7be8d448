// The exponential and the functions that are built on it.
#include <array>
#include <numbers>

#include "backends/llvm/math/functions.h"

namespace hlofarm::backends::math {
namespace {

// These fit (e^r - 1 - r) / r^2, for |r| <= 0.4 and for |r| <= 0.347.
constexpr std::array kRemainderF32{0.500000003,   0.166666663,   0.0416663098,
                                   0.00833338199, 0.00139484547, 0.000198632562};
constexpr std::array kRemainderF64{0.5,
                                   0.1666666666666667,
                                   0.04166666666666667,
                                   0.00833333333332607,
                                   0.0013888888888883703,
                                   0.00019841269875048905,
                                   2.480158732571076e-05,
                                   2.755725511097889e-06,
                                   2.755727343657049e-07,
                                   2.510533724466521e-08,
                                   2.091477283224809e-09};

// From here on, even half of e^x overflows.
double Overflows(Number like) { return like.Either(90, 711); }
// From here on, 1 is lost beside e^x.
double AbsorbsOne(Number like) { return like.Either(20, 40); }

// Holds e^x as 2^power (1 + fraction).
class SplitExp {
 public:
  explicit SplitExp(Number x, std::optional<Number> correction = {})
      : SplitExp(x, correction, x.Either(kRemainderF32, kRemainderF64)) {}

  SplitExp(Number x, std::optional<Number> correction, std::span<const double> remainder) : fraction_(x) {
    const Number shifted = MulAdd(x, std::numbers::log2e, Shifter(x));
    const Number n = shifted - Shifter(x);
    power_ = x.ir().CreateSub(shifted.Bits(), Shifter(x).Bits());
    const Number exact = MulAdd(n, -Ln2High(x), x);
    if (correction) {
      const Number low = MulAdd(n, -Ln2Low(x), *correction);
      const Number r = exact + low;
      fraction_ = exact + MulAdd(r * r, Polynomial(r, remainder), low);
    } else {
      const Number r = MulAdd(n, -Ln2Low(x), exact);
      fraction_ = MulAdd(r * r, Polynomial(r, remainder), r);
    }
  }

  // Returns 2^shift e^x. The scale is applied in two halves, so that the result may overflow or be denormal.
  Number Whole(int shift = 0) const {
    llvm::IRBuilder<>& ir = fraction_.ir();
    Lanes both = ir.CreateAdd(power_, Integer(power_, 2 * fraction_.exponent_bias() + shift));
    Lanes half = ir.CreateLShr(both, 1);
    const Number scale = FromExponent(half);
    return MulAdd(fraction_, scale, scale) * FromExponent(ir.CreateSub(both, half));
  }

  // These two need a power within the range of normal numbers.
  Number Moderate() const { return MulAdd(fraction_, Scale(), Scale()); }
  Number MinusOne() const { return MulAdd(fraction_, Scale(), Scale() - 1); }

 private:
  Number FromExponent(Lanes biased) const {
    return fraction_.WithBits(fraction_.ir().CreateShl(biased, fraction_.mantissa_bits()));
  }
  Number Scale() const {
    return FromExponent(fraction_.ir().CreateAdd(power_, Integer(power_, fraction_.exponent_bias())));
  }

  Lanes power_;
  Number fraction_;
};

// Computes e^x as 2^n 2^r, for f32 on a GPU, whose own instruction is accurate for r from 0 to 1. Beyond the normal
// numbers, n stays at its limit and r takes the rest, so the product overflows or underflows as it should.
Number ExpByInstruction(Number x) {
  constexpr double kLog2EHigh = static_cast<float>(std::numbers::log2e);
  constexpr double kMinNormal = -87;
  constexpr double kMaxNormal = 88.5;
  llvm::IRBuilder<>& ir = x.ir();
  const Number bounded =
      x.With(ir.CreateMinNum(ir.CreateMaxNum(x.lanes(), x.Like(kMinNormal).lanes()), x.Like(kMaxNormal).lanes()));
  const Number shifter = Shifter(x) + x.exponent_bias();
  // This multiplies by kLog2EHigh, and rounds down.
  const Number shifted = GpuInstruction("fma.rm.f32 $0, $1, 0f3FB8AA3B, $2;", {bounded, shifter});
  const Number r = MulAdd(x, std::numbers::log2e - kLog2EHigh, MulAdd(x, kLog2EHigh, shifter - shifted));
  return GpuInstruction("ex2.approx.ftz.f32 $0, $1;", {r}) *
         x.WithBits(ir.CreateShl(shifted.Bits(), x.mantissa_bits()));
}

Number ExpOfSum(Number x, std::optional<Number> correction) {
  if (x.code().on_gpu() && IsNarrowFloat(x.type()))
    return GpuInstruction("ex2.approx.f32 $0, $1;", {(correction ? x + *correction : x) * std::numbers::log2e});
  if (x.code().on_gpu() && !x.is_f64() && !correction) return ExpByInstruction(x);
  // Masked attention scores are common, and underflowing to zero through denormals is slow on some CPUs.
  const Number vanishes = x < x.Either(-104, -746);
  return Select(vanishes, 0.0, SplitExp(AtMost(Select(vanishes, 0.0, x), Overflows(x)), correction).Whole());
}

}  // namespace

Number Exp(Number x) { return ExpOfSum(x, {}); }
Number CorrectedExp(Number x, Number correction) { return ExpOfSum(x, correction); }

Number ExpForF32(Number x) {
  constexpr double kBeyondF32 = 200;
  return SplitExp(AtLeast(AtMost(x, kBeyondF32), -kBeyondF32), {}, kRemainderF32).Moderate();
}

Number Expm1(Number x) {
  const SplitExp split(AtMost(AtLeast(x, -AbsorbsOne(x)), Overflows(x)));
  return WithSignOf(Select(x > AbsorbsOne(x), split.Whole(), split.MinusOne()), x);
}

Number Sinh(Number x) {
  const SplitExp split(AtMost(Abs(x), Overflows(x)));
  const Number grown = split.MinusOne();
  return WithSignOf(Select(Abs(x) > AbsorbsOne(x), split.Whole(-1), (grown + grown / (grown + 1)) * 0.5), x);
}

Number Cosh(Number x) {
  const Number half = SplitExp(AtMost(Abs(x), Overflows(x))).Whole(-1);
  return half + 0.25 / half;
}

Number Tanh(Number x) {
  if (x.code().sm() >= 75 && x.type() == Type::kBF16) return GpuInstruction("tanh.approx.f32 $0, $1;", {x});
  const Number grown = SplitExp(AtMost(Abs(x), AbsorbsOne(x) / 2) * 2).MinusOne();
  return WithSignOf(grown / (grown + 2), x);
}

}  // namespace hlofarm::backends::math
