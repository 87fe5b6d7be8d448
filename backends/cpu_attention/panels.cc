#include "backends/cpu_attention/panels.h"

#include <algorithm>
#include <array>

#include "backends/llvm/conversions.h"
#include "base/summation.h"

namespace hlofarm::backends::cpu_attention {

Panels::Panels(Kernel& kernel) : kernel_(kernel) {
  for (const compiler::AttentionArray& extra : problem_.extras()) {
    const auto& [type, dims] = extra.shape;
    std::optional<StagedExtra>& staged = staged_.emplace_back();
    if (dims[2] == 1 && (dims[1] == 1 || problem_.sizes.heads_in_group() == 1)) continue;
    const int64_t keys = std::min(dims[3], blocking_.block_keys);
    staged = {Matrix::OnStack(code_, blocking_.lanes, keys, type), Matrix::OnStack(code_, keys, blocking_.lanes, type)};
  }
}

void Panels::LoadRows(compiler::AttentionOperand slot, const RowBlock& block, const Matrix& rows,
                      const Matrix& columns) {
  const Index count = DivideUp(code_, block.count, blocking_.lanes) * blocking_.lanes;
  kernel_.LoadRows(slot, block, count, rows);
  Transpose(rows, count, problem_.operands[slot].shape.dims.back(), blocking_.register_lanes, columns);
}

void Panels::StageExtras(const RowBlock& block, const Index& first_row, const Index& first_key) {
  const int lanes = blocking_.lanes;
  for (size_t i = 0; i < staged_.size(); ++i) {
    if (!staged_[i]) continue;
    const Shape& shape = problem_.extras()[i].shape;
    const Matrix extra = kernel_.Operand(FirstExtraOf(problem_.op->opcode) + i);
    const KernelBuffer buffer{extra.Address(0, 0), shape, /*read_only=*/true};
    const bool has_keys = shape.dims[3] > 1;
    const Index count = kernel_.CountKeys(first_key);
    code_.Each(lanes, [&](const Index& row) {
      const Index start = BroadcastPlace(shape, kernel_.Locate(block, first_row + row));
      if (!has_keys) return staged_[i]->columns.Store(0, row, extra.At(0, start));
      Each(code_, {0, DivideUp(code_, count, lanes)}, [&](const Index& v) {
        const Index place = start + first_key + v * lanes + code_.algebra.Lane(lanes);
        staged_[i]->rows.Store(row, v * lanes, code_.Load(buffer, place));
      });
    });
    if (has_keys) Transpose(staged_[i]->rows, lanes, count, blocking_.register_lanes, staged_[i]->columns);
  }
}

std::function<Pairs(const Index&)> Panels::PairsOf(const RowBlock& block, const Index& first_row,
                                                   const Index& first_key) {
  const int64_t group = problem_.sizes.heads_in_group();
  Lanes row = kernel_.CountFrom(block.first + first_row);
  row = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, row, Integer(row, blocking_.rows - 1));
  Lanes query = ir_.CreateUDiv(row, Integer(row, group));
  Lanes head = ir_.CreateTrunc(code_.Emit(block.key_head * group), ir_.getInt32Ty());
  if (group > 1) {
    Lanes member = ir_.CreateURem(row, Integer(row, group));
    head = ir_.CreateAdd(code_.Splat(head), member);
  }
  return [=, this](const Index& key) {
    Elements extras;
    for (size_t i = 0; i < staged_.size(); ++i) {
      const Shape& shape = problem_.extras()[i].shape;
      const Index shared = BroadcastPlace(shape, {block.batch, block.key_head, 0, first_key + key});
      Lanes stored = staged_[i] ? staged_[i]->columns.Load(shape.dims[3] > 1 ? key : 0, 0)
                                : kernel_.Operand(FirstExtraOf(problem_.op->opcode) + i).At(0, shared);
      extras.push_back(FromStored(code_, shape.type, stored));
    }
    return Pairs(code_, problem_, {code_.Emit(block.batch), head, query, code_.Emit(first_key + key)}, extras);
  };
}

Span Panels::TrimByMask(const Span& keys, const std::function<Pairs(const Index&)>& pairs, llvm::Value* skips) {
  if (!HasMask(problem_)) return keys;
  return FindSpan(code_, keys, [&](const Index& key) {
    Lanes visible = pairs(key).IsVisible();
    return code_.Select(skips, IsVector(visible) ? ir_.CreateOrReduce(visible) : visible, ir_.getTrue());
  });
}

