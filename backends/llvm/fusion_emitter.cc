// Computes the elements of each kind of op from those of its operands, and stores a kernel's results.
#include "backends/llvm/fusion_emitter.h"

#include <algorithm>
#include <tuple>

#include "backends/llvm/constant_data.h"
#include "backends/llvm/conversions.h"
#include "backends/llvm/elementwise.h"
#include "backends/llvm/gpu/atomics.h"
#include "backends/llvm/shuffles.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/scatters.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

// Reductions may be nested, so the code of more could grow without bound.
constexpr int64_t kMaxUnrolledReductions = 3;

// Whether the body only adds each f32 or f64 to its own total.
bool AddsFloats(const Computation& body) {
  const size_t inputs = body.results.size();
  for (size_t input = 0; input < inputs; ++input) {
    const Instruction& op = body[body.results[input]];
    if (op.opcode != kAdd || !IsFloat(op.type()) || IsNarrowFloat(op.type()) ||
        !std::ranges::is_permutation(op.operands, Values{body.parameters[input], body.parameters[inputs + input]})) {
      return false;
    }
  }
  return true;
}

// Computes an element only if the condition holds, which a null one does. Otherwise the element is zero.
Element ElementIf(CodeBuilder& code, llvm::Value* condition, const std::function<Element()>& compute) {
  if (!condition) return compute();
  llvm::BasicBlock* skipped = code.ir.GetInsertBlock();
  llvm::BasicBlock* taken = nullptr;
  Element element;
  code.If(condition, [&] {
    element = compute();
    taken = code.ir.GetInsertBlock();
  });
  for (Lanes* form : {&element.value, &element.bits}) {
    if (!*form) continue;
    llvm::PHINode* merged = code.ir.CreatePHI((*form)->getType(), 2);
    merged->addIncoming(*form, taken);
    merged->addIncoming(llvm::Constant::getNullValue(merged->getType()), skipped);
    *form = merged;
  }
  return element;
}

