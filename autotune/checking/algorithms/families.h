// The inputs and the checks of each family of algorithms, and what they share.
#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "autotune/checking/inputs.h"
#include "autotune/checking/results.h"

namespace hlofarm::autotune::algorithms {

using compiler::Opcode;
using compiler::interpreter::Complex;
using Fault = std::optional<std::string>;

// An operand without matrices repeats after this many elements. It is a prime, so that no two rows are alike.
inline constexpr int64_t kPeriod = 262'139;

// Draws numbers that are the same on every host, which those of the standard's distributions are not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int64_t Below(int64_t limit) { return static_cast<int64_t>(Bits() % limit); }
  // Both return numbers whose parts lie in [-1, 1).
  double Real() { return static_cast<double>(Bits() >> 11) * 0x1p-52 - 1; }
  Complex Number(Type type) { return {Real(), IsComplex(type) ? Real() : 0}; }

 private:
  std::mt19937_64 engine_;
};

// Returns up to `wanted` of the numbers below `count`, in order. The first and the last are among them.
std::vector<int64_t> SampleNumbers(int64_t count, int64_t wanted);

// Evenly spaced elements of an array.
struct Line {
  int64_t first = 0;
  int64_t length = 0;
  int64_t stride = 1;
};

// Returns a few of the lines along one dimension, and more of them if they are short.
std::vector<Line> SampleLines(const Shape& shape, int64_t dim);

// Reads the operands and the results of one run. The constructor's arguments must outlive it. Not thread-safe.
class Arrays {
 public:
  Arrays(const SeededInputs& inputs, const DeviceResults& results) : inputs_(inputs), results_(results) {}

  const Tensor& period(int operand) const { return inputs_.period(operand); }
  Tensor Operand(int operand, const Line& line) const;
  // Gives zeros after a download has failed.
  Tensor Result(int result, const Line& line);
  const absl::Status& status() const { return status_; }

 private:
  const SeededInputs& inputs_;
  const DeviceResults& results_;
  absl::Status status_;
};

// orderings.cc: sort and top-k.
bool HasCheckableComparator(const compiler::Computation& computation, const compiler::Instruction& sort);
std::vector<Tensor> PeriodsOfOrdering(const compiler::Computation& computation, const compiler::Instruction& op);
Fault CheckSort(const compiler::Instruction& sort, Arrays& arrays);
Fault CheckTopK(const compiler::Instruction& top_k, const Shape& operand, Arrays& arrays);

// fft.cc
Tensor PeriodOfFft(const Shape& operand);
Fault CheckFft(const compiler::Instruction& fft, const Shape& operand, Arrays& arrays);

// running_totals.cc
std::vector<Tensor> PeriodsOfRunningTotal(const compiler::Instruction& op);
Fault CheckRunningTotal(const compiler::Instruction& op, Arrays& arrays);

// attention.cc: the op or its gradient.
std::vector<Tensor> PeriodsOfAttention(const compiler::Computation& computation);
std::optional<std::string> WhyAttentionIsNotChecked(const compiler::Computation& computation);
Fault CheckAttention(const compiler::Computation& computation, bool is_on_gpu, Arrays& arrays);

// grouped_dot.cc
std::vector<Tensor> PeriodsOfGroupedDot(const compiler::Computation& computation, const compiler::Instruction& op);
Fault CheckGroupedDot(const compiler::Computation& computation, const compiler::Instruction& op, bool is_on_gpu,
                      Arrays& arrays);

// matrix_inputs.cc and linear_algebra.cc: all other algorithms.
// Returns how many of the operands' leading dimensions number the matrices.
inline int BatchRank(const compiler::Instruction& op, const Shape& first_operand) {
  return first_operand.rank() - (op.opcode == Opcode::kTridiagonalSolve ? 1 : 2);
}
std::vector<Tensor> PeriodsOfMatrices(const compiler::Computation& computation, const compiler::Instruction& op);
Fault CheckLinearAlgebra(const compiler::Computation& computation, const compiler::Instruction& op, Arrays& arrays);

}  // namespace hlofarm::autotune::algorithms
