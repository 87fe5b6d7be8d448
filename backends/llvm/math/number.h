// Lets the math functions be written as formulas. Each operation on a Number emits code.
#pragma once

#include <span>

#include "backends/llvm/code_builder.h"

namespace hlofarm::backends::math {

// Lanes of f32 or f64, or the outcome of comparing such lanes. It is a handle, and the builder must outlive it.
class Number {
 public:
  // `type` is the op's own type. A narrow one permits a GPU's faster instructions.
  Number(CodeBuilder& code, Type type, Lanes lanes) : code_(&code), type_(type), lanes_(lanes) {}

  CodeBuilder& code() const { return *code_; }
  llvm::IRBuilder<>& ir() const { return code_->ir; }
  Type type() const { return type_; }
  Lanes lanes() const { return lanes_; }
  bool is_f64() const { return lanes_->getType()->getScalarType()->isDoubleTy(); }
  int mantissa_bits() const { return Info(is_f64() ? Type::kF64 : Type::kF32).mantissa_bits; }
  int exponent_bias() const { return is_f64() ? 1023 : 127; }

  Number With(Lanes lanes) const { return {*code_, type_, lanes}; }
  // Returns the argument, as a number of this one's type and width.
  Number Like(double value) const { return With(Real(lanes_, value)); }
  static Number Like(Number value) { return value; }

  // Returns the argument that suits this number's precision.
  double Either(double for_f32, double for_f64) const { return is_f64() ? for_f64 : for_f32; }
  std::span<const double> Either(std::span<const double> for_f32, std::span<const double> for_f64) const {
    return is_f64() ? for_f64 : for_f32;
  }

  Lanes Bits() const;
  Number WithBits(Lanes bits) const { return With(ir().CreateBitCast(bits, lanes_->getType())); }

 private:
  CodeBuilder* code_;
  Type type_;
  Lanes lanes_;
};

// One of the two operands may be a plain constant. A comparison with NaN is false.
#define HF_NUMBER_OPERATOR(op, function)                                           \
  Number function(Number a, Number b);                                             \
  inline Number operator op(Number a, Number b) { return function(a, b); }         \
  inline Number operator op(Number a, double b) { return function(a, a.Like(b)); } \
  inline Number operator op(double a, Number b) { return function(b.Like(a), b); }
HF_NUMBER_OPERATOR(+, Sum)
HF_NUMBER_OPERATOR(-, Difference)
HF_NUMBER_OPERATOR(*, Times)
HF_NUMBER_OPERATOR(/, Quotient)
HF_NUMBER_OPERATOR(<, IsLess)
HF_NUMBER_OPERATOR(>, IsGreater)
HF_NUMBER_OPERATOR(==, IsEqual)
#undef HF_NUMBER_OPERATOR

inline Number operator-(Number x) { return x.With(x.ir().CreateFNeg(x.lanes())); }
inline Number operator!(Number mask) { return mask.With(mask.ir().CreateNot(mask.lanes())); }
inline Number operator&(Number a, Number b) { return a.With(a.ir().CreateAnd(a.lanes(), b.lanes())); }
inline Number operator|(Number a, Number b) { return a.With(a.ir().CreateOr(a.lanes(), b.lanes())); }

template <typename T>
Number Select(Number mask, T if_true, Number if_false) {
  return if_false.With(mask.ir().CreateSelect(mask.lanes(), if_false.Like(if_true).lanes(), if_false.lanes()));
}
inline Number Select(Number mask, Number if_true, double if_false) {
  return Select(mask, if_true, if_true.Like(if_false));
}

// Computes a b + c. Only some CPUs round it once, so no formula may depend on that.
template <typename B, typename C>
Number MulAdd(Number a, B b, C c) {
  const llvm::Intrinsic::ID id = a.code().on_gpu() ? llvm::Intrinsic::fma : llvm::Intrinsic::fmuladd;
  return a.With(a.ir().CreateIntrinsic(id, {a.lanes()->getType()}, {a.lanes(), a.Like(b).lanes(), a.Like(c).lanes()}));
}

Number Abs(Number x);
Number Sqrt(Number x);
Number Truncate(Number x);
Number WithSignOf(Number magnitude, Number x);
// Whether the sign bit is set, as it is in -0.
Number HasSign(Number x);
// These two pass a NaN through.
inline Number AtMost(Number x, double limit) { return Select(limit < x, limit, x); }
inline Number AtLeast(Number x, double limit) { return Select(x < limit, limit, x); }
// Keeps this many of the significant bits, so that products with the result can be exact.
Number LeadingBits(Number x, int bits);
// Adding this to a small number rounds it to a whole one, which the low bits of the sum then hold.
inline Number Shifter(Number like) { return like.Like(like.Either(0x1.8p23, 0x1.8p52)); }

Number Widened(Number x);
// Rounds an f64 to the precision of `like`.
Number NarrowedLike(Number x, Number like);

// The coefficients start with the lowest power.
Number Polynomial(Number x, std::span<const double> coefficients);

// Emits one instruction of a GPU for each lane of f32.
Number GpuInstruction(const char* text, std::initializer_list<Number> operands);
// Calls a function of the C library on a CPU, and of libdevice on a GPU, for each lane.
Number CallLibrary(std::string_view name, std::initializer_list<Number> operands);
// Returns `usual`, except in the lanes of `is_rare`. Only a vector that has such lanes calls the library.
Number CallLibraryWhere(Number is_rare, std::string_view name, std::initializer_list<Number> operands, Number usual);

}  // namespace hlofarm::backends::math
