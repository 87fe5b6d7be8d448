#include "backends/cpu_attention/forward.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu_attention/panels.h"
#include "backends/llvm/math/functions.h"

namespace hlofarm::backends::cpu_attention {
namespace {

using math::Number;

// A row's largest score starts here. It is finite, so that a score of -inf has the weight 0, and not NaN.
constexpr double kLowestScore = std::numeric_limits<float>::lowest();
// A block of keys may rescale a total by an inexact factor, and then adds to it.
constexpr int64_t kRoundingsInBlock = 3;

Shape TotalsShape(const Plan& plan) {
  const Blocking& blocking = plan.blocking;
  return {TotalsType(blocking.block_keys + kRoundingsInBlock * blocking.key_blocks),
          {CountTotalsRows(plan), blocking.block_rows * (blocking.has_few_rows ? blocking.lanes : 1)}};
}

Number LoadF32(Kernel& kernel, const Matrix& totals, TotalsRow row) {
  Lanes total = totals.Load(row, 0);
  return kernel.Real(kernel.code().ir.CreateFPCast(total, Like(total, kernel.code().ir.getFloatTy())));
}

// It passes over a NaN in `score`, which reaches the results through its weight.
Number Larger(Number largest, Number score) { return Select(score > largest, score, largest); }

// Makes a group's totals relative to `score`, in the lanes where that is their largest so far. Returns the largest.
Number RaiseLargestScore(Kernel& kernel, const Matrix& totals, Number score) {
  CodeBuilder& code = kernel.code();
  const Number old = LoadF32(kernel, totals, kLargestScore);
  const Number largest = Larger(old, score);
  code.If(code.ir.CreateOrReduce((score > old).lanes()), [&] {
    totals.Store(kLargestScore, 0, largest.lanes());
    Lanes factor = Exp(old - largest).lanes();
    Each(code, {kSumOfWeights, CountTotalsRows(kernel.plan())},
         [&](const Index& row) { totals.Scale(row, 0, factor); });
  });
  return largest;
}

// The lanes run along the rows.
class ManyRows final : public ForwardBlocks {
 public:
  explicit ManyRows(Kernel& kernel) : kernel_(kernel) {}

  void LoadQueries(const RowBlock& block) override { panels_.LoadRows(compiler::kQueries, block, rows_, queries_); }

  void AddKeys(const RowBlock& block, const Index& first_key, llvm::Value* skips, const Matrix& totals) override {
    panels_.EachPanel(block, first_key, skips, [&](const Panels::Panel& panel) {
      panels_.MultiplyByKeys(panel, panels_.keys(), sizes_.features, queries_, weights_);
      Weigh(kernel_, weights_, panel.keys, totals.From(0, panel.first_row), panel.pairs, /*exists=*/{}, panel.prefetch);
      panels_.SumOverKeys(panel, panels_.values(), sizes_.value_features, weights_, totals.From(kFirstSumOfValues, 0));
    });
  }

  void StoreOut(const RowBlock& block, const Matrix& out) override { kernel_.StoreColumns(block, out, rows_); }

 private:
  Kernel& kernel_;
  const compiler::AttentionSizes& sizes_ = kernel_.plan().problem.sizes;
  const Blocking& blocking_ = kernel_.plan().blocking;
  Panels panels_{kernel_};
  const Matrix rows_ =
      Matrix::OnStack(kernel_.code(), blocking_.block_rows, std::max(sizes_.features, sizes_.value_features));
  const Matrix queries_ = Matrix::OnStack(kernel_.code(), sizes_.features, blocking_.block_rows);
  const Matrix weights_ = Matrix::OnStack(kernel_.code(), blocking_.block_keys, blocking_.lanes);
};

// Emits one kernel. A work item is a block of rows, with the keys of one part or with all.
class ForwardEmitter {
 public:
  ForwardEmitter(const Plan& plan, ForwardStage stage) : plan_(plan), stage_(stage) {}

