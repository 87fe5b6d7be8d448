#include <capnp/serialize.h>

#include <algorithm>
#include <cstring>

#include "artifact/artifact.capnp.h"
#include "artifact/artifact.h"
#include "artifact/header.h"
#include "artifact/provenance.h"

namespace hlofarm {
namespace {

// Cap'n Proto counts two or three levels for each loop or branch, so this is well above what the readers admit.
constexpr int kNestingLimit = 4096;

// The getters throw kj::Exception on damage, as Cap'n Proto's own do.
template <typename Out, typename List>
Out GetEach(List list);

std::string Get(capnp::Text::Reader text) { return {text.begin(), text.end()}; }
std::string Get(capnp::Data::Reader data) { return {data.asChars().begin(), data.size()}; }

template <typename Numbers = Dims>
Numbers Get(capnp::List<int64_t>::Reader list) {
  Numbers numbers;
  for (const int64_t value : list) numbers.push_back(value);
  return numbers;
}

[[noreturn]] void UnknownKind(const char* what) {
  kj::throwFatalException(
      kj::Exception(kj::Exception::Type::FAILED, __FILE__, __LINE__, kj::str("unknown kind of ", what)));
}

Shape Get(hfx::Shape::Reader in) { return {static_cast<Type>(in.getType()), Get(in.getDims())}; }
CpuKernel::Import Get(hfx::CpuKernel::Import::Reader in) { return {Get(in.getName()), in.getOffset()}; }

Kernel Get(hfx::Kernel::Reader kernel) {
  switch (kernel.which()) {
    case hfx::Kernel::CPU: {
      const auto in = kernel.getCpu();
      return CpuKernel{Get(in.getImage()), in.getEntryOffset(),
                       GetEach<std::vector<CpuKernel::Import>>(in.getImports()), in.getWorkItems(), in.getGrain()};
    }
    case hfx::Kernel::GPU: {
      const auto in = kernel.getGpu();
      return GpuKernel{Get(in.getCubin()), Get(in.getEntry()), in.getBlocks(), in.getThreads(),
                       in.getDynamicSharedBytes()};
    }
  }
  UnknownKind("kernel");
}

Place Get(hfx::Place::Reader in) { return {in.getBuffer(), in.getOffset()}; }

Matrices Get(hfx::Matrices::Reader in) {
  return {Get(in.getPlace()), static_cast<Type>(in.getType()), in.getRowStride(), in.getColumnStride(),
          Get(in.getBatchStrides())};
}

Spread Get(hfx::Spread::Reader in) { return {Get(in.getPlace()), in.getCount(), in.getRepeat(), in.getConstant()}; }
TailOp Get(hfx::TailOp::Reader in) { return {static_cast<LibraryOp>(in.getOp()), Get(in.getOperand())}; }

MatmulStep Get(hfx::MatmulStep::Reader in) {
  return {.m = in.getM(),
          .n = in.getN(),
          .k = in.getK(),
          .batch = Get(in.getBatch()),
          .lhs = Get(in.getLhs()),
          .rhs = Get(in.getRhs()),
          .out = Get(in.getOut()),
          .compute = static_cast<MatmulCompute>(in.getCompute()),
          .workspace = Get(in.getWorkspace()),
          .workspace_bytes = in.getWorkspaceBytes(),
          .call = static_cast<MatmulCall>(in.getCall()),
          .rank = in.getRank(),
          .tail = GetEach<std::vector<TailOp>>(in.getTail()),
          .algorithm = Get<std::vector<int64_t>>(in.getAlgorithm())};
}

ConvolutionStep Get(hfx::ConvolutionStep::Reader in) {
  return {.input = Get(in.getInput()),
          .filter = Get(in.getFilter()),
          .output = Get(in.getOutput()),
          .input_dims = Get(in.getInputDims()),
          .filter_dims = Get(in.getFilterDims()),
          .output_dims = Get(in.getOutputDims()),
          .strides = Get(in.getStrides()),
          .dilations = Get(in.getDilations()),
          .pad_low = Get(in.getPadLow()),
          .pad_high = Get(in.getPadHigh()),
          .groups = in.getGroups(),
          .tail = GetEach<std::vector<TailOp>>(in.getTail())};
}

StridedArray Get(hfx::StridedArray::Reader in) {
  return {Get(in.getPlace()), static_cast<Type>(in.getType()), Get(in.getDims()), Get(in.getStrides())};
}

GraphStep Get(hfx::GraphStep::Reader in) {
  return {.head = static_cast<GraphHead>(in.getHead()),
          .lhs = Get(in.getLhs()),
          .rhs = Get(in.getRhs()),
          .out = Get(in.getOut()),
          .strides = Get(in.getStrides()),
          .dilations = Get(in.getDilations()),
          .padding = Get(in.getPadding()),
          .may_use_tf32 = in.getMayUseTf32(),
          .tail = GetEach<std::vector<TailOp>>(in.getTail()),
          .workspace = Get(in.getWorkspace()),
          .workspace_bytes = in.getWorkspaceBytes(),
          .rank = in.getRank(),
          .algorithm = Get<std::vector<int64_t>>(in.getAlgorithm())};
}

RoutineStep Get(hfx::RoutineStep::Reader step) {
  switch (step.which()) {
    case hfx::RoutineStep::LAUNCH: {
      const auto in = step.getLaunch();
      return LaunchStep{in.getKernel(), GetEach<std::vector<Place>>(in.getArguments())};
    }
    case hfx::RoutineStep::MATMUL: return Get(step.getMatmul());
    case hfx::RoutineStep::CONVOLUTION: return Get(step.getConvolution());
    case hfx::RoutineStep::COPY: {
      const auto in = step.getCopy();
      return CopyBytesStep{Get(in.getFrom()), Get(in.getTo()), in.getBytes()};
    }
    case hfx::RoutineStep::MAP: {
      const auto in = step.getMap();
      return MapStep{static_cast<LibraryOp>(in.getOp()), in.getCount(), Get(in.getLhs()), Get(in.getRhs()),
                     Get(in.getOut())};
    }
    case hfx::RoutineStep::SUM: {
      const auto in = step.getSum();
      return SumStep{Get(in.getInput()), Get(in.getOut()), in.getOuter(), in.getLength(), in.getInner()};
    }
    case hfx::RoutineStep::GRAPH: return Get(step.getGraph());
  }
  UnknownKind("step in a routine");
}

Refusal Get(hfx::Refusal::Reader in) { return {Get(in.getBackend()), Get(in.getReason())}; }

Trial Get(hfx::Trial::Reader in) {
  return {Get(in.getBackend()), Get(in.getConfig()), in.getNanoseconds(), Get(in.getRejection())};
}

Choice Get(hfx::Choice::Reader in) {
  return {Get(in.getKey()),
          Get(in.getComputation()),
          Get(in.getWinner()),
          Get(in.getUntuned()),
          GetEach<std::vector<Trial>>(in.getOthers()),
          Get(in.getLibrary())};
}

Routine Get(hfx::Routine::Reader in) {
  return {.steps = GetEach<std::vector<RoutineStep>>(in.getSteps()),
          .scratch_bytes = in.getScratchBytes(),
          .ops = GetEach<std::vector<std::string>>(in.getOps()),
          .refusals = GetEach<std::vector<Refusal>>(in.getRefusals()),
          .choice = Get(in.getChoice()),
          .fallback_steps = GetEach<std::vector<RoutineStep>>(in.getFallbackSteps())};
}

Slice Get(hfx::Slice::Reader in) {
  return {static_cast<Space>(in.getSpace()), in.getIndex(), in.getOffset(), in.getBytes()};
}

std::vector<Step> Get(capnp::List<hfx::Step>::Reader list) { return GetEach<std::vector<Step>>(list); }

Step Get(hfx::Step::Reader step) {
  switch (step.which()) {
    case hfx::Step::CALL: {
      const auto in = step.getCall();
      return {CallStep{in.getRoutine(), GetEach<std::vector<Slice>>(in.getBuffers())}};
    }
    case hfx::Step::COPY: {
      const auto in = step.getCopy();
      return {CopyStep{Get(in.getFrom()), Get(in.getTo())}};
    }
    case hfx::Step::LOOP: {
      const auto in = step.getLoop();
      return {LoopStep{Get(in.getCondition()), Get(in.getPredicate()), Get(in.getBody()),
                       in.getCounted() ? std::optional(in.getTrips()) : std::nullopt}};
    }
    case hfx::Step::BRANCH: {
      const auto in = step.getBranch();
      return {BranchStep{Get(in.getIndex()), GetEach<std::vector<std::vector<Step>>>(in.getBranches())}};
    }
  }
  UnknownKind("step");
}

Provenance::Region Get(hfx::Provenance::Region::Reader in) {
  return {Get(in.getText()),
          {in.getProducts(), in.getOperations(), in.getBytes(), static_cast<Arithmetic>(in.getArithmetic())}};
}

Provenance::Op Get(hfx::Provenance::Op::Reader in) { return {Get(in.getName()), Get(in.getDetail()), in.getIsMajor()}; }
Provenance::Use Get(hfx::Provenance::Use::Reader in) { return {in.getOp(), in.getSource(), in.getLine()}; }

Provenance::Call Get(hfx::Provenance::Call::Reader in) {
  return {GetEach<std::vector<Provenance::Use>>(in.getUses()), in.getLiveBytes()};
}

Provenance Get(hfx::Provenance::Reader in) {
  return {Get(in.getTarget()),
          in.getHighestMatmulPrecision(),
          Get(in.getPrefer()),
          in.getStarters(),
          GetEach<std::vector<std::string>>(in.getSources()),
          GetEach<std::vector<Provenance::Op>>(in.getOps()),
          GetEach<std::vector<Provenance::Region>>(in.getRegions()),
          GetEach<std::vector<Provenance::Call>>(in.getCalls())};
}

template <typename Out, typename List>
Out GetEach(List list) {
  Out values;
  values.reserve(list.size());
  for (const auto& element : list) values.push_back(Get(element));
  return values;
}

absl::StatusOr<Artifact> Get(hfx::Artifact::Reader in, std::string_view constants) {
  Artifact artifact{.device = static_cast<DeviceKind>(in.getDevice()),
                    .target = Get(in.getTarget()),
                    .cpu_features = GetEach<std::vector<std::string>>(in.getCpuFeatures()),
                    .compiler = Get(in.getCompiler()),
                    .parameters = GetEach<std::vector<Shape>>(in.getParameters()),
                    .results = GetEach<std::vector<Shape>>(in.getResults()),
                    .scratch_bytes = in.getScratchBytes(),
                    .kernels = GetEach<std::vector<Kernel>>(in.getKernels()),
                    .routines = GetEach<std::vector<Routine>>(in.getRoutines()),
                    .steps = Get(in.getSteps()),
                    .takes_seed = in.getTakesSeed()};
  for (const int donor : in.getDonors()) artifact.donors.push_back(donor);
  for (const int64_t bytes : in.getConstantBytes()) {
    if (bytes < 0 || std::cmp_greater(bytes, constants.size())) return Invalid("a constant lies outside the file");
    artifact.constants.emplace_back(constants.substr(0, bytes));
    constants.remove_prefix(bytes);
  }
  if (!constants.empty()) return Invalid("bytes follow the last constant");
  HF_RETURN_IF_ERROR(CheckArtifact(artifact));
  return artifact;
}

absl::StatusOr<Artifact> ReadContents(std::string_view description, std::string_view constants,
                                      std::optional<Provenance>* provenance) {
  // The reader needs aligned words, which the caller's bytes need not be.
  auto words = kj::heapArray<capnp::word>(description.size() / sizeof(capnp::word));
  std::ranges::copy(description, words.asChars().begin());
  try {
    // Each field is read once, so only a message that points at the same bytes many times needs a larger budget.
    capnp::FlatArrayMessageReader message(words,
                                          {.traversalLimitInWords = 2 * words.size(), .nestingLimit = kNestingLimit});
    const auto root = message.getRoot<hfx::Artifact>();
    HF_ASSIGN_OR_RETURN(Artifact artifact, Get(root, constants));
    if (provenance != nullptr && root.hasProvenance()) {
      HF_RETURN_IF_ERROR(CheckProvenance(provenance->emplace(Get(root.getProvenance())), artifact));
    }
    return artifact;
  } catch (const kj::Exception& error) {
    return Invalid(error.getDescription().cStr());
  }
}

absl::Status Damaged(std::string_view how) {
  return absl::DataLossError(Cat("the artifact is damaged: ", how, "; compile or copy it again"));
}

// Skips the provenance unless it is given a place for it.
absl::StatusOr<Artifact> Read(std::string_view file, std::optional<Provenance>* provenance) {
  const ArtifactHeader expected;
  const std::string_view magic(expected.magic.data(), expected.magic.size());
  if (file.empty() || !magic.starts_with(file.substr(0, magic.size()))) {
    return Invalid("this is not an hlofarm artifact; `hlofarm compile` makes one from a model");
  }
  ArtifactHeader header;
  if (file.size() < sizeof(header)) return Damaged("it is cut off inside its header");
  std::memcpy(&header, file.data(), sizeof(header));
  if (header.version < 1 || header.version > kNewestArtifactVersion) {
    return Unsupported("the artifact has format version ", header.version, ", and this hlofarm reads version 1 to ",
                       kNewestArtifactVersion, "; compile the model again");
  }
  if (file.size() < header.file_bytes) {
    return Damaged(Cat("it is cut off after ", file.size(), " of ", header.file_bytes, " bytes"));
  }
  if (file.size() > header.file_bytes) {
    return Damaged(Cat("it has ", file.size(), " bytes instead of ", header.file_bytes));
  }
  if (ArtifactChecksum(file) != header.checksum) return Damaged("its checksum does not match");
  file.remove_prefix(sizeof(header));
  if (header.description_bytes > file.size() || header.description_bytes % sizeof(capnp::word) != 0) {
    return Damaged("its description has an impossible length");
  }
  auto artifact =
      ReadContents(file.substr(0, header.description_bytes), file.substr(header.description_bytes), provenance);
  if (!artifact.ok()) return Damaged(FromAbsl(artifact.status().message()));
  return artifact;
}

}  // namespace

absl::StatusOr<Artifact> ReadArtifact(std::string_view file) { return Read(file, nullptr); }

absl::StatusOr<DescribedArtifact> ReadDescribedArtifact(std::string_view file) {
  DescribedArtifact described;
  HF_ASSIGN_OR_RETURN(described.artifact, Read(file, &described.provenance));
  return described;
}

}  // namespace hlofarm
