#include "compiler/cost/kernel_work.h"

#include <algorithm>
#include <map>

#include "compiler/fusion/fusion.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// The elements that a CPU's vector or a GPU's thread takes at once.
constexpr double kCpuLanes = 8;
constexpr double kGpuLanes = 4;
// A load lane by lane takes as long as this many operations on the same elements.
constexpr double kOperationsInGather = 8;
constexpr double kThreadsToFillGpu = 1 << 16;
constexpr int64_t kMaxGpuThreadsInRow = 1024;

// A value is computed once at each site that reads it. A site is a loop over the kernel's elements, or an op that reads
// at positions of its own, and is then numbered by that op.
using Sites = std::map<int, Evaluations>;
constexpr int kResultLoop = -1;
constexpr int kRowResults = -2;
constexpr int kFirstPhase = -3;

// Whether the op's last dimension is that of its first operand, so that the lanes stay neighbours.
bool KeepsLanes(const Computation& body, const Instruction& op) {
  const int last = body.shape(op.operands[0]).rank() - 1;
  switch (op.opcode) {
    case kGather: return op.shape.rank() > 0 && Contains(op.attr<IndexingAttr>().window_dims, op.shape.rank() - 1);
    case kReduce: return !Contains(op.dims(), last);
    case kTranspose: return op.dims().back() == last;
    default: return true;
  }
}

// Follows the reads of a kernel from its results to its operands.
class Tracer {
 public:
  Tracer(const Computation& body, const CostModel& costs)
      : body_(body), is_gpu_(costs.is_gpu()), sites_(body.size()), phases_(body.size()) {
    for (Value value = 0; value < body.size(); ++value) {
      for (const Value operand : body[value].operands)
        phases_[value] = std::max(phases_[value], phases_[operand] + (ReducesRows(body, body[operand]) ? 1 : 0));
    }
  }

  std::vector<Evaluations> Run() && {
    for (const Value result : body_.results) {
      const bool is_of_row = kernel_.rows > 0 && body_.shape(result).Count() == kernel_.rows;
      Read(result, is_of_row ? kRowResults : kResultLoop,
           {is_of_row ? static_cast<double>(kernel_.rows) * Lanes() : static_cast<double>(kernel_.count)});
    }
    std::vector<Evaluations> totals(body_.size());
    for (Value value = body_.size() - 1; value >= 0; --value) {
      for (const auto& [site, reads] : sites_[value]) {
        totals[value].count += reads.count;
        totals[value].gathered += reads.gathered;
      }
      // These are computed once, outside the loops that read them.
      if (body_[value].shapes()[0].Count() == 1 || ReducesRows(body_, body_[value]))
        totals[value] = {static_cast<double>(body_[value].shapes()[0].Count())};
      ReadOperands(value, totals[value]);
    }
    return totals;
  }

 private:
  double Lanes() const { return is_gpu_ ? kGpuLanes : kCpuLanes; }

  void Read(Value value, int site, Evaluations reads) {
    Evaluations& known = sites_[value][site];
    known = {std::max(known.count, reads.count), std::max(known.gathered, reads.gathered)};
  }

  void ReadOperands(Value value, Evaluations own) {
    const Instruction& op = body_[value];
    // An array that is updated in place is not read.
    for (const Value operand : std::span(op.operands).subspan(UpdatesInPlace(op.opcode) ? op.shapes().size() : 0)) {
      if (ReducesRows(body_, op)) {
        // A GPU's threads hold their part of a row from one phase to the next.
        Read(operand, is_gpu_ ? kResultLoop : kFirstPhase - phases_[value], {static_cast<double>(kernel_.count)});
      } else if (KeepsPositions(op.opcode) || op.opcode == kDynamicUpdateSlice) {
        for (const auto& [site, reads] : sites_[value]) Read(operand, site, reads);
      } else {
        Read(operand, value, ReadsThrough(value, operand, own));
      }
    }
  }

  Evaluations ReadsThrough(Value value, Value operand, Evaluations own) const {
    const Instruction& op = body_[value];
    if (op.opcode == kScatter) {
      // A CPU applies one update after another, with vectors only along their windows.
      const auto& window_dims = op.attr<IndexingAttr>().window_dims;
      const auto window = static_cast<double>(Product(Pick(body_.shape(UpdatesOf(op)).dims, window_dims)));
      const double count = own.count * (is_gpu_ ? 1 : std::max(kCpuLanes / window, 1.0));
      return {count, count > own.count ? own.count : 0};
    }
    if (op.opcode == kBroadcast && !Contains(op.dims(), op.shape.rank() - 1)) {
      const auto repeats =
          static_cast<double>(op.dims().empty() ? op.shape.Count() : Strides(op.shape.dims)[op.dims().back()]);
      // The lanes share the element, and a CPU computes it once before its inner loop.
      return {own.count / (is_gpu_ ? std::min(repeats, kGpuLanes) : std::max(repeats / kCpuLanes, 1.0))};
    }
    const double length =
        op.opcode == kReduce ? static_cast<double>(ReducedLength(op, body_.shape(op.operands[0]))) : 1;
    const bool is_tiled = op.opcode == kTranspose && sites_[value].contains(kResultLoop) && !has_reductions_;
    const bool gathers = operand == op.operands[0] && !KeepsLanes(body_, op) && !is_tiled;
    return {own.count * length, (gathers ? own.count : own.gathered) * length};
  }

  const Computation& body_;
  const bool is_gpu_;
  const KernelShape kernel_ = ShapeOfKernel(body_);
  const bool has_reductions_ = body_.Count(kReduce) > 0;
  std::vector<Sites> sites_;
  std::vector<int> phases_;  // The most row reductions on a path to each value.
};

}  // namespace

std::vector<Evaluations> CountEvaluations(const Computation& body, const CostModel& costs) {
  return Tracer(body, costs).Run();
}

WorkCounts CountKernelWork(const Computation& body, const CostModel& costs) {
  const std::vector<Evaluations> evaluations = CountEvaluations(body, costs);
  WorkCounts work{.bytes = CountWork(body).bytes};
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    const int64_t length = op.opcode == kReduce ? ReducedLength(op, body.shape(op.operands[0])) : 1;
    work.operations += op.opcode == kParameter
                           ? evaluations[value].gathered * kOperationsInGather
                           : evaluations[value].count * static_cast<double>(length) * OperationsOf(op.opcode);
  }
  if (!costs.is_gpu()) return work;
  const KernelShape kernel = ShapeOfKernel(body);
  const int64_t threads = kernel.rows > 0 ? std::min(kernel.count, kernel.rows * kMaxGpuThreadsInRow) : kernel.count;
  const double slowdown = std::max(kThreadsToFillGpu / static_cast<double>(threads), 1.0);
  return {.operations = work.operations * slowdown, .bytes = work.bytes * slowdown};
}

}  // namespace hlofarm::compiler
