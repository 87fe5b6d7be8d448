// Computes the elements of each kind of op from those of its operands, and stores a kernel's results.
#include "backends/llvm/fusion_emitter.h"

#include <algorithm>
#include <tuple>

#include "backends/llvm/constant_data.h"
#include "backends/llvm/conversions.h"
#include "backends/llvm/elementwise.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/reductions.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

constexpr llvm::AtomicOrdering kRelaxed = llvm::AtomicOrdering::Monotonic;

// Adding a denormal to an f32 of at least this magnitude changes nothing, and no sum with such an f32 is denormal.
constexpr double kFarAboveDenormals = 0x1p-100;

// Adds an f32 by compare-and-swap. A term that changes nothing, as most zeros do, costs only a load.
void AddByCompareAndSwap(CodeBuilder& code, llvm::Value* address, llvm::Value* term, llvm::SyncScope::ID scope) {
  auto& ir = code.ir;
  llvm::BasicBlock* attempt = code.NewBlock();
  llvm::BasicBlock* swap = code.NewBlock();
  llvm::BasicBlock* done = code.NewBlock();
  ir.CreateBr(attempt);
  ir.SetInsertPoint(attempt);
  llvm::LoadInst* old = ir.CreateAlignedLoad(ir.getInt32Ty(), address, llvm::Align(sizeof(float)));
  old->setAtomic(kRelaxed, scope);
  llvm::Value* sum = ir.CreateBitCast(ir.CreateFAdd(ir.CreateBitCast(old, term->getType()), term), old->getType());
  ir.CreateCondBr(ir.CreateICmpEQ(sum, old), done, swap);
  ir.SetInsertPoint(swap);
  llvm::Value* outcome = ir.CreateAtomicCmpXchg(address, old, sum, llvm::MaybeAlign(), kRelaxed, kRelaxed, scope);
  ir.CreateCondBr(ir.CreateExtractValue(outcome, 1), done, attempt);
  ir.SetInsertPoint(done);
}

// A GPU's atomic addition of f32 flushes denormals, so it only gets the terms for which that makes no difference.
void AddAtomically(CodeBuilder& code, llvm::Value* address, llvm::Value* term) {
  auto& ir = code.ir;
  const llvm::SyncScope::ID scope = ir.getContext().getOrInsertSyncScopeID("device");
  const auto add = [&] {
    const auto op = term->getType()->isFloatingPointTy() ? llvm::AtomicRMWInst::FAdd : llvm::AtomicRMWInst::Add;
    ir.CreateAtomicRMW(op, address, term, llvm::MaybeAlign(), kRelaxed, scope);
  };
  if (!term->getType()->isFloatTy()) return add();
  llvm::Value* is_tiny =
      ir.CreateFCmpOLT(ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, term), Real(term, kFarAboveDenormals));
  code.If(ir.CreateNot(is_tiny), add);
  code.If(is_tiny, [&] { AddByCompareAndSwap(code, address, term, scope); });
}

}  // namespace

FusionEmitter::FusionEmitter(CodeBuilder& code, const Computation& body, const IterationSpace& space,
                             std::span<llvm::Value* const> addresses)
    : code_(code), body_(body), space_(space), rounds_(compiler::FindValuesToRound(body)) {
  const compiler::Overwrites overwrites = OverwritesOf(body);
  for (const Value parameter : body.parameters) {
    const bool may_be_result = std::ranges::binary_search(overwrites.operands, static_cast<int>(operands_.size()));
    operands_.push_back({addresses[operands_.size()], body.shape(parameter), !may_be_result});
  }
  for (const Value result : body.results)
    results_.push_back({addresses[operands_.size() + results_.size()], body.shape(result)});
}

Elements FusionEmitter::AllAt(Value value, const Index& position) {
  const Index& canonical = body_[value].shapes()[0].Count() == 1 ? Index(0) : position;
  const std::string key = Encode(value, canonical);
  if (const Elements* known = code_.computed.Find(key)) return *known;
  Elements elements = Compute(value, canonical);
  if (rounds_[value]) elements[0] = Rounded(code_, body_[value].type(), elements[0]);
  code_.computed.Insert(key, elements);
  return elements;
}

Elements FusionEmitter::Compute(Value value, const Index& position) {
  if (bound_.contains(value)) return bound_[value];
  const Instruction& op = body_[value];
  switch (op.opcode) {
    case kParameter: return {FromStored(code_, op.type(), code_.Load(operands_[op.index()], position))};
    case kConstant:
      if (op.shape.Count() == 1) return {ConstantElement(code_, op.attr<Tensor>())};
      return {FromStored(code_, op.type(), code_.Load(AddConstantData(code_, op.attr<Tensor>()), position))};
    case kGetResult: return {AllAt(op.operands[0], position)[op.index()]};
    case kReshape: return {At(op.operands[0], position)};
    case kReduce: return ReduceInLoop(op, position);
    case kIota: {
      Lanes number = code_.Emit(code_.algebra.Unflatten(position, op.shape.dims)[op.index()]);
      return {Convert(code_, {number}, space_.wide_indices ? Type::kS64 : Type::kS32, op.type())};
    }
    default: break;
  }
  if (Has(op.opcode, compiler::kMovesData)) return {EmitDataMovement(op, position)};
  Elements operands;
  for (const Value operand : op.operands) operands.push_back(At(operand, position));
  return {EmitElementwise(code_, body_, op, std::move(operands))};
}

