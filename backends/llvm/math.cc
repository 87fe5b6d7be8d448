#include <array>
#include <cmath>
#include <numbers>

#include "backends/llvm/elementwise.h"
#include "llvm/IR/InlineAsm.h"

namespace hlofarm::backends {
namespace {

// These are minimax polynomials, with the lowest power first.
// This one fits (e^r - 1 - r) / r^2 for |r| <= 0.4.
constexpr std::array kExpRemainder{0.500000003,   0.166666663,   0.0416663098,
                                   0.00833338199, 0.00139484547, 0.000198632562};
// Fits erf(x) / x as a polynomial in x^2, for |x| <= 1.
constexpr std::array kErf{1.12837917,   -0.376126258,    0.112835851,   -0.0268538117,
                          0.0051883272, -0.000801018932, 7.85384713e-05};
// Fits erfc(x) e^(x^2) / t as a polynomial in t = 1 / (1 + 0.4 x), for 0 <= x <= 10.2.
constexpr std::array kErfc{0.22563696,   0.226396927,  0.202214639,  0.192124873, 0.0827102672,
                           0.0837223596, 0.0876665884, -0.142086405, 0.041613854};
// The series of (2 atanh(s) - 2 s) / s^3 in s^2.
constexpr std::array kAtanhRemainder{2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9};

// The high part has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// Calls a function of scalars, which has no effects, on each lane.
Lanes CallOnEachLane(CodeBuilder& code, llvm::FunctionCallee function, const LanesList& operands) {
  return code.EachLane(operands, [&](llvm::ArrayRef<llvm::Value*> scalars) {
    llvm::CallInst* call = code.ir.CreateCall(function, scalars);
    call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::WillReturn);
    return call;
  });
}

Lanes GpuInstruction(CodeBuilder& code, const char* text, const LanesList& operands) {
  const llvm::SmallVector<llvm::Type*, 2> types(operands.size(), code.ir.getFloatTy());
  auto* signature = llvm::FunctionType::get(types[0], types, false);
  const char* constraints = operands.size() == 1 ? "=f,f" : "=f,f,f";
  return CallOnEachLane(code, llvm::InlineAsm::get(signature, text, constraints, false), operands);
}

// Emits inline f32 approximations. `type` is the op's own type; a narrow one permits a GPU's faster instructions.
class VectorMath {
 public:
  VectorMath(CodeBuilder& code, Type type, Lanes like) : code_(code), ir_(code.ir), type_(type), like_(like) {}

  // Computes e^(x + correction) for a small correction.
  Lanes Exp(Lanes x, Lanes correction = nullptr) {
    if (code_.on_gpu() && IsNarrowFloat(type_)) {
      return GpuInstruction(
          code_, "ex2.approx.f32 $0, $1;",
          {ir_.CreateFMul(correction ? ir_.CreateFAdd(x, correction) : x, Real(std::numbers::log2e))});
    }
    // Masked attention scores are common, and underflowing to zero through denormals is slow on some CPUs.
    Lanes vanishes = ir_.CreateFCmpOLT(x, Real(-104));
    const auto [power, fraction] = SplitExp(AtMost(ir_.CreateSelect(vanishes, Real(0), x), 89), correction);
    Lanes half = ir_.CreateAShr(power, 1);
    Lanes scale = PowerOfTwo(half);
    Lanes result = ir_.CreateFMul(MulAdd(fraction, scale, scale), PowerOfTwo(ir_.CreateSub(power, half)));
    return ir_.CreateSelect(vanishes, Real(0), result);
  }

  Lanes Expm1(Lanes x) {
    Lanes moderate = ModerateExpm1(AtMost(ir_.CreateSelect(ir_.CreateFCmpOLT(x, Real(-20)), Real(-20), x), 20));
    return WithSignOf(ir_.CreateSelect(ir_.CreateFCmpOGT(x, Real(20)), Exp(x), moderate), x);
  }

  Lanes Tanh(Lanes x) {
    if (code_.sm() >= 75 && type_ == Type::kBF16) return GpuInstruction(code_, "tanh.approx.f32 $0, $1;", {x});
    Lanes grown = ModerateExpm1(ir_.CreateFMul(AtMost(Abs(x), 10), Real(2)));
    return WithSignOf(Divide(code_, type_, grown, ir_.CreateFAdd(grown, Real(2))), x);
  }

