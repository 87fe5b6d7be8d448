// A block of rows walks over its keys once, and recomputes its weights from the log-sum-exps. It keeps the gradient of
// its queries on the stack, and adds to those of the keys and the values in the scratch.
#include "backends/cpu_attention/gradient.h"

#include <algorithm>

#include "backends/cpu_attention/gradient_totals.h"
#include "backends/cpu_attention/panels.h"
#include "backends/llvm/math/functions.h"

namespace hlofarm::backends::cpu_attention {
namespace {

using compiler::kMainGradients;
using math::Number;

// What is known of each row. The last is the dot of its result and that result's gradient.
enum Statistic : uint8_t { kRoundedLogSum, kRemainder, kMeanGradient, kStatistics };

// Emits the kernel. A work item is the blocks of rows that are dealt to one part, for a batch and a head of keys.
class GradientEmitter {
 public:
  explicit GradientEmitter(const Plan& plan) : plan_(plan) {
    for (size_t result = kMainGradients; result < layout_.totals.size(); ++result)
      terms_.push_back(Matrix::OnStack(code_, blocking_.block_keys, lanes_));
  }

  absl::StatusOr<artifact::CpuKernel> Compile() {
    const double operations = CountOperations(plan_, 3 * features_ + 2 * value_features_);
    return kernel_.function().Finish(Product(layout_.items), operations, [&](const Index& number) {
      item_ = code_.algebra.Unflatten(number, layout_.items);
      EachDealt(0, sizes_.batches, [&](const Index& batch) {
        EachDealt(1, sizes_.key_heads, [&](const Index& key_head) { EmitHead(batch, key_head); });
      });
    });
  }

 private:
  // Loops over the numbers below `count` that are dealt to the work item along one of its dimensions.
  void EachDealt(int dim, int64_t count, const std::function<void(const Index&)>& body) {
    const int64_t hands = layout_.items[dim];
    if (hands == count) return body(item_[dim]);
    Each(code_, {0, DivideUp(code_, Index(count) - item_[dim], hands)},
         [&](const Index& turn) { body(turn * hands + item_[dim]); });
  }

  void EmitHead(const Index& batch, const Index& key_head) {
    for (const size_t result : {compiler::kKeys, compiler::kValues}) {
      const Dims& dims = layout_.totals[result].shape.dims;
      layout_.HeadOf(kernel_, result, item_[2], batch, key_head).Clear({0, dims[2]}, dims[3]);
    }
    EachDealt(2, blocking_.row_blocks, [&](const Index& number) {
      const RowBlock block = kernel_.BlockAt(batch, key_head, number);
      panels_.LoadRows(compiler::kOutGradient, block, out_gradient_rows_, out_gradients_);
      llvm::Value* skips = LoadStatistics(block);
      panels_.LoadRows(compiler::kQueries, block, query_rows_, queries_);
      query_gradients_.Clear({0, features_}, blocking_.block_rows);
      kernel_.EachKeyBlock(block, skips, 0, 1, [&](const Index& first_key) { AddKeys(block, first_key, skips); });
      kernel_.StoreColumns(block, query_gradients_, query_rows_);
    });
    if (plan_.parts == 1)
      code_.Each(sizes_.keys, [&](const Index& key) { layout_.StoreKey(kernel_, batch, key_head, key); });
  }

