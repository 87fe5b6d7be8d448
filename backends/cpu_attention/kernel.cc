#include "backends/cpu_attention/kernel.h"

#include <algorithm>

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/prefetch.h"

namespace hlofarm::backends::cpu_attention {
namespace {

// Drops lanes from the end of a vector, or appends zeros.
Lanes Resize(llvm::IRBuilder<>& ir, Lanes vector, int lanes) {
  const auto present = static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
  if (present == lanes) return vector;
  llvm::SmallVector<int, 32> order;
  for (int lane = 0; lane < lanes; ++lane) order.push_back(std::min(lane, present));
  return ir.CreateShuffleVector(vector, llvm::Constant::getNullValue(vector->getType()), order);
}

}  // namespace

Kernel::Kernel(const Plan& plan, bool has_scratch)
    : plan_(plan),
      function_(plan.target, plan.scratch_buffer() + (has_scratch ? 1 : 0), plan.blocking.lanes,
                /*wide_indices=*/true) {}

math::Number Kernel::Constant(double value) {
  return Real(code_.Splat(llvm::ConstantFP::get(code_.ir.getFloatTy(), value)));
}

Lanes Kernel::CountFrom(const Index& first) {
  Lanes start = code_.Splat(code_.ir.CreateTrunc(code_.Emit(first), code_.ir.getInt32Ty()));
  return code_.ir.CreateAdd(start, code_.ir.CreateStepVector(start->getType()));
}

llvm::Value* Kernel::SumOfLanes(Lanes floats) {
  llvm::CallInst* sum = code_.ir.CreateFAddReduce(llvm::ConstantFP::getNegativeZero(code_.ir.getFloatTy()), floats);
  sum->setHasAllowReassoc(true);
  return sum;
}

Matrix Kernel::Operand(size_t slot) {
  const compiler::AttentionArray& array = problem_.operands[slot];
  return Matrix(code_, function_.addresses()[array.buffer], array.shape.type, 0).From(0, array.offset);
}

Matrix Kernel::Result(size_t slot) {
  return {code_, function_.addresses()[problem_.first_result_buffer + slot], problem_.op->shapes()[slot].type, 0};
}

llvm::Value* Kernel::Scratch(int64_t offset) {
  return code_.ir.CreatePtrAdd(function_.addresses()[plan_.scratch_buffer()], code_.IndexConstant(offset));
}

RowBlock Kernel::BlockAt(const Index& batch, const Index& key_head, const Index& number) {
  const Index first = number * blocking_.block_rows;
  return {batch, key_head, first,
          Clamp(code_, Index(blocking_.block_heads * blocking_.rows) - first, 1, blocking_.block_rows)};
}

Coordinates Kernel::Locate(const RowBlock& block, const Index& row) {
  const int64_t group = sizes_.heads_in_group();
  const Index existing = Clamp(code_, block.first + row, 0, blocking_.block_heads * blocking_.rows - 1);
  const auto [further_heads, in_head] = code_.algebra.Divide(existing, blocking_.rows);
  const auto [query, member] = code_.algebra.Divide(in_head, group);
  return {block.batch, (block.key_head + further_heads) * group + member, query};
}

Index Kernel::CountKeys(const Index& first_key) {
  return Clamp(code_, Index(sizes_.keys) - first_key, 1, blocking_.block_keys);
}

Span Kernel::KeysInBand(const RowBlock& block, const Span& rows, const Index& first_key, int64_t count,
                        llvm::Value* skips) {
  const auto within = [&](const Index& key) {
    return Clamp(code_, Clamp(code_, key, 0, sizes_.keys) - first_key, 0, count);
  };
  Span all{0, within(sizes_.keys)};
  const compiler::AttentionAttr& attr = problem_.attr();
  if (!HasBand(attr, sizes_)) return all;
  const auto edge = [&](const Index& row, int64_t offset, const Index& otherwise) {
    llvm::Value* key = code_.Emit(within(Locate(block, row)[2] + offset));
    return code_.Variable(code_.Select(skips, key, code_.Emit(otherwise)), {0, count});
  };
  const auto bounded = [&](int64_t offset) { return std::clamp(offset, -sizes_.queries, sizes_.keys); };
  return {edge(rows.begin, bounded(attr.min_offset), all.begin),
          edge(rows.end - 1, bounded(attr.max_offset) + 1, all.end)};
}

void Kernel::EachKeyBlock(const RowBlock& block, llvm::Value* skips, const Index& part, int64_t parts,
                          const std::function<void(const Index&)>& visit) {
  const Span keys = KeysInBand(block, {0, block.count}, 0, sizes_.keys, skips);
  const auto turn_of = [&](const Index& number) { return DivideUp(code_, number - part, parts); };
  const Span turns{turn_of(code_.algebra.Divide(keys.begin, blocking_.block_keys).quotient),
                   turn_of(DivideUp(code_, keys.end, blocking_.block_keys))};
  code_.If(HasAny(code_, turns), [&] {
    Each(code_, turns, [&](const Index& turn) { visit((turn * parts + part) * blocking_.block_keys); });
  });
}

llvm::Value* Kernel::OutweighHiddenKeys(math::Number scores) {
  return code_.ir.CreateAndReduce((scores - problem_.attr().hidden_score > compiler::kScoreGapForZeroWeight).lanes());
}

void Kernel::EachVector(int64_t features, const std::function<void(const Index&, int)>& body) {
  // A loop over fewer vectors than this would cost as much as they do.
  constexpr int64_t kMaxUnrolled = 8;
  const int lanes = code_.lanes();
  const int64_t whole = features / lanes;
  const int64_t looped = whole > kMaxUnrolled ? whole : 0;
  if (looped > 0) code_.Each(looped, [&](const Index& v) { body(v * lanes, lanes); });
  for (int64_t first = looped * lanes; first < features; first += lanes)
    body(first, static_cast<int>(std::min<int64_t>(lanes, features - first)));
}

void Kernel::LoadFeatures(compiler::AttentionOperand slot, const Coordinates& position, const Matrix& to) {
  const compiler::AttentionArray& array = problem_.operands[slot];
  const Matrix from = Operand(slot).From(0, Offset(position, array.strides));
  EachVector(array.shape.dims.back(), [&](const Index& first, int lanes) {
    Lanes stored = Resize(code_.ir, from.Load(0, first, lanes), code_.lanes());
    to.Store(0, first, FromStored(code_, from.type(), stored).value);
  });
}

void Kernel::LoadRows(compiler::AttentionOperand slot, const RowBlock& block, const Index& count, const Matrix& to) {
  Each(code_, {0, count}, [&](const Index& row) {
    const Coordinates at = Locate(block, row);
    LoadFeatures(slot, {at[0], at[2], at[1], 0}, to.From(row, 0));
  });
}

void Kernel::LoadKeys(compiler::AttentionOperand slot, const RowBlock& block, const Index& first_key, const Span& keys,
                      const Matrix& to, const std::function<void(const Index&)>& each_key) {
  Each(code_, keys, [&](const Index& key) {
    if (each_key) each_key(key);
    const Index existing = Clamp(code_, first_key + key, 0, sizes_.keys - 1);
    LoadFeatures(slot, {block.batch, existing, block.key_head, 0}, to.From(key, 0));
  });
}

void Kernel::PrefetchNextKeys(compiler::AttentionOperand slot, const RowBlock& block, const Index& first_key,
                              const Index& step, int64_t steps) {
  if (blocking_.key_blocks == 1) return;
  const compiler::AttentionArray& array = problem_.operands[slot];
  const int64_t width = ByteWidth(array.shape.type);
  const Index next = first_key + (problem_.is_gradient() ? 1 : plan_.parts) * blocking_.block_keys;
  llvm::Value* first =
      Operand(slot).Address(0, compiler::Offset({block.batch, next, block.key_head, 0}, array.strides));
  const int64_t run = blocking_.block_heads * array.shape.dims.back() * width;
  PrefetchShare(code_, {first, blocking_.block_keys, run, array.strides[1] * width}, step, steps);
}

void Kernel::StoreFeatures(size_t result, const Coordinates& position,
                           const std::function<Lanes(const Index&)>& vector) {
  const Shape& shape = problem_.op->shapes()[result];
  const Matrix to = Result(result).From(0, BroadcastPlace(shape, position));
  EachVector(shape.dims.back(), [&](const Index& first, int lanes) {
    Lanes value = vector(first);
    value = code_.ir.CreateFPCast(value, Like(value, code_.ir.getFloatTy()));
    to.Store(0, first, Resize(code_.ir, ToStored(code_, shape.type, {value}), lanes));
  });
}

void Kernel::StoreColumns(const RowBlock& block, const Matrix& from, const Matrix& buffer) {
  Transpose(from, problem_.op->shapes()[0].dims.back(), block.count, blocking_.register_lanes, buffer);
  Each(code_, {0, block.count}, [&](const Index& row) {
    const Coordinates at = Locate(block, row);
    StoreFeatures(0, {at[0], at[2], at[1]}, [&](const Index& first) { return buffer.Load(row, first); });
  });
}

Index BroadcastPlace(const Shape& shape, const Coordinates& position) {
  const Dims strides = Strides(shape.dims);
  Index place;
  for (size_t dim = 0; dim < position.size(); ++dim) {
    if (shape.dims[dim] > 1) place = place + position[dim] * strides[dim];
  }
  return place;
}

double CountOperations(const Plan& plan, int64_t features) {
  const compiler::AttentionSizes& sizes = plan.problem.sizes;
  const auto pairs = static_cast<double>(CountPairsInBand(plan.problem.attr(), sizes));
  // With fewer rows than this, the time goes into reading the keys.
  constexpr double kMinRowsInCost = 16;
  const double idle = std::max(kMinRowsInCost / static_cast<double>(plan.blocking.rows), 1.0);
  return pairs * idle * static_cast<double>(sizes.batches * sizes.heads * features) / 2;
}

}  // namespace hlofarm::backends::cpu_attention
