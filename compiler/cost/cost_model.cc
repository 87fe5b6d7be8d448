#include "compiler/cost/cost_model.h"

#include <algorithm>
#include <cmath>

#include "compiler/fusion/attention_problem.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/loops/fused_loop.h"
#include "compiler/ir/contractions.h"

namespace hlofarm::compiler {
namespace {

// What a device gets through in one second.
struct Rates {
  double multiply_adds;
  double operations;
  double bytes;
  double launches;
};
constexpr Rates kCpu{.multiply_adds = 2e11, .operations = 1e11, .bytes = 5e10, .launches = 1e7};
constexpr Rates kGpu{.multiply_adds = 2e14, .operations = 2e13, .bytes = 2e12, .launches = 5e5};
constexpr double kOperationsInCostlyOp = 12;
// An iteration to eigenvalues or singular values takes about as long as this many factorizations.
constexpr double kFactorizationsInIteration = 8;
// One step of elimination and one of substitution, for each unknown of a tridiagonal system.
constexpr double kOperationsInSweeps = 8;
// The operations for each element in one of the log2(n) stages of an FFT.
constexpr double kOperationsInButterfly = 2.5;
constexpr double kOperationsInComplexOp = 4;

// Counts the operations of a whole algorithm, as if its numbers were real.
double OperationsOf(const Computation& computation, const Instruction& algorithm) {
  using enum Opcode;
  const Shape& first = computation.shape(algorithm.operands.front());
  const auto elements = static_cast<double>(first.Count());
  const auto last_elements = static_cast<double>(computation.shape(algorithm.operands.back()).Count());
  const auto diagonal = [&] { return static_cast<double>(std::min(first.dims.back(), first.dims[first.rank() - 2])); };
  switch (algorithm.opcode) {
    case kRunningTotal:
    case kTopK: return elements;
    case kSort: return elements * std::log2(first.dims[algorithm.attr<SortAttr>().dim]);
    case kFft: return elements * kOperationsInButterfly * std::log2(Product(algorithm.attr<FftAttr>().lengths));
    case kTridiagonalSolve: return last_elements * kOperationsInSweeps;
    case kApplyReflectors:
    case kTriangularSolve: return last_elements * diagonal();
    case kCholesky: return elements * diagonal() / 3;
    case kEig:
    case kEigh:
    case kSchur:
    case kSvd: return elements * diagonal() * kFactorizationsInIteration;
    default: return elements * diagonal();
  }
}

WorkCounts CountAttentionWork(const AttentionProblem& problem) {
  const AttentionSizes& sizes = problem.sizes;
  const auto pairs = static_cast<double>(sizes.batches * sizes.heads * CountPairsInBand(problem.attr(), sizes));
  // A gradient computes the scores again, and then four more products.
  const int64_t terms =
      problem.is_gradient() ? 3 * sizes.features + 2 * sizes.value_features : sizes.features + sizes.value_features;
  WorkCounts work{.multiply_adds = pairs * terms, .operations = pairs * kOperationsInCostlyOp};
  for (const AttentionArray& operand : problem.operands) work.bytes += static_cast<double>(operand.shape.Bytes());
  for (const Shape& result : problem.op->shapes()) work.bytes += static_cast<double>(result.Bytes());
  return work;
}

// A stored array also takes up memory and evicts others from the caches, so its traffic counts this many times.
constexpr double kPenaltyForStoring = 4;

const Rates& RatesOf(options::DeviceKind device) { return device == options::DeviceKind::kCpu ? kCpu : kGpu; }

}  // namespace

double OperationsOf(Opcode opcode) {
  if (opcode == Opcode::kReshape || opcode == Opcode::kBroadcast) return 0;
  return Has(opcode, kCostly) && opcode != Opcode::kReduce ? kOperationsInCostlyOp : 1;
}

int64_t InterfaceBytes(const Computation& computation) {
  int64_t bytes = 0;
  for (const Value value : computation.parameters) bytes += computation.shape(value).Bytes();
  for (const Value value : computation.results) bytes += computation.shape(value).Bytes();
  return bytes;
}

int64_t TermsOf(const Computation& computation, const Instruction& contraction) {
  if (contraction.opcode == Opcode::kDot) return computation.shape(contraction.operands[0]).dims.back();
  const int64_t terms = computation.shape(contraction.operands[1]).Count() / contraction.shape.dims.back();
  const auto& attr = contraction.attr<ConvolutionAttr>();
  int64_t strides = 1;
  for (const WindowDim& dim : attr.window) strides *= std::min(dim.stride, dim.size);
  return attr.kind == ConvolutionKind::kInputGradient ? CeilDiv(terms, strides) : terms;
}

WorkCounts CountWork(const Computation& computation) {
  if (IsFusedLoop(computation)) return CountLoopWork(computation);
  // All that is known of an opaque call is what it reads and writes.
  if (FindOpaqueCall(computation)) return {.bytes = static_cast<double>(InterfaceBytes(computation))};
  if (const std::optional<AttentionProblem> attention = DescribeAttention(computation))
    return CountAttentionWork(*attention);
  if (const Instruction* algorithm = FindAlgorithm(computation)) {
    if (algorithm->opcode == Opcode::kGroupedDot) {
      return {.multiply_adds =
                  static_cast<double>(computation.shape(algorithm->operands[0]).Count()) * algorithm->shape.dims.back(),
              .bytes = static_cast<double>(InterfaceBytes(computation))};
    }
    const double weight = IsComplex(computation[algorithm->operands[0]].type()) ? kOperationsInComplexOp : 1;
    return {.operations = weight * OperationsOf(computation, *algorithm),
            .bytes = static_cast<double>(InterfaceBytes(computation))};
  }
  WorkCounts work;
  // A slice of an operand, or an update in place, touches no more than its own elements.
  std::vector<int64_t> touched(computation.size());
  for (Value value = computation.size() - 1; value >= 0; --value) {
    const Instruction& op = computation[value];
    int64_t count = UpdatesInPlace(op.opcode) ? ShapeOfKernel(computation).count : op.shapes()[0].Count();
    if (std::ranges::count(computation.results, value) > 0) {
      work.bytes += static_cast<double>(count) * ByteWidth(op.shapes()[0].type);
    } else {
      count = std::min(count, touched[value]);
    }
    const bool reads_all = IsContraction(op.opcode) || op.opcode == Opcode::kReduce;
    for (const Value operand : op.operands)
      touched[operand] = std::max(touched[operand], reads_all ? computation.shape(operand).Count() : count);
    const auto elements =
        static_cast<double>(op.opcode == Opcode::kReduce ? computation.shape(op.operands[0]).Count() : count);
    if (op.opcode == Opcode::kParameter) {
      work.bytes += elements * ByteWidth(op.type());
    } else if (IsContraction(op.opcode)) {
      work.multiply_adds += elements * TermsOf(computation, op);
    } else {
      work.operations += elements * OperationsOf(op.opcode);
    }
  }
  return work;
}

double CostModel::Seconds(const WorkCounts& work) const {
  const Rates& rates = RatesOf(device_);
  return 1 / rates.launches + work.multiply_adds / rates.multiply_adds +
         std::max(work.operations / rates.operations, work.bytes / rates.bytes);
}

bool CostModel::IsCheaperToRecompute(double operations, int element_bytes, int readers) const {
  const Rates& rates = RatesOf(device_);
  return (readers - 1) * operations / rates.operations <=
         kPenaltyForStoring * (readers + 1) * element_bytes / rates.bytes;
}

}  // namespace hlofarm::compiler
