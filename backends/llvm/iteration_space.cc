#include "backends/llvm/iteration_space.h"

#include <algorithm>
#include <numeric>

#include "compiler/fusion/fusion.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/scatters.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

// Indices are 32 bits wide where every size is below this, which leaves room for sums of a few.
constexpr int64_t kNarrowIndexLimit = 1 << 29;
// A run of 0 puts no constraint on the iteration.
constexpr int64_t kAnyRun = 0;
constexpr int kOperationsInCostlyOp = 8;

// Returns the contiguous run of an op that leaves some trailing dimensions untouched. If those are short, the run also
// spans the next dimension.
template <typename IsUntouched>
int64_t TrailingRun(const Dims& sizes, int64_t operand_run, const IsUntouched& is_untouched) {
  int64_t extent = 1;
  auto dim = static_cast<int>(sizes.size()) - 1;
  // A last dimension of size 1 only gives the lanes a stride.
  for (; dim >= 0 && (is_untouched(dim) || extent * sizes[dim] == 1); --dim) extent *= sizes[dim];
  if (dim < 0) return operand_run;
  if (operand_run != kAnyRun && extent % operand_run == 0) return operand_run;
  return extent >= compiler::kMinRowLength ? std::gcd(extent, operand_run) : extent * sizes[dim];
}

int64_t RunOfBroadcast(const Instruction& op, int64_t operand_run) {
  const Dims& sizes = op.shape.dims;
  int64_t repeated = 1;
  int64_t kept = 1;
  int dim = op.shape.rank() - 1;
  for (; dim >= 0 && !Contains(op.dims(), dim); --dim) repeated *= sizes[dim];
  if (dim < 0) return kAnyRun;
  for (; dim >= 0 && (sizes[dim] == 1 || Contains(op.dims(), dim)); --dim) kept *= sizes[dim];
  return repeated > 1 ? repeated : std::gcd(kept, operand_run);
}

int64_t RunOf(const Computation& body, const Instruction& op, const std::vector<int64_t>& runs) {
  int64_t run = kAnyRun;
  for (const Value operand : op.operands) run = std::gcd(run, runs[operand]);
  if (op.shapes()[0].Count() == 1 || op.opcode == kParameter || op.opcode == kConstant) return kAnyRun;
  if (KeepsPositions(op.opcode)) return run;
  const Dims& sizes = op.shapes()[0].dims;
  if (op.opcode == kIota) return TrailingRun(sizes, kAnyRun, [](int) { return false; });
  const Dims& before = body.shape(op.operands[0]).dims;
  const auto same_size = [&](int dim) { return sizes[dim] == before[dim]; };
  switch (op.opcode) {
    case kBroadcast: return RunOfBroadcast(op, run);
    case kTranspose:
      if (const MergedDims merged = MergeDims(body, op); run == kAnyRun && merged.strides.back() > 1)
        return merged.sizes.back();
      return TrailingRun(sizes, run, [&](int dim) { return op.dims()[dim] == dim; });
    case kReverse: return TrailingRun(sizes, run, [&](int dim) { return !Contains(op.dims(), dim); });
    case kPad:
      return TrailingRun(sizes, run,
                         [&](int dim) { return same_size(dim) && op.attr<compiler::PadAttr>().low[dim] == 0; });
    case kSlice:
    case kDynamicSlice:
    case kConcatenate: return TrailingRun(sizes, run, same_size);
    case kDynamicUpdateSlice: {
      const Dims& update = body.shape(op.operands[1]).dims;
      int64_t extent = 1;
      for (int dim = op.shape.rank() - 1; dim >= 0; --dim) {
        extent *= update[dim];
        if (update[dim] != sizes[dim]) break;
      }
      return std::gcd(extent, runs[op.operands[1]]);
    }
    case kReduce: {
      int64_t kept = 1;
      for (int64_t dim = std::ssize(before) - 1; dim >= 0 && (before[dim] == 1 || !Contains(op.dims(), dim)); --dim) {
        kept *= before[dim];
      }
      return kept > 1 ? std::gcd(kept, run) : kAnyRun;
    }
    // The run is the innermost dimension that is longer than 1. It belongs to the window, unless that has one element.
    case kWindows: return *std::find_if(sizes.rbegin(), sizes.rend(), [](int64_t size) { return size > 1; });
    default: return sizes.back() > 1 ? sizes.back() : kAnyRun;
  }
}

