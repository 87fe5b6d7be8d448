// How a CPU cuts an attention into blocks that stay in its cache.
//
// The queries of all heads that share a head of keys are the *rows* of one problem, ordered by query and then by head.
// A block of rows meets one block of keys at a time. Vector lanes run along a *panel* of neighbouring rows, so that a
// softmax never combines lanes. Only where the rows are too few for that do the lanes run along the keys.
#pragma once

#include <vector>

#include "backends/ir.h"
#include "compiler/fusion/attention_problem.h"
#include "options/target.h"

namespace hlofarm::backends::cpu_attention {

using compiler::AttentionProblem;

// The kernels share out at least this many work items, where the sizes allow that.
inline constexpr int64_t kEnoughItems = 16;

// The sizes of the blocks. They do not depend on the number of threads, so neither do the results.
struct Blocking {
  Blocking(const AttentionProblem& problem, const options::Target& target);

  int64_t rows;
  bool has_few_rows;
  int register_lanes;
  int lanes;               // The width of a panel. With few rows it is one register, and otherwise two.
  int64_t tile_registers;  // The registers that hold the sums of a product.
  int64_t tile_keys;       // Products take this many keys at a time.
  // Few rows are bound by memory, so their block has those of several heads whose keys lie side by side.
  int64_t block_heads = 1;
  int64_t block_rows;  // It is a multiple of `lanes`, unless the rows are few.
  int64_t block_keys;  // It is a multiple of `tile_keys`.
  int64_t row_blocks;
  int64_t key_blocks;
};

// Lists into how many parts the work on one head of keys may be cut, the default first. An attention deals out its
// blocks of keys among the parts, and a gradient its blocks of rows. A further kernel adds up the parts.
std::vector<int64_t> ListParts(const AttentionProblem& problem, const Blocking& blocking);

// Returns the type for the totals of a sum, in which a term is rounded this many times on its way to the result.
Type TotalsType(int64_t roundings);

}  // namespace hlofarm::backends::cpu_attention
