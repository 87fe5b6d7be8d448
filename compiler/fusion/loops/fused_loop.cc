#include "compiler/fusion/loops/fused_loop.h"

#include <algorithm>
#include <numeric>

#include "compiler/fusion/loops/loop_program.h"
#include "compiler/fusion/loops/tiling.h"
#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/passes/simplifier.h"
#include "compiler/passes/small_dots.h"

namespace hlofarm::compiler {
namespace {

// These bound a kernel's compile time, its size and the number of its arguments.
constexpr int kMaxKernelInstructions = 2000;
constexpr int64_t kMaxConstantBytes = 16 << 10;
constexpr size_t kMaxSlots = 128;
// A dot with more multiply-adds than this for each element that it touches runs faster in a library.
constexpr double kMaxReuseOfElements = 4;

bool FitsInKernel(const Instruction& loop) {
  int instructions = 0;
  const auto is_obstacle = [&](const Computation&, const Instruction& op) {
    return ++instructions > kMaxKernelInstructions || Has(op.opcode, kComposite) || op.opcode == Opcode::kConvolution ||
           op.opcode == Opcode::kOpaqueCall || (op.opcode == Opcode::kConstant && op.shape.Bytes() > kMaxConstantBytes);
  };
  return loop.operands.size() <= kMaxSlots &&
         std::ranges::none_of(loop.bodies, [&](const Body& body) { return AnyInstruction(*body, is_obstacle); });
}

bool IsDenseDot(const Computation& owner, const Instruction& op) {
  if (op.opcode != Opcode::kDot) return false;
  const auto count_of = [](const Shape& shape) { return static_cast<double>(shape.Count()); };
  const double touched =
      count_of(op.shape) + count_of(owner.shape(op.operands[0])) + count_of(owner.shape(op.operands[1]));
  return count_of(op.shape) * static_cast<double>(TermsOf(owner, op)) > kMaxReuseOfElements * touched;
}

// A loop as a computation of its own.
struct Outlined {
  Computation kernel;
  Values operands;
  std::vector<size_t> slots;  // The part of the state that each result is.
};

// The state that can be updated in place comes first, among both the operands and the results.
Outlined Outline(const Builder& outer, const Instruction& loop, const LoopContext& context) {
  const std::vector<StateKind> kinds = KindsOfState(loop);
  std::vector<size_t> order(kinds.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t slot) { return std::pair(kinds[slot], slot); });

  Outlined outlined;
  Builder builder;
  builder.SetOrigin(loop.origin);
  Instruction copy = loop;
  for (const size_t slot : order) {
    const Shape& shape = loop.shapes()[slot];
    const bool in_place = kinds[slot] != StateKind::kOther;
    if (const Tensor* splat = SplatOf(outer, loop.operands[slot]); splat && !in_place) {
      copy.operands[slot] = builder.Broadcast(builder.Constant(*splat), shape.dims, {});
    } else {
      copy.operands[slot] = builder.Parameter(shape);
      outlined.operands.push_back(loop.operands[slot]);
    }
    if (in_place || (context.is_read[slot] && !IsInvariant(loop, slot))) outlined.slots.push_back(slot);
  }
  const Values last = builder.ResultsOf(builder.Add(std::move(copy)));
  outlined.kernel = builder.Finish(ListOf<Values>(outlined.slots, [&](size_t slot) { return last[slot]; }));
  return outlined;
}

std::optional<Values> AddAsKernel(Builder& builder, const Instruction& loop, const LoopContext& context,
                                  const PassOptions& options) {
  if (!FitsInKernel(loop)) return std::nullopt;
  const auto [original, operands, slots] = Outline(builder, loop, context);
  Computation kernel = ExpandAllDots(original);
  const options::DeviceKind device = options.sm > 0 ? options::DeviceKind::kCuda : options::DeviceKind::kCpu;
  if (!IsFusedLoop(kernel) ||
      !IsWorthOneKernel(PlanFusedLoop(kernel, device), device, AnyInstruction(original, IsDenseDot))) {
    return std::nullopt;
  }
  std::vector<Shape> shapes = kernel.ShapesOf(kernel.results);
  const Values results =
      builder.AddMulti(Opcode::kCall, std::move(shapes), operands, {}, {MakeBody(std::move(kernel))});
  Values last = loop.operands;
  for (size_t result = 0; result < slots.size(); ++result) last[slots[result]] = results[result];
  return last;
}

// Outlines the loops in the bodies of a computation's own loops and branches.
Computation OutlineInBodies(Computation computation, const PassOptions& options) {
  for (Instruction& op : computation.instructions) {
    if (op.opcode != Opcode::kWhile && op.opcode != Opcode::kConditional) continue;
    for (Body& body : op.bodies) body = MakeBody(FuseSmallLoops(*body, options));
  }
  return computation;
}

}  // namespace

Computation FuseSmallLoops(const Computation& computation, const PassOptions& options) {
  if (!HasLoops(computation)) return computation;
  const LoopRule rule = [&](Builder& builder, const Instruction& loop, const LoopContext& context) {
    return AddAsKernel(builder, loop, context, options);
  };
  return OutlineInBodies(RewriteLoops(computation, rule), options);
}

WorkCounts CountLoopWork(const Computation& kernel) {
  return TallySteps(LinkWholeLoop(kernel, options::DeviceKind::kCpu), options::DeviceKind::kCpu).work;
}

}  // namespace hlofarm::compiler