  absl::StatusOr<artifact::CpuKernel> Compile() {
    const Dims items{sizes_.batches, sizes_.key_heads / blocking_.block_heads, blocking_.row_blocks, parts_};
    const double operations = stage_ == ForwardStage::kMerge
                                  ? static_cast<double>(Product(items) * plan_.parts * shape_.Count())
                                  : CountOperations(plan_, sizes_.features + sizes_.value_features);
    return kernel_.function().Finish(Product(items), operations, [&](const Index& item) {
      const Coordinates at = code_.algebra.Unflatten(item, items);
      // Under a causal mask the last rows take longest, so they go first.
      const RowBlock block =
          kernel_.BlockAt(at[0], at[1] * blocking_.block_heads, Index(blocking_.row_blocks - 1) - at[2]);
      if (stage_ == ForwardStage::kParts) return AddKeys(block, ir_.getTrue(), at[3], PartTotals(item));
      if (stage_ == ForwardStage::kMerge) {
        Merge(block, item);
        if (MayStartAgain()) code_.If(NeedsHiddenKeys(block), [&] { AddKeys(block, ir_.getFalse(), 0, totals_); });
      } else {
        AddAllKeys(block);
      }
      StoreResults(block);
    });
  }

 private:
  bool MayStartAgain() const { return HidesKeys(plan_.problem) && plan_.problem.attr().hidden_score != -INFINITY; }

  Matrix PartTotals(const Index& number) {
    return Matrix(code_, kernel_.Scratch(0), shape_.type, shape_.dims[1]).From(number * shape_.dims[0], 0);
  }

  Span Groups(const RowBlock& block) {
    return {0, blocking_.has_few_rows ? block.count : DivideUp(code_, block.count, blocking_.lanes)};
  }

  void Reset(const Matrix& totals) {
    totals.Clear({kSumOfWeights, shape_.dims[0]}, shape_.dims[1]);
    code_.Each(shape_.dims[1] / blocking_.lanes, [&](const Index& group) {
      totals.Store(kLargestScore, group * blocking_.lanes, kernel_.Constant(kLowestScore).lanes());
    });
  }

  void AddKeys(const RowBlock& block, llvm::Value* skips, const Index& part, const Matrix& totals) {
    blocks_->LoadQueries(block);
    Reset(totals);
    kernel_.EachKeyBlock(block, skips, part, parts_,
                         [&](const Index& first_key) { blocks_->AddKeys(block, first_key, skips, totals); });
  }

  // Both attempts are trips of one loop, so that they share their code.
  void AddAllKeys(const RowBlock& block) {
    if (!MayStartAgain()) return AddKeys(block, ir_.getTrue(), 0, totals_);
    code_.Repeat(2, {ir_.getTrue()}, [&](const Index& attempt, const LanesList& is_needed) {
      code_.If(is_needed[0], [&] { AddKeys(block, ir_.CreateIsNull(code_.Emit(attempt)), 0, totals_); });
      return LanesList{NeedsHiddenKeys(block)};
    });
  }

  llvm::Value* NeedsHiddenKeys(const RowBlock& block) {
    return Fold(code_, Groups(block), {ir_.getFalse()}, [&](const Index& group, const LanesList& so_far) {
      const Number largest = LoadF32(kernel_, totals_.From(0, group * blocking_.lanes), kLargestScore);
      return LanesList{ir_.CreateOr(so_far[0], ir_.CreateNot(kernel_.OutweighHiddenKeys(largest)))};
    })[0];
  }

  void Merge(const RowBlock& block, const Index& item) {
    Reset(totals_);
    code_.Each(plan_.parts, [&](const Index& part) {
      Each(code_, Groups(block), [&](const Index& group) {
        const Matrix from = PartTotals(item * plan_.parts + part).From(0, group * blocking_.lanes);
        const Matrix to = totals_.From(0, group * blocking_.lanes);
        const Number score = LoadF32(kernel_, from, kLargestScore);
        Lanes factor = Exp(score - RaiseLargestScore(kernel_, to, score)).lanes();
        Each(code_, {kSumOfWeights, shape_.dims[0]}, [&](const Index& row) {
          Lanes sums = from.Load(row, 0);
          to.Add(row, 0, ir_.CreateFMul(sums, ir_.CreateFPCast(factor, sums->getType())));
        });
      });
    });
  }

  // The log-sum-exp and its remainder take the places of the largest score and of the sum of the weights.
  void Normalize(const Matrix& totals) {
    Number sum = LoadF32(kernel_, totals, kSumOfWeights);
    if (blocking_.has_few_rows) sum = sum.With(code_.Splat(kernel_.SumOfLanes(sum.lanes())));
    // Only a row whose scores are all -inf has no weight.
    sum = Select(sum == 0, NAN, sum);
    Lanes inverse = (1 / sum).lanes();
    Each(code_, {kFirstSumOfValues, shape_.dims[0]}, [&](const Index& row) { totals.Scale(row, 0, inverse); });
    const Number largest = LoadF32(kernel_, totals, kLargestScore);
    const Number logarithm = Log(sum);
    const Number rounded = largest + logarithm;
    totals.Store(kLargestScore, 0, rounded.lanes());
    totals.Store(kSumOfWeights, 0, (largest - rounded + logarithm).lanes());
  }

