#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "backends/cublaslt/integer_operands.h"
#include "backends/library_backend.h"
#include "backends/stored_windows.h"
#include "backends/vendor_backends.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/interpreter/element.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/excess_precision.h"
#include "compiler/passes/narrow_integer_dots.h"

namespace hlofarm::backends {
namespace {

using enum options::Refusal::Kind;
using enum Opcode;

constexpr size_t kMaxOpsInGelu = 16;

double Gelu(double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))); }

// Finds the longest epilogue of one dot. It has a bias for each column and an addend of the dot's own size, such as a
// residual or another dot, in either order, and then ReLU or GELU. Each is optional.
class EpilogueFinder {
 public:
  EpilogueFinder(const Computation& computation, Value dot, bool takes_addend)
      : computation_(computation), fusion_{{dot}} {
    const runtime::Gemm gemm = GemmOf(computation, dot);
    if (!gemm.batch.empty()) return;
    const bool has_bias = TakeTerm(gemm.n);
    has_addend_ = takes_addend && TakeTerm(gemm.m * gemm.n);
    if (has_addend_ && !has_bias) TakeTerm(gemm.n);
    const auto is_zero = [&](Value floor) { return ConstantUnder(computation, floor) == 0.0; };
    if (!TakeBinary(kMaximum, runtime::LibraryOp::kRelu, is_zero)) TakeGelu();
  }

  const compiler::LibraryFusion& fusion() const { return fusion_; }
  const std::vector<std::pair<runtime::LibraryOp, Value>>& ops() const { return ops_; }
  bool has_addend() const { return has_addend_; }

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

  // Absorbs the addition of an array that repeats every `count` elements. A sum that may cancel must be rounded first.
  bool TakeTerm(int64_t count) {
    if (count <= 1 || (!ops_.empty() && compiler::FindCancelledSums(computation_)[fusion_.output()])) return false;
    return TakeBinary(kAdd, runtime::LibraryOp::kAdd, [&](Value term) {
      const compiler::BroadcastView view = compiler::ViewAsBroadcast(computation_, term);
      return view.count == count && view.repeat == 1;
    });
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
  bool has_addend_ = false;
};

// Finds the fusions by pattern, since an activation is several ops that must be taken whole or not at all.
std::vector<compiler::LibraryFusion> FindEpilogues(const Computation& computation, bool takes_addends) {
  std::vector<compiler::LibraryFusion> fusions;
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode != kDot || compiler::AccumulatorOf(computation[value].type()) != Type::kF32) continue;
    const EpilogueFinder finder(computation, value, takes_addends);
    // Each of two added dots could take the other.
    const auto overlaps = [&](const compiler::LibraryFusion& other) {
      return std::ranges::find_first_of(other.members, finder.fusion().members) != other.members.end();
    };
    if (!finder.ops().empty() && std::ranges::none_of(fusions, overlaps)) fusions.push_back(finder.fusion());
  }
  return fusions;
}

// Returns the epilogue in the body of a library call. It is empty for a bare dot.
std::vector<runtime::EpilogueOp> EpilogueOf(const Computation& body) {
  const auto is_elementwise = [](const Instruction& op) { return compiler::Has(op.opcode, compiler::kElementwise); };
  if (std::ranges::none_of(body.instructions, is_elementwise)) return {};
  const EpilogueFinder finder(body, ValueOf(body, *compiler::FindContraction(body)), /*takes_addend=*/true);
  std::vector<runtime::EpilogueOp> epilogue;
  for (const auto& [op, operand] : finder.ops()) {
    epilogue.push_back({op, op == runtime::LibraryOp::kAdd ? DescribeBroadcast(body, operand, PlacesOfInterface(body))
                                                           : runtime::BroadcastOperand{}});
  }
  return epilogue;
}

// A longer sum of s8 products could overflow, and tensor cores may then saturate where they should wrap.
constexpr int64_t kMaxIntegerTerms = INT32_MAX / (INT8_MIN * INT8_MIN);
// Aligning the operands of a smaller integer matmul would multiply their size.
constexpr int64_t kMinIntegerTerms = 8;

// Tuning tries many algorithms with a workspace of this size, and a few with each other size.
constexpr int64_t kMainWorkspaceMebibytes = 32;
constexpr int kMainRanks = 16;
constexpr int kOtherRanks = 2;
constexpr int kPromisingRanks = 3;
constexpr int64_t kF8Alignment = 16;

enum class Strategy : uint8_t { kPlain, kEpilogue, kF8Operands, kEpilogueWithAddend };

struct Settings {
  Strategy strategy = Strategy::kPlain;
  int64_t workspace_bytes = 0;
  HF_FIELDS_WITHOUT_EQUALITY(strategy, workspace_bytes)
};

// Returns the type that a dot's operand was widened from.
Type StorageTypeOf(const auto& computation, Value operand) {
  while (compiler::IsStridedView(computation[operand].opcode)) operand = computation[operand].operands[0];
  return computation[computation[operand].opcode == kConvert ? computation[operand].operands[0] : operand].type();
}

// Tensor cores keep fewer bits of a sum of f8 products, so only an f8 algorithm permits them.
bool MayStayF8(const auto& computation, const Instruction& op, int sm) {
  return op.opcode == kDot && compiler::TakesF8(op.attr<compiler::DotAttr>().algorithm) && op.shape.rank() == 2 &&
         compiler::GpuSupports(op.attr<compiler::DotAttr>().algorithm, sm, StorageTypeOf(computation, op.operands[0]),
                               StorageTypeOf(computation, op.operands[1]), op.type()) &&
         std::ranges::all_of(Join(op.shape.dims, computation.shape(op.operands[0]).dims),
                             [](int64_t size) { return size % kF8Alignment == 0; });
}