  // Returns whether the block may skip its hidden keys.
  llvm::Value* LoadStatistics(const RowBlock& block) {
    const Index panels = DivideUp(code_, block.count, lanes_);
    const Matrix& out = query_rows_;  // The queries are not there yet.
    kernel_.LoadRows(compiler::kOut, block, panels * lanes_, out);
    Each(code_, {0, panels * lanes_}, [&](const Index& row) {
      const Index place = IndexAlgebra::Flatten(kernel_.Locate(block, row), sizes_.RowDims());
      statistics_.Store(kRoundedLogSum, row, kernel_.Operand(compiler::kLogSumExp).At(0, place));
      statistics_.Store(kRemainder, row, kernel_.Operand(compiler::kLogSumRemainder).At(0, place));
      const auto add_features = [&](const Index& v, const LanesList& so_far) {
        const Number gradient = kernel_.Real(out_gradient_rows_.Load(row, v * lanes_));
        return LanesList{MulAdd(gradient, gradient.With(out.Load(row, v * lanes_)), gradient.With(so_far[0])).lanes()};
      };
      Lanes sums = code_.Repeat(CeilDiv(value_features_, lanes_), {kernel_.Constant(0).lanes()}, add_features)[0];
      statistics_.Store(kMeanGradient, row, kernel_.SumOfLanes(sums));
    });
    return Fold(code_, {0, panels}, {code_.ir.getTrue()}, [&](const Index& panel, const LanesList& so_far) {
      const Number log_sum = kernel_.Real(statistics_.Load(kRoundedLogSum, panel * lanes_));
      return LanesList{code_.ir.CreateAnd(so_far[0], kernel_.OutweighHiddenKeys(log_sum))};
    })[0];
  }

  void AddKeys(const RowBlock& block, const Index& first_key, llvm::Value* skips) {
    const auto visit = [&](const Panels::Panel& panel) {
      panels_.MultiplyByKeys(panel, panels_.keys(), features_, queries_, products_);
      panels_.MultiplyByKeys(panel, panels_.values(), value_features_, out_gradients_, weight_gradients_);
      Differentiate(panel);
      panels_.SumOverKeys(panel, panels_.keys(), features_, product_gradients_.From(0, panel.first_row),
                          query_gradients_);
      for (size_t i = 0; i < terms_.size(); ++i) AddToFurtherSum(block, first_key, panel, i);
    };
    // The sums over the rows also read what a panel skips, and the keys that fill the last tile.
    const auto clear = [&] {
      const Span unwritten{HidesKeys(plan_.problem) ? 0 : kernel_.CountKeys(first_key), blocking_.block_keys};
      code_.If(HasAny(code_, unwritten), [&] {
        for (const Matrix& matrix : {weights_, product_gradients_}) matrix.Clear(unwritten, blocking_.block_rows);
      });
    };
    const Panels::Extent extent = panels_.EachPanel(block, first_key, skips, visit, clear);
    code_.If(HasAny(code_, extent.rows), [&] {
      const auto totals = [&](size_t result) {
        return layout_.HeadOf(kernel_, result, item_[2], block.batch, block.key_head).From(first_key, 0);
      };
      SumOverRows(extent, weights_, out_gradient_rows_, value_features_, totals(compiler::kValues));
      SumOverRows(extent, product_gradients_, query_rows_, features_, totals(compiler::kKeys));
    });
  }

  // Computes the panel's weights, the gradients of its products, and its terms of the further sums.
  void Differentiate(const Panels::Panel& panel) {
    const auto statistic = [&](Statistic row) { return kernel_.Real(statistics_.Load(row, panel.first_row)); };
    Each(code_, panel.keys, [&](const Index& key) {
      panel.prefetch(key);
      const Pairs pairs = panel.pairs(key);
      const Number product = kernel_.Real(products_.Load(key, 0));
      const Number score = pairs.Score(product);
      const Number gap = score - statistic(kRoundedLogSum);
      const Number weight = Exp(gap - statistic(kRemainder));
      weights_.Store(key, panel.first_row, pairs.Drop(weight).lanes());
      const Number weight_gradient = pairs.Drop(kernel_.Real(weight_gradients_.Load(key, 0)));
      const LanesList gradients = pairs.Gradients(product, weight * (weight_gradient - statistic(kMeanGradient)));
      product_gradients_.Store(key, panel.first_row, gradients[0]);
      for (size_t i = 0; i < terms_.size(); ++i) terms_[i].Store(key, 0, gradients[1 + i]);
    });
  }