  void StoreResults(const RowBlock& block) {
    Each(code_, Groups(block), [&](const Index& group) { Normalize(totals_.From(0, group * blocking_.lanes)); });
    Each(code_, {0, block.count}, [&](const Index& row) {
      const Index place = IndexAlgebra::Flatten(kernel_.Locate(block, row), sizes_.RowDims());
      const Index column = blocking_.has_few_rows ? row * blocking_.lanes : row;
      kernel_.Result(1).Store(0, place, totals_.At(kLargestScore, column));
      kernel_.Result(2).Store(0, place, totals_.At(kSumOfWeights, column));
    });
    blocks_->StoreOut(block, totals_.From(kFirstSumOfValues, 0));
  }

  const Plan& plan_;
  const ForwardStage stage_;
  const compiler::AttentionSizes& sizes_ = plan_.problem.sizes;
  const Blocking& blocking_ = plan_.blocking;
  const int64_t parts_ = stage_ == ForwardStage::kParts ? plan_.parts : 1;
  Kernel kernel_{plan_, /*has_scratch=*/stage_ != ForwardStage::kWhole};
  CodeBuilder& code_ = kernel_.code();
  llvm::IRBuilder<>& ir_ = code_.ir;
  const Shape shape_ = TotalsShape(plan_);
  // The sums of the values are transposed in whole squares.
  const Matrix totals_ = Matrix::OnStack(code_, shape_.dims[0] + blocking_.register_lanes, shape_.dims[1], shape_.type);
  const std::unique_ptr<ForwardBlocks> blocks_ =
      blocking_.has_few_rows ? NewFewRows(kernel_) : std::make_unique<ManyRows>(kernel_);
};

}  // namespace

int64_t CountTotalsRows(const Plan& plan) {
  const int64_t features = plan.problem.sizes.value_features;
  return kFirstSumOfValues + (plan.blocking.has_few_rows ? CeilDiv(features, plan.blocking.lanes) : features);
}

void Weigh(Kernel& kernel, const Matrix& products, const Span& steps, const Matrix& totals,
           const std::function<Pairs(const Index&)>& pairs, const std::function<Lanes(const Index&)>& exists,
           const std::function<void(const Index&)>& each_step) {
  CodeBuilder& code = kernel.code();
  const auto add_score = [&](const Index& step, const LanesList& so_far) {
    const Number product = kernel.Real(products.Load(step, 0));
    Lanes score = pairs(step).Score(product).lanes();
    if (exists) score = code.Select(exists(step), score, Real(score, -INFINITY));
    products.Store(step, 0, score);
    return LanesList{Larger(kernel.Real(so_far[0]), kernel.Real(score)).lanes()};
  };
  Lanes best = Fold(code, steps, {kernel.Constant(kLowestScore).lanes()}, add_score)[0];
  if (kernel.plan().blocking.has_few_rows) {
    llvm::CallInst* of_lanes = code.ir.CreateFPMaxReduce(best);
    of_lanes->setHasNoNaNs(true);
    best = code.Splat(of_lanes);
  }
  const Number largest = RaiseLargestScore(kernel, totals, kernel.Real(best));
  const auto add_weight = [&](const Index& step, const LanesList& so_far) {
    if (each_step) each_step(step);
    const Number weight = Exp(kernel.Real(products.Load(step, 0)) - largest);
    products.Store(step, 0, pairs(step).Drop(weight).lanes());
    return LanesList{(kernel.Real(so_far[0]) + weight).lanes()};
  };
  totals.Add(kSumOfWeights, 0, Fold(code, steps, {kernel.Constant(0).lanes()}, add_weight)[0]);
}

int64_t ForwardScratchBytes(const Plan& plan) {
  const compiler::AttentionSizes& sizes = plan.problem.sizes;
  if (plan.parts == 1) return 0;
  const int64_t blocks = sizes.batches * sizes.key_heads / plan.blocking.block_heads * plan.blocking.row_blocks;
  return blocks * plan.parts * TotalsShape(plan).Bytes();
}

absl::StatusOr<artifact::CpuKernel> CompileForward(const Plan& plan, ForwardStage stage) {
  return ForwardEmitter(plan, stage).Compile();
}

}  // namespace hlofarm::backends::cpu_attention
