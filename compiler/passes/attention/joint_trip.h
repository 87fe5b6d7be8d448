// One forward trip of a scan and the backward trip for the same layer, as one computation without the stacks between
// them. A rewrite of that sees an op together with its gradient, and splitting it again stacks only what is still
// needed.
#pragma once

#include <vector>

#include "compiler/passes/attention/scan_pairs.h"

namespace hlofarm::compiler::attention {

// A loop's new body. Its state is the old one, then these values of the computation around it, and then the new stacks.
struct LoopPart {
  Computation body;
  Values invariants;
};

// Both loops after a split. The old stacks stay in their states, unused.
struct SplitTrip {
  LoopPart forward;
  LoopPart backward;
  std::vector<Shape> stacks;
};

// Joins two bodies, and splits them again. It must outlive neither the computation around the loops nor the pair.
class JointTrip {
 public:
  JointTrip(const Computation& outer, const ScanPair& pair);

  const Computation& computation() const { return joint_; }
  std::vector<Shape> OldStacks() const;
  // The rewritten computation must have the forward trip's instructions before the other's, and must have merged none.
  SplitTrip Split(const Computation& rewritten) const;

 private:
  // What a parameter of the joint computation stands for. It is a slot of that loop, or else the value itself.
  struct Source {
    Value value = kNoValue;
    std::optional<size_t> slot;
  };
  class Joiner;
  class Splitter;

  const Computation& outer_;
  const ScanPair& pair_;
  std::vector<Source> sources_;
  Computation joint_;
};

}  // namespace hlofarm::compiler::attention
