#pragma once

#include <vector>

#include "backends/llvm/fusion_emitter.h"

namespace hlofarm::backends {

// Emits the row reductions of one phase, whose partial totals are spread over lanes and threads.
//
// Totals are passed as one flat list. For each reduction it has a value for each input and, if the body has no known
// identity, a flag that says whether any element has been seen.
class RowReducer {
 public:
  RowReducer(CodeBuilder& code, FusionEmitter& emitter, std::span<const Value> reductions);

  // Whether some body is not known to be commutative. Then only neighbouring parts of a row may be merged, and the
  // lanes of a total stand for consecutive parts.
  bool keeps_order() const { return keeps_order_; }

  // Returns the totals of no elements.
  LanesList Empty();
  // Returns the totals of the elements at `position` alone, in the lanes of `mask`.
  LanesList Of(const Index& position, Lanes mask);
  // Returns the totals of `count` chunks, given those of each.
  LanesList OfChunks(int64_t count, const std::function<LanesList(const Index&)>& chunk);
  // Merges two totals lane by lane. `a` is the earlier part of the row.
  LanesList Merge(const LanesList& a, const LanesList& b);
  LanesList MergeLanes(LanesList totals);
  // Applies the initial values, and binds the whole row's results in the emitter.
  void Finish(const LanesList& totals);

 private:
  struct Reduction {
    Value value;
    const Instruction& op;
    size_t first;  // The index of its first total in the flat list.
    size_t inputs;
    LanesList identity;  // It is empty if no identity is known.

    bool has_flag() const { return identity.empty(); }
  };
  Elements Apply(const Reduction& reduction, std::span<const Lanes> a, std::span<const Lanes> b);
  LanesList MergePairs(const LanesList& a, const LanesList& b, int pairs);

  CodeBuilder& code_;
  FusionEmitter& emitter_;
  std::vector<Reduction> reductions_;
  bool keeps_order_ = false;
};

}  // namespace hlofarm::backends
