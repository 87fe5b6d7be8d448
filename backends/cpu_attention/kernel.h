// What the kernels of an attention and of its gradient share: their arrays, and the walk over the blocks.
#pragma once

#include "backends/cpu_attention/blocking.h"
#include "backends/cpu_attention/matrix.h"
#include "backends/llvm/cpu/kernel.h"
#include "backends/llvm/math/number.h"

namespace hlofarm::backends::cpu_attention {

// One way to compute an attention or a gradient. The problem and the target must outlive it.
struct Plan {
  const AttentionProblem& problem;
  const options::Target& target;
  Blocking blocking;
  int64_t parts;

  // The scratch is the last argument of a kernel, if there is any.
  int scratch_buffer() const { return problem.first_result_buffer + static_cast<int>(problem.op->shapes().size()); }
};

// A block of rows. If it has several heads of keys, their rows follow each other.
struct RowBlock {
  Index batch;
  Index key_head;
  Index first;
  Index count;
};

// A kernel under construction. It owns the LLVM module, and the plan must outlive it.
class Kernel {
 public:
  Kernel(const Plan& plan, bool has_scratch);

  const Plan& plan() const { return plan_; }
  const CpuTraits& cpu() const { return cpu_; }
  CpuFunction& function() { return function_; }
  CodeBuilder& code() { return code_; }
  math::Number Real(Lanes lanes) { return {code_, Type::kF32, lanes}; }
  math::Number Constant(double value);
  // Returns the s32 numbers from `first` on, one in each lane.
  Lanes CountFrom(const Index& first);
  llvm::Value* SumOfLanes(Lanes floats);

  // These return an array as one long row.
  Matrix Operand(size_t slot);
  Matrix Result(size_t slot);
  llvm::Value* Scratch(int64_t offset);

  RowBlock BlockAt(const Index& batch, const Index& key_head, const Index& number);
  // Returns the batch, the head and the query of a block's row. Rows past the last repeat that.
  Coordinates Locate(const RowBlock& block, const Index& row);
  // Returns how many keys the block from `first_key` on has.
  Index CountKeys(const Index& first_key);
  // Returns which of the `count` keys from `first_key` on are in the band of some of a block's rows. All are, unless
  // the pred `skips` holds.
  Span KeysInBand(const RowBlock& block, const Span& rows, const Index& first_key, int64_t count, llvm::Value* skips);
  // Gives `visit` the first key of each block in the band, of those that are dealt to one among `parts`.
  void EachKeyBlock(const RowBlock& block, llvm::Value* skips, const Index& part, int64_t parts,
                    const std::function<void(const Index& first_key)>& visit);
  // Returns whether a hidden key has no weight in any lane, beside these scores.
  llvm::Value* OutweighHiddenKeys(math::Number scores);

  // These widen an operand's vectors of features into rows of f32, and pad them with zeros to whole vectors.
  void LoadRows(compiler::AttentionOperand slot, const RowBlock& block, const Index& count, const Matrix& to);
  void LoadKeys(compiler::AttentionOperand slot, const RowBlock& block, const Index& first_key, const Span& keys,
                const Matrix& to, const std::function<void(const Index& key)>& each_key = {});
  // Requests the share of one among `steps` steps of the keys or the values that the work item reads next.
  void PrefetchNextKeys(compiler::AttentionOperand slot, const RowBlock& block, const Index& first_key,
                        const Index& step, int64_t steps);
  // Stores the features at `position` of a result, which is a batch, a query or a key, and a head. `vector` gives those
  // from a multiple of the lanes on.
  void StoreFeatures(size_t result, const Coordinates& position, const std::function<Lanes(const Index&)>& vector);
  // Stores the rows of the first result. `from` has a column for each, and `buffer` is overwritten.
  void StoreColumns(const RowBlock& block, const Matrix& from, const Matrix& buffer);

 private:
  void LoadFeatures(compiler::AttentionOperand slot, const Coordinates& position, const Matrix& to);
  void EachVector(int64_t features, const std::function<void(const Index& first, int lanes)>& body);

  const Plan& plan_;
  const AttentionProblem& problem_ = plan_.problem;
  const compiler::AttentionSizes& sizes_ = problem_.sizes;
  const Blocking& blocking_ = plan_.blocking;
  const CpuTraits cpu_ = CpuTraitsOf(plan_.target);
  CpuFunction function_;
  CodeBuilder& code_ = function_.code();
};

// Returns the place of an element in a dense array that broadcasts to the scores. Omitted coordinates are 0.
Index BroadcastPlace(const Shape& shape, const Coordinates& position);

// Estimates the work of products over this many features for each pair in the band, as CpuFunction counts it.
double CountOperations(const Plan& plan, int64_t features);

}  // namespace hlofarm::backends::cpu_attention
