// An attention of a few rows, as in decoding. The lanes run along the features in both products, and along the keys
// between them. It is bound by memory, so the copies and the products request the next block as they go.
#include <algorithm>

#include "backends/cpu_attention/forward.h"
#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/registers.h"

namespace hlofarm::backends::cpu_attention {
namespace {

// A *step* is a vector of neighbouring keys.
class FewRows final : public ForwardBlocks {
 public:
  explicit FewRows(Kernel& kernel) : kernel_(kernel) {}

  void LoadQueries(const RowBlock& block) override {
    kernel_.LoadRows(compiler::kQueries, block, block.count, queries_);
  }

  void AddKeys(const RowBlock& block, const Index& first_key, llvm::Value* skips, const Matrix& totals) override {
    const Span band = kernel_.KeysInBand(block, {0, rows_}, first_key, block_keys_, skips);
    const auto add_head = [&](const Index& number) {
      const Head head{block, number, {block.batch, block.key_head + number, 0, rows_}, first_key};
      Span steps{code_.algebra.Divide(band.begin, lanes_).quotient, DivideUp(code_, band.end, lanes_)};
      if (HasMask(problem_)) {
        steps = FindSpan(code_, steps, [&](const Index& step) {
          return code_.Select(skips, IsSeen(head.rows, first_key + step * lanes_), ir_.getTrue());
        });
      }
      code_.If(HasAny(code_, steps), [&] { AddSteps(head, steps, totals.From(0, number * (rows_ * lanes_))); });
    };
    code_.If(HasAny(code_, band), [&] { code_.Each(blocking_.block_heads, add_head); });
  }

  void StoreOut(const RowBlock& block, const Matrix& out) override {
    code_.Each(blocking_.block_rows, [&](const Index& row) {
      const Coordinates at = kernel_.Locate(block, row);
      kernel_.StoreFeatures(0, {at[0], at[2], at[1]}, [&](const Index& first) {
        return out.Load(code_.algebra.Divide(first, lanes_).quotient, row * lanes_);
      });
    });
  }

 private:
  // One of a block's heads of keys, at a block of keys.
  struct Head {
    const RowBlock& block;
    Index number;
    RowBlock rows;
    Index first_key;
  };
  // The keys and the values are each copied and then multiplied.
  enum Phase : uint8_t { kCopy, kProduct, kPhases };

  Pairs PairsAt(const RowBlock& block, const Index& row, const Index& key) {
    Coordinates at = kernel_.Locate(block, row);
    LanesList position;
    for (const Index& coordinate : at) position.push_back(code_.Emit(coordinate));
    position.push_back(kernel_.CountFrom(key));
    at.push_back(key + code_.algebra.Lane(lanes_));
    Elements extras;
    for (size_t slot = FirstExtraOf(problem_.op->opcode); slot < problem_.operands.size(); ++slot) {
      const KernelBuffer extra{kernel_.Operand(slot).Address(0, 0), problem_.operands[slot].shape, /*read_only=*/true};
      extras.push_back(FromStored(code_, extra.shape.type, code_.Load(extra, BroadcastPlace(extra.shape, at))));
    }
    return {code_, problem_, position, extras};
  }

  // Returns which lanes from `key` on are keys, or null if all are.
  Lanes Exists(const Index& key) {
    if (sizes_.keys % lanes_ == 0) return nullptr;
    Lanes keys = kernel_.CountFrom(key);
    return ir_.CreateICmpSLT(keys, Integer(keys, sizes_.keys));
  }

  // Returns whether any row sees any key of a step.
  llvm::Value* IsSeen(const RowBlock& block, const Index& key) {
    return code_.Repeat(rows_, {ir_.getFalse()}, [&](const Index& row, const LanesList& so_far) {
      Lanes visible = code_.Splat(PairsAt(block, row, key).IsVisible());
      return LanesList{ir_.CreateOr(so_far[0], ir_.CreateOrReduce(code_.AndMasks(visible, Exists(key))))};
    })[0];
  }

  void Prefetch(compiler::AttentionOperand slot, const Head& head, Phase phase, const Coordinates& at,
                const Dims& trips) {
    const Dims all = Join({blocking_.block_heads, kPhases}, trips);
    const Index step = IndexAlgebra::Flatten(compiler::Concat(Coordinates{head.number, Index(phase)}, at), all);
    kernel_.PrefetchNextKeys(slot, head.block, head.first_key, step, Product(all));
  }