  Lanes Log(Lanes x) {
    Lanes is_denormal = ir_.CreateFCmpOLT(x, Real(0x1p-126));
    Lanes bits = Bits(ir_.CreateSelect(is_denormal, ir_.CreateFMul(x, Real(0x1p24)), x));
    // x = m 2^n, with m between the square roots of 1/2 and 2.
    Lanes power = ir_.CreateAShr(ir_.CreateSub(bits, Integer(bits, 0x3f3504f3)), 23);
    Lanes m = ir_.CreateBitCast(ir_.CreateSub(bits, ir_.CreateShl(power, 23)), x->getType());
    Lanes n = ir_.CreateFSub(ir_.CreateSIToFP(power, x->getType()), ir_.CreateSelect(is_denormal, Real(24), Real(0)));
    Lanes f = ir_.CreateFSub(m, Real(1));
    Lanes s = Divide(code_, type_, f, ir_.CreateFAdd(m, Real(1)));
    Lanes square = ir_.CreateFMul(s, s);
    // 2 s = f - s f, so the leading term is exact.
    Lanes log_m = MulAdd(s, MulAdd(square, Polynomial(square, kAtanhRemainder), ir_.CreateFNeg(f)), f);
    Lanes result = MulAdd(n, Real(kLn2High), MulAdd(n, Real(kLn2Low), log_m));
    result = ir_.CreateSelect(ir_.CreateFCmpOEQ(x, Real(INFINITY)), x, result);
    result = ir_.CreateSelect(ir_.CreateFCmpOEQ(x, Real(0)), Real(-INFINITY), result);
    return ir_.CreateSelect(ir_.CreateFCmpULT(x, Real(0)), Real(NAN), result);
  }

  // Corrects log(u) for what rounding u = 1 + x lost.
  Lanes Log1p(Lanes x) {
    Lanes u = ir_.CreateFAdd(x, Real(1));
    Lanes kept = ir_.CreateFSub(u, Real(1));
    Lanes ratio = ir_.CreateSelect(ir_.CreateFCmpOEQ(kept, x), Real(1), ir_.CreateFDiv(x, kept));
    return ir_.CreateSelect(ir_.CreateFCmpOEQ(u, Real(1)), x, ir_.CreateFMul(Log(u), ratio));
  }

  Lanes Erf(Lanes x) {
    Lanes near = AtMost(Abs(x), 1);
    near = ir_.CreateFMul(near, Polynomial(ir_.CreateFMul(near, near), kErf));
    Lanes far = ir_.CreateFSub(Real(1), PositiveErfc(AtMost(Abs(x), 4)));
    return WithSignOf(ir_.CreateSelect(ir_.CreateFCmpOLT(Abs(x), Real(1)), near, far), x);
  }

  Lanes Erfc(Lanes x) {
    Lanes upper = PositiveErfc(AtMost(Abs(x), 10.25));
    return ir_.CreateSelect(ir_.CreateFCmpOLT(x, Real(0)), ir_.CreateFSub(Real(2), upper), upper);
  }

