// Computes the elements of each kind of op from those of its operands.
#include "backends/llvm/fusion_emitter.h"

#include <algorithm>

#include "backends/llvm/blocked_fold.h"
#include "backends/llvm/conversions.h"
#include "backends/llvm/elementwise.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/reductions.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends {

using enum Opcode;

FusionEmitter::FusionEmitter(CodeBuilder& code, const Computation& body, const IterationSpace& space,
                             std::span<llvm::Value* const> addresses)
    : code_(code), body_(body), space_(space), rounds_(compiler::FindValuesToRound(body)) {
  const compiler::Overwrites overwrites = compiler::OverwritesOf(body);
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

Element FusionEmitter::AtCoordinates(Value value, const Coordinates& coordinates) {
  return At(value, IndexAlgebra::Flatten(coordinates, body_.shape(value).dims));
}

Elements FusionEmitter::Compute(Value value, const Index& position) {
  if (bound_.contains(value)) return bound_[value];
  const Instruction& op = body_[value];
  switch (op.opcode) {
    case kParameter: return {FromStored(code_, op.type(), code_.Load(operands_[op.index()], position))};
    case kConstant: return {ConstantElement(code_, op.attr<Tensor>())};
    case kGetResult: return {AllAt(op.operands[0], position)[op.index()]};
    case kReshape: return {At(op.operands[0], position)};
    case kReduce: return ReduceInLoop(op, position);
    case kIota: {
      Lanes number = code_.Emit(code_.algebra.Unflatten(position, op.shape.dims)[op.index()]);
      return {Convert(code_, {number}, space_.wide_indices ? Type::kS64 : Type::kS32, op.type())};
    }
    default: break;
  }
  if (compiler::Has(op.opcode, compiler::kMovesData)) return {EmitDataMovement(op, position)};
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
  const Coordinates at = code_.algebra.Unflatten(position, run_sizes);
  Index source;
  for (size_t run = 0; run < at.size(); ++run) source = source + at[run] * run_strides[run];
  return At(op.operands[0], source);
}

Element FusionEmitter::EmitDataMovement(const Instruction& op, const Index& position) {
  if (op.opcode == kBroadcast || op.opcode == kTranspose) return Permute(op, position);
  const Dims& sizes = op.shape.dims;
  Coordinates at = code_.algebra.Unflatten(position, sizes);
  switch (op.opcode) {
    case kConcatenate: return Concatenate(op, std::move(at));
    case kGather: return Gather(op, at);
    case kPad: return Pad(op, std::move(at));
    case kWindows: return Windows(op, at);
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

Index FusionEmitter::Undilate(const Index& coordinate, int64_t gap, int64_t size, Lanes& mask) {
  const auto [quotient, remainder] = code_.algebra.Divide(coordinate, gap);
  mask = code_.AndMasks(mask, code_.AndMasks(code_.InRange(remainder, 1), code_.InRange(quotient, size)));
  return code_.algebra.Assume(quotient, size);
}

Element FusionEmitter::Pad(const Instruction& op, Coordinates at) {
  const auto& padding = op.attr<compiler::PadAttr>();
  Lanes inside = nullptr;
  for (size_t dim = 0; dim < at.size(); ++dim) {
    at[dim] =
        Undilate(at[dim] - padding.low[dim], padding.interior[dim] + 1, body_.shape(op.operands[0]).dims[dim], inside);
  }
  const Element element = AtCoordinates(op.operands[0], at);
  return SelectElement(code_, inside, element, At(op.operands[1], 0));
}

Element FusionEmitter::Windows(const Instruction& op, const Coordinates& at) {
  const auto& window = op.attr<compiler::WindowAttr>().window;
  Lanes inside = nullptr;
  Coordinates source;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    const Index padded = at[dim] * window[dim].stride + at[window.size() + dim] * window[dim].window_dilation;
    source.push_back(Undilate(padded - window[dim].pad_low, window[dim].base_dilation,
                              body_.shape(op.operands[0]).dims[dim], inside));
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
  wanted = ir.CreateIntCast(wanted, CodeBuilder::Like(wanted, ir.getIntNTy(bits)), IsSigned(type));
  Lanes highest = CodeBuilder::Integer(wanted, limit);
  if (mask) *mask = code_.AndMasks(*mask, ir.CreateICmpULE(wanted, highest));
  if (IsSigned(type)) wanted = ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, wanted, CodeBuilder::Integer(wanted, 0));
  Lanes start = ir.CreateTrunc(ir.CreateBinaryIntrinsic(llvm::Intrinsic::umin, wanted, highest),
                               CodeBuilder::Like(wanted, code_.index_type()));
  return code_.algebra.Variable(start, {0, limit}, start->getType()->isVectorTy());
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

Element FusionEmitter::Gather(const Instruction& op, const Coordinates& at) {
  return AtCoordinates(op.operands[0], OperandCoordinates(op, op.operands[1], op.shape.dims, at, nullptr));
}

Lanes FusionEmitter::SumInBlocks(const Instruction& op, size_t depth, const Index& start, Lanes zero) {
  if (depth == op.dims().size()) return At(op.operands[0], start).value;
  const Dims& sizes = body_.shape(op.operands[0]).dims;
  const int64_t dim = op.dims()[depth];
  const auto term = [&](const Index& step) {
    return LanesList{SumInBlocks(op, depth + 1, start + step * Strides(sizes)[dim], zero)};
  };
  return FoldInBlocks(code_, sizes[dim], {zero}, term, [&](const LanesList& a, const LanesList& b) {
    return LanesList{EmitScalarBody(code_, *op.bodies[0], {{a[0]}, {b[0]}})[0].value};
  })[0];
}

Elements FusionEmitter::ReduceInLoop(const Instruction& op, const Index& position) {
  const size_t inputs = op.shapes().size();
  const Dims& sizes = body_.shape(op.operands[0]).dims;
  const Dims strides = Strides(sizes);
  const Dims kept = OtherDims(std::ssize(sizes), op.dims());
  const Coordinates at = code_.algebra.Unflatten(position, op.shapes()[0].dims);
  Index first;
  for (size_t dim = 0; dim < kept.size(); ++dim) first = first + at[dim] * strides[kept[dim]];

  const auto widen = [&](Lanes value) { return code_.algebra.Varies(position) ? code_.Splat(value) : value; };
  const bool is_sum = compiler::CombinerOf(*op.bodies[0]) == kAdd && IsFloat(op.type()) && !IsNarrowFloat(op.type());
  if (is_sum && compiler::ReducedLength(op, body_.shape(op.operands[0])) > kFoldBlock) {
    Lanes sum = SumInBlocks(op, 0, first, widen(ConstantElement(code_, compiler::IdentityOf(kAdd, op.type())).value));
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

}  // namespace hlofarm::backends
