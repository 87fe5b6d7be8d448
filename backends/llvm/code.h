// The function being written, and the small tools that every part of the emitter shares.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compiler/indexing/index.h"
#include "llvm/IR/IRBuilder.h"

namespace hlofarm {

// One value for all lanes, or a vector with one for each. Ops take either, and mix them.
using Lanes = llvm::Value*;
using LanesList = llvm::SmallVector<Lanes, 4>;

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

// An array element in registers. Narrow floats are held as f32; `bits` is their stored form, where they are exact.
struct Element {
  Lanes value = nullptr;
  Lanes bits = nullptr;
};
using Elements = llvm::SmallVector<Element, 2>;

struct Buffer {
  llvm::Value* address = nullptr;
  Shape shape;
  bool read_only = false;  // Nothing writes it while the kernel runs.
};

class Code {
 public:
  // `sm` is the GPU's compute capability, or 0 for a CPU.
  Code(llvm::Function& function, int lanes, bool wide_indices, int sm);

  llvm::IRBuilder<> ir;
  IndexAlgebra algebra;
  ScopedCache<std::string, Elements> computed;

  int lanes() const { return lanes_; }
  int sm() const { return sm_; }
  bool on_gpu() const { return sm_ != 0; }
  llvm::Module& module() const { return *ir.GetInsertBlock()->getModule(); }
  llvm::IntegerType* index_type() const { return index_type_; }
  llvm::Value* Number(int64_t value) const { return llvm::ConstantInt::get(index_type_, value, true, true); }

  // `element`, or a vector of it as long as `like`.
  static llvm::Type* Like(Lanes like, llvm::Type* element) { return like->getType()->getWithNewType(element); }
  static Lanes Integer(Lanes like, uint64_t value) {
    return llvm::ConstantInt::get(like->getType(), value, false, true);
  }
  static Lanes Real(Lanes like, double value) { return llvm::ConstantFP::get(like->getType(), value); }
  // Makes all of them vectors if any is.
  void Match(std::span<Lanes> values);
  Lanes Spread(Lanes value);
  Lanes Select(Lanes condition, Lanes if_true, Lanes if_false);
  // Of masks, where null means all lanes.
  Lanes Both(Lanes a, Lanes b);
  // Applies a function of scalars to each lane.
  Lanes EachLane(LanesList operands, const std::function<llvm::Value*(llvm::ArrayRef<llvm::Value*>)>& apply);

  Lanes Emit(const Index& index);
  // The mask of the lanes whose index is in [0, size).
  Lanes InRange(const Index& index, int64_t size);

  // Gives the stored form. Safe for any index: a lane that is out of bounds gets an arbitrary value.
  Lanes Load(const Buffer& buffer, const Index& index);
  // The lanes must be neighbours. Only on a CPU may the mask differ between them.
  void Store(const Buffer& buffer, const Index& index, Lanes stored, Lanes mask);
  llvm::Value* Address(const Buffer& buffer, Lanes offset);

  // Runs `body` for each counter from `begin` to below `end`, and at least once. It gets the values that the
  // previous trip gave. Those of the last trip are returned.
  using LoopBody = std::function<LanesList(llvm::Value* counter, const LanesList& carried)>;
  LanesList Loop(llvm::Value* begin, llvm::Value* end, const LanesList& initial, const LoopBody& body);
  LanesList Repeat(int64_t trips, const LanesList& initial,
                   const std::function<LanesList(const Index&, const LanesList&)>& body);
  // A null condition is true.
  void If(llvm::Value* condition, const std::function<void()>& body);

 private:
  Lanes EmitAtom(int number);
  llvm::BasicBlock* NewBlock();
  void InScope(const std::function<void()>& body);

  int lanes_;
  int sm_;
  llvm::IntegerType* index_type_;
  ScopedCache<int, Lanes> atoms_;
};

}  // namespace hlofarm