// Padding and dilation describe a larger array that is never stored, but whose indices are still computed.
bool NeedsWideIndices(const Computation& body, const Instruction& op) {
  if (op.shapes()[0].Count() >= kNarrowIndexLimit) return true;
  if (op.opcode != kPad && op.opcode != kWindows) return false;
  const Dims& sizes = body.shape(op.operands[0]).dims;
  double padded = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const auto extent = [&](double low, double high, double step) {
      return std::abs(low) + std::abs(high) + step * static_cast<double>(sizes[dim]);
    };
    if (op.opcode == kPad) {
      const auto& padding = op.attr<compiler::PadAttr>();
      padded *= extent(padding.low[dim], padding.high[dim], padding.interior[dim] + 1);
    } else {
      const compiler::WindowDim& window = op.attr<compiler::WindowAttr>().window[dim];
      padded *= extent(window.pad_low, window.pad_high, window.base_dilation);
    }
  }
  return padded >= kNarrowIndexLimit;
}

void PlanScatter(const Computation& body, const Instruction& scatter, bool has_atomics, IterationSpace& space) {
  const auto& attr = scatter.attr<compiler::IndexingAttr>();
  const Shape& target = scatter.shapes()[0];
  const Dims& sizes = body.shape(scatter.operands.back()).dims;
  const compiler::Collisions collisions = FindCollisions(scatter, sizes);
  const bool adds = CombinerOf(*scatter.bodies[0]) == kAdd && BitWidth(target.type) >= 32;
  space.atomic = has_atomics && collisions.in_sequence > (adds ? 1 : compiler::kMaxOrderedUpdates);
  // The whole window of one index is applied before that of the next.
  if (!space.atomic) space.ordered_dims = Join(collisions.index_dims, collisions.window_dims);
  space.parallel_dims = OtherDims(std::ssize(sizes), space.ordered_dims);
  space.count = Product(Pick(sizes, space.parallel_dims));
  space.steps = Product(Pick(sizes, space.ordered_dims));
  space.has_loops |= space.steps > 1;
  const Dims windowed = WindowedDims(attr, target.rank());
  const bool shares_last_dim = !windowed.empty() && windowed.back() == target.rank() - 1 &&
                               attr.window_dims.back() == std::ssize(sizes) - 1 &&
                               Contains(space.parallel_dims, attr.window_dims.back());
  space.run = shares_last_dim ? sizes.back() : 1;
}

}  // namespace

MergedDims MergeDims(const Computation& body, const Instruction& op) {
  const Dims operand_strides = Strides(body.shape(op.operands[0]).dims);
  Dims strides(op.shape.rank(), 0);
  for (size_t dim = 0; dim < op.dims().size(); ++dim) {
    if (op.opcode == kBroadcast) strides[op.dims()[dim]] = operand_strides[dim];
    if (op.opcode == kTranspose) strides[dim] = operand_strides[op.dims()[dim]];
  }
  MergedDims merged;
  for (int dim = 0; dim < op.shape.rank(); ++dim) {
    const int64_t size = op.shape.dims[dim];
    if (size == 1) continue;
    if (merged.sizes.empty() || merged.strides.back() != strides[dim] * size) {
      merged.sizes.push_back(1);
      merged.strides.push_back(0);
    }
    merged.sizes.back() *= size;
    merged.strides.back() = strides[dim];
  }
  return merged;
}

