// The builder behind random_program.h. It runs every instruction as it is added, and builds further only on values
// that are of moderate size and tightly bounded, so a step may simply try an op.
#pragma once

#include <optional>
#include <random>

#include "compiler/ir/builder.h"
#include "tests/support/random_program.h"

namespace hlofarm::compiler {

// Draws random numbers. It avoids the standard's distributions, which differ between libraries, while its engines do
// not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int64_t Between(int64_t low, int64_t high) { return low + static_cast<int64_t>(Bits() % (high - low + 1)); }
  double Fraction() { return static_cast<double>(Bits() >> 11) * 0x1p-53; }
  bool Chance(double probability) { return Fraction() < probability; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }
  Dims Permutation(int64_t count);
  Dims Subset(int64_t count);

 private:
  std::mt19937_64 engine_;
};

class ProgramGenerator : public Builder {
 public:
  ProgramGenerator(Dice& dice, const RandomProgramOptions& options) : dice_(dice), options_(options) {}

  Value Add(Instruction instruction) override;
  using Builder::Add;

  void Grow(int steps);
  Values PickResults();
  const Estimate& estimate(Value value) const { return estimates_[value][0]; }
  const std::vector<Tensor>& arguments() const { return arguments_; }

 private:
  // Makes the generator of a body, whose parameters start with the values of `operands`.
  ProgramGenerator(const ProgramGenerator& outer, const Values& operands);

  // program_generator.cc: operands.
  Type AnyType(int kinds = kOnAny);
  int64_t AnySize(int64_t most);
  Dims AnyDims();
  Tensor AnyTensor(const Shape& shape);
  Value Input(Estimate estimate);
  Value Fresh(const Shape& shape);
  bool IsUsable(Value value) const;
  template <typename Predicate>
  std::optional<Value> Recent(const Predicate& suits);
  Value Any(int kinds = kOnAny, int min_rank = 0, bool exact = false);
  Value Like(const Shape& wanted);
  Value Positive(Value x);
  Value Indices(const Dims& sizes, int64_t limit);
  Values Starts(const Dims& slack);
  int64_t AnyDim(Value x) { return dice_.Between(0, shape(x).rank() - 1); }
  // Returns the factor by which an array of these dimensions may still grow.
  int64_t Room(const Dims& dims) const {
    return std::max<int64_t>(options_.max_elements / std::max<int64_t>(Product(dims), 1), 1);
  }

  // generator_arrays.cc: element-wise ops and data movement.
  Values Arithmetic();
  Values Activation();
  Values AnyElementwise();
  Values Selection();
  Values Conversion();
  Values Broadcasting();
  Values Reshaping();
  Values Transposing();
  Values Slicing();
  Values Padding();
  Values Concatenating();
  Values DynamicSlicing();
  Values Updating();
  Values Indexing();

  // generator_algorithms.cc: reductions, contractions and whole algorithms.
  std::pair<Opcode, Value> AnyCombiner(Type type);
  WindowDim AnyWindowDim(bool dilated);
  Values Reducing();
  Values Normalizing();
  Values Windowing();
  Values Ordering();
  Values Contracting();
  Values Convolving();
  Values LinearAlgebra();
  Values Transforming();
  Values BatchNormalizing();
  Values RandomBits();
  Values Mapping();

  // generator_control_flow.cc
  Values AnyOperands();
  Values Looping();
  Values Branching();
  Values Calling();

  Dice& dice_;
  const RandomProgramOptions& options_;
  int depth_ = 0;
  std::vector<std::vector<Estimate>> estimates_;
  std::vector<Tensor> arguments_;
  Values inputs_;
  Values pool_;
};

}  // namespace hlofarm::compiler
