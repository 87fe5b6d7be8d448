#include "backends/cudnn/matcher.h"

#include <algorithm>

#include "compiler/ir/contractions.h"

namespace hlofarm::backends {
namespace {

constexpr int kMaxEpilogueOps = 6;

// A maximum is fused only as a ReLU, against zero.
constexpr MappedOp kEpilogueOps[] = {
    {Opcode::kAdd, runtime::LibraryOp::kAdd},           {Opcode::kLogistic, runtime::LibraryOp::kLogistic},
    {Opcode::kMaximum, runtime::LibraryOp::kRelu},      {Opcode::kMultiply, runtime::LibraryOp::kMultiply},
    {Opcode::kSubtract, runtime::LibraryOp::kSubtract}, {Opcode::kTanh, runtime::LibraryOp::kTanh},
};

}  // namespace

bool CudnnMatcher::SupportsOp(Opcode opcode) const {
  return compiler::IsContraction(opcode) || Lookup(kEpilogueOps, opcode);
}

std::optional<std::string> CudnnMatcher::Refuses(const Computation& computation, Value value) const {
  const Instruction& op = computation[value];
  if (op.opcode == Opcode::kConvolution &&
      op.attr<compiler::ConvolutionAttr>().kind == compiler::ConvolutionKind::kFilterGradient)
    return "it fuses nothing into a filter's gradient";
  return std::nullopt;
}

// The left operand must be the fusion's output. The right one is a scalar, a value for each feature, or a whole array.
bool CudnnMatcher::MayAbsorb(const Computation& computation, const compiler::LibraryFusion& fusion, Value value) const {
  const Instruction& op = computation[value];
  const auto is_epilogue_op = [&](Value member) {
    return compiler::Has(computation[member].opcode, compiler::kElementwise);
  };
  if (compiler::IsContraction(op.opcode) || std::ranges::count_if(fusion.members, is_epilogue_op) == kMaxEpilogueOps)
    return false;
  if (op.operands.size() == 1) return true;
  const Value other = op.operands[op.operands[0] == fusion.output() ? 1 : 0];
  if (other == fusion.output() || (!compiler::Has(op.opcode, compiler::kCommutative) && other != op.operands[1]))
    return false;
  if (op.opcode == Opcode::kMaximum) return ConstantUnder(computation, other) == 0.0;
  const compiler::BroadcastView view = compiler::ViewAsBroadcast(computation, other);
  const int64_t features = computation.shape(fusion.members.front()).dims.back();
  return view.count == 1 || view.count == op.shape.Count() || (view.count == features && view.repeat == 1);
}

bool HasConvolution(const Computation& computation) {
  return std::ranges::count(computation.instructions, Opcode::kConvolution, &Instruction::opcode) > 0;
}

std::vector<compiler::LibraryFusion> FindCudnnFusions(const Computation& computation) {
  std::vector<compiler::LibraryFusion> fusions =
      compiler::GrowLibraryFusions(computation, CudnnMatcher(), options::kRootAtDots);
  std::erase_if(fusions, [&](const compiler::LibraryFusion& fusion) {
    return fusion.members.size() == 1 ||
           (computation[fusion.members[0]].opcode == Opcode::kDot && HasConvolution(computation));
  });
  return fusions;
}

std::vector<runtime::EpilogueOp> CudnnEpilogueOf(const Computation& body) {
  return DescribeEpilogue(body, kEpilogueOps);
}

}  // namespace hlofarm::backends
