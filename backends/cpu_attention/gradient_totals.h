// Where an attention's gradient keeps the sums to which many blocks of rows add: those for the keys, for the values,
// and the further sums. Work items that would add to the same element have copies of their own, which are added up in
// order.
#pragma once

#include <vector>

#include "backends/cpu_attention/kernel.h"

namespace hlofarm::backends::cpu_attention {

// The copies of one result.
struct Totals {
  // For the keys and the values, it is [batch, head, key, feature], padded to whole blocks of keys and whole vectors.
  Shape shape;
  Dims copies;                    // Along each dimension of the work items, there is one copy for all or one for each.
  std::optional<int64_t> offset;  // Its place in the scratch. Without one, the only copy is the result itself.
};

// The work items of a gradient, and their totals.
struct GradientLayout {
  explicit GradientLayout(const Plan& plan);

  // Returns the copy of a result that a work item adds to, with a row for each index but the last.
  Matrix CopyOf(Kernel& kernel, size_t result, const Coordinates& item) const;
  // Returns the matrix of one head in such a copy for the keys or the values.
  Matrix HeadOf(Kernel& kernel, size_t result, const Index& part, const Index& batch, const Index& key_head) const;
  // Adds up the parts of the gradients of one key and its value, and stores them.
  void StoreKey(Kernel& kernel, const Index& batch, const Index& key_head, const Index& key) const;

  // Batches, heads of keys, and parts. If the first two are fewer than the op has, each item takes several in turn.
  Dims items;
  std::vector<Totals> totals;  // One for each result, of which the first is unused.
  int64_t scratch_bytes = 0;
};

// The kernels around the main one. The first runs before it, and the last is needed only with several parts.
absl::StatusOr<artifact::CpuKernel> CompileClearing(const Plan& plan, size_t further_sum);
absl::StatusOr<artifact::CpuKernel> CompileSumOfCopies(const Plan& plan, size_t further_sum);
absl::StatusOr<artifact::CpuKernel> CompileSumOfParts(const Plan& plan);

}  // namespace hlofarm::backends::cpu_attention
