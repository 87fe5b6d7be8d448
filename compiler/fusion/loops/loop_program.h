// Fuses and links the computation of a fused loop like a whole program, and estimates what its steps cost.
#pragma once

#include <vector>

#include "artifact/artifact.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/loops/tiling.h"

namespace hlofarm::compiler {

// The index of a scratch slice that lies in the tile's part of the kernel's own scratch.
inline constexpr int kNotLocal = -1;
// Every local memory and every offset in the scratch is aligned to this.
inline constexpr int64_t kLoopAlignment = 64;

// The steps that one CPU thread or one GPU block takes for each tile of a fused loop. A slice is in one of three
// spaces. The arguments are the kernel's operands and then its results. The constants are those listed here. The
// scratch is private to the tile, and a slice's index picks one of its local memories: the stack, or shared memory.
struct LoopProgram {
  std::vector<artifact::Step> steps;
  std::vector<Body> pieces;  // The kernels' bodies that the calls among the steps refer to.
  std::vector<Tensor> constants;
  std::vector<int64_t> local_sizes;
  int64_t scratch_bytes = 0;  // What each tile needs besides.
  size_t arguments = 0;
  int in_place = 0;  // This many leading results are the buffers of the leading operands.
  Tiles tiles;
  artifact::Slice tile_start;  // If there are several tiles, the steps expect the s32 start of theirs here.
};

// Links a fused loop in tiles if it can be cut into some that are worth it, and otherwise whole.
LoopProgram PlanFusedLoop(const Computation& kernel, options::DeviceKind device);
LoopProgram LinkWholeLoop(const Computation& kernel, options::DeviceKind device);

// Sums over all the steps that one tile takes. A cost is a number of operations on elements.
struct StepTally {
  WorkCounts work;
  double cost = 0;
  double largest_cost = 0;  // That of a single step.
  double launches = 0;      // What the steps would take to start one by one, with waits for the device as several.
};
StepTally TallySteps(const LoopProgram& program, options::DeviceKind device);

// Whether the program is faster than its steps would be as kernels of their own. `had_dense_dots` says that some of
// those would have been a library's matmuls.
bool IsWorthOneKernel(const LoopProgram& program, options::DeviceKind device, bool had_dense_dots = false);

}  // namespace hlofarm::compiler
