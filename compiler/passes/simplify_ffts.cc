#include "compiler/passes/simplify_ffts.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int64_t kMaxFftRank = 3;

std::optional<Values> MergeWithEarlier(Builder& builder, const Instruction& op) {
  if (op.opcode != kFft || builder[op.operands[0]].opcode != kTranspose) return std::nullopt;
  const Instruction& transpose = builder[op.operands[0]];
  const Instruction& earlier = builder[transpose.operands[0]];
  const auto& [kind, lengths] = op.attr<FftAttr>();
  if (earlier.opcode != kFft || earlier.attr<FftAttr>().kind != (kind == FftKind::kFft ? kind : FftKind::kIfft))
    return std::nullopt;
  const Dims merged = Join(earlier.attr<FftAttr>().lengths, lengths);
  const int64_t rank = op.shape.rank();
  const int64_t added = std::ssize(merged) - std::ssize(lengths);
  if (std::ssize(merged) > std::min(kMaxFftRank, rank) ||
      Pick(transpose.dims(), Sequence(added, rank - std::ssize(merged))) != Sequence(added, rank - added)) {
    return std::nullopt;
  }
  const Value x = builder.Transpose(earlier.operands[0], transpose.dims());
  return Values{builder.Add(kFft, op.shape, {x}, FftAttr{kind, merged})};
}

std::optional<Values> InvertBySwapping(Builder& builder, const Instruction& op) {
  if (op.opcode != kFft || op.attr<FftAttr>().kind != FftKind::kIfft || op.shape.Count() == 0) return std::nullopt;
  const Opcode source = builder[op.operands[0]].opcode;
  if (source == kReshape || !(Has(source, kElementwise) || Has(source, kMovesData))) return std::nullopt;
  const Dims& lengths = op.attr<FftAttr>().lengths;
  const auto swapped = [&](Value z, double factor) {
    const auto part = [&](Opcode which) {
      return builder.Binary(kMultiply, builder.Unary(which, z), builder.Scalar(RealType(op.type()), factor));
    };
    const Value imaginary = part(kImag);
    return builder.Binary(kComplex, imaginary, part(kReal));
  };
  const Value forward = builder.Add(kFft, op.shape, {swapped(op.operands[0], 1)}, FftAttr{FftKind::kFft, lengths});
  return Values{swapped(forward, 1 / static_cast<double>(Product(lengths)))};
}

}  // namespace

Computation SimplifyFfts(const Computation& computation, const PassOptions& options) {
  return ApplyEverywhere(computation, /*control_flow_only=*/true, [&](const Computation& part) {
    if (std::ranges::count(part.instructions, kFft, &Instruction::opcode) == 0) return part;
    Computation merged = RemoveDeadCode(Rewrite(part, MergeWithEarlier));
    return options.sm > 0 ? Rewrite(merged, InvertBySwapping) : merged;
  });
}

}  // namespace hlofarm::compiler