// Reads through a broadcast or a transpose. Dimensions that stay adjacent are merged, which saves divisions.
Element FusionEmitter::Permute(const Instruction& op, const Index& position) {
  const Dims operand_strides = Strides(body_.shape(op.operands[0]).dims);
  Dims strides(op.shape.rank(), 0);
  for (size_t dim = 0; dim < op.dims().size(); ++dim) {
    if (op.opcode == kBroadcast) strides[op.dims()[dim]] = operand_strides[dim];
    if (op.opcode == kTranspose) strides[dim] = operand_strides[op.dims()[dim]];
  }
  Dims run_sizes;
  Dims run_strides;
  for (int dim = 0; dim < op.shape.rank(); ++dim) {
    const int64_t size = op.shape.dims[dim];
    if (size == 1) continue;
    if (run_sizes.empty() || run_strides.back() != strides[dim] * size) {
      run_sizes.push_back(1);
      run_strides.push_back(0);
    }
    run_sizes.back() *= size;
    run_strides.back() = strides[dim];
  }
  return At(op.operands[0], Offset(code_.algebra.Unflatten(position, run_sizes), run_strides));
}

Element FusionEmitter::EmitDataMovement(const Instruction& op, const Index& position) {
  if (op.opcode == kBroadcast || op.opcode == kTranspose) return Permute(op, position);
  const Dims& sizes = op.shape.dims;
  Coordinates at = code_.algebra.Unflatten(position, sizes);
  switch (op.opcode) {
    case kConcatenate: return Concatenate(op, std::move(at));
    case kGather: return AtCoordinates(op.operands[0], OperandCoordinates(op, op.operands[1], sizes, at, nullptr));
    case kPad:
    case kWindows: return ReadPadded(op, at);
    case kReverse:
      for (const int64_t dim : op.dims()) at[dim] = Index(sizes[dim] - 1) - at[dim];
      break;
    case kSlice:
      for (size_t dim = 0; dim < at.size(); ++dim)
        at[dim] = at[dim] * op.attr<compiler::SliceAttr>().strides[dim] + op.attr<compiler::SliceAttr>().starts[dim];
      break;
    case kDynamicSlice:
      for (size_t dim = 0; dim < at.size(); ++dim) {
        at[dim] = at[dim] + ClampedStart(op.operands[1 + dim], 0, body_.shape(op.operands[0]).dims[dim] - sizes[dim]);
      }
      break;
    default: HF_FATAL("a ", Name(op.opcode), " cannot be read inside a kernel");
  }
  return AtCoordinates(op.operands[0], at);
}

Element FusionEmitter::Concatenate(const Instruction& op, Coordinates at) {
  Index along = at[op.index()];
  Element result;
  for (const Value piece : op.operands) {
    const int64_t size = body_.shape(piece).dims[op.index()];
    at[op.index()] = code_.algebra.Assume(along, size);
    const Element element = AtCoordinates(piece, at);
    result = result.value ? SelectElement(code_, code_.InRange(along, size), element, result) : element;
    along = along - size;
  }
  return result;
}

// Reads through a pad or windows, undoing the padding at the edges and between elements.
Element FusionEmitter::ReadPadded(const Instruction& op, const Coordinates& at) {
  const Dims& sizes = body_.shape(op.operands[0]).dims;
  Lanes inside = nullptr;
  Coordinates source;
  const auto undilate = [&](const Index& coordinate, int64_t gap, int64_t size) {
    const auto [quotient, remainder] = code_.algebra.Divide(coordinate, gap);
    inside = code_.AndMasks(inside, code_.AndMasks(code_.InRange(remainder, 1), code_.InRange(quotient, size)));
    source.push_back(code_.algebra.Assume(quotient, size));
  };
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (op.opcode == kPad) {
      const auto& padding = op.attr<compiler::PadAttr>();
      undilate(at[dim] - padding.low[dim], padding.interior[dim] + 1, sizes[dim]);
    } else {
      const compiler::WindowDim& window = op.attr<compiler::WindowAttr>().window[dim];
      const Index padded = at[dim] * window.stride + at[sizes.size() + dim] * window.window_dilation;
      undilate(padded - window.pad_low, window.base_dilation, sizes[dim]);
    }
  }
  const Element element = AtCoordinates(op.operands[0], source);
  return SelectElement(code_, inside, element, At(op.operands[1], 0));
}

