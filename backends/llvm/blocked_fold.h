#pragma once

#include "backends/llvm/code_builder.h"

namespace hlofarm::backends {

// No running total takes in more terms than this, so the rounding error of a sum grows with the logarithm of its
// length. Each stage of a split reduction fits one block, and so is a single loop that a GPU's assembler can unroll.
inline constexpr int64_t kFoldBlock = 128;

// Emits loops that merge term(0), ..., term(count - 1) in order: first within blocks, then within blocks of those, and
// so on. Each block starts from `empty`, which `merge` must treat as its identity. `term` is emitted once.
LanesList FoldInBlocks(CodeBuilder& code, int64_t count, const LanesList& empty,
                       const std::function<LanesList(const Index&)>& term,
                       const std::function<LanesList(const LanesList&, const LanesList&)>& merge);

}  // namespace hlofarm::backends