  void LoadKeys(compiler::AttentionOperand slot, const Head& head, const Span& keys) {
    kernel_.LoadKeys(slot, head.rows, head.first_key, keys, block_,
                     [&](const Index& key) { Prefetch(slot, head, kCopy, {key}, {block_keys_}); });
  }

  void AddSteps(const Head& head, const Span& steps, const Matrix& totals) {
    const Index& first_key = head.first_key;
    const Span keys{steps.begin * lanes_, steps.end * lanes_};
    LoadKeys(compiler::kKeys, head, keys);
    MultiplyByKeys(head, steps);
    code_.Each(rows_, [&](const Index& row) {
      const auto pairs = [&](const Index& step) { return PairsAt(head.rows, row, first_key + step * lanes_); };
      const auto exists = [&](const Index& step) { return Exists(first_key + step * lanes_); };
      const Matrix products(code_, weights_.Address(row, 0), Type::kF32, lanes_);
      Weigh(kernel_, products, steps, totals.From(0, row * lanes_), pairs, exists, /*each_step=*/{});
    });
    const Span existing{keys.begin, Clamp(code_, first_key + keys.end, 0, sizes_.keys) - first_key};
    LoadKeys(compiler::kValues, head, existing);
    SumValues(head, existing, totals.From(kFirstSumOfValues, 0));
  }

  void MultiplyByKeys(const Head& head, const Span& steps) {
    const Dims trips{block_keys_ / lanes_, rows_, CeilDiv(sizes_.features, lanes_)};
    const Matrix queries = queries_.From(head.number * rows_, 0);
    Each(code_, steps, [&](const Index& step) {
      code_.Each(rows_, [&](const Index& row) {
        const auto add_features = [&](const Index& v, LanesList sums) {
          Prefetch(compiler::kKeys, head, kProduct, {step, row, v}, trips);
          const math::Number query = kernel_.Real(queries.Load(row, v * lanes_));
          const Matrix keys = block_.From(step * lanes_, v * lanes_);
          for (int key = 0; key < lanes_; ++key)
            sums[key] = MulAdd(query, query.With(keys.Load(key, 0)), query.With(sums[key])).lanes();
          return sums;
        };
        const LanesList sums = code_.Repeat(trips[2], LanesList(lanes_, kernel_.Constant(0).lanes()), add_features);
        weights_.Store(row, step * lanes_, SumEachLine(code_, sums));
      });
    });
  }

  void SumValues(const Head& head, const Span& keys, const Matrix& totals) {
    const int64_t vectors = CeilDiv(sizes_.value_features, lanes_);
    int64_t width = std::min(std::max<int64_t>(blocking_.tile_registers / rows_, 2), vectors);
    while (vectors % width != 0) --width;
    const int64_t tiles = vectors / width;
    code_.Each(tiles, [&](const Index& tile) {
      const auto prefetch = [&](const Index& key) {
        Prefetch(compiler::kValues, head, kProduct, {tile, key}, {tiles, block_keys_});
      };
      const MatrixProduct product{.left = weights_,
                                  .right = block_.From(0, tile * (width * lanes_)),
                                  .rows = {0, rows_},
                                  .terms = keys,
                                  .tile_rows = blocking_.tile_registers / width,
                                  .vectors = width,
                                  .each_term = prefetch};
      Multiply(product, kernel_.cpu(),
               [&](const Index& row, int64_t v, Lanes sums) { totals.Add(tile * width + v, row * lanes_, sums); });
    });
  }

  Kernel& kernel_;
  const Blocking& blocking_ = kernel_.plan().blocking;
  CodeBuilder& code_ = kernel_.code();
  llvm::IRBuilder<>& ir_ = code_.ir;
  const AttentionProblem& problem_ = kernel_.plan().problem;
  const compiler::AttentionSizes& sizes_ = problem_.sizes;
  const int lanes_ = code_.lanes();
  const int64_t rows_ = blocking_.rows;
  const int64_t block_keys_ = blocking_.block_keys;
  const Matrix queries_ = Matrix::OnStack(code_, blocking_.block_rows, sizes_.features);
  const Matrix weights_ = Matrix::OnStack(code_, rows_, block_keys_);
  // It holds the keys, and then the values.
  const Matrix block_ = Matrix::OnStack(code_, block_keys_, std::max(sizes_.features, sizes_.value_features));
};

}  // namespace

std::unique_ptr<ForwardBlocks> NewFewRows(Kernel& kernel) { return std::make_unique<FewRows>(kernel); }

}  // namespace hlofarm::backends::cpu_attention
