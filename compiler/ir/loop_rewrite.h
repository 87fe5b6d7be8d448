// What the passes that rewrite loops share.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

// The places of the two bodies of a `while`.
inline constexpr size_t kLoopCondition = 0;
inline constexpr size_t kLoopBody = 1;

// What the computation around a loop knows of it.
struct LoopContext {
  std::vector<bool> is_read;  // Says for each part of the state whether anything reads it after the loop.
  std::optional<int64_t> trips;
};

// It is like a Rule, but may give kNoValue for a result that nothing reads.
using LoopRule = std::function<std::optional<Values>(Builder&, const Instruction& loop, const LoopContext&)>;

// Copies a simplified computation, and lets `rule` replace each of its own loops. Bodies are left alone.
Computation RewriteLoops(const Computation& computation, const LoopRule& rule);

// Adds a loop, and returns its final state. `fill` is called for kLoopCondition and then for kLoopBody. It adds that
// body's instructions, and returns its results.
using LoopFiller = std::function<Values(Builder&, size_t part, const Values& parameters)>;
Values AddLoop(Builder& builder, const Values& state, const LoopFiller& fill);

// Whether `holds` is true of any instruction of the computation, or of its control-flow bodies at any depth.
bool AnyInstruction(const Computation& computation,
                    const std::function<bool(const Computation& owner, const Instruction&)>& holds);

bool HasLoops(const Computation& computation);

}  // namespace hlofarm::compiler
