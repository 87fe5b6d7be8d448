#include "backends/xnnpack/matcher.h"

#include <algorithm>

#include "base/summation.h"
#include "compiler/ir/builder.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"

namespace hlofarm::backends {
namespace {

// Below these sizes a call costs more than its work.
constexpr int64_t kMinElements = 64;
constexpr int64_t kMinSide = 8;
constexpr int64_t kMinSummed = 4096;
// The operator keeps this many totals on the stack.
constexpr int64_t kMaxTotals = 1 << 16;
constexpr size_t kMaxMembers = 100;

// These are the operators that the snapshot of February 2022 computes correctly. It has no exp, log or tanh, and its
// maximum and minimum lose a NaN.
constexpr MappedOp kOperators[] = {
    {Opcode::kAbs, runtime::LibraryOp::kAbs},           {Opcode::kCeil, runtime::LibraryOp::kCeil},
    {Opcode::kFloor, runtime::LibraryOp::kFloor},       {Opcode::kLogistic, runtime::LibraryOp::kLogistic},
    {Opcode::kNegate, runtime::LibraryOp::kNegate},     {Opcode::kRoundEven, runtime::LibraryOp::kRoundEven},
    {Opcode::kSqrt, runtime::LibraryOp::kSqrt},         {Opcode::kAdd, runtime::LibraryOp::kAdd},
    {Opcode::kDivide, runtime::LibraryOp::kDivide},     {Opcode::kMultiply, runtime::LibraryOp::kMultiply},
    {Opcode::kSubtract, runtime::LibraryOp::kSubtract},
};

// Fills in the sizes alone. They are right only if the reduced dimensions are adjacent.
runtime::XnnpackSum SizesOf(const Computation& computation, const Instruction& reduce) {
  const std::span<const int64_t> dims = computation.shape(reduce.operands[0]).dims;
  const int64_t first = reduce.dims().front();
  const int64_t end = reduce.dims().back() + 1;
  return {.outer = Product(dims.first(first)),
          .length = Product(dims.subspan(first, end - first)),
          .inner = Product(dims.subspan(end))};
}

std::optional<std::string> RefusesDot(const runtime::Gemm& gemm) {
  if (std::max({gemm.m, gemm.n, gemm.k}) < kMinSide) return Cat("every side of the dot is shorter than ", kMinSide);
  if (!gemm.batch.empty() && std::min(gemm.m, gemm.n) == 1)
    return "the dot is a batch of matrix-vector multiplications";
  if (gemm.k > kMaxRunningSum) return Cat("its sums of more than ", kMaxRunningSum, " products would drift");
  if (gemm.lhs.transposed) return "the dot's left operand is transposed";
  if (gemm.rhs.leading != (gemm.rhs.transposed ? gemm.k : gemm.n)) return "the dot's right operand has gaps";
  return std::nullopt;
}

std::optional<std::string> RefusesReduce(const Computation& computation, const Instruction& reduce) {
  if (compiler::CombinerOf(*reduce.bodies[0]) != Opcode::kAdd || ConstantUnder(computation, reduce.operands[1]) != 0.0)
    return "its only reduction is a sum from zero";
  if (computation.shape(reduce.operands[0]).Count() < kMinSummed)
    return Cat("the sum has fewer than ", kMinSummed, " inputs");
  if (reduce.dims().empty()) return "the sum is along no dimension";
  const runtime::XnnpackSum sizes = SizesOf(computation, reduce);
  if (sizes.outer * sizes.inner != reduce.shape.Count()) return "the summed dimensions are not neighbours";
  if (sizes.inner > kMaxTotals) return Cat("the sum has rows of more than ", kMaxTotals, " totals");
  return std::nullopt;
}

}  // namespace

bool XnnpackMatcher::SupportsOp(Opcode opcode) const {
  return opcode == Opcode::kDot || opcode == Opcode::kReduce || Lookup(kOperators, opcode);
}

std::optional<std::string> XnnpackMatcher::Refuses(const Computation& computation, Value value) const {
  const Instruction& op = computation[value];
  const Type type = computation[op.operands[0]].type();
  if (type != Type::kF32) return Cat("it has no ", Name(op.opcode), " of ", Name(type));
  if (op.opcode == Opcode::kDot) return RefusesDot(GemmOf(computation, value));
  if (op.opcode == Opcode::kReduce) return RefusesReduce(computation, op);
  if (op.shape.Count() < kMinElements)
    return Cat("the ", Name(op.opcode), " has fewer than ", kMinElements, " elements");
  const auto is_whole = [&](Value operand) {
    return compiler::ViewAsBroadcast(computation, operand).count == op.shape.Count();
  };
  if (std::ranges::none_of(op.operands, is_whole))
    return Cat("every operand of the ", Name(op.opcode), " is a broadcast");
  return std::nullopt;
}

bool XnnpackMatcher::MayAbsorb(const Computation& /*computation*/, const compiler::LibraryFusion& fusion,
                               Value /*value*/) const {
  return fusion.members.size() < kMaxMembers;
}

artifact::ExternalCall XnnpackCallOf(const Computation& body, Value value, const PlaceOf& place_of) {
  const Instruction& op = body[value];
  if (op.opcode == Opcode::kDot) {
    return runtime::MakeExternalCall(
        runtime::XnnpackMatmul{DescribeMatmul(body, compiler::ViewsInBody(body, value), place_of)});
  }
  if (op.opcode == Opcode::kReduce) {
    runtime::XnnpackSum sum = SizesOf(body, op);
    sum.input = place_of(op.operands[0]);
    sum.out = place_of(value);
    return runtime::MakeExternalCall(sum);
  }
  runtime::XnnpackMap map{.op = *Lookup(kOperators, op.opcode),
                          .count = op.shape.Count(),
                          .lhs = DescribeBroadcast(body, op.operands[0], place_of),
                          .out = place_of(value)};
  if (op.operands.size() == 2) map.rhs = DescribeBroadcast(body, op.operands[1], place_of);
  return runtime::MakeExternalCall(map);
}

}  // namespace hlofarm::backends
