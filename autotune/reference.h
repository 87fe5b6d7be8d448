// Works out single elements of a region's results, and only what they depend on, so that a region far too large for
// the interpreter can still be sampled. It shares no code with any back end.
#pragma once

#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "autotune/bounded.h"
#include "autotune/inputs.h"

namespace hlofarm {

class Reference {
 public:
  // `sm` is the GPU's compute capability, which says what a dot may round, or 0 for a CPU.
  Reference(const Computation& region, const SeededInputs& inputs, int sm);

  // Open if it takes more than `most_work` further evaluations of an op; after that, so is every other element.
  Bounded Element(int result, int64_t position, int64_t most_work);
  int64_t work() const { return work_; }
  bool gave_up() const { return work_ > work_limit_; }

 private:
  using Several = absl::InlinedVector<Bounded, 2>;

  // The element at a row-major position, of the result `part` of an op that has several.
  Bounded At(Value value, int64_t position, int part = 0);
  Bounded AtCoordinates(Value value, const Dims& coordinates);
  // `count` elements from `first` on, `stride` apart.
  std::vector<Bounded> Line(Value value, int64_t first, int64_t stride, int64_t count);
  const std::vector<Bounded>& KeptLine(Value value, int64_t first, int64_t count);
  Bounded Compute(const Instruction& op, int64_t position, int part);
  Bounded Move(const Instruction& op, Dims at);
  Bounded Gather(const Instruction& op, const Dims& at);
  Bounded Contract(const Instruction& op, const Dims& at);
  Bounded Reduce(const Instruction& op, const Dims& at, int part);
  Bounded Scatter(const Instruction& op, int64_t position, int part);
  // Folds `terms` into `total` with the op's body, as code that is free to regroup them would.
  Bounded Fold(const Instruction& op, const Several& total, const std::vector<Several>& terms, double unit, int part);
  Several Call(const Computation& body, const Several& arguments);
  // Empty where the index is not known.
  std::optional<int64_t> IndexAt(Value indices, int64_t position);
  std::optional<Dims> WindowStart(const Instruction& op, const Dims& batch, const Dims& batch_sizes);

  const Computation& region_;
  const SeededInputs& inputs_;
  const int sm_;
  std::vector<bool> is_kept_;  // Whether a value's elements may be asked for twice.
  absl::flat_hash_map<std::tuple<Value, int, int64_t>, Bounded> kept_;
  std::map<std::tuple<Value, int64_t, int64_t>, std::vector<Bounded>> kept_lines_;
  int64_t work_ = 0;
  int64_t work_limit_ = 0;
};

}  // namespace hlofarm