 private:
  Lanes Real(double value) const { return backends::Real(like_, value); }
  Lanes Bits(Lanes x) { return ir_.CreateBitCast(x, Like(x, ir_.getInt32Ty())); }
  Lanes Abs(Lanes x) { return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  Lanes WithSignOf(Lanes magnitude, Lanes x) {
    return ir_.CreateBinaryIntrinsic(llvm::Intrinsic::copysign, magnitude, x);
  }
  // Clamps from above, and passes a NaN through.
  Lanes AtMost(Lanes x, double limit) { return ir_.CreateSelect(ir_.CreateFCmpOLT(Real(limit), x), Real(limit), x); }
  Lanes MulAdd(Lanes a, Lanes b, Lanes c) {
    return ir_.CreateIntrinsic(code_.on_gpu() ? llvm::Intrinsic::fma : llvm::Intrinsic::fmuladd, {a->getType()},
                               {a, b, c});
  }
  Lanes PowerOfTwo(Lanes power) {
    return ir_.CreateBitCast(ir_.CreateShl(ir_.CreateAdd(power, Integer(power, 127)), 23), like_->getType());
  }

  Lanes Polynomial(Lanes x, std::span<const double> coefficients) {
    Lanes sum = Real(coefficients.back());
    for (size_t power = coefficients.size() - 1; power-- > 0;) sum = MulAdd(sum, x, Real(coefficients[power]));
    return sum;
  }

  // Returns the power and the fraction for which e^x = 2^power (1 + fraction).
  std::pair<Lanes, Lanes> SplitExp(Lanes x, Lanes correction) {
    Lanes shifter = Real(0x1.8p23);  // Adding it leaves a whole number in the low bits.
    Lanes shifted = MulAdd(x, Real(std::numbers::log2e), shifter);
    Lanes n = ir_.CreateFSub(shifted, shifter);
    Lanes r = MulAdd(n, Real(-kLn2Low), MulAdd(n, Real(-kLn2High), x));
    if (correction) r = ir_.CreateFAdd(r, correction);
    return {ir_.CreateSub(Bits(shifted), Bits(shifter)), MulAdd(ir_.CreateFMul(r, r), Polynomial(r, kExpRemainder), r)};
  }

  Lanes ModerateExpm1(Lanes x) {
    const auto [power, fraction] = SplitExp(x, nullptr);
    Lanes scale = PowerOfTwo(power);
    return MulAdd(fraction, scale, ir_.CreateFSub(scale, Real(1)));
  }

  // The absolute error of x^2 becomes the result's relative error, so x^2 is split into an exact part and a small rest.
  Lanes PositiveErfc(Lanes x) {
    Lanes high = ir_.CreateBitCast(ir_.CreateAnd(Bits(x), 0xfffff000), x->getType());
    Lanes decay = Exp(ir_.CreateFNeg(ir_.CreateFMul(high, high)),
                      ir_.CreateFMul(ir_.CreateFSub(high, x), ir_.CreateFAdd(high, x)));
    Lanes t = Divide(code_, type_, Real(1), MulAdd(x, Real(0.4), Real(1)));
    return ir_.CreateFMul(ir_.CreateFMul(t, Polynomial(t, kErfc)), decay);
  }

  CodeBuilder& code_;
  llvm::IRBuilder<>& ir_;
  Type type_;
  Lanes like_;
};

Lanes CallLibrary(CodeBuilder& code, std::string_view name, const LanesList& operands) {
  llvm::Type* real = operands[0]->getType()->getScalarType();
  const llvm::SmallVector<llvm::Type*, 2> types(operands.size(), real);
  const std::string symbol = Cat(code.on_gpu() ? "__nv_" : "", name, real->isFloatTy() ? "f" : "");
  auto* signature = llvm::FunctionType::get(real, types, false);
  return CallOnEachLane(code, code.module().getOrInsertFunction(symbol, signature), operands);
}

}  // namespace

Lanes Divide(CodeBuilder& code, Type type, Lanes numerator, Lanes denominator) {
  // The approximate division errs by two units in the last place of f32, far less than a narrow float's rounding.
  if (code.on_gpu() && IsNarrowFloat(type))
    return GpuInstruction(code, "div.full.f32 $0, $1, $2;", {numerator, denominator});
  return code.ir.CreateFDiv(numerator, denominator);
}

Lanes Logistic(CodeBuilder& code, Type type, Lanes x) {
  auto& ir = code.ir;
  Lanes decay = EmitMath(code, "exp", type, {ir.CreateFNeg(ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x))});
  Lanes one = Real(x, 1);
  return Divide(code, type, ir.CreateSelect(ir.CreateFCmpOLT(x, Real(x, 0)), decay, one), ir.CreateFAdd(decay, one));
}

Lanes EmitMath(CodeBuilder& code, std::string_view name, Type type, const LanesList& operands) {
  if (type == Type::kF64) return CallLibrary(code, name, operands);
  Lanes x = operands[0];
  VectorMath math(code, type, x);
  if (name == "erf") return math.Erf(x);
  if (name == "erfc") return math.Erfc(x);
  if (name == "exp") return math.Exp(x);
  if (name == "expm1") return math.Expm1(x);
  if (name == "log") return math.Log(x);
  if (name == "log1p") return math.Log1p(x);
  if (name == "tanh") return math.Tanh(x);
  return CallLibrary(code, name, operands);
}

}  // namespace hlofarm::backends
