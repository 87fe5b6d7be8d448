#include "compiler/cost/cost_model.h"

#include <algorithm>

#include "compiler/fusion/kernel_shape.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"

namespace hlofarm {
namespace {

// In a second.
struct Rates {
  double products;
  double operations;
  double bytes;
  double launches;
};
constexpr Rates kCpu{2e11, 1e11, 5e10, 1e7};
constexpr Rates kGpu{2e14, 2e13, 2e12, 5e5};
constexpr double kOperationsInCostlyOp = 12;

Arithmetic ArithmeticOf(const Computation& region, const Instruction& contraction, int sm) {
  const Type type = region[contraction.operands[0]].type();
  if (type == Type::kF64) return Arithmetic::kF64;
  if (sm == 0 || !IsFloat(type)) return Arithmetic::kF32;
  if (type != Type::kF32) return Arithmetic::kNarrow;
  const bool is_dot = contraction.opcode == Opcode::kDot;
  if (is_dot && UsesTf32(contraction.attr<DotAttr>().algorithm)) return Arithmetic::kTF32;
  const Precision precision =
      is_dot ? contraction.attr<DotAttr>().precision : contraction.attr<ConvolutionAttr>().precision;
  return UsesTf32(ImpliedAlgorithm(type, precision, sm)) ? Arithmetic::kTF32 : Arithmetic::kF32;
}

}  // namespace

int64_t InterfaceBytes(const Computation& region) {
  int64_t bytes = 0;
  for (const Value value : region.parameters) bytes += region.shape(value).Bytes();
  for (const Value value : region.results) bytes += region.shape(value).Bytes();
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

Work WorkOf(const Computation& region, int sm) {
  Work work;
  // A slice of an operand, or an update in place, touches no more than its own elements.
  std::vector<int64_t> touched(region.size());
  for (Value value = region.size() - 1; value >= 0; --value) {
    const Instruction& op = region[value];
    int64_t count = UpdatesInPlace(op.opcode) ? ShapeOfKernel(region).count : op.shapes()[0].Count();
    if (std::ranges::count(region.results, value) > 0) {
      work.bytes += static_cast<double>(count) * ByteWidth(op.shapes()[0].type);
    } else {
      count = std::min(count, touched[value]);
    }
    const bool reads_all = IsContraction(op.opcode) || op.opcode == Opcode::kReduce;
    for (const Value operand : op.operands)
      touched[operand] = std::max(touched[operand], reads_all ? region.shape(operand).Count() : count);
    const auto elements =
        static_cast<double>(op.opcode == Opcode::kReduce ? region.shape(op.operands[0]).Count() : count);
    if (op.opcode == Opcode::kParameter) {
      work.bytes += elements * ByteWidth(op.type());
    } else if (IsContraction(op.opcode)) {
      work.products += elements * TermsOf(region, op);
      work.arithmetic = ArithmeticOf(region, op, sm);
    } else if (op.opcode != Opcode::kReshape && op.opcode != Opcode::kBroadcast) {
      work.operations +=
          elements * (Has(op.opcode, kCostly) && op.opcode != Opcode::kReduce ? kOperationsInCostlyOp : 1);
    }
  }
  return work;
}

double EstimateSeconds(const Computation& region, DeviceKind device) {
  const Rates& rates = device == DeviceKind::kCpu ? kCpu : kGpu;
  const Work work = WorkOf(region, /*sm=*/0);
  return 1 / rates.launches + work.products / rates.products +
         std::max(work.operations / rates.operations, work.bytes / rates.bytes);
}

}  // namespace hlofarm
