#include "artifact/migration/migration.h"

#include <capnp/serialize.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "artifact/migration/steps.h"

namespace hlofarm::artifact {
namespace {

// Cap'n Proto counts two or three levels for each loop or branch, so this is above the nesting of any model.
constexpr int kNestingLimit = 1024;

// Every overload of Get throws kj::Exception if the message is damaged.
template <typename T, typename List>
std::vector<T> GetEach(List list);

std::string Get(capnp::Text::Reader text) { return {text.begin(), text.end()}; }
std::string Get(capnp::Data::Reader data) { return {data.asChars().begin(), data.size()}; }
Shape Get(hfx::Shape::Reader in) { return {static_cast<Type>(in.getType()), MigrateDims(in.getDims())}; }
CpuKernel::Import Get(hfx::CpuKernel::Import::Reader in) { return {Get(in.getName()), in.getOffset()}; }

Kernel Get(hfx::Kernel::Reader kernel) {
  switch (kernel.which()) {
    case hfx::Kernel::CPU: {
      const auto in = kernel.getCpu();
      return CpuKernel{Get(in.getImage()), in.getEntryOffset(), GetEach<CpuKernel::Import>(in.getImports()),
                       in.getWorkItems(), in.getGrain()};
    }
    case hfx::Kernel::GPU: {
      const auto in = kernel.getGpu();
      return GpuKernel{Get(in.getCubin()), Get(in.getEntry()), in.getBlocks(), in.getThreads(),
                       in.getDynamicSharedBytes()};
    }
  }
  ThrowUnknownKind("kernel");
}

options::Refusal Get(hfx::Refusal::Reader in) {
  return {.backend = Get(in.getBackend()), .reason = Get(in.getReason())};
}

options::Trial Get(hfx::Trial::Reader in) {
  return {Get(in.getBackend()), Get(in.getConfig()), in.getNanoseconds(), Get(in.getRejection())};
}

options::Choice Get(hfx::Choice::Reader in) {
  return {.key = Get(in.getKey()),
          .computation = Get(in.getComputation()),
          .winner = Get(in.getWinner()),
          .untuned = Get(in.getUntuned()),
          .others = GetEach<options::Trial>(in.getOthers()),
          .library = Get(in.getLibrary())};
}

CompiledComputation GetComputation(hfx::Computation::Reader in, options::DeviceKind device) {
  CompiledComputation computation{.scratch_bytes = in.getScratchBytes(),
                                  .ops = GetEach<std::string>(in.getOps()),
                                  .refusals = GetEach<options::Refusal>(in.getRefusals()),
                                  .choice = Get(in.getChoice())};
  for (const hfx::ComputationStep::Reader step : in.getSteps()) computation.steps.push_back(MigrateStep(step, device));
  return computation;
}

Slice Get(hfx::Slice::Reader in) {
  return {static_cast<Space>(in.getSpace()), in.getIndex(), in.getOffset(), in.getBytes()};
}

std::vector<Step> Get(capnp::List<hfx::Step>::Reader list) { return GetEach<Step>(list); }

Step Get(hfx::Step::Reader step) {
  switch (step.which()) {
    case hfx::Step::CALL:
      return {CallStep{step.getCall().getComputation(), GetEach<Slice>(step.getCall().getBuffers())}};
    case hfx::Step::COPY: return {CopyStep{Get(step.getCopy().getFrom()), Get(step.getCopy().getTo())}};
    case hfx::Step::LOOP: {
      const auto in = step.getLoop();
      return {LoopStep{Get(in.getCondition()), Get(in.getPredicate()), Get(in.getBody()),
                       in.getCounted() ? std::optional(in.getTrips()) : std::nullopt}};
    }
    case hfx::Step::BRANCH: {
      const auto in = step.getBranch();
      return {BranchStep{Get(in.getIndex()), GetEach<std::vector<Step>>(in.getBranches())}};
    }
  }
  ThrowUnknownKind("step");
}

Provenance::Body Get(hfx::Provenance::Body::Reader in) {
  return {Get(in.getText()),
          {in.getMultiplyAdds(), in.getOperations(), in.getBytes(), static_cast<Arithmetic>(in.getArithmetic())}};
}

Provenance::Op Get(hfx::Provenance::Op::Reader in) { return {Get(in.getName()), Get(in.getDetail()), in.getIsMajor()}; }
Provenance::Use Get(hfx::Provenance::Use::Reader in) { return {in.getOp(), in.getSource(), in.getLine()}; }

Provenance::Call Get(hfx::Provenance::Call::Reader in) {
  return {GetEach<Provenance::Use>(in.getUses()), in.getLiveBytes()};
}

Provenance Get(hfx::Provenance::Reader in) {
  const options::CompileOptions options{.matmul_precision = in.getHighestMatmulPrecision()
                                                                ? options::MatmulPrecision::kHighest
                                                                : options::MatmulPrecision::kDefault,
                                        .prefer = Get(in.getPrefer()),
                                        .fusion_roots = in.getFusionRoots()};
  return {.options = options::RecordedSettings(options),
          .sources = GetEach<std::string>(in.getSources()),
          .ops = GetEach<Provenance::Op>(in.getOps()),
          .computations = GetEach<Provenance::Body>(in.getComputations()),
          .calls = GetEach<Provenance::Call>(in.getCalls())};
}

template <typename T, typename List>
std::vector<T> GetEach(List list) {
  std::vector<T> values;
  values.reserve(list.size());
  for (const auto& element : list) values.push_back(Get(element));
  return values;
}

// Returns an empty string if the text does not start with the prefix.
std::string After(std::string_view prefix, const std::string& text) {
  return text.starts_with(prefix) ? text.substr(prefix.size()) : "";
}

// These versions store a short name such as "cuda:sm_90", and only the provenance names the CUDA toolkit.
absl::StatusOr<options::Target> GetTarget(hfx::Artifact::Reader in) {
  const auto device = static_cast<options::DeviceKind>(in.getDevice());
  const std::string name = Get(in.getTarget());
  if (device == options::DeviceKind::kCpu)
    return options::Target::Cpu(After("cpu:", name), GetEach<std::string>(in.getCpuFeatures()));
  int sm = 0;
  if (device != options::DeviceKind::kCuda || !absl::SimpleAtoi(After("cuda:sm_", name), &sm)) {
    return Invalid("the target is unknown");
  }
  return options::Target::Cuda(sm, After(name + ":", Get(in.getProvenance().getTarget())));
}

absl::StatusOr<Artifact> GetArtifact(hfx::Artifact::Reader in, std::string_view constants) {
  Artifact artifact{.compiler = Get(in.getCompiler()),
                    .parameters = GetEach<Shape>(in.getParameters()),
                    .results = GetEach<Shape>(in.getResults()),
                    .scratch_bytes = in.getScratchBytes(),
                    .kernels = GetEach<Kernel>(in.getKernels()),
                    .steps = Get(in.getSteps())};
  HF_ASSIGN_OR_RETURN(artifact.target, GetTarget(in));
  for (const int donor : in.getDonors()) artifact.donors.push_back(donor);
  for (const hfx::Computation::Reader computation : in.getComputations()) {
    artifact.computations.push_back(GetComputation(computation, artifact.target.device()));
  }
  for (const int64_t bytes : in.getConstantBytes()) {
    if (bytes < 0 || std::cmp_greater(bytes, constants.size())) return Invalid("a constant lies outside the file");
    artifact.constants.emplace_back(constants.substr(0, bytes));
    constants.remove_prefix(bytes);
  }
  if (!constants.empty()) return Invalid("bytes follow the last constant");
  return artifact;
}

}  // namespace

absl::StatusOr<DescribedArtifact> MigrateArtifact(std::string_view description, std::string_view constants,
                                                  bool with_provenance) {
  if (description.size() % sizeof(capnp::word) != 0) return Invalid("its description has an impossible length");
  // The reader needs aligned words, which the caller's bytes need not be.
  auto words = kj::heapArray<capnp::word>(description.size() / sizeof(capnp::word));
  std::ranges::copy(description, words.asChars().begin());
  try {
    // No field is read more than a few times, so only a message that points at the same bytes again and again runs out.
    capnp::FlatArrayMessageReader message(words,
                                          {.traversalLimitInWords = 4 * words.size(), .nestingLimit = kNestingLimit});
    const auto root = message.getRoot<hfx::Artifact>();
    DescribedArtifact read;
    HF_ASSIGN_OR_RETURN(read.artifact, GetArtifact(root, constants));
    if (with_provenance && root.hasProvenance()) read.provenance = Get(root.getProvenance());
    return read;
  } catch (const kj::Exception& error) {
    return Invalid(error.getDescription().cStr());
  }
}

}  // namespace hlofarm::artifact
