#include <algorithm>

#include "backends/library_backend.h"
#include "backends/vendor_backends.h"
#include "base/summation.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/contractions.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"

namespace hlofarm::backends {
namespace {

using enum options::Refusal::Kind;
using enum Opcode;

// Below these sizes a call costs more than its work.
constexpr int64_t kMinElements = 64;
constexpr int64_t kMinSide = 8;
constexpr int64_t kMinSummed = 4096;
// The operator keeps this many totals on the stack.
constexpr int64_t kMaxTotals = 1 << 16;
constexpr size_t kMaxMembers = 100;

// These are the operators that the snapshot of February 2022 computes correctly. It has no exp, log or tanh, and its
// maximum and minimum lose a NaN.
constexpr MappedOp kOperators[] = {
    {kAbs, runtime::LibraryOp::kAbs},           {kCeil, runtime::LibraryOp::kCeil},
    {kFloor, runtime::LibraryOp::kFloor},       {kLogistic, runtime::LibraryOp::kLogistic},
    {kNegate, runtime::LibraryOp::kNegate},     {kRoundEven, runtime::LibraryOp::kRoundEven},
    {kSqrt, runtime::LibraryOp::kSqrt},         {kAdd, runtime::LibraryOp::kAdd},
    {kDivide, runtime::LibraryOp::kDivide},     {kMultiply, runtime::LibraryOp::kMultiply},
    {kSubtract, runtime::LibraryOp::kSubtract},
};

// Fills in the sizes alone. They are right only if the reduced dimensions are adjacent.
runtime::XnnpackSum SizesOf(const Computation& computation, const Instruction& reduce) {
  const std::span<const int64_t> dims = computation.shape(reduce.operands[0]).dims;
  const int64_t first = reduce.dims().front();
  const int64_t end = reduce.dims().back() + 1;
  return {.outer = Product(dims.first(first)),
          .length = Product(dims.subspan(first, end - first)),
          .inner = Product(dims.subspan(end))};
}

std::optional<std::string> RefusesDot(const runtime::Gemm& gemm) {
  if (std::max({gemm.m, gemm.n, gemm.k}) < kMinSide) return Cat("every side of the dot is shorter than ", kMinSide);
  if (!gemm.batch.empty() && std::min(gemm.m, gemm.n) == 1)
    return "the dot is a batch of matrix-vector multiplications";
  if (gemm.k > kMaxRunningSum) return Cat("its sums of more than ", kMaxRunningSum, " products would drift");
  if (gemm.lhs.transposed) return "the dot's left operand is transposed";
  if (gemm.rhs.leading != (gemm.rhs.transposed ? gemm.k : gemm.n)) return "the dot's right operand has gaps";
  return std::nullopt;
}

std::optional<std::string> RefusesReduce(const Computation& computation, const Instruction& reduce) {
  if (compiler::CombinerOf(*reduce.bodies[0]) != kAdd || ConstantUnder(computation, reduce.operands[1]) != 0.0)
    return "its only reduction is a sum from zero";
  if (computation.shape(reduce.operands[0]).Count() < kMinSummed)
    return Cat("the sum has fewer than ", kMinSummed, " inputs");
  if (reduce.dims().empty()) return "the sum is along no dimension";
  const runtime::XnnpackSum sizes = SizesOf(computation, reduce);
  if (sizes.outer * sizes.inner != reduce.shape.Count()) return "the summed dimensions are not neighbours";
  if (sizes.inner > kMaxTotals) return Cat("the sum has rows of more than ", kMaxTotals, " totals");
  return std::nullopt;
}

// Matches XNNPACK's fusions, which are trees of its f32 operators.
class XnnpackMatcher final : public compiler::LibraryMatcher {
 public:
  Traits traits() const override {
    return {.kind = "operators",
            .prefix = "xnnpack_",
            .fusion_roots = options::kRootAnywhere,
            .grows_up = true,
            .merges = true};
  }

  bool SupportsOp(Opcode opcode) const override {
    return opcode == kDot || opcode == kReduce || Lookup(kOperators, opcode);
  }

  std::optional<std::string> Refuses(const Computation& computation, Value value) const override {
    const Instruction& op = computation[value];
    const Type type = computation[op.operands[0]].type();
    if (type != Type::kF32) return Cat("it has no ", Name(op.opcode), " of ", Name(type));
    if (op.opcode == kDot) return RefusesDot(GemmOf(computation, value));
    if (op.opcode == kReduce) return RefusesReduce(computation, op);
    if (op.shape.Count() < kMinElements)
      return Cat("the ", Name(op.opcode), " has fewer than ", kMinElements, " elements");
    const auto is_whole = [&](Value operand) {
      return compiler::ViewAsBroadcast(computation, operand).count == op.shape.Count();
    };
    if (std::ranges::none_of(op.operands, is_whole))
      return Cat("every operand of the ", Name(op.opcode), " is a broadcast");
    return std::nullopt;
  }

