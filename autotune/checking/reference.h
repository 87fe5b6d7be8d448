#pragma once

#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "autotune/checking/error_bounds.h"
#include "autotune/checking/inputs.h"

namespace hlofarm::autotune {

// Evaluates single elements of a computation's results, and only what they depend on, so that it can sample a
// computation far too large for the interpreter. It shares no code with any back end. The computation and the inputs
// must outlive it. Not thread-safe.
class Reference {
 public:
  // `sm` is the GPU's compute capability, which says what a dot may round, or 0 for a CPU.
  Reference(const compiler::Computation& computation, const SeededInputs& inputs, int sm);

  // The element is unknown if it takes more than `max_work` further evaluations of an op. So is every later element.
  ValueWithError Element(int result, int64_t position, int64_t max_work);
  int64_t work() const { return work_; }
  bool gave_up() const { return work_ > work_limit_; }

 private:
  // One element of each result or operand of an op that has several.
  using Tuple = absl::InlinedVector<ValueWithError, 2>;

  // Returns the element at a row-major position. `part` picks the result of an op that has several.
  ValueWithError At(compiler::Value value, int64_t position, int part = 0);
  ValueWithError AtCoordinates(compiler::Value value, const Dims& coordinates);
  // Returns `count` elements that start at `first` and are `stride` apart.
  std::vector<ValueWithError> Line(compiler::Value value, int64_t first, int64_t stride, int64_t count);
  const std::vector<ValueWithError>& CachedLine(compiler::Value value, int64_t first, int64_t count);
  ValueWithError Compute(const compiler::Instruction& op, int64_t position, int part);
  ValueWithError Move(const compiler::Instruction& op, Dims at);
  ValueWithError Gather(const compiler::Instruction& op, const Dims& at);
  ValueWithError Contract(const compiler::Instruction& op, const Dims& at);
  ValueWithError Reduce(const compiler::Instruction& op, const Dims& at, int part);
  ValueWithError Scatter(const compiler::Instruction& op, int64_t position, int part);
  // Folds `terms` into `total` with the op's body, as code that is free to regroup them would.
  ValueWithError Fold(const compiler::Instruction& op, const Tuple& total, const std::vector<Tuple>& terms, double unit,
                      int part);
  Tuple Call(const compiler::Computation& body, const Tuple& arguments);
  // Returns nothing if the index is not known exactly.
  std::optional<int64_t> IndexAt(compiler::Value indices, int64_t position);
  std::optional<Dims> WindowStart(const compiler::Instruction& op, const Dims& batch, const Dims& batch_sizes);

  const compiler::Computation& computation_;
  const SeededInputs& inputs_;
  const int sm_;
  std::vector<bool> is_cached_;  // Whether a value's elements may be asked for twice.
  absl::flat_hash_map<std::tuple<compiler::Value, int, int64_t>, ValueWithError> cached_;
  std::map<std::tuple<compiler::Value, int64_t, int64_t>, std::vector<ValueWithError>> cached_lines_;
  int64_t work_ = 0;
  int64_t work_limit_ = 0;
};

}  // namespace hlofarm::autotune