Index FusionEmitter::ClampedStart(Value starts, const Index& position, int64_t limit, Lanes* mask) {
  if (limit == 0 && !mask) return 0;
  auto& ir = code_.ir;
  const Type type = body_[starts].type();
  Lanes wanted = At(starts, position).value;
  const int bits = std::max<int>(BitWidth(type), code_.index_type()->getBitWidth());
  wanted = ir.CreateIntCast(wanted, Like(wanted, ir.getIntNTy(bits)), IsSigned(type));
  Lanes highest = Integer(wanted, limit);
  if (mask) *mask = code_.AndMasks(*mask, ir.CreateICmpULE(wanted, highest));
  if (IsSigned(type)) wanted = ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, wanted, Integer(wanted, 0));
  Lanes start = ir.CreateTrunc(ir.CreateBinaryIntrinsic(llvm::Intrinsic::umin, wanted, highest),
                               Like(wanted, code_.index_type()));
  return code_.Variable(start, {0, limit});
}

Coordinates FusionEmitter::OperandCoordinates(const Instruction& op, Value indices, const Dims& sizes,
                                              const Coordinates& at, Lanes* mask) {
  const auto& attr = op.attr<compiler::IndexingAttr>();
  const Shape& operand = body_.shape(op.operands[0]);
  Coordinates located(operand.rank());
  Dims room = operand.dims;
  const Dims windowed = WindowedDims(attr, operand.rank());
  for (size_t window = 0; window < windowed.size(); ++window) {
    located[windowed[window]] = at[attr.window_dims[window]];
    room[windowed[window]] -= sizes[attr.window_dims[window]] - 1;
  }
  Coordinates which;
  for (const int64_t dim : OtherDims(std::ssize(sizes), attr.window_dims)) which.push_back(at[dim]);
  for (size_t batch = 0; batch < attr.operand_batching_dims.size(); ++batch) {
    located[attr.operand_batching_dims[batch]] = which[attr.indices_batching_dims[batch]];
  }
  which.emplace_back(0);
  for (const int64_t dim : attr.index_map) {
    located[dim] = located[dim] +
                   ClampedStart(indices, IndexAlgebra::Flatten(which, body_.shape(indices).dims), room[dim] - 1, mask);
    which.back() = which.back() + 1;
  }
  return located;
}

Lanes FusionEmitter::SumInBlocks(const Instruction& op, size_t depth, const Index& start, Lanes zero) {
  if (depth == op.dims().size()) return At(op.operands[0], start).value;
  const Dims& sizes = body_.shape(op.operands[0]).dims;
  const int64_t dim = op.dims()[depth];
  const auto term = [&](const Index& step) {
    return LanesList{SumInBlocks(op, depth + 1, start + step * Strides(sizes)[dim], zero)};
  };
  return code_.FoldInBlocks(sizes[dim], {zero}, term, [&](const LanesList& a, const LanesList& b) {
    return LanesList{EmitScalarBody(code_, *op.bodies[0], {{a[0]}, {b[0]}})[0].value};
  })[0];
}

Elements FusionEmitter::ReduceInLoop(const Instruction& op, const Index& position) {
  const size_t inputs = op.shapes().size();
  const Dims& sizes = body_.shape(op.operands[0]).dims;
  const Dims strides = Strides(sizes);
  const Dims kept = OtherDims(std::ssize(sizes), op.dims());
  const Index first = Offset(code_.algebra.Unflatten(position, op.shapes()[0].dims), Pick(strides, kept));

  const auto widen = [&](Lanes value) { return code_.algebra.Varies(position) ? code_.Splat(value) : value; };
  const bool is_sum = CombinerOf(*op.bodies[0]) == kAdd && IsFloat(op.type()) && !IsNarrowFloat(op.type());
  if (is_sum && ReducedLength(op, body_.shape(op.operands[0])) > kFoldBlock) {
    Lanes sum = SumInBlocks(op, 0, first, widen(ConstantElement(code_, IdentityOf(kAdd, op.type())).value));
    return EmitScalarBody(code_, *op.bodies[0], {At(op.operands[1], 0), {sum}});
  }
  // Each reduced dimension gets a loop.
  const std::function<LanesList(size_t, const Index&, const LanesList&)> nest = [&](size_t depth, const Index& start,
                                                                                    const LanesList& totals) {
    if (depth < op.dims().size()) {
      const int64_t dim = op.dims()[depth];
      return code_.Repeat(sizes[dim], totals, [&](const Index& step, const LanesList& carried) {
        return nest(depth + 1, start + step * strides[dim], carried);
      });
    }
    Elements arguments;
    for (Lanes total : totals) arguments.push_back({total});
    for (size_t input = 0; input < inputs; ++input) arguments.push_back(At(op.operands[input], start));
    LanesList next;
    for (const Element& total : EmitScalarBody(code_, *op.bodies[0], arguments)) next.push_back(widen(total.value));
    return next;
  };
  LanesList initial;
  for (size_t input = 0; input < inputs; ++input) initial.push_back(widen(At(op.operands[inputs + input], 0).value));
  Elements results;
  for (Lanes total : nest(0, first, initial)) results.push_back({total});
  return results;
}

