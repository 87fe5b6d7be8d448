#include "backends/cudnn/matcher.h"

#include <algorithm>

#include "compiler/ir/contractions.h"

namespace hlofarm {
namespace {

constexpr int kMaxTailOps = 6;

// A maximum is taken only with zero.
constexpr MappedOp kTailOps[] = {
    {Opcode::kAdd, LibraryOp::kAdd},           {Opcode::kLogistic, LibraryOp::kLogistic},
    {Opcode::kMaximum, LibraryOp::kRelu},      {Opcode::kMultiply, LibraryOp::kMultiply},
    {Opcode::kSubtract, LibraryOp::kSubtract}, {Opcode::kTanh, LibraryOp::kTanh},
};

}  // namespace

bool CudnnMatcher::SupportsOp(Opcode opcode) const { return IsContraction(opcode) || Lookup(kTailOps, opcode); }

std::optional<std::string> CudnnMatcher::Refuses(const Computation& computation, Value value) const {
  const Instruction& op = computation[value];
  if (op.opcode == Opcode::kConvolution && op.attr<ConvolutionAttr>().kind == ConvolutionKind::kFilterGradient)
    return "it fuses nothing into a filter's gradient";
  return std::nullopt;
}

// The sums are on the left. On the right is one number, one for each feature, or one for each element.
bool CudnnMatcher::MayAbsorb(const Computation& computation, const LibraryFusion& fusion, Value value) const {
  const Instruction& op = computation[value];
  const auto is_tail_op = [&](Value member) { return Has(computation[member].opcode, kElementwise); };
  if (IsContraction(op.opcode) || std::ranges::count_if(fusion.members, is_tail_op) == kMaxTailOps) return false;
  if (op.operands.size() == 1) return true;
  const Value other = op.operands[op.operands[0] == fusion.root() ? 1 : 0];
  if (other == fusion.root() || (!Has(op.opcode, kCommutative) && other != op.operands[1])) return false;
  if (op.opcode == Opcode::kMaximum) return ConstantUnder(computation, other) == 0.0;
  const SpreadView view = ViewAsSpread(computation, other);
  const int64_t features = computation.shape(fusion.members.front()).dims.back();
  return view.count == 1 || view.count == op.shape.Count() || (view.count == features && view.repeat == 1);
}

bool HasConvolution(const Computation& region) {
  return std::ranges::count(region.instructions, Opcode::kConvolution, &Instruction::opcode) > 0;
}

std::vector<LibraryFusion> FindCudnnFusions(const Computation& region) {
  std::vector<LibraryFusion> fusions = GrowLibraryFusions(region, CudnnMatcher(), kStartAtDots);
  std::erase_if(fusions, [&](const LibraryFusion& fusion) {
    return fusion.members.size() == 1 || (region[fusion.members[0]].opcode == Opcode::kDot && HasConvolution(region));
  });
  return fusions;
}

std::vector<TailOp> CudnnTailOf(const Computation& body) {
  const auto is_given = [&](Value operand) { return body[ViewAsSpread(body, operand).source].operands.empty(); };
  std::vector<TailOp> tail;
  for (const Instruction& op : body.instructions) {
    const std::optional<LibraryOp> mapped = Lookup(kTailOps, op.opcode);
    if (!mapped) continue;
    tail.push_back({*mapped});
    if (IsBinary(*mapped))
      tail.back().operand = DescribeSpread(body, *std::ranges::find_if(op.operands, is_given), PlacesOfInterface(body));
  }
  return tail;
}

}  // namespace hlofarm