Panels::Extent Panels::EachPanel(const RowBlock& block, const Index& first_key, llvm::Value* skips,
                                 const std::function<void(const Panel&)>& visit, const std::function<void()>& prepare) {
  const int64_t tile = blocking_.tile_keys;
  const auto extent = [&](int side) {
    return Span{Line(code_, extent_.At(side, 0)), Line(code_, extent_.At(side, 1))};
  };
  const auto extend = [&](int side, const Span& span) {
    const Span old = extent(side);
    const auto keep = [&](int column, llvm::Intrinsic::ID choice, const Index& a, const Index& b) {
      const std::array values{code_.Emit(a), code_.Emit(b)};
      extent_.Store(side, column, ir_.CreateBinaryIntrinsic(choice, values[0], values[1]));
    };
    keep(0, llvm::Intrinsic::smin, old.begin, span.begin);
    keep(1, llvm::Intrinsic::smax, old.end, span.end);
  };
  for (const int side : {0, 1}) {
    extent_.Store(side, 0, code_.IndexConstant(kMaxLine));
    extent_.Store(side, 1, code_.IndexConstant(0));
  }
  const auto emit_panel = [&](Panel panel, const Span& rows) {
    code_.If(ir_.CreateNot(HasAny(code_, extent(0))), [&] {
      const Span all{0, DivideUp(code_, kernel_.CountKeys(first_key), tile) * tile};
      kernel_.LoadKeys(compiler::kKeys, block, first_key, all, keys_);
      kernel_.LoadKeys(compiler::kValues, block, first_key, all, values_);
      if (prepare) prepare();
    });
    panel.keys.begin = code_.algebra.Divide(panel.keys.begin, tile).quotient * tile;
    extend(0, rows);
    extend(1, panel.keys);
    visit(panel);
  };
  Each(code_, {0, DivideUp(code_, block.count, blocking_.lanes)}, [&](const Index& number) {
    const Index first_row = number * blocking_.lanes;
    const Span rows{first_row, first_row + Clamp(code_, block.count - first_row, 1, blocking_.lanes)};
    const Span band = kernel_.KeysInBand(block, rows, first_key, blocking_.block_keys, skips);
    code_.If(HasAny(code_, band), [&] {
      StageExtras(block, first_row, first_key);
      Panel panel{.first_row = first_row, .pairs = PairsOf(block, first_row, first_key)};
      panel.prefetch = [&](const Index& key) {
        const int64_t keys = blocking_.block_keys;
        for (const auto slot : {compiler::kKeys, compiler::kValues})
          kernel_.PrefetchNextKeys(slot, block, first_key, number * keys + key,
                                   blocking_.block_rows / blocking_.lanes * keys);
      };
      panel.keys = TrimByMask(band, panel.pairs, skips);
      code_.If(HasAny(code_, panel.keys), [&] { emit_panel(panel, rows); });
    });
  });
  return {extent(0), extent(1)};
}

void Panels::MultiplyByKeys(const Panel& panel, const Matrix& left, int64_t features, const Matrix& columns,
                            const Matrix& to) {
  for (int64_t first = 0; first < features; first += kMaxRunningSum) {
    const MatrixProduct product{.left = left,
                                .right = columns.From(0, panel.first_row),
                                .rows = panel.keys,
                                .terms = {first, std::min(first + kMaxRunningSum, features)},
                                .tile_rows = blocking_.tile_keys};
    Multiply(product, kernel_.cpu(), [&](const Index& key, int64_t /*vector*/, Lanes sums) {
      if (first == 0) return to.Store(key, 0, sums);
      to.Add(key, 0, sums);
    });
  }
}

void Panels::SumOverKeys(const Panel& panel, const Matrix& left, int64_t features, const Matrix& weights,
                         const Matrix& totals) {
  const MatrixProduct product{.left = left.Transposed(),
                              .right = weights,
                              .rows = {0, features},
                              .terms = panel.keys,
                              .tile_rows = blocking_.tile_keys};
  Multiply(product, kernel_.cpu(),
           [&](const Index& feature, int64_t /*vector*/, Lanes sums) { totals.Add(feature, panel.first_row, sums); });
}

}  // namespace hlofarm::backends::cpu_attention
