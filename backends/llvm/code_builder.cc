#include "backends/llvm/code_builder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backends/llvm/conversions.h"
#include "backends/llvm/iteration_space.h"
#include "backends/llvm/shuffles.h"
#include "llvm/IR/MDBuilder.h"

namespace hlofarm::backends {
namespace {

// Loads lanes that are reversed, or a few elements apart, by shuffling whole vectors. Otherwise it returns null.
Lanes LoadByShuffles(CodeBuilder& code, const KernelBuffer& buffer, const Index& plain) {
  const int lanes = code.lanes();
  const Index lane = code.algebra.Lane(lanes);
  if (lane.terms.empty()) return nullptr;
  const auto term = std::ranges::find(plain.terms, lane.terms[0].atom, &compiler::Term::atom);
  const int64_t stride = term == plain.terms.end() ? 0 : term->factor;
  const Index first = plain - lane * stride;
  const int64_t step = std::abs(stride);
  if (stride == 0 || stride == 1 || step > kMaxShuffledStride || code.algebra.Varies(first)) return nullptr;
  if (stride < -1 && code.on_gpu()) return nullptr;
  // The loads of neighbouring elements start at the same place, so that they are merged.
  const int64_t offset = (first.constant % step + step) % step + (stride < 0 ? (lanes - 1) * step : 0);
  const Index start = first - offset;
  if (code.on_gpu() && (IndexAlgebra::Alignment(start, lanes) < lanes || buffer.shape.Count() % lanes != 0))
    return nullptr;
  LanesList vectors;
  for (int64_t part = 0; part < step; ++part) vectors.push_back(code.Load(buffer, start + part * lanes + lane));
  return Shuffle(code, vectors, [&](int64_t place) { return offset + place * stride; });
}

// Loads lanes that repeat each of some neighbouring elements, as 4-bit numbers do their bytes. Otherwise it returns
// null.
Lanes LoadRepeated(CodeBuilder& code, const KernelBuffer& buffer, const Index& plain) {
  if (code.on_gpu()) return nullptr;
  const Index lane = code.algebra.Lane(code.lanes());
  for (size_t place = 0; place < plain.terms.size(); ++place) {
    const compiler::Atom& atom = code.algebra.atom(plain.terms[place].atom);
    if (atom.kind != compiler::Atom::Kind::kQuotient || atom.operand != lane || plain.terms[place].factor != 1)
      continue;
    const int64_t repeats = atom.divisor;
    Index first = plain;
    first.terms.erase(first.terms.begin() + place);
    if (code.algebra.Varies(first)) break;
    return Shuffle(code, {code.Load(buffer, first + lane)}, [&](int64_t number) { return number / repeats; });
  }
  return nullptr;
}

// A masked load is slower, and a branch for each lane on some CPUs. Only the vectors at a buffer's ends need one.
Lanes LoadUnlessMasked(CodeBuilder& code, llvm::VectorType* vector, llvm::Value* address, llvm::Value* is_whole,
                       Lanes mask) {
  auto& ir = code.ir;
  const llvm::Align alignment(vector->getScalarSizeInBits() / 8);
  llvm::BasicBlock* whole = code.NewBlock();
  llvm::BasicBlock* partial = code.NewBlock();
  llvm::BasicBlock* after = code.NewBlock();
  ir.CreateCondBr(is_whole, whole, partial, llvm::MDBuilder(ir.getContext()).createLikelyBranchWeights());
  ir.SetInsertPoint(after);
  llvm::PHINode* loaded = ir.CreatePHI(vector, 2);
  ir.SetInsertPoint(whole);
  loaded->addIncoming(ir.CreateAlignedLoad(vector, address, alignment), whole);
  ir.CreateBr(after);
  ir.SetInsertPoint(partial);
  loaded->addIncoming(ir.CreateMaskedLoad(vector, address, alignment, mask, llvm::Constant::getNullValue(vector)),
                      partial);
  ir.CreateBr(after);
  ir.SetInsertPoint(after);
  return loaded;
}

// Returns how many leading lanes a mask selects, if it is constant and selects no others.
std::optional<int> LeadingLanes(Lanes mask, int lanes) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(mask);
  if (!constant) return std::nullopt;
  int leading = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    if (!constant->getAggregateElement(lane)->isOneValue()) continue;
    if (leading++ != lane) return std::nullopt;
  }
  return leading;
}

