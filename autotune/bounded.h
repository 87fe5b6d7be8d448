// Arithmetic on numbers that carry how far right code may stray from them. Such code may keep narrow floats in f32, sum
// in any order, flush denormals, and miss a math function by a few units in the last place.
#pragma once

#include <cmath>
#include <span>

#include "compiler/interpreter/element.h"

namespace hlofarm {

struct Bounded {
  double value = 0;   // Of a float.
  double error = 0;   // Infinite where right code may give anything, as after comparing two numbers that nearly meet.
  uint64_t bits = 0;  // Of an integer or a pred.
  HF_FIELDS(Bounded, value, error, bits);

  static Bounded Open() { return {.error = INFINITY}; }
  static Bounded Exactly(Type type, interpreter::Element element);
  bool is_open() const { return error == INFINITY; }
  bool is_exact() const { return error == 0; }
  // Whether right code may give this element.
  bool Admits(Type type, interpreter::Element element) const;
};

// The relative error of one rounding to a float type.
double UnitOf(Type type);

// An element-wise op or a bitcast. `type` is that of the first operand.
Bounded ApplyBounded(const Instruction& op, Type type, std::span<const Bounded> operands);

// How code adds the terms of a sum.
enum class Summation : uint8_t {
  kRunning,      // One after another, however many they are.
  kBlocked,      // Within kSumTolerance.
  kTensorCores,  // The same, but each instruction cuts its result off, which leans towards zero.
};

// A sum of floats in any order.
class BoundedSum {
 public:
  void Add(const Bounded& term) {
    AddProduct(term, {.value = 1});
    is_dot_ = false;
  }
  void AddProduct(const Bounded& a, const Bounded& b);
  void AddProducts(std::span<const Bounded> a, std::span<const Bounded> b);
  // `unit` is the relative error of one addition.
  Bounded Total(Type type, double unit, Summation summation) const;

 private:
  bool is_dot_ = true;
  double terms_ = 0;
  double sum_ = 0;
  double largest_partial_ = 0;
  double magnitudes_ = 0;
  // The errors of the terms: their sum, the sum of their squares, and what they add up to if they all lean one way.
  double errors_ = 0;
  double squared_errors_ = 0;
  double shifted_ = 0;
  double scaled_ = 0;
};

}  // namespace hlofarm
