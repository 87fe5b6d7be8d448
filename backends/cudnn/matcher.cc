#include "backends/cudnn/matcher.h"

#include <algorithm>

#include "compiler/ir/contractions.h"

namespace hlofarm {
namespace {

constexpr int kMaxEpilogueOps = 6;

// A maximum is fused only as a ReLU, against zero.
constexpr MappedOp kEpilogueOps[] = {
    {Opcode::kAdd, LibraryOp::kAdd},           {Opcode::kLogistic, LibraryOp::kLogistic},
    {Opcode::kMaximum, LibraryOp::kRelu},      {Opcode::kMultiply, LibraryOp::kMultiply},
    {Opcode::kSubtract, LibraryOp::kSubtract}, {Opcode::kTanh, LibraryOp::kTanh},
};

}  // namespace

bool CudnnMatcher::SupportsOp(Opcode opcode) const { return IsContraction(opcode) || Lookup(kEpilogueOps, opcode); }

std::optional<std::string> CudnnMatcher::Refuses(const Computation& computation, Value value) const {
  const Instruction& op = computation[value];
  if (op.opcode == Opcode::kConvolution && op.attr<ConvolutionAttr>().kind == ConvolutionKind::kFilterGradient)
    return "it fuses nothing into a filter's gradient";
  return std::nullopt;
}

// The left operand must be the fusion's output. The right one is a scalar, a value for each feature, or a whole array.
bool CudnnMatcher::MayAbsorb(const Computation& computation, const LibraryFusion& fusion, Value value) const {
  const Instruction& op = computation[value];
  const auto is_epilogue_op = [&](Value member) { return Has(computation[member].opcode, kElementwise); };
  if (IsContraction(op.opcode) || std::ranges::count_if(fusion.members, is_epilogue_op) == kMaxEpilogueOps)
    return false;
  if (op.operands.size() == 1) return true;
  const Value other = op.operands[op.operands[0] == fusion.output() ? 1 : 0];
  if (other == fusion.output() || (!Has(op.opcode, kCommutative) && other != op.operands[1])) return false;
  if (op.opcode == Opcode::kMaximum) return ConstantUnder(computation, other) == 0.0;
  const BroadcastView view = ViewAsBroadcast(computation, other);
  const int64_t features = computation.shape(fusion.members.front()).dims.back();
  return view.count == 1 || view.count == op.shape.Count() || (view.count == features && view.repeat == 1);
}

bool HasConvolution(const Computation& computation) {
  return std::ranges::count(computation.instructions, Opcode::kConvolution, &Instruction::opcode) > 0;
}

std::vector<LibraryFusion> FindCudnnFusions(const Computation& computation) {
  std::vector<LibraryFusion> fusions = GrowLibraryFusions(computation, CudnnMatcher(), kRootAtDots);
  std::erase_if(fusions, [&](const LibraryFusion& fusion) {
    return fusion.members.size() == 1 ||
           (computation[fusion.members[0]].opcode == Opcode::kDot && HasConvolution(computation));
  });
  return fusions;
}

std::vector<EpilogueOp> CudnnEpilogueOf(const Computation& body) { return DescribeEpilogue(body, kEpilogueOps); }

}  // namespace hlofarm
