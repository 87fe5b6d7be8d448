// Kernels from Triton's compiler: dots with what surrounds them, attention, and rows.
#include <algorithm>

#include "backends/backend.h"
#include "backends/triton/configs.h"
#include "backends/triton/kernels.h"
#include "backends/triton/outline.h"
#include "backends/triton/support.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm {
namespace {

// One tiling serves all the fusions of a region, so it is chosen for the one that has the most dots.
Computation MainFusion(const Subject& subject) {
  if (!FindContraction(subject.region)) return subject.region;
  const Computation outlined = triton::OutlineFusions(subject.region, subject.target.sm).value();
  const auto dots_in = [](const Instruction& op) {
    return op.opcode == Opcode::kCall ? triton::DotsOf(*op.bodies[0]).size() : 0;
  };
  return *std::ranges::max_element(outlined.instructions, {}, dots_in)->bodies[0];
}

class Triton final : public Backend {
 public:
  std::string_view name() const override { return "triton"; }

  bool Considers(const Subject& subject) const override {
    return subject.target.device == DeviceKind::kCuda &&
           std::ranges::count(subject.region.instructions, Opcode::kConvolution, &Instruction::opcode) == 0;
  }

  // Around a dot, what Triton does not support is left to our own kernels.
  std::optional<Objection> Refuses(const Subject& subject) const override {
    const int sm = subject.target.sm;
    if (std::optional<Objection> refusal = triton::CheckCapability(sm)) return refusal;
    const Values dots = triton::DotsOf(subject.region);
    if (dots.empty()) return triton::CheckFusion(subject.region, sm);
    for (const Value dot : dots) {
      if (std::optional<Objection> refusal = triton::CheckInstruction(subject.region, dot, sm)) return refusal;
    }
    const absl::Status outlined = triton::OutlineFusions(subject.region, sm).status();
    if (outlined.ok()) return std::nullopt;
    return Objection{Verdict::Kind::kRefusedShape, std::string(outlined.message())};
  }

  std::vector<Config> ListConfigs(const Subject& subject) const override {
    return triton::ConfigsFor(MainFusion(subject), subject.target, /*exhaustive=*/false);
  }
  std::vector<Config> ListEveryConfig(const Subject& subject) const override {
    return triton::ConfigsFor(MainFusion(subject), subject.target, /*exhaustive=*/true);
  }

  Computation Apply(const Subject& subject, const Config&) const override {
    return Fuse(triton::OutlineFusions(subject.region, subject.target.sm).value());
  }

  LibraryCall Lower(const Computation&, const Target&, const Config&) const override {
    HF_FATAL("a Triton fusion is compiled, not called");
  }
};

}  // namespace

const Backend& TritonBackend() {
  static const Triton backend;
  return backend;
}

}  // namespace hlofarm
