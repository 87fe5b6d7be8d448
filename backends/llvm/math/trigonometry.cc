// The trigonometric functions and their inverses.
#include <array>
#include <numbers>

#include "backends/llvm/math/functions.h"

namespace hlofarm::backends::math {
namespace {

// These fit (sin r - r) / r^3 and (cos r - 1) / r^2 as polynomials in r^2, for |r| <= pi / 4.
constexpr std::array kSinF32{-0.166666667, 0.00833333187, -0.000198400862, 2.72498516e-06};
constexpr std::array kSinF64{-0.16666666666666666,  0.008333333333333331,   -0.0001984126984126506,
                             2.755731921933466e-06, -2.505210623088241e-08, 1.6058531370931902e-10,
                             -7.586682497157786e-13};
constexpr std::array kCosF32{-0.5, 0.0416666506, -0.00138875885, 2.44637068e-05};
constexpr std::array kCosF64{-0.5,
                             0.04166666666666664,
                             -0.0013888888888880764,
                             2.4801587293685802e-05,
                             -2.755731556368349e-07,
                             2.0875886316733245e-09,
                             -1.1367973821512816e-11};
// These fit (atan t - t) / t^3 as a polynomial in t^2, for |t| <= 1.
constexpr std::array kAtanF32{-0.333333317, 0.199997393,  -0.142785687, 0.110337641,   -0.0865688043,
                              0.0625016944, -0.035871539, 0.0135077714, -0.00238699732};
constexpr std::array kAtanF64{
    -0.3333333333333333,    0.19999999999999554,   -0.14285714285648404,  0.11111111107234799,    -0.09090908969557403,
    0.07692305354678655,    -0.06666636435777692,  0.05882074956371294,   -0.05261265735709454,   0.04752086773576656,
    -0.04308119655330471,   0.03872640214042632,   -0.033750132001619734, 0.027567942297344678,   -0.020238706986393514,
    0.012756172907694298,   -0.006575683344151699, 0.002622977891906089,  -0.0007518472526973822, 0.0001368724853148122,
    -1.1832505417555692e-05};

// These add up to pi / 2. All but the last have at most 30 bits, so their multiples up to kMaxAngle are exact.
constexpr std::array kRightAngle{0x1.921fb54p+0, 0x1.10b46p-30, 0x1.1a62633p-54, 0x1.45c06e0e68948p-86};
constexpr double kMaxAngle = 0x1p23;

// The magnitude of an angle, as a whole number of right angles and a rest of at most half of one.
class ReducedAngle {
 public:
  explicit ReducedAngle(Number x) : rest_(x) {
    const Number angle = Widened(Abs(x));
    const Number shifted = MulAdd(angle, 2 * std::numbers::inv_pi, Shifter(angle));
    const Number n = shifted - Shifter(angle);
    right_angles_ = x.ir().CreateTrunc(shifted.Bits(), x.Bits()->getType());
    const Number first = MulAdd(n, -kRightAngle[0], angle);
    if (!x.is_f64()) {
      rest_ = NarrowedLike(MulAdd(n, -(kRightAngle[1] + kRightAngle[2]), first), x);
      return;
    }
    const Number second = MulAdd(n, -kRightAngle[1], first);
    const Number third = MulAdd(n, -kRightAngle[2], second);
    const Number lost = MulAdd(n, -kRightAngle[2], second - third);
    rest_ = third + MulAdd(n, -kRightAngle[3], lost);
  }

  // Returns the sine of the angle plus `more` right angles.
  Number Sine(int more) const {
    llvm::IRBuilder<>& ir = rest_.ir();
    Lanes count = ir.CreateAdd(right_angles_, Integer(right_angles_, more));
    // Moves a bit of the count to the place of the sign.
    const auto has_bit = [&](unsigned bit) {
      return HasSign(rest_.WithBits(ir.CreateShl(count, count->getType()->getScalarSizeInBits() - 1 - bit)));
    };
    const Number square = rest_ * rest_;
    const Number sine = MulAdd(square * rest_, Polynomial(square, rest_.Either(kSinF32, kSinF64)), rest_);
    const Number cosine = MulAdd(square, Polynomial(square, rest_.Either(kCosF32, kCosF64)), 1.0);
    const Number unsigned_sine = Select(has_bit(0), cosine, sine);
    return Select(has_bit(1), -unsigned_sine, unsigned_sine);
  }

 private:
  Lanes right_angles_;
  Number rest_;
};

Number UnlessHuge(std::string_view name, Number x, Number usual) {
  return CallLibraryWhere(Abs(x) > kMaxAngle, name, {x}, usual);
}

// Extends an odd function from the magnitude of x to x.
Number Odd(Number x, Number of_magnitude) { return Select(HasSign(x), -of_magnitude, of_magnitude); }

// Returns the other leg of a right triangle whose hypotenuse is 1.
Number OtherLeg(Number x) { return Sqrt((1 - x) * (1 + x)); }

}  // namespace

Number Sin(Number x) { return UnlessHuge("sin", x, Odd(x, ReducedAngle(x).Sine(0))); }
Number Cos(Number x) { return UnlessHuge("cos", x, ReducedAngle(x).Sine(1)); }

Number Tan(Number x) {
  const ReducedAngle angle(x);
  return UnlessHuge("tan", x, Odd(x, angle.Sine(0) / angle.Sine(1)));
}

Number Atan2(Number y, Number x) {
  const Number is_steep = Abs(y) > Abs(x);
  const Number shorter = Select(is_steep, Abs(x), Abs(y));
  const Number longer = Select(is_steep, Abs(y), Abs(x));
  // Two zeros lie on the axis, and two infinities on the diagonal.
  const Number t = Select(shorter == longer, Select(longer == 0, longer, 1.0), shorter / longer);
  const Number square = t * t;
  const Number octant = MulAdd(square * t, Polynomial(square, x.Either(kAtanF32, kAtanF64)), t);
  const Number quadrant = Select(is_steep, std::numbers::pi / 2 - octant, octant);
  return WithSignOf(Select(HasSign(x), std::numbers::pi - quadrant, quadrant), y);
}

Number Atan(Number x) { return Atan2(x, x.Like(1)); }
Number Asin(Number x) { return Atan2(x, OtherLeg(x)); }
Number Acos(Number x) { return Atan2(OtherLeg(x), x); }

}  // namespace hlofarm::backends::math