// Stores the first `count` lanes as vectors whose sizes are powers of two.
void StoreLeadingLanes(CodeBuilder& code, Lanes stored, int count, llvm::Value* address, llvm::Align alignment) {
  for (int first = 0; first < count;) {
    llvm::SmallVector<int, 16> picked(std::bit_floor<unsigned>(count - first));
    std::iota(picked.begin(), picked.end(), first);
    llvm::Value* place = code.ir.CreateConstGEP1_64(stored->getType()->getScalarType(), address, first);
    code.ir.CreateAlignedStore(code.ir.CreateShuffleVector(stored, picked), place, alignment);
    first += static_cast<int>(picked.size());
  }
}

}  // namespace

CodeBuilder::CodeBuilder(llvm::Function& function, int lanes, bool wide_indices, int sm)
    : ir(llvm::BasicBlock::Create(function.getContext(), "", &function)),
      lanes_(lanes),
      sm_(sm),
      index_type_(ir.getIntNTy(wide_indices ? 64 : 32)) {}

void CodeBuilder::UnifyLanes(std::span<Lanes> values) {
  const auto vector = std::ranges::find_if(values, IsVector);
  if (vector == values.end()) return;
  const llvm::ElementCount count = llvm::cast<llvm::VectorType>((*vector)->getType())->getElementCount();
  for (Lanes& value : values) {
    if (!IsVector(value)) value = ir.CreateVectorSplat(count, value);
  }
}

Lanes CodeBuilder::Select(Lanes condition, Lanes if_true, Lanes if_false) {
  if (!condition) return if_true;
  std::array operands{if_true, if_false, condition};
  UnifyLanes(operands);
  return ir.CreateSelect(operands[2], operands[0], operands[1]);
}

Lanes CodeBuilder::AndMasks(Lanes a, Lanes b) {
  if (!a || !b) return a ? a : b;
  std::array masks{a, b};
  UnifyLanes(masks);
  return ir.CreateAnd(masks[0], masks[1]);
}

Lanes CodeBuilder::EachLane(LanesList operands,
                            const std::function<llvm::Value*(llvm::ArrayRef<llvm::Value*>)>& apply) {
  UnifyLanes(operands);
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(operands[0]->getType());
  if (!vector) return apply(operands);
  Lanes results = nullptr;
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    LanesList scalars;
    for (Lanes operand : operands) scalars.push_back(ir.CreateExtractElement(operand, lane));
    llvm::Value* result = apply(scalars);
    if (!results) results = llvm::PoisonValue::get(Like(operands[0], result->getType()));
    results = ir.CreateInsertElement(results, result, lane);
  }
  return results;
}

Lanes CodeBuilder::EmitAtom(int number) {
  if (const Lanes* known = atoms_.Find(number)) return *known;
  const compiler::Atom& atom = algebra.atom(number);
  auto* value = static_cast<llvm::Value*>(atom.handle);
  if (atom.kind == compiler::Atom::Kind::kLane) {
    llvm::SmallVector<llvm::Constant*, 16> numbers;
    for (int lane = 0; lane < lanes_; ++lane) numbers.push_back(llvm::ConstantInt::get(index_type_, lane));
    value = llvm::ConstantVector::get(numbers);
  } else if (atom.kind != compiler::Atom::Kind::kValue) {
    value = Emit(atom.operand);
    if (atom.kind == compiler::Atom::Kind::kQuotient) value = ir.CreateUDiv(value, Integer(value, atom.divisor));
    if (atom.kind == compiler::Atom::Kind::kRemainder) value = ir.CreateURem(value, Integer(value, atom.divisor));
  }
  atoms_.Insert(number, value);
  return value;
}

// Atoms are numbered from the outer loops inwards, so LLVM can hoist the first partial sums out of the inner loops.
Lanes CodeBuilder::Emit(const Index& index) {
  std::array<Lanes, 2> sums{index.constant == 0 ? nullptr : IndexConstant(index.constant), nullptr};
  for (const auto& [atom, factor] : index.terms) {
    Lanes term = EmitAtom(atom);
    if (factor != 1) term = ir.CreateMul(term, Integer(term, factor));
    Lanes& sum = sums[IsVector(term) ? 1 : 0];
    sum = sum ? ir.CreateAdd(sum, term) : term;
  }
  if (sums[0] && sums[1]) return ir.CreateAdd(Splat(sums[0]), sums[1]);
  return sums[1] ? sums[1] : sums[0] ? sums[0] : IndexConstant(0);
}

