// Running error analysis: arithmetic on values that carry a bound on how far correct code may be from them. Correct
// code may keep narrow floats in f32, sum in any order, flush denormals, and miss a math function by a few units in the
// last place.
#pragma once

#include <cmath>
#include <span>

#include "compiler/interpreter/element.h"

namespace hlofarm::autotune {

// The value of one element, and the largest error that correct code can have in it.
struct ValueWithError {
  double value = 0;   // Holds a float.
  double error = 0;   // Infinite if correct code may give anything, as after comparing two nearly equal numbers.
  uint64_t bits = 0;  // Holds an integer or a pred.
  HF_FIELDS(ValueWithError, value, error, bits);

  static ValueWithError Unknown() { return {.error = INFINITY}; }
  static ValueWithError Exactly(Type type, compiler::interpreter::Element element);
  bool is_unknown() const { return error == INFINITY; }
  bool is_exact() const { return error == 0; }
  // Returns whether correct code may give this element.
  bool Admits(Type type, compiler::interpreter::Element element) const;
};

// Returns the relative error of one rounding to a float type.
double UnitRoundoff(Type type);

// Evaluates an element-wise op or a bitcast. `type` is the type of the first operand.
ValueWithError EvaluateWithError(const compiler::Instruction& op, Type type, std::span<const ValueWithError> operands);

// Says how correct code may add the terms of a sum.
enum class Summation : uint8_t {
  kRunning,      // It adds one term after another, however many there are.
  kBlocked,      // It stays within kSumTolerance.
  kTensorCores,  // As kBlocked, but each instruction truncates its result, which biases the sum towards zero.
};

// Accumulates a sum of floats, and bounds its error under any order of the terms.
class SumWithError {
 public:
  void Add(const ValueWithError& term) {
    AddProduct(term, {.value = 1});
    is_dot_ = false;
  }
  void AddProduct(const ValueWithError& a, const ValueWithError& b);
  void AddProducts(std::span<const ValueWithError> a, std::span<const ValueWithError> b);
  // `unit` is the relative error of one addition.
  ValueWithError Total(Type type, double unit, Summation summation) const;

 private:
  bool is_dot_ = true;
  double terms_ = 0;
  double sum_ = 0;
  double largest_partial_ = 0;
  double magnitudes_ = 0;
  // These sum the errors of the terms: as they are, squared, and as if all operands were shifted or scaled one way.
  double errors_ = 0;
  double squared_errors_ = 0;
  double shifted_ = 0;
  double scaled_ = 0;
};

}  // namespace hlofarm::autotune