  bool MayAbsorb(const Computation& /*computation*/, const compiler::LibraryFusion& fusion,
                 Value /*value*/) const override {
    return fusion.members.size() < kMaxMembers;
  }
};

// Returns the call for one op that the matcher accepts.
artifact::ExternalCall XnnpackCallOf(const Computation& body, Value value, const PlaceOf& place_of) {
  const Instruction& op = body[value];
  if (op.opcode == kDot) {
    return runtime::MakeExternalCall(
        runtime::XnnpackMatmul{DescribeMatmul(body, compiler::ViewsInBody(body, value), place_of)});
  }
  if (op.opcode == kReduce) {
    runtime::XnnpackSum sum = SizesOf(body, op);
    sum.input = place_of(op.operands[0]);
    sum.out = place_of(value);
    return runtime::MakeExternalCall(sum);
  }
  runtime::XnnpackMap map{.op = *Lookup(kOperators, op.opcode),
                          .count = op.shape.Count(),
                          .lhs = DescribeBroadcast(body, op.operands[0], place_of),
                          .out = place_of(value)};
  if (op.operands.size() == 2) map.rhs = DescribeBroadcast(body, op.operands[1], place_of);
  return runtime::MakeExternalCall(map);
}

class Xnnpack final : public LibraryCallBackend {
 public:
  Xnnpack() : LibraryCallBackend({.name = "xnnpack", .device = options::DeviceKind::kCpu}) {}

  bool Considers(const CompileUnit& unit) const override {
    const std::vector<Instruction>& ops = unit.computation.instructions;
    return !unit.target().is_gpu() && std::ranges::none_of(ops, compiler::UpdatesInPlace, &Instruction::opcode) &&
           FindRoot(unit.computation, unit) != ops.end();
  }

  // It must take all of a computation's dots, since a computation is credited to the back end of its costliest op.
  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    const Computation computation = compiler::WidenContractions(unit.computation);
    const std::vector<compiler::LibraryFusion> fusions = FusionsOf(computation, unit);
    const auto refusal_of = [&](Value value) -> std::optional<options::Refusal> {
      const std::optional<std::string> reason = matcher_.Refuses(computation, value);
      if (!reason) return std::nullopt;
      const bool is_f32 = computation[computation[value].operands[0]].type() == Type::kF32;
      return MakeRefusal(is_f32 ? kRefusedShape : kRefusedType, *reason);
    };
    for (Value value = computation.size() - 1; value >= 0; --value) {
      const Instruction& op = computation[value];
      const auto holds_it = [&](const auto& fusion) { return std::ranges::binary_search(fusion.members, value); };
      if (!compiler::IsContraction(op.opcode) || std::ranges::any_of(fusions, holds_it)) continue;
      if (op.opcode == kConvolution) return MakeRefusal(kRefusedOp, "it is given no convolution");
      return refusal_of(value).value_or(MakeRefusal(kRefusedOp, "--library-fusion allows no fusion to start at a dot"));
    }
    if (!fusions.empty()) return std::nullopt;
    return refusal_of(ValueOf(computation, *FindRoot(computation, unit)));
  }

  // XNNPACK packs a dot's weights on each run and passes through memory for each op, so it is not promising.
  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const Computation computation = compiler::WidenContractions(unit.computation);
    return {{.name = compiler::NameOf(computation, FusionsOf(computation, unit), matcher_), .promising = false}};
  }

 private:
  std::vector<Instruction>::const_iterator FindRoot(const Computation& computation, const CompileUnit& unit) const {
    const auto may_be_root = [&](const Instruction& op) { return matcher_.MayBeRoot(op, unit.options.fusion_roots); };
    return std::ranges::find_if(computation.instructions, may_be_root);
  }

  std::vector<compiler::LibraryFusion> FusionsOf(const Computation& computation, const CompileUnit& unit) const {
    return compiler::GrowLibraryFusions(computation, matcher_, unit.options.fusion_roots);
  }

  Computation FuseCalls(const CompileUnit& unit, const Config& /*config*/) const override {
    const Computation computation = compiler::WidenContractions(unit.computation);
    return compiler::Fuse(compiler::OutlineLibraryFusions(computation, FusionsOf(computation, unit), matcher_),
                          compiler::CostModel(unit.target()));
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& target,
                                      const Config& /*config*/) const override {
    const auto source_of = [&](Value value) { return compiler::ViewAsBroadcast(body, value).source; };
    const auto result = static_cast<int>(body.parameters.size());
    std::vector<artifact::Place> places(body.size());
    artifact::CompiledComputation lowered;
    for (Value value = 0; value < body.size(); ++value) {
      if (body[value].opcode == kParameter) places[value] = {static_cast<int>(body[value].index()), 0};
      if (!matcher_.SupportsOp(body[value].opcode)) continue;
      if (value == source_of(body.results[0])) {
        places[value] = {result, 0};
      } else {
        places[value] = {result + 1, lowered.scratch_bytes};
        lowered.scratch_bytes += RoundUp(body.shape(value).Bytes(), target.alignment());
      }
      lowered.steps.push_back(XnnpackCallOf(body, value, [&](Value stored) { return places[source_of(stored)]; }));
    }
    return lowered;
  }

  XnnpackMatcher matcher_;
};

}  // namespace

const Backend& XnnpackBackend() {
  static const Xnnpack backend;
  return backend;
}

}  // namespace hlofarm::backends
