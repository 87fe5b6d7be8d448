#include "backends/onednn/matcher.h"

#include <algorithm>

#include "compiler/ir/contractions.h"

namespace hlofarm::backends {
namespace {

constexpr int kMaxPostOps = 4;
constexpr int64_t kWidestVector = 16;

// These are the post-ops that oneDNN 2.6 computes correctly. Its exp turns NaN into infinity, its log is far off near
// 1, and its maximum, minimum and ReLU lose a NaN.
constexpr MappedOp kPostOps[] = {
    {Opcode::kAbs, runtime::LibraryOp::kAbs},           {Opcode::kLogistic, runtime::LibraryOp::kLogistic},
    {Opcode::kSqrt, runtime::LibraryOp::kSqrt},         {Opcode::kTanh, runtime::LibraryOp::kTanh},
    {Opcode::kAdd, runtime::LibraryOp::kAdd},           {Opcode::kDivide, runtime::LibraryOp::kDivide},
    {Opcode::kMultiply, runtime::LibraryOp::kMultiply}, {Opcode::kSubtract, runtime::LibraryOp::kSubtract},
};

// Whether a post-op may have an operand of the result's size. Of oneDNN's convolutions, only the direct one reads it at
// the right places, and only if the features fill its vectors. Groups or wide padding can select another.
bool TakesWholeArray(const Instruction& contraction) {
  if (contraction.opcode == Opcode::kDot) return true;
  const auto& attr = contraction.attr<compiler::ConvolutionAttr>();
  const auto is_narrow = [](const compiler::WindowDim& dim) { return std::max(dim.pad_low, dim.pad_high) <= 1; };
  return attr.feature_groups == 1 && contraction.shape.dims.back() % kWidestVector == 0 &&
         std::ranges::all_of(attr.window, is_narrow);
}

}  // namespace

OneDnnMatcher::OneDnnMatcher(const options::Target& target)
    : has_bf16_(target.Has("avx512bw") && target.Has("avx512dq") && target.Has("avx512vl")) {}

bool OneDnnMatcher::SupportsOp(Opcode opcode) const {
  return compiler::IsContraction(opcode) || Lookup(kPostOps, opcode);
}

std::optional<std::string> OneDnnMatcher::Refuses(const Computation& computation, Value value) const {
  const Instruction& op = computation[value];
  const Type type = computation[op.operands[0]].type();
  const bool is_dot = op.opcode == Opcode::kDot;
  if (type != Type::kF32 && (type != Type::kBF16 || !is_dot || !has_bf16_))
    return Cat("it fuses no ", Name(op.opcode), " of ", Name(type));
  if (is_dot && !SuitsPrimitive(GemmOf(computation, value))) return "the dot has a batch, or gaps in a matrix";
  if (is_dot && PrimitiveDrifts(GemmOf(computation, value))) return "its long sums would drift";
  return std::nullopt;
}

// The left operand must be the fusion's output. The right one is a scalar, a value for each column, or a whole array.
bool OneDnnMatcher::MayAbsorb(const Computation& computation, const compiler::LibraryFusion& fusion,
                              Value value) const {
  const Instruction& op = computation[value];
  const auto is_post_op = [&](Value member) {
    return compiler::Has(computation[member].opcode, compiler::kElementwise);
  };
  if (compiler::IsContraction(op.opcode) || std::ranges::count_if(fusion.members, is_post_op) == kMaxPostOps)
    return false;
  if (op.operands.size() == 1) return true;
  const bool is_on_left = op.operands[0] == fusion.output();
  const Value other = op.operands[is_on_left ? 1 : 0];
  if (!compiler::Has(op.opcode, compiler::kCommutative) && other != op.operands[1]) return false;
  if (other == fusion.output()) return compiler::Has(op.opcode, compiler::kCommutative);
  const compiler::BroadcastView view = compiler::ViewAsBroadcast(computation, other);
  const int64_t columns = computation.shape(fusion.members.front()).dims.back();
  return view.count == 1 || (view.count == op.shape.Count() && TakesWholeArray(computation[fusion.members.front()])) ||
         (view.count == columns && view.repeat == 1);
}

std::vector<runtime::EpilogueOp> PostOpsOf(const Computation& body) { return DescribeEpilogue(body, kPostOps); }

}  // namespace hlofarm::backends