Lanes CodeBuilder::InRange(const Index& index, int64_t size) {
  if (algebra.IsWithin(index, size)) return nullptr;
  // An aligned run of lanes is inside or outside as a whole.
  const std::optional<Index> first = algebra.FirstOfRun(algebra.Unassumed(index));
  const bool as_one = first && size % lanes_ == 0 && IndexAlgebra::Alignment(*first, lanes_) == lanes_;
  Lanes value = Emit(as_one ? *first : index);
  return ir.CreateICmpULT(value, Integer(value, size));
}

llvm::Value* CodeBuilder::Address(const KernelBuffer& buffer, Lanes offset) {
  return ir.CreateGEP(StoredType(ir, buffer.shape.type), buffer.address, offset);
}

Lanes CodeBuilder::Load(const KernelBuffer& buffer, const Index& index) {
  llvm::Type* element = StoredType(ir, buffer.shape.type);
  const int64_t width = ByteWidth(buffer.shape.type);
  const auto load = [&](llvm::Type* type, llvm::Value* offset, int64_t alignment) {
    llvm::LoadInst* loaded = ir.CreateAlignedLoad(type, Address(buffer, offset), llvm::Align(alignment * width));
    if (buffer.read_only)
      loaded->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(ir.getContext(), {}));
    return loaded;
  };
  const Index plain = algebra.Unassumed(index);
  Lanes inside = InRange(plain, buffer.shape.Count());
  if (!algebra.Varies(plain)) return load(element, Select(inside, Emit(plain), IndexConstant(0)), 1);

  auto* vector = llvm::FixedVectorType::get(element, lanes_);
  if (const std::optional<Index> first = algebra.FirstOfRun(plain)) {
    if (!inside || !IsVector(inside)) {
      const int64_t alignment = on_gpu() ? IndexAlgebra::Alignment(*first, lanes_) : 1;
      return load(vector, Select(inside, Emit(*first), IndexConstant(0)), alignment);
    }
    if (!on_gpu()) {
      llvm::Value* start = Emit(*first);
      llvm::Value* address = Address(buffer, start);
      llvm::Value* is_whole =
          ir.CreateICmpULT(start, IndexConstant(std::max<int64_t>(buffer.shape.Count() - lanes_ + 1, 0)));
      return LoadUnlessMasked(*this, vector, address, is_whole, inside);
    }
  }
  if (Lanes shuffled = LoadByShuffles(*this, buffer, plain)) return shuffled;
  if (Lanes repeated = LoadRepeated(*this, buffer, plain)) return repeated;
  Lanes offsets = Select(inside, Emit(plain), IndexConstant(0));
  return EachLane({offsets}, [&](llvm::ArrayRef<llvm::Value*> offset) { return load(element, offset[0], 1); });
}

void CodeBuilder::Store(const KernelBuffer& buffer, const Index& index, Lanes stored, Lanes mask) {
  const Index plain = algebra.Unassumed(index);
  const bool is_vector = algebra.Varies(plain);
  const std::optional<Index> first = is_vector ? algebra.FirstOfRun(plain) : plain;
  HF_CHECK(first.has_value(), "a kernel's lanes must store to neighbouring elements");
  if (is_vector) stored = Splat(stored);
  const int64_t elements = is_vector && on_gpu() ? IndexAlgebra::Alignment(*first, lanes_) : 1;
  const llvm::Align alignment(elements * ByteWidth(buffer.shape.type));
  llvm::Value* address = Address(buffer, Emit(*first));
  if (mask && IsVector(mask)) {
    if (const std::optional<int> count = LeadingLanes(mask, lanes_))
      return StoreLeadingLanes(*this, stored, *count, address, alignment);
    // Some CPUs take ten times as long over a masked store, and most masks are full.
    llvm::Value* is_full = ir.CreateIsNull(ir.CreateNot(ir.CreateBitCast(mask, ir.getIntNTy(lanes_))));
    If(is_full, [&] { ir.CreateAlignedStore(stored, address, alignment); });
    If(ir.CreateNot(is_full), [&] { ir.CreateMaskedStore(stored, address, alignment, mask); });
  } else {
    If(mask, [&] { ir.CreateAlignedStore(stored, address, alignment); });
  }
}