// Interleaves the lanes of the parts. Together they must take a power of two of bytes, to which `start` is aligned.
void StoreAsOneVector(CodeBuilder& code, const KernelBuffer& buffer, const Index& start, const LanesList& parts) {
  auto& ir = code.ir;
  const size_t count = parts.size() * code.lanes();
  Lanes vector = llvm::PoisonValue::get(llvm::FixedVectorType::get(parts[0]->getType()->getScalarType(), count));
  for (size_t place = 0; place < count; ++place) {
    Lanes part = parts[place % parts.size()];
    vector = ir.CreateInsertElement(vector, IsVector(part) ? ir.CreateExtractElement(part, place / parts.size()) : part,
                                    place);
  }
  ir.CreateAlignedStore(vector, code.Address(buffer, code.Emit(start)),
                        llvm::Align(count * ByteWidth(buffer.shape.type)));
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

Element FusionEmitter::EmitDataMovement(const Instruction& op, const Index& position) {
  if (op.opcode == kBroadcast || op.opcode == kTranspose) {
    const MergedDims merged = MergeDims(body_, op);
    return At(op.operands[0], Offset(code_.algebra.Unflatten(position, merged.sizes), merged.strides));
  }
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
    if (const compiler::Range range = code_.algebra.RangeOf(code_.algebra.Unassumed(along));
        range.high < 0 || range.low >= size) {
      along = along - size;
      continue;
    }
    at[op.index()] = code_.algebra.Assume(along, size);
    Lanes inside = code_.InRange(along, size);
    // Pieces that are interleaved share their values, which a branch would keep apart.
    const bool branches = inside && !IsVector(inside) && !code_.on_gpu() && op.index() < op.shape.rank() - 1;
    const Element element = ElementIf(code_, branches ? inside : nullptr, [&] { return AtCoordinates(piece, at); });
    result = result.value ? SelectElement(code_, inside, element, result) : element;
    along = along - size;
  }
  // A position that is outside every piece is discarded by whoever assumed otherwise.
  return result.value ? result : At(op.operands[0], 0);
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

LanesList FusionEmitter::SumInBlocks(const Instruction& op, size_t depth, const Index& start, const LanesList& zeros) {
  if (depth == op.dims().size()) {
    LanesList terms;
    for (size_t input = 0; input < zeros.size(); ++input) terms.push_back(At(op.operands[input], start).value);
    return terms;
  }
  const Dims& sizes = body_.shape(op.operands[0]).dims;
  const int64_t dim = op.dims()[depth];
  const auto term = [&](const Index& step) {
    return SumInBlocks(op, depth + 1, start + step * Strides(sizes)[dim], zeros);
  };
  return code_.FoldInBlocks(sizes[dim], zeros, term, [&](const LanesList& a, const LanesList& b) {
    Elements arguments;
    for (Lanes value : compiler::Concat(a, b)) arguments.push_back({value});
    return compiler::ListOf<LanesList>(EmitScalarBody(code_, *op.bodies[0], arguments), std::mem_fn(&Element::value));
  });
}

Elements FusionEmitter::ReduceInLoop(const Instruction& op, const Index& position) {
  const size_t inputs = op.shapes().size();
  const Dims& sizes = body_.shape(op.operands[0]).dims;
  const Dims strides = Strides(sizes);
  const Dims kept = OtherDims(std::ssize(sizes), op.dims());
  const Index first = Offset(code_.algebra.Unflatten(position, op.shapes()[0].dims), Pick(strides, kept));

  const auto widen = [&](Lanes value) { return code_.algebra.Varies(position) ? code_.Splat(value) : value; };
  const int64_t length = ReducedLength(op, body_.shape(op.operands[0]));
  if (length > kFoldBlock && AddsFloats(*op.bodies[0])) {
    LanesList zeros;
    Elements arguments;
    for (size_t input = 0; input < inputs; ++input) {
      zeros.push_back(widen(ConstantElement(code_, IdentityOf(kAdd, op.shapes()[input].type)).value));
      arguments.push_back(At(op.operands[inputs + input], 0));
    }
    for (Lanes sum : SumInBlocks(op, 0, first, zeros)) arguments.push_back({sum});
    return EmitScalarBody(code_, *op.bodies[0], arguments);
  }
  // Each reduced dimension gets a loop. A few neighbours are unrolled, since they share their vector loads. So are any
  // few terms on a CPU, where the loop would cost more than they do.
  const bool unrolls = length <= kMaxShuffledStride && length * body_.size() <= kMaxUnrolledOps &&
                       (!code_.on_gpu() || op.dims() == Dims{std::ssize(sizes) - 1}) &&
                       body_.Count(kReduce) <= kMaxUnrolledReductions;
  const std::function<LanesList(size_t, const Index&, const LanesList&)> nest = [&](size_t depth, const Index& start,
                                                                                    const LanesList& totals) {
    if (depth < op.dims().size()) {
      const int64_t dim = op.dims()[depth];
      const auto take = [&](const Index& step, const LanesList& carried) {
        return nest(depth + 1, start + step * strides[dim], carried);
      };
      if (!unrolls) return code_.Repeat(sizes[dim], totals, take);
      LanesList carried = totals;
      for (int64_t step = 0; step < sizes[dim]; ++step) carried = take(step, carried);
      return carried;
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
  if (update && update->opcode == kScatter)
    return code_.Each(space_.steps, [&](const Index& step) { EmitScatterStep(position, step, mask); });
  if (space_.unrolled > 1) return StoreUnrolled(position, mask);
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

void FusionEmitter::StoreUnrolled(const Index& position, Lanes mask) {
  const int64_t size = space_.unrolled;
  const int64_t stride = space_.unrolled_stride;
  const auto [outer, inner] = code_.algebra.Divide(position, stride);
  const Index first = outer * (size * stride) + inner;
  std::vector<LanesList> stored;
  for (const Value result : body_.results) {
    LanesList& parts = stored.emplace_back();
    for (int64_t part = 0; part < size; ++part)
      parts.push_back(code_.Splat(ToStored(code_, body_[result].type(), At(result, first + part * stride))));
  }
  const int lanes = code_.lanes();
  const Index lane = code_.algebra.Lane(lanes);
  for (size_t slot = 0; slot < results_.size(); ++slot) {
    if (stride == 1 && code_.on_gpu()) {
      code_.If(mask, [&] {
        StoreAsOneVector(code_, results_[slot], code_.algebra.Unassumed(first) - lane * size, stored[slot]);
      });
      continue;
    }
    for (int64_t part = 0; part < size; ++part) {
      if (stride > 1 || lanes == 1) {
        code_.Store(results_[slot], first + part * stride, stored[slot][part], mask);
        continue;
      }
      // The parts are interleaved, and stored as whole vectors.
      const auto source_lane = [&](int64_t place) { return (part * lanes + place) / size; };
      Lanes vector = Shuffle(code_, stored[slot],
                             [&](int64_t place) { return (part * lanes + place) % size * lanes + source_lane(place); });
      code_.Store(results_[slot], code_.algebra.Unassumed(first) - lane * size + part * lanes + lane, vector,
                  mask && IsVector(mask) ? Shuffle(code_, {mask}, source_lane) : mask);
    }
  }
}

void FusionEmitter::EmitScatterStep(const Index& position, const Index& step, Lanes mask) {
  const Instruction& scatter = *ShapeOfKernel(body_).update;
  const size_t targets = results_.size();
  const Dims& sizes = body_.shape(scatter.operands.back()).dims;
  std::vector<ScatterUpdate> parts(space_.unrolled, {.at = Coordinates(sizes.size())});
  for (int64_t part = 0; part < space_.unrolled; ++part) {
    ScatterUpdate& update = parts[part];
    const auto set = [&](const Dims& dims, const Index& flat) {
      const Coordinates within = code_.algebra.Unflatten(flat, Pick(sizes, dims));
      for (size_t i = 0; i < dims.size(); ++i) update.at[dims[i]] = within[i];
    };
    set(space_.parallel_dims, position + part * space_.unrolled_stride);
    set(space_.ordered_dims, step);
    update.destination = IndexAlgebra::Flatten(
        OperandCoordinates(scatter, scatter.operands[targets], sizes, update.at, &update.in_bounds),
        results_[0].shape.dims);
  }
  if (space_.atomic && targets == 1) {
    return UpdateAtomically(code_, *scatter.bodies[0], results_[0], parts, [&](const ScatterUpdate& update) {
      return AtCoordinates(scatter.operands.back(), update.at);
    });
  }
  const Index& destination = parts[0].destination;
  code_.If(parts[0].in_bounds, [&] {
    Elements updates;
    for (size_t target = 0; target < targets; ++target)
      updates.push_back(AtCoordinates(scatter.operands[targets + 1 + target], parts[0].at));
    const auto apply = [&] {
      Elements old;
      for (const KernelBuffer& result : results_)
        old.push_back(FromStored(code_, result.shape.type, code_.Load(result, destination)));
      const Elements merged = EmitScalarBody(code_, *scatter.bodies[0], compiler::Concat(old, updates));
      for (size_t target = 0; target < targets; ++target) {
        code_.Store(results_[target], destination, ToStored(code_, results_[target].shape.type, merged[target]), mask);
      }
    };
    if (!space_.atomic) return apply();
    WithLock(code_, destination, apply);
  });
}

}  // namespace hlofarm::backends
