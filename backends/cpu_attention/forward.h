// The kernels of an attention. Each row keeps its largest score so far, with the sum of its weights and of its weighted
// values relative to that score, and rescales both sums when the score grows.
//
// Hidden keys are skipped at first. A block with a row in which they turn out to have weight starts again without that.
#pragma once

#include <memory>

#include "backends/cpu_attention/kernel.h"
#include "backends/cpu_attention/pairs.h"

namespace hlofarm::backends::cpu_attention {

// With several parts, one kernel leaves each part's totals in the scratch, and another merges them.
enum class ForwardStage : uint8_t { kWhole, kParts, kMerge };

int64_t ForwardScratchBytes(const Plan& plan);
absl::StatusOr<artifact::CpuKernel> CompileForward(const Plan& plan, ForwardStage stage);

// The rows of a block's totals. They have a vector for each *group*, which is a panel or, with few rows, one row. The
// lanes of such a row share their largest score, and each sums its own weights.
enum TotalsRow : uint8_t { kLargestScore, kSumOfWeights, kFirstSumOfValues };
int64_t CountTotalsRows(const Plan& plan);

// Turns a group's products, a vector in each of the rows `steps`, into weights, and updates the group's `totals` for
// them. Only the sums of the values are left to add. With few rows, `exists` tells which lanes are keys. It and
// `each_step` may be empty.
void Weigh(Kernel& kernel, const Matrix& products, const Span& steps, const Matrix& totals,
           const std::function<Pairs(const Index& step)>& pairs, const std::function<Lanes(const Index& step)>& exists,
           const std::function<void(const Index& step)>& each_step);

// The part of a kernel that depends on which way the lanes run. The kernel must outlive it.
class ForwardBlocks {
 public:
  virtual ~ForwardBlocks() = default;
  virtual void LoadQueries(const RowBlock& block) = 0;
  // Takes in a block of keys. Hidden keys may be left out if the pred `skips` holds.
  virtual void AddKeys(const RowBlock& block, const Index& first_key, llvm::Value* skips, const Matrix& totals) = 0;
  // Stores the first result, which lies as the sums of the values do.
  virtual void StoreOut(const RowBlock& block, const Matrix& out) = 0;
};

// few_rows.cc defines this.
std::unique_ptr<ForwardBlocks> NewFewRows(Kernel& kernel);

}  // namespace hlofarm::backends::cpu_attention
