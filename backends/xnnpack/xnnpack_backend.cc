#include "backends/xnnpack/xnnpack_backend.h"

#include <algorithm>

#include "backends/library_backend.h"
#include "backends/xnnpack/matcher.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/kernel_shape.h"
#include "compiler/ir/contractions.h"

namespace hlofarm::backends {
namespace {

class Xnnpack final : public LibraryCallBackend {
 public:
  Xnnpack() : LibraryCallBackend({.name = "xnnpack", .device = options::DeviceKind::kCpu}) {}

  bool Considers(const CompileUnit& unit) const override {
    const std::vector<Instruction>& ops = unit.computation.instructions;
    return !unit.target().is_gpu() && std::ranges::none_of(ops, compiler::UpdatesInPlace, &Instruction::opcode) &&
           std::ranges::any_of(
               ops, [&](const Instruction& op) { return matcher_.MayBeRoot(op, unit.options.fusion_roots); });
  }

  // It must take all of a computation's dots, since a computation is credited to the back end of its costliest op.
  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    const Computation computation = compiler::WidenContractions(unit.computation);
    const std::vector<compiler::LibraryFusion> fusions =
        compiler::GrowLibraryFusions(computation, matcher_, unit.options.fusion_roots);
    const auto refusal_of = [&](Value value) -> std::optional<options::Refusal> {
      const std::optional<std::string> reason = matcher_.Refuses(computation, value);
      if (!reason) return std::nullopt;
      const bool is_f32 = computation[computation[value].operands[0]].type() == Type::kF32;
      return MakeRefusal(is_f32 ? options::Refusal::Kind::kRefusedShape : options::Refusal::Kind::kRefusedType,
                         *reason);
    };
    for (Value value = computation.size() - 1; value >= 0; --value) {
      const Instruction& op = computation[value];
      const auto holds_it = [&](const compiler::LibraryFusion& fusion) {
        return std::ranges::binary_search(fusion.members, value);
      };
      if (!compiler::IsContraction(op.opcode) || std::ranges::any_of(fusions, holds_it)) continue;
      if (op.opcode == Opcode::kConvolution)
        return MakeRefusal(options::Refusal::Kind::kRefusedOp, "it is given no convolution");
      return refusal_of(value).value_or(
          MakeRefusal(options::Refusal::Kind::kRefusedOp, "--library-fusion allows no fusion to start at a dot"));
    }
    if (!fusions.empty()) return std::nullopt;
    const auto root = std::ranges::find_if(computation.instructions, [&](const Instruction& op) {
      return matcher_.MayBeRoot(op, unit.options.fusion_roots);
    });
    return refusal_of(ValueOf(computation, *root));
  }

  // XNNPACK packs a dot's weights on each run and passes through memory for each op, so it is not promising.
  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const Computation computation = compiler::WidenContractions(unit.computation);
    return {{.name = compiler::NameOf(
                 computation, compiler::GrowLibraryFusions(computation, matcher_, unit.options.fusion_roots), matcher_),
             .promising = false}};
  }

 private:
  Computation FuseCalls(const CompileUnit& unit, const Config& /*config*/) const override {
    const Computation computation = compiler::WidenContractions(unit.computation);
    return compiler::Fuse(compiler::OutlineLibraryFusions(
        computation, compiler::GrowLibraryFusions(computation, matcher_, unit.options.fusion_roots), matcher_));
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& target,
                                      const Config& /*config*/) const override {
    const auto source_of = [&](Value value) { return compiler::ViewAsBroadcast(body, value).source; };
    const auto result = static_cast<int>(body.parameters.size());
    std::vector<artifact::Place> places(body.size());
    artifact::CompiledComputation lowered;
    for (Value value = 0; value < body.size(); ++value) {
      if (body[value].opcode == Opcode::kParameter) places[value] = {static_cast<int>(body[value].index()), 0};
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
