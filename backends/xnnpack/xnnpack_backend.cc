// XNNPACK's dots, sums and element-wise ops. Narrower floats are widened around a dot.
#include <algorithm>

#include "backends/backend.h"
#include "backends/xnnpack/matcher.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/kernel_shape.h"
#include "compiler/ir/contractions.h"

namespace hlofarm {
namespace {

class Xnnpack final : public Backend {
 public:
  std::string_view name() const override { return "xnnpack"; }

  bool Considers(const Subject& subject) const override {
    const std::vector<Instruction>& ops = subject.region.instructions;
    return subject.target.device == DeviceKind::kCpu &&
           std::ranges::none_of(ops, UpdatesInPlace, &Instruction::opcode) &&
           std::ranges::any_of(ops, [&](const Instruction& op) { return matcher_.MayStart(op, subject.starters); });
  }

  // It must take a region's dots, since a computation is credited to the back end of its costliest op.
  std::optional<Objection> Refuses(const Subject& subject) const override {
    const Computation region = WidenContractions(subject.region);
    const std::vector<LibraryFusion> fusions = GrowLibraryFusions(region, matcher_, subject.starters);
    const auto objection_to = [&](Value value) -> std::optional<Objection> {
      const std::optional<std::string> reason = matcher_.Refuses(region, value);
      if (!reason) return std::nullopt;
      const bool is_f32 = region[region[value].operands[0]].type() == Type::kF32;
      return Objection{is_f32 ? Verdict::Kind::kRefusedShape : Verdict::Kind::kRefusedType, *reason};
    };
    for (Value value = region.size() - 1; value >= 0; --value) {
      const Instruction& op = region[value];
      const auto holds_it = [&](const LibraryFusion& fusion) {
        return std::ranges::binary_search(fusion.members, value);
      };
      if (!IsContraction(op.opcode) || std::ranges::any_of(fusions, holds_it)) continue;
      if (op.opcode == Opcode::kConvolution) return Objection{Verdict::Kind::kRefusedOp, "we give it no convolution"};
      return objection_to(value).value_or(
          Objection{Verdict::Kind::kRefusedOp, "--library-fusion starts none at a dot"});
    }
    if (!fusions.empty()) return std::nullopt;
    const auto starter = std::ranges::find_if(
        region.instructions, [&](const Instruction& op) { return matcher_.MayStart(op, subject.starters); });
    return objection_to(ValueOf(region, *starter));
  }

  // It packs a dot's weights on each run, and passes through memory for each op, so it seldom wins.
  std::vector<Config> ListConfigs(const Subject& subject) const override {
    const Computation region = WidenContractions(subject.region);
    return {{.name = NameOf(region, GrowLibraryFusions(region, matcher_, subject.starters), matcher_),
             .kernels = DefaultKernelOptions(subject.target),
             .promising = false,
             .method = Method::kLibraryFusion}};
  }

  Computation Apply(const Subject& subject, const Config&) const override {
    const Computation region = WidenContractions(subject.region);
    return Fuse(OutlineLibraryFusions(region, GrowLibraryFusions(region, matcher_, subject.starters), matcher_));
  }

  LibraryCall Lower(const Computation& body, const Target& target, const Config&) const override {
    const auto source_of = [&](Value value) { return ViewAsSpread(body, value).source; };
    const auto result = static_cast<int>(body.parameters.size());
    std::vector<Place> places(body.size());
    LibraryCall call;
    for (Value value = 0; value < body.size(); ++value) {
      if (body[value].opcode == Opcode::kParameter) places[value] = {static_cast<int>(body[value].index()), 0};
      if (!matcher_.SupportsOp(body[value].opcode)) continue;
      if (value == source_of(body.results[0])) {
        places[value] = {result, 0};
      } else {
        places[value] = {result + 1, call.scratch_bytes};
        call.scratch_bytes += RoundUp(body.shape(value).Bytes(), target.alignment());
      }
      call.steps.push_back(XnnpackStepOf(body, value, [&](Value stored) { return places[source_of(stored)]; }));
    }
    return call;
  }

 private:
  XnnpackMatcher matcher_;
};

}  // namespace

const Backend& XnnpackBackend() {
  static const Xnnpack backend;
  return backend;
}

}  // namespace hlofarm
