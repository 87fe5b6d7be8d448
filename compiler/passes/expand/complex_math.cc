// Complex arithmetic on pairs of f32 or f64 arrays.
#include <cmath>
#include <limits>
#include <numbers>

#include "base/status.h"
#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr Atan2(Expr y, Expr x) { return Binary(Opcode::kAtan2, y, x); }
Expr Sinh(Expr x) { return Unary(Opcode::kSinh, x); }
Expr Cosh(Expr x) { return Unary(Opcode::kCosh, x); }
Expr Asinh(Expr x) { return Unary(Opcode::kAsinh, x); }
Expr Sign(Expr x) { return Unary(Opcode::kSign, x); }
Expr Cbrt(Expr x) { return Unary(Opcode::kCbrt, x); }
// Multiplies so that zero times infinity is zero, as it must be on the axes.
Expr Scaled(Expr factor, Expr large) { return Select(Eq(factor, 0), factor * Sign(large), factor * large); }

Parts RealNumber(Expr like, double value) { return {FullLike(like, value), FullLike(like, 0)}; }
Expr IsEqualTo(Parts z, double value) { return Eq(z.re, value) & Eq(z.im, 0); }
Parts Plus(Parts a, Parts b) { return {a.re + b.re, a.im + b.im}; }
Parts Negated(Parts z) { return {-z.re, -z.im}; }
Parts OnePlus(Parts z) { return {1 + z.re, z.im}; }
Parts Times(Parts a, Parts b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
Parts Times(Parts z, Expr factor) { return {z.re * factor, z.im * factor}; }
Parts TimesI(Parts z) { return {-z.im, z.re}; }
// For an odd function f with real coefficients, Swapped(f(Swapped(z))) is -i f(iz): it turns sinh into sin.
Parts Swapped(Parts z) { return {z.im, z.re}; }

Expr LargerPart(Parts z) { return Max(Abs(z.re), Abs(z.im)); }
Expr Number(Expr like, double value) { return like.graph().Scalar(like.type(), value); }

// The magnitudes at which formulas must switch to another form.
struct Range {
  double huge;        // A sum of two larger numbers may overflow.
  double tiny;        // A product with a smaller number may lose digits to underflow.
  double lift;        // Multiplying by this takes any denormal well into the normal range.
  double safe_power;  // e to this power is finite.
};

Range RangeOf(Expr x) {
  if (x.type() == Type::kF64) return {.huge = 0x1p1022, .tiny = 0x1p-968, .lift = 0x1p108, .safe_power = 700};
  return {.huge = 0x1p126, .tiny = 0x1p-101, .lift = 0x1p50, .safe_power = 80};
}

// Returns a power of two that moves z away from both ends of the range, or 1 if it is near neither.
Expr SafeScale(Parts z) {
  const Range range = RangeOf(z.re);
  const Expr size = LargerPart(z);
  return Select(size > range.huge, 0.25, Select(size < range.tiny, range.lift, Number(size, 1)));
}

// Represents weight * e^x, for products that are finite although the power alone is not. The weight is 1 or 1/2.
struct Exponential {
  Exponential(Expr x, double weight) {
    const double step = RangeOf(x).safe_power;
    const Expr once = x > step;
    const Expr twice = x > 2 * step;
    first = Select(once, weight * std::exp(step), Number(x, weight));
    second = Select(twice, std::exp(step), Number(x, 1));
    rest = Exp(Select(twice, x - 2 * step, Select(once, x - step, x)));
  }
  Expr Times(Expr factor) const { return Select(Eq(factor, 0), factor, factor * first * second * rest); }
  Expr first;
  Expr second;
  Expr rest;
};

// Represents |z| as larger * sqrt(1 + ratio^2), which overflows only if the result does.
struct Sides {
  explicit Sides(Parts z) {
    const Expr a = Abs(z.re);
    const Expr b = Abs(z.im);
    larger = Select(Eq(a, kInfinity) | Eq(b, kInfinity), kInfinity, Max(a, b));
    const Expr ratio = Min(a, b) / larger;
    ratio_squared = Select(IsNan(ratio), 0, ratio * ratio);
  }
  Expr larger;
  Expr ratio_squared;
};

// Divides by Smith's method, which scales by the larger part of b.
Parts SmithQuotient(Parts a, Parts b) {
  const Expr is_flat = Abs(b.re) >= Abs(b.im);
  const Parts n = Select(is_flat, a, Parts{a.im, -a.re});
  const Parts d = Select(is_flat, b, Parts{b.im, -b.re});
  const Expr ratio = Select(Eq(d.im, 0) | Eq(Abs(d.re), kInfinity), 0, d.im / d.re);
  const Expr divisor = d.re + Scaled(ratio, d.im);
  return {(n.re + Scaled(ratio, n.im)) / divisor, (n.im - Scaled(ratio, n.re)) / divisor};
}

// Whether the value is visibly zero everywhere, as the imaginary part of a converted real array is.
bool IsZero(Expr x) {
  const Builder& builder = x.graph().builder();
  const Instruction* op = &builder[x.graph().Use(x)];
  while (op->opcode == Opcode::kBroadcast || op->opcode == Opcode::kReshape) op = &builder[op->operands[0]];
  return op->opcode == Opcode::kConstant && op->shape.rank() == 0 && op->attr<Tensor>().GetDouble(0) == 0;
}

Parts Quotient(Parts a, Parts b) {
  // This is what Smith's method comes to for a real divisor, with the same signs of zeros. It needs no scaling.
  if (IsZero(b.im)) return {(a.re + 0 * Sign(a.im)) / b.re, (a.im - 0 * Sign(a.re)) / b.re};
  const Expr above = SafeScale(a);
  const Expr below = SafeScale(b);
  return Times(SmithQuotient(Times(a, above), Times(b, below)), below / above);
}

Parts Exp(Parts z) {
  const Exponential modulus(z.re, 1);
  return {modulus.Times(Cos(z.im)), modulus.Times(Sin(z.im))};
}

Parts Expm1(Parts z) {
  const Parts whole = Exp(z);
  const Expr half_sine = Sin(z.im * 0.5);
  const Expr near_zero = Unary(Opcode::kExpm1, z.re) * Cos(z.im) - 2 * half_sine * half_sine;
  return {Select(z.re > 1, whole.re - 1, near_zero), whole.im};
}

Parts Log(Parts z) {
  const Sides sides(z);
  return {Log(sides.larger) + 0.5 * Log1p(sides.ratio_squared), Atan2(z.im, z.re)};
}

Parts Log1p(Parts z) {
  const Parts plain = Log(OnePlus(z));
  const Expr near_zero = 0.5 * Log1p(z.re * (2 + z.re) + z.im * z.im);
  return {Select(LargerPart(z) < 0.5, near_zero, plain.re), plain.im};
}

Parts Sqrt(Parts z) {
  const Sides sides(z);
  const Expr flatness = Select(Abs(z.re) >= sides.larger, 1, Abs(z.re) / sides.larger);
  const Expr larger = Sqrt(sides.larger) * Sqrt(0.5 * (flatness + Sqrt(1 + sides.ratio_squared)));
  const Expr smaller = Select(Eq(z.im, 0) | Eq(Abs(z.im), kInfinity), Abs(z.im), Abs(z.im) / (2 * larger));
  const Expr is_left = z.re < 0;
  return {Select(is_left, smaller, larger), CopySign(Select(is_left, larger, smaller), z.im)};
}

Parts Cbrt(Parts z) {
  const Sides sides(z);
  const Expr length = Cbrt(sides.larger) * Cbrt(Sqrt(1 + sides.ratio_squared));
  const Expr angle = Atan2(z.im, z.re) / 3;
  return {Cos(angle) * length, Sin(angle) * length};
}

Parts Power(Parts base, Parts exponent) {
  // The exponential multiplies the rounding error of its argument by that argument, so this part is taken in f64.
  const auto as = [](Parts z, Type type) { return Parts{Convert(z.re, type), Convert(z.im, type)}; };
  const Parts general = as(Exp(Times(as(exponent, Type::kF64), Log(as(base, Type::kF64)))), base.re.type());
  const Parts or_zero = Select(IsEqualTo(base, 0) & (exponent.re > 0), RealNumber(base.re, 0), general);
  return Select(IsEqualTo(exponent, 0) | IsEqualTo(base, 1), RealNumber(base.re, 1), or_zero);
}

Parts Logistic(Parts z) {
  const Expr is_left = z.re < 0;
  const Parts small = Exp(Select(is_left, z, Negated(z)));
  return Quotient(Select(is_left, small, RealNumber(z.re, 1)), OnePlus(small));
}

Parts Sign(Parts z) {
  const Parts scaled = Times(z, SafeScale(z));
  const Expr length = Magnitude(scaled);
  return Select(Eq(length, 0), z, Parts{scaled.re / length, scaled.im / length});
}

// Returns {for_sinh * sinh(x), for_cosh * cosh(x)}. Far from zero, both functions are half an exponential.
Parts TimesSinhAndCosh(Expr x, Expr for_sinh, Expr for_cosh) {
  const Exponential half(Abs(x), 0.5);
  return Select(Abs(x) > RangeOf(x).safe_power,
                Parts{half.Times(Select(x < 0, -for_sinh, for_sinh)), half.Times(for_cosh)},
                Parts{Scaled(for_sinh, Sinh(x)), Scaled(for_cosh, Cosh(x))});
}

Parts Sinh(Parts z) { return TimesSinhAndCosh(z.re, Cos(z.im), Sin(z.im)); }
Parts Cosh(Parts z) { return Swapped(TimesSinhAndCosh(z.re, Sin(z.im), Cos(z.im))); }

Parts Tanh(Parts z) {
  // Beyond this the real part is 1 even in f64, and the square below would soon overflow in f32.
  constexpr double kFar = 20;
  const Expr sinh = Sinh(z.re);
  const Expr cosine = Cos(z.im);
  const Expr wave = Sin(z.im) * cosine;
  const Expr divisor = sinh * sinh + cosine * cosine;
  return Select(Abs(z.re) > kFar, Parts{Sign(z.re), 4 * wave * Exp(-2 * Abs(z.re))},
                Parts{sinh * Cosh(z.re) / divisor, wave / divisor});
}

// The next three follow Kahan, "Branch cuts for complex elementary functions" (1987). Their products of two roots are
// as large as |z|, so for a huge z one root is quartered.
Expr RootScale(Parts z) { return Min(SafeScale(z), 1); }

// Returns asinh(x / scale), where the scale is 1 unless x is huge.
Expr ScaledAsinh(Expr x, Expr scale) {
  return Select(scale < 1, Asinh(x) + CopySign(Number(x, 2 * std::numbers::ln2), x), Asinh(x));
}

Parts Asin(Parts z) {
  const Expr scale = RootScale(z);
  const Parts a = Sqrt(OnePlus(Negated(z)));
  const Parts b = Times(Sqrt(OnePlus(z)), scale);
  return {Atan2(z.re * scale, a.re * b.re - a.im * b.im), ScaledAsinh(a.re * b.im - a.im * b.re, scale)};
}

Parts Acos(Parts z) {
  const Expr scale = RootScale(z);
  const Parts a = Sqrt(OnePlus(Negated(z)));
  const Parts b = Sqrt(OnePlus(z));
  return {2 * Atan2(a.re, b.re), ScaledAsinh(a.im * scale * b.re - a.re * scale * b.im, scale)};
}

Parts Acosh(Parts z) {
  const Expr scale = RootScale(z);
  const Parts a = Sqrt(Parts{z.re - 1, z.im});
  const Parts b = Sqrt(OnePlus(z));
  return {ScaledAsinh(a.re * scale * b.re + a.im * scale * b.im, scale), 2 * Atan2(a.im, b.re)};
}

Parts Atanh(Parts z) {
  // Closer to a pole than this, |1 + z| is 2 even in f64, and the quotient below would soon overflow in f32.
  constexpr double kNearPole = 1e-17;
  const Expr x = Abs(z.re);
  const Expr distance = Magnitude({1 - x, z.im});
  const Expr away = Select(Eq(distance, kInfinity), 0, 0.25 * Log1p(x / distance * 4 / distance));
  return {CopySign(Select(distance < kNearPole, 0.5 * (std::numbers::ln2 - Log(distance)), away), z.re),
          0.5 * Atan2(z.im, 0.5 * ((1 - x) * (1 + x) - z.im * z.im))};
}

// Only the ratio of y to x matters, so both are brought to where their squares neither overflow nor vanish.
Parts Atan2(Parts y, Parts x) {
  const Expr size = Max(LargerPart(y), LargerPart(x));
  y = {y.re / size, y.im / size};
  x = {x.re / size, x.im / size};
  const Parts length = Sqrt(Plus(Times(x, x), Times(y, y)));
  return Negated(TimesI(Log(Quotient(Plus(x, TimesI(y)), length))));
}

}  // namespace

