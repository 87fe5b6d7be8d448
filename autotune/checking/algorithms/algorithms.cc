#include "autotune/checking/algorithms/algorithms.h"

#include "autotune/checking/algorithms/families.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::autotune {
namespace {

using enum compiler::Opcode;

algorithms::Fault Check(const compiler::Computation& computation, algorithms::Arrays& arrays) {
  const compiler::Instruction& op = *compiler::FindAlgorithm(computation);
  const Shape& first = computation.shape(op.operands[0]);
  switch (op.opcode) {
    case kSort:
      if (op.shapes().size() == op.operands.size() && op.shapes()[0] == first) return CheckSort(op, arrays);
      [[fallthrough]];
    case kTopK: return CheckTopK(op, first, arrays);
    case kFft: return CheckFft(op, first, arrays);
    case kRunningTotal: return CheckRunningTotal(op, arrays);
    default: return CheckLinearAlgebra(computation, op, arrays);
  }
}

}  // namespace

bool CanCheckAlgorithm(const compiler::Computation& computation) {
  const compiler::Instruction& op = *compiler::FindAlgorithm(computation);
  return op.opcode != kSort || algorithms::HasCheckableComparator(computation, op);
}

std::vector<Tensor> PeriodsOfAlgorithm(const compiler::Computation& computation) {
  const compiler::Instruction& op = *compiler::FindAlgorithm(computation);
  switch (op.opcode) {
    case kSort:
    case kTopK: return algorithms::PeriodsOfOrdering(computation, op);
    case kFft: return {algorithms::PeriodOfFft(computation.shape(op.operands[0]))};
    case kRunningTotal: return algorithms::PeriodsOfRunningTotal(op);
    default: return algorithms::PeriodsOfMatrices(computation, op);
  }
}

absl::StatusOr<std::optional<std::string>> FindAlgorithmFault(const compiler::Computation& computation,
                                                              const SeededInputs& inputs,
                                                              const DeviceResults& results) {
  algorithms::Arrays arrays(inputs, results);
  const algorithms::Fault fault = Check(computation, arrays);
  HF_RETURN_IF_ERROR(arrays.status());
  if (!fault) return std::nullopt;
  return Cat("it is wrong: ", *fault);
}

}  // namespace hlofarm::autotune