void FusionEmitter::EmitResults(const Index& position, Lanes mask) {
  const Instruction* update = ShapeOfKernel(body_).update;
  if (update && update->opcode == kScatter) return Scatter(*update, position, mask);
  StoreResults(position, space_.count, mask);
}

// Dimensions that the update fills merge with the one before, so that a run of lanes stays visibly contiguous.
Index FusionEmitter::UpdatedPosition(const Instruction& update, const Index& position) {
  const Dims& sizes = body_.shape(update.operands[1]).dims;
  const Dims strides = Strides(update.shape.dims);
  Dims run_sizes{1};
  Dims run_strides{0};
  Index destination;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const int64_t room = update.shape.dims[dim] - sizes[dim];
    destination = destination + ClampedStart(update.operands[2 + dim], 0, room) * strides[dim];
    if (room > 0) {
      run_sizes.push_back(1);
      run_strides.push_back(0);
    }
    run_sizes.back() *= sizes[dim];
    run_strides.back() = strides[dim];
  }
  return destination + Offset(code_.algebra.Unflatten(position, run_sizes), run_strides);
}

// Every load comes before the first store, since a result may be in an operand's buffer.
void FusionEmitter::StoreResults(const Index& position, int64_t count, Lanes mask) {
  std::vector<std::tuple<size_t, Index, Lanes>> pending;
  for (size_t slot = 0; slot < results_.size(); ++slot) {
    const Instruction& op = body_[body_.results[slot]];
    const bool in_place = op.opcode == kDynamicUpdateSlice;
    const Value source = in_place ? op.operands[1] : body_.results[slot];
    if (body_.shape(source).Count() != count) continue;
    const Index destination = in_place ? UpdatedPosition(op, position) : position;
    pending.emplace_back(slot, destination, ToStored(code_, op.type(), At(source, position)));
  }
  for (const auto& [slot, destination, stored] : pending) code_.Store(results_[slot], destination, stored, mask);
}

void FusionEmitter::Scatter(const Instruction& scatter, const Index& position, Lanes mask) {
  const Dims& sizes = body_.shape(scatter.operands.back()).dims;
  const Dims& window_dims = scatter.attr<compiler::IndexingAttr>().window_dims;
  Coordinates at(sizes.size());
  const auto set = [&](const Dims& dims, const Index& flat) {
    const Coordinates part = code_.algebra.Unflatten(flat, Pick(sizes, dims));
    for (size_t i = 0; i < dims.size(); ++i) at[dims[i]] = part[i];
  };
  set(space_.parallel_dims, position);
  // The whole window of one index is applied before that of the next.
  Dims ordered;
  for (const int64_t dim : Join(OtherDims(std::ssize(sizes), window_dims), window_dims)) {
    if (!Contains(space_.parallel_dims, dim)) ordered.push_back(dim);
  }
  code_.Each(Product(Pick(sizes, ordered)), [&](const Index& step) {
    set(ordered, step);
    ScatterOne(scatter, at, mask);
  });
}

void FusionEmitter::ScatterOne(const Instruction& scatter, const Coordinates& at, Lanes mask) {
  const size_t targets = results_.size();
  const Dims& sizes = body_.shape(scatter.operands.back()).dims;
  Lanes in_bounds = nullptr;
  const Index destination = IndexAlgebra::Flatten(
      OperandCoordinates(scatter, scatter.operands[targets], sizes, at, &in_bounds), results_[0].shape.dims);
  code_.If(in_bounds, [&] {
    Elements arguments(2 * targets);
    for (size_t target = 0; target < targets; ++target) {
      arguments[targets + target] = AtCoordinates(scatter.operands[targets + 1 + target], at);
    }
    if (space_.atomic)
      return AddAtomically(code_, code_.Address(results_[0], code_.Emit(destination)), arguments[1].value);
    for (size_t target = 0; target < targets; ++target) {
      arguments[target] = FromStored(code_, results_[target].shape.type, code_.Load(results_[target], destination));
    }
    const Elements merged = EmitScalarBody(code_, *scatter.bodies[0], arguments);
    for (size_t target = 0; target < targets; ++target) {
      code_.Store(results_[target], destination, ToStored(code_, results_[target].shape.type, merged[target]), mask);
    }
  });
}

}  // namespace hlofarm::backends
