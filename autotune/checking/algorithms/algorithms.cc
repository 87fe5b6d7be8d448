#include "autotune/checking/algorithms/algorithms.h"

#include "autotune/checking/algorithms/families.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/attention.h"

namespace hlofarm::autotune {
namespace {

using enum compiler::Opcode;

algorithms::Fault Check(const compiler::Computation& computation, bool is_on_gpu, algorithms::Arrays& arrays) {
  const compiler::Instruction& op = *compiler::FindAlgorithm(computation);
  const Shape& first = computation.shape(op.operands[0]);
  switch (op.opcode) {
    case kSort:
      if (op.shapes().size() == op.operands.size() && op.shapes()[0] == first) return CheckSort(op, arrays);
      [[fallthrough]];
    case kTopK: return CheckTopK(op, first, arrays);
    case kFft: return CheckFft(op, first, arrays);
    case kRunningTotal: return CheckRunningTotal(op, arrays);
    case kAttention:
    case kAttentionGradient: return CheckAttention(computation, is_on_gpu, arrays);
    case kGroupedDot: return CheckGroupedDot(computation, op, is_on_gpu, arrays);
    default: return CheckLinearAlgebra(computation, op, arrays);
  }
}

}  // namespace

std::optional<std::string> WhyAlgorithmIsNotChecked(const compiler::Computation& computation) {
  const compiler::Instruction& op = *compiler::FindAlgorithm(computation);
  if (IsAttention(op.opcode)) return algorithms::WhyAttentionIsNotChecked(computation);
  if (op.opcode != kSort || algorithms::HasCheckableComparator(computation, op)) return std::nullopt;
  return "its comparator does not settle the result";
}

std::vector<Tensor> PeriodsOfAlgorithm(const compiler::Computation& computation) {
  const compiler::Instruction& op = *compiler::FindAlgorithm(computation);
  switch (op.opcode) {
    case kSort:
    case kTopK: return algorithms::PeriodsOfOrdering(computation, op);
    case kFft: return {algorithms::PeriodOfFft(computation.shape(op.operands[0]))};
    case kRunningTotal: return algorithms::PeriodsOfRunningTotal(op);
    case kAttention:
    case kAttentionGradient: return algorithms::PeriodsOfAttention(computation);
    case kGroupedDot: return algorithms::PeriodsOfGroupedDot(computation, op);
    default: return algorithms::PeriodsOfMatrices(computation, op);
  }
}

absl::StatusOr<std::optional<std::string>> FindAlgorithmFault(const compiler::Computation& computation,
                                                              options::DeviceKind device, const SeededInputs& inputs,
                                                              const DeviceResults& results) {
  algorithms::Arrays arrays(inputs, results);
  const algorithms::Fault fault = Check(computation, device == options::DeviceKind::kCuda, arrays);
  HF_RETURN_IF_ERROR(arrays.status());
  if (!fault) return std::nullopt;
  return Cat("it is wrong: ", *fault);
}

}  // namespace hlofarm::autotune
