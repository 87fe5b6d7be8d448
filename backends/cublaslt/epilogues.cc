#include "backends/cublaslt/epilogues.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "compiler/fusion/fusion.h"
#include "compiler/interpreter/arithmetic.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

constexpr size_t kMaxOpsInGelu = 16;

double Gelu(double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))); }

// Finds the longest epilogue of one dot.
class EpilogueFinder {
 public:
  EpilogueFinder(const Computation& computation, Value dot) : computation_(computation), fusion_{{dot}} {
    const runtime::Gemm gemm = GemmOf(computation, dot);
    if (!gemm.batch.empty()) return;
    TakeBias(gemm.n);
    if (!TakeRelu()) TakeGelu();
  }

  const compiler::LibraryFusion& fusion() const { return fusion_; }
  const std::vector<std::pair<runtime::LibraryOp, Value>>& ops() const { return ops_; }

 private:
  // Whether any member but the last is used outside `members`.
  bool HasOutsideUsers(const std::vector<Value>& members) const {
    const auto is_inner = [&](Value value) {
      return value != members.back() && std::ranges::binary_search(members, value);
    };
    for (Value value = 0; value < computation_.size(); ++value) {
      if (!std::ranges::binary_search(members, value) && std::ranges::any_of(computation_[value].operands, is_inner))
        return true;
    }
    return std::ranges::any_of(computation_.results, is_inner);
  }

  // Absorbs the user of the fusion's output, after any reshapes, if it has `opcode` and its other operand `fits`.
  bool TakeBinary(Opcode opcode, runtime::LibraryOp op, const std::function<bool(Value)>& fits) {
    std::vector<Value> members = fusion_.members;
    for (Value value = members.back() + 1; value < computation_.size(); ++value) {
      const Instruction& user = computation_[value];
      if (std::ranges::count(user.operands, members.back()) != 1) continue;
      const Value other = user.operands[user.operands[0] == members.back() ? user.operands.size() - 1 : 0];
      members.push_back(value);
      if (user.opcode == kReshape) continue;
      if (user.opcode != opcode || !fits(other) || HasOutsideUsers(members)) return false;
      fusion_.members = members;
      ops_.emplace_back(op, other);
      return true;
    }
    return false;
  }

  void TakeBias(int64_t columns) {
    TakeBinary(kAdd, runtime::LibraryOp::kAdd, [&](Value bias) {
      const compiler::BroadcastView view = compiler::ViewAsBroadcast(computation_, bias);
      return columns > 1 && view.count == columns && view.repeat == 1;
    });
  }

  bool TakeRelu() {
    return TakeBinary(kMaximum, runtime::LibraryOp::kRelu,
                      [&](Value floor) { return ConstantUnder(computation_, floor) == 0.0; });
  }

  // Models write GELU in many ways, so it is recognized numerically. Additions, multiplications and tanh give smooth
  // functions; one that matches GELU at these points, to within the rounding of its constants, is taken to be GELU.
  void TakeGelu() {
    using Curve = std::vector<double>;
    const Curve points{-1e4, -20, -4,  -3,  -2.5, -2,  -1.5, -1, -0.6, -0.2, 0,
                       0.1,  0.4, 0.8, 1.2, 1.7,  2.2, 3,    5,  20,   1e4};
    const double unit = std::ldexp(1.0, -Info(computation_[fusion_.output()].type()).mantissa_bits);
    std::map<Value, Curve> curves{{fusion_.output(), points}};
    std::vector<Value> members = fusion_.members;
    for (Value value = fusion_.output() + 1; value < computation_.size() && curves.size() <= kMaxOpsInGelu; ++value) {
      const Instruction& op = computation_[value];
      const auto is_curve = [&](Value operand) { return curves.contains(operand); };
      const auto is_known = [&](Value operand) { return is_curve(operand) || ConstantUnder(computation_, operand); };
      if (op.opcode != kAdd && op.opcode != kMultiply && op.opcode != kTanh && op.opcode != kReshape) continue;
      if (std::ranges::none_of(op.operands, is_curve) || !std::ranges::all_of(op.operands, is_known)) continue;
      Curve curve;
      bool agrees = true;
      for (size_t i = 0; i < points.size(); ++i) {
        const auto at = [&](Value operand) {
          return is_curve(operand) ? curves[operand][i] : *ConstantUnder(computation_, operand);
        };
        curve.push_back(op.opcode == kReshape ? at(op.operands[0])
                                              : compiler::interpreter::FloatArithmetic(
                                                    op.opcode, at(op.operands.front()), at(op.operands.back())));
        agrees &= std::abs(curve[i] - Gelu(points[i])) <= unit * std::min(std::abs(points[i]), 1.0);
      }
      curves[value] = std::move(curve);
      members.push_back(value);
      if (!agrees || HasOutsideUsers(members)) continue;
      fusion_.members = members;
      ops_.emplace_back(runtime::LibraryOp::kGelu, compiler::kNoValue);
      return;
    }
  }

  const Computation& computation_;
  compiler::LibraryFusion fusion_;
  std::vector<std::pair<runtime::LibraryOp, Value>> ops_;  // Each op is paired with its other operand.
};

}  // namespace

std::vector<compiler::LibraryFusion> FindEpilogues(const Computation& computation) {
  std::vector<compiler::LibraryFusion> fusions;
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode != kDot || computation[value].type() == Type::kF64) continue;
    const EpilogueFinder finder(computation, value);
    // With one row, each of two added dots looks like a bias for the other.
    const auto overlaps = [&](const compiler::LibraryFusion& other) {
      return std::ranges::find_first_of(other.members, finder.fusion().members) != other.members.end();
    };
    if (!finder.ops().empty() && std::ranges::none_of(fusions, overlaps)) fusions.push_back(finder.fusion());
  }
  return fusions;
}

std::vector<runtime::EpilogueOp> EpilogueOf(const Computation& body) {
  const EpilogueFinder finder(body, ValueOf(body, *compiler::FindContraction(body)));
  std::vector<runtime::EpilogueOp> epilogue;
  for (const auto& [op, operand] : finder.ops()) {
    epilogue.push_back({op, op == runtime::LibraryOp::kAdd ? DescribeBroadcast(body, operand, PlacesOfInterface(body))
                                                           : runtime::BroadcastOperand{}});
  }
  return epilogue;
}

}  // namespace hlofarm::backends
