// The LLVM function under construction, and the operations that all parts of the emitter share.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/ir.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "options/target.h"

namespace hlofarm::backends {

// A scalar that all vector lanes share, or a vector with a value for each lane. Operations accept either.
using Lanes = llvm::Value*;
using LanesList = llvm::SmallVector<Lanes, 4>;

inline bool IsVector(Lanes value) { return value->getType()->isVectorTy(); }
// Returns the type `element` if `like` is a scalar, and otherwise a vector of it with as many lanes.
inline llvm::Type* Like(Lanes like, llvm::Type* element) { return like->getType()->getWithNewType(element); }
inline Lanes Integer(Lanes like, uint64_t value) { return llvm::ConstantInt::get(like->getType(), value, false, true); }
inline Lanes Real(Lanes like, double value) { return llvm::ConstantFP::get(like->getType(), value); }

// No running total takes in more terms than this, so the rounding error of a sum grows with the logarithm of its
// length. Each stage of a split reduction fits one block, and so is a single loop that a GPU's assembler can unroll.
inline constexpr int64_t kFoldBlock = 128;

// A cache whose entries last as long as the loop or branch that they were made in.
template <typename Key, typename Entry>
class ScopedCache {
 public:
  const Entry* Find(const Key& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : &found->second;
  }
  void Insert(const Key& key, const Entry& entry) {
    if (entries_.emplace(key, entry).second) order_.push_back(key);
  }
  size_t size() const { return order_.size(); }
  void Truncate(size_t size) {
    for (; order_.size() > size; order_.pop_back()) entries_.erase(order_.back());
  }

 private:
  absl::flat_hash_map<Key, Entry> entries_;
  std::vector<Key> order_;
};

// An array element in registers. A narrow float is held as f32; if it is exact, `bits` is its stored form.
struct Element {
  Lanes value = nullptr;
  Lanes bits = nullptr;
};
using Elements = llvm::SmallVector<Element, 2>;

// An operand or a result of the kernel.
struct KernelBuffer {
  llvm::Value* address = nullptr;
  Shape shape;
  bool read_only = false;  // Nothing writes it while the kernel runs.
};

// Emits vector code into one function, which must outlive the builder. Not thread-safe.
class CodeBuilder {
 public:
  // `sm` is the GPU's compute capability, or 0 for a CPU.
  CodeBuilder(llvm::Function& function, int lanes, bool wide_indices, int sm);

  llvm::IRBuilder<> ir;
  IndexAlgebra algebra;
  ScopedCache<std::string, Elements> computed;

  int lanes() const { return lanes_; }
  int sm() const { return sm_; }
  bool on_gpu() const { return sm_ != 0; }
  llvm::Module& module() const { return *ir.GetInsertBlock()->getModule(); }
  llvm::IntegerType* index_type() const { return index_type_; }
  llvm::Value* IndexConstant(int64_t value) const { return llvm::ConstantInt::get(index_type_, value, true, true); }

  // Splats the scalars among the values if any of them is a vector.
  void UnifyLanes(std::span<Lanes> values);
  Lanes Splat(Lanes value) { return lanes_ == 1 || IsVector(value) ? value : ir.CreateVectorSplat(lanes_, value); }
  Lanes Select(Lanes condition, Lanes if_true, Lanes if_false);
  // Intersects two masks. A null mask selects all lanes.
  Lanes AndMasks(Lanes a, Lanes b);
  // Applies a function of scalars to each lane.
  Lanes EachLane(LanesList operands, const std::function<llvm::Value*(llvm::ArrayRef<llvm::Value*>)>& apply);

  // Returns an index for a value that always lies in `range`.
  Index Variable(Lanes value, compiler::Range range) { return algebra.Variable(value, range, IsVector(value)); }
  Lanes Emit(const Index& index);
  // Emits the signed minimum of a scalar of the index type and a number.
  llvm::Value* AtMost(llvm::Value* value, int64_t limit) {
    return ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, value, IndexConstant(limit));
  }
  // Returns the mask of the lanes whose index is in [0, size), or null if that provably holds for all.
  Lanes InRange(const Index& index, int64_t size);

  // Loads elements in their stored form. Any index is safe: a lane that is out of bounds gets an arbitrary value.
  Lanes Load(const KernelBuffer& buffer, const Index& index);
  // Stores the lanes to consecutive elements. The mask may differ between lanes only on a CPU.
  void Store(const KernelBuffer& buffer, const Index& index, Lanes stored, Lanes mask);
  llvm::Value* Address(const KernelBuffer& buffer, Lanes offset);

  // Emits a loop over [begin, end) that runs at least once. `body` receives the values that the previous iteration
  // returned, and those of the last iteration are the result.
  using LoopBody = std::function<LanesList(llvm::Value* counter, const LanesList& carried)>;
  LanesList Loop(llvm::Value* begin, llvm::Value* end, const LanesList& initial, const LoopBody& body);
  LanesList Repeat(int64_t trips, const LanesList& initial,
                   const std::function<LanesList(const Index&, const LanesList&)>& body);
  // These emit loops that carry nothing. `end` must be at most `limit`.
  void Each(int64_t trips, const std::function<void(const Index&)>& body);
  void EachBetween(llvm::Value* begin, llvm::Value* end, int64_t limit, const std::function<void(const Index&)>& body);
  // Emits loops that merge term(0), ..., term(count - 1) in order: first within blocks, then within blocks of those,
  // and so on. Each block starts from `empty`, which `merge` must treat as its identity. `term` is emitted once.
  LanesList FoldInBlocks(int64_t count, const LanesList& empty, const std::function<LanesList(const Index&)>& term,
                         const std::function<LanesList(const LanesList&, const LanesList&)>& merge);
  // Emits a branch. A null condition counts as true.
  void If(llvm::Value* condition, const std::function<void()>& body);
  llvm::BasicBlock* NewBlock() {
    return llvm::BasicBlock::Create(ir.getContext(), "", ir.GetInsertBlock()->getParent());
  }

 private:
  Lanes EmitAtom(int number);
  void InScope(const std::function<void()>& body);

  int lanes_;
  int sm_;
  llvm::IntegerType* index_type_;
  ScopedCache<int, Lanes> atoms_;
};

// Verifies and compiles a module. The result is an ELF object for a CPU, and PTX for a GPU.
absl::StatusOr<std::string> GenerateMachineCode(llvm::Module& module, const options::Target& target);

}  // namespace hlofarm::backends