// Gives dots their f8 operands back. cuBLASLt needs both to be contiguous along the contracted dimension.
Computation NarrowOperands(const CompileUnit& unit) {
  return compiler::Rewrite(
      unit.computation, [&](compiler::Builder& builder, const Instruction& op) -> std::optional<Values> {
        if (!MayStayF8(builder, op, unit.target().sm)) return std::nullopt;
        Instruction dot = op;
        dot.operands[0] = builder.Convert(op.operands[0], StorageTypeOf(builder, op.operands[0]));
        const Value columns =
            builder.Convert(builder.Transpose(op.operands[1], {1, 0}), StorageTypeOf(builder, op.operands[1]));
        dot.operands[1] = builder.Transpose(columns, {1, 0});
        return Values{builder.Add(std::move(dot))};
      });
}

class CublasLt final : public LibraryCallBackend {
 public:
  CublasLt() : LibraryCallBackend({.name = "cublaslt", .device = options::DeviceKind::kCuda}) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && compiler::FindContraction(unit.computation);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    const Computation dots = compiler::ContractionsToNarrowDots(unit.computation);
    const options::Target& target = unit.target();
    for (const Instruction& op : dots.instructions) {
      if (op.opcode != kDot) continue;
      const auto& [type, sizes] = dots.shape(op.operands[0]);
      if (!IsFloat(type) && type != Type::kS8) return MakeRefusal(kRefusedType, "it is given no dot of ", Name(type));
      if (type == Type::kS8 && (sizes.back() < kMinIntegerTerms || sizes.back() > kMaxIntegerTerms)) {
        return MakeRefusal(kRefusedShape, "it is given sums of s8 only with ", kMinIntegerTerms, " to ",
                           kMaxIntegerTerms, " terms");
      }
      if (type == Type::kBF16 && target.sm < 80)
        return MakeRefusal(kRefusedTarget, "it is given bf16 only from sm_80; the target is ", target.name);
    }
    return RefuseToStoreWindows(unit.computation);
  }

  // Only the device can list the library's algorithms, so a candidate starts as a rank among the suggestions.
  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    std::vector<Config> configs;
    // Writing out a convolution's windows seldom pays if cuDNN can run it directly.
    const Instruction& first = *compiler::FindContraction(unit.computation);
    const bool competes = first.opcode == kDot || compiler::AccumulatorOf(first.type()) != Type::kF32 ||
                          compiler::IsPointwise(first.attr<compiler::ConvolutionAttr>());
    const auto add = [&](Strategy strategy, std::string_view suffix, bool is_outdone = false) {
      for (const int64_t mebibytes : {int64_t{4}, kMainWorkspaceMebibytes, int64_t{0}}) {
        const bool is_main = mebibytes == kMainWorkspaceMebibytes;
        for (int rank = 0; rank < (is_main ? kMainRanks : kOtherRanks); ++rank) {
          const bool promising = is_main ? rank < kPromisingRanks : configs.empty();
          configs.push_back({.name = Cat("heuristic=", rank, ",workspace=", mebibytes, "MiB", suffix),
                             .promising = promising && competes && !is_outdone,
                             .algorithm_rank = rank,
                             .settings = Encode(Settings{strategy, mebibytes << 20})});
        }
      }
    };
    add(Strategy::kPlain, "");
    const Computation dots = compiler::ConvolutionsToDots(unit.computation);
    const bool has_addend = std::ranges::any_of(FindEpilogues(dots, /*takes_addends=*/true), [&](const auto& fusion) {
      return EpilogueFinder(dots, fusion.members.front(), /*takes_addend=*/true).has_addend();
    });
    if (!FindEpilogues(dots, /*takes_addends=*/false).empty()) add(Strategy::kEpilogue, ",epilogue", has_addend);
    if (has_addend) add(Strategy::kEpilogueWithAddend, ",addend");
    const auto may_stay_f8 = [&](const Instruction& op) { return MayStayF8(unit.computation, op, unit.target().sm); };
    if (std::ranges::any_of(unit.computation.instructions, may_stay_f8)) add(Strategy::kF8Operands, ",f8");
    return configs;
  }

 private:
  Computation FuseCalls(const CompileUnit& unit, const Config& config) const override {
    const Strategy strategy = config.SettingsAs<Settings>().strategy;
    Computation computation = AlignIntegerOperands(compiler::ContractionsToNarrowDots(
        strategy == Strategy::kF8Operands ? NarrowOperands(unit) : unit.computation));
    const bool takes_addends = strategy == Strategy::kEpilogueWithAddend;
    if (strategy == Strategy::kEpilogue || takes_addends)
      computation =
          compiler::OutlineLibraryFusions(computation, FindEpilogues(computation, takes_addends), &Instruction::type);
    return compiler::ClaimContractions(compiler::Fuse(computation, compiler::CostModel(unit.target())));
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& target,
                                      const Config& config) const override {
    return CallCublasLt(body, EpilogueOf(body), target.sm, config.SettingsAs<Settings>().workspace_bytes,
                        config.algorithm_rank.value_or(0));
  }
};

}  // namespace

const Backend& CublasLtBackend() {
  static const CublasLt backend;
  return backend;
}

}  // namespace hlofarm::backends