  // Adds factors[key][row] * rows[row] over the rows to totals[key].
  void SumOverRows(const Panels::Extent& extent, const Matrix& factors, const Matrix& rows, int64_t features,
                   const Matrix& totals) {
    code_.Each(CeilDiv(features, lanes_), [&](const Index& v) {
      const MatrixProduct product{.left = factors,
                                  .right = rows.From(0, v * lanes_),
                                  .rows = extent.keys,
                                  .terms = extent.rows,
                                  .tile_rows = blocking_.tile_keys};
      Multiply(product, kernel_.cpu(),
               [&](const Index& key, int64_t /*vector*/, Lanes sums) { totals.Add(key, v * lanes_, sums); });
    });
  }

  void AddToFurtherSum(const RowBlock& block, const Index& first_key, const Panels::Panel& panel, size_t number) {
    const Matrix& terms = terms_[number];
    const Shape& shape = layout_.totals[kMainGradients + number].shape;
    const Matrix totals = layout_.CopyOf(kernel_, kMainGradients + number, item_);
    const bool has_keys = shape.dims[3] > 1;
    if (!has_keys) {
      const auto add_key = [&](const Index& key, const LanesList& so_far) {
        return LanesList{code_.ir.CreateFAdd(so_far[0], terms.Load(key, 0))};
      };
      terms.Store(0, 0, Fold(code_, panel.keys, {kernel_.Constant(0).lanes()}, add_key)[0]);
    }
    Each(code_, {0, Clamp(code_, block.count - panel.first_row, 1, lanes_)}, [&](const Index& lane) {
      const Index start = BroadcastPlace(shape, kernel_.Locate(block, panel.first_row + lane));
      if (!has_keys) return totals.Add(0, start, terms.At(0, lane));
      Each(code_, panel.keys, [&](const Index& key) { totals.Add(0, start + first_key + key, terms.At(key, lane)); });
    });
  }

  const Plan& plan_;
  const compiler::AttentionSizes& sizes_ = plan_.problem.sizes;
  const Blocking& blocking_ = plan_.blocking;
  const int lanes_ = blocking_.lanes;
  const int64_t features_ = sizes_.features;
  const int64_t value_features_ = sizes_.value_features;
  const GradientLayout layout_{plan_};
  Kernel kernel_{plan_, /*has_scratch=*/true};
  CodeBuilder& code_ = kernel_.code();
  Panels panels_{kernel_};
  Coordinates item_;

  const Matrix query_rows_ = Matrix::OnStack(code_, blocking_.block_rows, std::max(features_, value_features_));
  const Matrix out_gradient_rows_ = Matrix::OnStack(code_, blocking_.block_rows, value_features_);
  // These have a column for each row of the block.
  const Matrix queries_ = Matrix::OnStack(code_, features_, blocking_.block_rows);
  const Matrix out_gradients_ = Matrix::OnStack(code_, value_features_, blocking_.block_rows);
  const Matrix query_gradients_ =
      Matrix::OnStack(code_, features_, blocking_.block_rows, TotalsType(blocking_.block_keys + blocking_.key_blocks));
  const Matrix statistics_ = Matrix::OnStack(code_, kStatistics, blocking_.block_rows);
  const Matrix weights_ = Matrix::OnStack(code_, blocking_.block_keys, blocking_.block_rows);
  const Matrix product_gradients_ = Matrix::OnStack(code_, blocking_.block_keys, blocking_.block_rows);
  // These have a column for each row of one panel.
  const Matrix products_ = Matrix::OnStack(code_, blocking_.block_keys, lanes_);
  const Matrix weight_gradients_ = Matrix::OnStack(code_, blocking_.block_keys, lanes_);
  std::vector<Matrix> terms_;  // One for each further sum.
};

}  // namespace

absl::StatusOr<artifact::CpuKernel> CompileGradient(const Plan& plan) { return GradientEmitter(plan).Compile(); }

}  // namespace hlofarm::backends::cpu_attention