Parts ComplexArithmetic(Opcode opcode, Parts a, Parts b) {
  static_assert(CountOps(kElementwise, kOnComplex) == 37, "add a case for the new op");
  using enum Opcode;
  switch (opcode) {
    case kAcos: return Acos(a);
    case kAcosh: return Acosh(a);
    case kAsin: return Asin(a);
    case kAsinh: return Swapped(Asin(Swapped(a)));
    case kAtan: return Swapped(Atanh(Swapped(a)));
    case kAtanh: return Atanh(a);
    case kCbrt: return Cbrt(a);
    case kCos: return Cosh(TimesI(a));
    case kCosh: return Cosh(a);
    case kExp: return Exp(a);
    case kExpm1: return Expm1(a);
    case kLog: return Log(a);
    case kLog1p: return Log1p(a);
    case kLogistic: return Logistic(a);
    case kNegate: return Negated(a);
    case kRsqrt: return Quotient(RealNumber(a.re, 1), Sqrt(a));
    case kSign: return Sign(a);
    case kSin: return Swapped(Sinh(Swapped(a)));
    case kSinh: return Sinh(a);
    case kSqrt: return Sqrt(a);
    case kTan: return Swapped(Tanh(Swapped(a)));
    case kTanh: return Tanh(a);
    case kAdd: return Plus(a, b);
    case kAtan2: return Atan2(a, b);
    case kDivide: return Quotient(a, b);
    case kMaximum: return Select(Compare(Direction::kGe, a, b), a, b);
    case kMinimum: return Select(Compare(Direction::kLe, a, b), a, b);
    case kMultiply: return Times(a, b);
    case kPower: return Power(a, b);
    case kSubtract: return {a.re - b.re, a.im - b.im};
    default: HF_FATAL(Name(opcode), " is not defined on complex numbers");
  }
}

Expr Magnitude(Parts z) {
  const Sides sides(z);
  return sides.larger * Sqrt(1 + sides.ratio_squared);
}

Expr Compare(Direction direction, Parts a, Parts b) {
  return Select(Eq(a.re, b.re), Compare(direction, a.im, b.im), Compare(direction, a.re, b.re));
}

Parts Select(Expr condition, Parts if_true, Parts if_false) {
  return {Select(condition, if_true.re, if_false.re), Select(condition, if_true.im, if_false.im)};
}

}  // namespace hlofarm::compiler::expand