void CodeBuilder::InScope(const std::function<void()>& body) {
  const size_t known_atoms = atoms_.size();
  const size_t known_values = computed.size();
  body();
  atoms_.Truncate(known_atoms);
  computed.Truncate(known_values);
}

LanesList CodeBuilder::Loop(llvm::Value* begin, llvm::Value* end, const LanesList& initial, const LoopBody& body) {
  llvm::BasicBlock* before = ir.GetInsertBlock();
  llvm::BasicBlock* top = NewBlock();
  ir.CreateBr(top);
  ir.SetInsertPoint(top);
  const auto carry = [&](llvm::Value* first) {
    llvm::PHINode* phi = ir.CreatePHI(first->getType(), 2);
    phi->addIncoming(first, before);
    return phi;
  };
  llvm::PHINode* counter = carry(begin);
  LanesList carried;
  for (Lanes first : initial) carried.push_back(carry(first));
  LanesList next;
  InScope([&] { next = body(counter, carried); });
  llvm::Value* following = ir.CreateAdd(counter, Integer(counter, 1), "", true, true);
  counter->addIncoming(following, ir.GetInsertBlock());
  for (size_t slot = 0; slot < carried.size(); ++slot) {
    llvm::cast<llvm::PHINode>(carried[slot])->addIncoming(next[slot], ir.GetInsertBlock());
  }
  llvm::BasicBlock* after = NewBlock();
  ir.CreateCondBr(ir.CreateICmpSLT(following, end), top, after);
  ir.SetInsertPoint(after);
  return next;
}

LanesList CodeBuilder::Repeat(int64_t trips, const LanesList& initial,
                              const std::function<LanesList(const Index&, const LanesList&)>& body) {
  if (trips == 1) return body(0, initial);
  return Loop(IndexConstant(0), IndexConstant(trips), initial, [&](llvm::Value* counter, const LanesList& carried) {
    return body(Variable(counter, {0, trips - 1}), carried);
  });
}

void CodeBuilder::Each(int64_t trips, const std::function<void(const Index&)>& body) {
  if (trips == 1) return body(0);
  EachBetween(IndexConstant(0), IndexConstant(trips), trips, body);
}

void CodeBuilder::EachBetween(llvm::Value* begin, llvm::Value* end, int64_t limit,
                              const std::function<void(const Index&)>& body) {
  Loop(begin, end, {}, [&](llvm::Value* counter, const LanesList&) {
    body(Variable(counter, {0, limit - 1}));
    return LanesList{};
  });
}

void CodeBuilder::If(llvm::Value* condition, const std::function<void()>& body) {
  if (!condition) return body();
  llvm::BasicBlock* taken = NewBlock();
  llvm::BasicBlock* after = NewBlock();
  ir.CreateCondBr(condition, taken, after);
  ir.SetInsertPoint(taken);
  InScope(body);
  ir.CreateBr(after);
  ir.SetInsertPoint(after);
}

LanesList CodeBuilder::FoldInBlocks(int64_t count, const LanesList& empty,
                                    const std::function<LanesList(const Index&)>& term,
                                    const std::function<LanesList(const LanesList&, const LanesList&)>& merge) {
  if (count == 1) return merge(empty, term(0));
  // Merges the parts from `begin` to below `end`, each of which stands for `span` terms.
  const std::function<LanesList(int64_t, llvm::Value*, llvm::Value*)> fold = [&](int64_t span, llvm::Value* begin,
                                                                                 llvm::Value* end) {
    return Loop(begin, end, empty, [&](llvm::Value* part, const LanesList& totals) {
      if (span == 1) return merge(totals, term(Variable(part, {0, count - 1})));
      const int64_t inner_span = span / kFoldBlock;
      llvm::Value* first = ir.CreateMul(part, IndexConstant(kFoldBlock));
      llvm::Value* limit = AtMost(ir.CreateAdd(first, IndexConstant(kFoldBlock)), CeilDiv(count, inner_span));
      return merge(totals, fold(inner_span, first, limit));
    });
  };
  int64_t span = 1;
  while (CeilDiv(count, span) > kFoldBlock) span *= kFoldBlock;
  return fold(span, IndexConstant(0), IndexConstant(CeilDiv(count, span)));
}

}  // namespace hlofarm::backends
