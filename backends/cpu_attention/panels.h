#pragma once

#include <optional>
#include <vector>

#include "backends/cpu_attention/kernel.h"
#include "backends/cpu_attention/pairs.h"

namespace hlofarm::backends::cpu_attention {

// Emits the work on a block of rows and a block of keys, panel by panel. Its matrices have a row for each key or each
// feature, and the lanes of a panel side by side. The kernel must outlive it.
class Panels {
 public:
  // A panel that sees some keys of the block. Rows and keys are counted from the starts of their blocks.
  struct Panel {
    Index first_row;
    Span keys;  // It starts with a whole tile. The keys outside it may be skipped.
    std::function<Pairs(const Index& key)> pairs;
    std::function<void(const Index& key)> prefetch;  // It requests a share of the next block.
  };
  // The rows and the keys of all such panels. Both are empty if there are none.
  struct Extent {
    Span rows;
    Span keys;
  };

  explicit Panels(Kernel& kernel);

  // These hold the block's keys and values, a row for each.
  const Matrix& keys() const { return keys_; }
  const Matrix& values() const { return values_; }

  // Loads the block's rows of an operand into `rows`, up to the end of the last panel, and transposes them.
  void LoadRows(compiler::AttentionOperand slot, const RowBlock& block, const Matrix& rows, const Matrix& columns);
  // Gives `visit` each panel that sees a key or, unless the pred `skips` holds, every panel. Before the first, it loads
  // the keys and the values, and calls `prepare`.
  Extent EachPanel(const RowBlock& block, const Index& first_key, llvm::Value* skips,
                   const std::function<void(const Panel&)>& visit, const std::function<void()>& prepare = {});

  // Sets to[key] = left[key] . columns, for the panel's keys.
  void MultiplyByKeys(const Panel& panel, const Matrix& left, int64_t features, const Matrix& columns,
                      const Matrix& to);
  // Adds left[key][feature] * weights[key] over the panel's keys to totals[feature].
  void SumOverKeys(const Panel& panel, const Matrix& left, int64_t features, const Matrix& weights,
                   const Matrix& totals);

 private:
  // An extra that differs between the rows of a panel is copied, and transposed.
  struct StagedExtra {
    Matrix rows;
    Matrix columns;
  };

  void StageExtras(const RowBlock& block, const Index& first_row, const Index& first_key);
  std::function<Pairs(const Index&)> PairsOf(const RowBlock& block, const Index& first_row, const Index& first_key);
  Span TrimByMask(const Span& keys, const std::function<Pairs(const Index&)>& pairs, llvm::Value* skips);

  Kernel& kernel_;
  CodeBuilder& code_ = kernel_.code();
  llvm::IRBuilder<>& ir_ = code_.ir;
  const AttentionProblem& problem_ = kernel_.plan().problem;
  const Blocking& blocking_ = kernel_.plan().blocking;
  const Matrix keys_ = Matrix::OnStack(code_, blocking_.block_keys, problem_.sizes.features);
  const Matrix values_ = Matrix::OnStack(code_, blocking_.block_keys, problem_.sizes.value_features);
  const Matrix extent_ = Matrix::OnStack(code_, 2, 2, Type::kS64);  // The begin and the end of the rows and the keys.
  std::vector<std::optional<StagedExtra>> staged_;                  // One for each extra.
};

}  // namespace hlofarm::backends::cpu_attention
