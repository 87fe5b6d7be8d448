#include "backends/cpu_attention/blocking.h"

#include <algorithm>

#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/cpu/tiling.h"
#include "base/summation.h"

namespace hlofarm::backends::cpu_attention {
namespace {

constexpr int64_t kMaxFewRows = 8;
// Keys and values of this many bytes in all may well be in no cache. Then twice as many rows count as few.
constexpr int64_t kMinStreamedBytes = 256 << 10;
constexpr int64_t kMinStreamedKeys = 256;
// A block takes a run of about this many bytes of each key, over all its heads, and this many of all its keys.
constexpr int64_t kBytesInRun = 2048;
constexpr int64_t kBytesInStreamedBlock = 64 << 10;
// These bound the totals of such a block.
constexpr int64_t kMaxStreamedHeads = 16;
constexpr int64_t kMaxStreamedSums = 16 << 10;
// Each part has totals of its own, which cost too much beside fewer keys, or a gradient's rows, than this.
constexpr int64_t kMinLinesInPart = 512;
constexpr int64_t kMinKeysInPartOfFewRows = 128;

// The limits on a block of rows or keys. Between them, its features of both kinds take a fixed number of floats.
struct BlockLimits {
  int64_t min_lines;
  int64_t max_lines;
  int64_t floats;
};
constexpr BlockLimits kRowLimits{.min_lines = 32, .max_lines = 128, .floats = 24 << 10};
constexpr BlockLimits kKeyLimits{.min_lines = 24, .max_lines = 72, .floats = 18 << 10};
// Few rows do little with each key, so the keys must stay in the first level of the cache.
constexpr BlockLimits kKeyLimitsOfFewRows{.min_lines = 16, .max_lines = 64, .floats = 8 << 10};

// Cuts `lines` into even blocks, and returns their size, which is a multiple of `unit`.
int64_t BlockSize(int64_t lines, int64_t unit, int64_t features, const BlockLimits& limits) {
  const int64_t limit = std::clamp(limits.floats / features, limits.min_lines, limits.max_lines);
  return EvenPart(CeilDiv(lines, unit), limit / unit) * unit;
}

// Returns how many neighbouring heads of keys a block of few rows takes.
int64_t CountBlockHeads(const AttentionProblem& problem, int64_t rows) {
  const compiler::AttentionSizes& sizes = problem.sizes;
  if (problem.operands[compiler::kKeys].strides[2] != sizes.features ||
      problem.operands[compiler::kValues].strides[2] != sizes.value_features)
    return 1;
  const int64_t fitting = kMaxStreamedSums / (rows * std::max(sizes.features, sizes.value_features));
  const int64_t wanted = kBytesInRun / (sizes.features * ByteWidth(problem.key_type()));
  int64_t heads = std::clamp<int64_t>(std::min({wanted, fitting, kMaxStreamedHeads}), 1, sizes.key_heads);
  while (sizes.key_heads % heads != 0) --heads;
  return heads;
}

}  // namespace

Blocking::Blocking(const AttentionProblem& problem, const options::Target& target) {
  const compiler::AttentionSizes& sizes = problem.sizes;
  const CpuTraits cpu = CpuTraitsOf(target);
  const int64_t features = sizes.features + sizes.value_features;
  rows = sizes.queries * sizes.heads_in_group();
  const int64_t bytes =
      problem.operands[compiler::kKeys].shape.Bytes() + problem.operands[compiler::kValues].shape.Bytes();
  const bool is_streamed = bytes >= kMinStreamedBytes && sizes.keys >= kMinStreamedKeys;
  has_few_rows = !problem.is_gradient() && rows <= (is_streamed ? 2 : 1) * kMaxFewRows;
  register_lanes = cpu.vector_bytes / ByteWidth(Type::kF32);
  lanes = has_few_rows ? register_lanes : 2 * register_lanes;
  tile_registers = cpu.vector_registers * 3 / 4;
  tile_keys = has_few_rows ? lanes : tile_registers / 2;

  if (has_few_rows) {
    if (is_streamed) block_heads = CountBlockHeads(problem, rows);
    BlockLimits limits = kKeyLimitsOfFewRows;
    const int64_t run = block_heads * sizes.features * ByteWidth(problem.key_type());
    limits.max_lines = std::clamp(kBytesInStreamedBlock / run, limits.min_lines, limits.max_lines);
    block_rows = block_heads * rows;
    block_keys = BlockSize(sizes.keys, tile_keys, features, limits);
  } else {
    // Smaller blocks copy the keys more often, but share out more evenly.
    BlockLimits limits = kRowLimits;
    const int64_t items = sizes.batches * sizes.key_heads * CeilDiv(rows, limits.max_lines);
    if (!problem.is_gradient() && items < kEnoughItems) limits.max_lines /= 2;
    block_rows = BlockSize(rows, lanes, features, limits);
    block_keys = BlockSize(sizes.keys, tile_keys, features, kKeyLimits);
  }
  row_blocks = CeilDiv(rows, block_rows);
  key_blocks = CeilDiv(sizes.keys, block_keys);
}

std::vector<int64_t> ListParts(const AttentionProblem& problem, const Blocking& blocking) {
  constexpr int64_t kStep = 4;
  const compiler::AttentionSizes& sizes = problem.sizes;
  const bool is_gradient = problem.is_gradient();
  const int64_t items =
      sizes.batches * sizes.key_heads / blocking.block_heads * (is_gradient ? 1 : blocking.row_blocks);
  const int64_t min_lines = blocking.has_few_rows ? kMinKeysInPartOfFewRows : kMinLinesInPart;
  const int64_t most = std::max<int64_t>((is_gradient ? blocking.rows : sizes.keys) / min_lines, 1);
  std::vector<int64_t> listed;
  for (const int64_t wanted : {kEnoughItems, kEnoughItems / kStep, kEnoughItems * kStep}) {
    const int64_t parts = std::min(CeilDiv(wanted, items), most);
    if (std::ranges::count(listed, parts) == 0) listed.push_back(parts);
  }
  return listed;
}

Type TotalsType(int64_t roundings) {
  return roundings > kMaxRunningSum + kMaxDotTerms / kMaxRunningSum ? Type::kF64 : Type::kF32;
}

}  // namespace hlofarm::backends::cpu_attention