Transposes FindTransposes(const Computation& body, const IterationSpace& space) {
  if (space.rows > 0 || space.has_loops || !space.may_cross_runs || space.count == 1) return {};
  Transposes found;
  std::vector<bool> read_elsewhere(body.size());
  for (Value value = body.size() - 1; value >= 0; --value) {
    const Instruction& op = body[value];
    // Once their dimension is unrolled, interleaved pieces such as the parts of complex numbers are read in step too.
    const bool interleaves = op.opcode == kConcatenate && op.index() == op.shape.rank() - 1 &&
                             op.shape.dims.back() == space.unrolled && std::ssize(op.operands) == space.unrolled &&
                             op.shape.Count() == space.count * space.unrolled;
    if (read_elsewhere[value] || !(KeepsPositions(op.opcode) || interleaves)) {
      for (const Value operand : op.operands) read_elsewhere[operand] = true;
    }
    if (read_elsewhere[value] || op.opcode != kTranspose || op.shape.Count() != space.count) continue;
    const MergedDims merged = MergeDims(body, op);
    const auto dim = std::ranges::find(merged.strides, 1) - merged.strides.begin();
    const TransposeShape shape{merged.sizes[dim], Strides(merged.sizes)[dim], merged.sizes.back()};
    if (shape.row_stride == 1 || (!found.values.empty() && shape != found.shape)) continue;
    found.values.push_back(value);
    found.shape = shape;
  }
  return found;
}

void UnrollShortDim(const Computation& body, IterationSpace& space) {
  constexpr int64_t kMinCount = 512;
  constexpr int64_t kNarrowestVector = 4;
  if (space.rows > 0 || space.has_loops || !space.may_cross_runs || space.count < kMinCount) return;
  const auto can_unroll = [&](int64_t size) {
    return size > 1 && size <= kMaxShuffledStride && size * body.size() <= kMaxUnrolledOps;
  };
  Dims sizes = body.shape(body.results[0]).dims;
  sizes.erase(std::ranges::remove(sizes, 1).begin(), sizes.end());
  const Transposes transposes = FindTransposes(body, space);
  // A run that fills a vector needs no help, unless its elements come from different places.
  const bool is_ragged =
      space.run % kNarrowestVector != 0 || !transposes.values.empty() || body.Count(kConcatenate) > 0;
  if (can_unroll(space.run) && sizes.back() == space.run && is_ragged) {
    space.unrolled = space.run;
    const int64_t next = sizes.end()[-2];
    space.run = next >= compiler::kMinRowLength ? next : space.count / space.unrolled;
  } else if (can_unroll(transposes.shape.rows)) {
    space.unrolled = transposes.shape.rows;
    space.unrolled_stride = transposes.shape.row_stride;
    space.run = std::gcd(space.run, space.unrolled_stride);
    space.may_cross_runs = false;
  }
  space.count /= space.unrolled;
}

IterationSpace AnalyzeIterationSpace(const Computation& body, bool has_atomics) {
  const compiler::KernelShape kernel = ShapeOfKernel(body);
  IterationSpace space{.count = kernel.count, .rows = kernel.rows, .may_cross_runs = !kernel.update};
  space.run = kernel.rows == 0 ? kernel.count : kernel.count / kernel.rows;
  std::vector<int64_t> runs;
  std::vector<size_t> phases_before;
  for (const Instruction& op : body.instructions) {
    runs.push_back(op.opcode == kScatter ? kAnyRun : RunOf(body, op, runs));
    size_t phase = 0;
    for (const Value operand : op.operands) phase = std::max(phase, phases_before[operand]);
    int64_t elements = std::min(op.shapes()[0].Count(), kernel.count);
    if (op.opcode == kReduce) {
      elements = body.shape(op.operands[0]).Count();
      if (ReducesRows(body, op)) {
        space.phases.resize(std::max(space.phases.size(), ++phase));
        space.phases[phase - 1].push_back(static_cast<Value>(phases_before.size()));
        for (const Value input : op.operands) space.run = std::gcd(space.run, runs[input]);
      } else {
        space.has_loops = true;
      }
    }
    phases_before.push_back(phase);
    space.wide_indices |= NeedsWideIndices(body, op);
    if (op.opcode != kReshape)
      space.operations +=
          static_cast<double>(elements) * (Has(op.opcode, compiler::kCostly) ? kOperationsInCostlyOp : 1);
  }
  for (const Value result : body.results) {
    if (kernel.rows == 0 || body.shape(result).Count() == kernel.count) space.run = std::gcd(space.run, runs[result]);
  }
  if (kernel.update && kernel.update->opcode == kDynamicUpdateSlice && kernel.count == 1) space.run = 1;
  if (kernel.update && kernel.update->opcode == kScatter) PlanScatter(body, *kernel.update, has_atomics, space);
  return space;
}

}  // namespace hlofarm::backends
