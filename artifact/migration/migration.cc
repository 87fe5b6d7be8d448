// Reads artifacts of format versions 1 and 2.
#include <capnp/serialize.h>
#include <kj/exception.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "artifact/file.h"
#include "artifact/migration/artifact.capnp.h"
#include "artifact/record.h"

namespace hlofarm::artifact {
namespace {

// Cap'n Proto counts two or three levels for each loop or branch, so this is above the nesting of any model.
constexpr int kNestingLimit = 1024;

[[noreturn]] void ThrowUnknownKind(const char* what) {
  kj::throwFatalException(
      kj::Exception(kj::Exception::Type::FAILED, __FILE__, __LINE__, kj::str("unknown kind of ", what)));
}

// Every overload of Get throws kj::Exception if the message is damaged.
template <typename T, typename List>
std::vector<T> GetEach(List list);

Dims GetDims(capnp::List<int64_t>::Reader list) {
  Dims dims;
  for (const int64_t value : list) dims.push_back(value);
  return dims;
}

Place Get(hfx::Place::Reader in) { return {.buffer = in.getBuffer(), .offset = in.getOffset()}; }
std::string Get(capnp::Text::Reader text) { return {text.begin(), text.end()}; }
std::string Get(capnp::Data::Reader data) { return {data.asChars().begin(), data.size()}; }
Shape Get(hfx::Shape::Reader in) { return {static_cast<Type>(in.getType()), GetDims(in.getDims())}; }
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

// Builds one external call from a library step. The structs of attributes belong to runtime/calls/, which this folder
// cannot include, so each is spelled as a tuple of its fields. Those structs only grow at their ends, so that is safe.
// Braces evaluate their elements in order, which lists the buffers as MakeExternalCall does.
class CallBuilder {
 public:
  ExternalCall Matmul(hfx::MatmulStep::Reader in, options::DeviceKind device) && {
    static constexpr const char* kCpuHandlers[] = {"onednn.sgemm", "onednn.matmul", "xnnpack.matmul"};
    const std::tuple matmul{in.getM(),
                            in.getN(),
                            in.getK(),
                            GetDims(in.getBatch()),
                            Matrices(in.getLhs()),
                            Matrices(in.getRhs()),
                            Matrices(in.getOut()),
                            Epilogue(in.getEpilogue())};
    if (device == options::DeviceKind::kCuda && in.getCall() == 0) {
      return Finish("cublaslt.matmul", std::tuple{matmul, in.getCompute(), Workspace(in)}, in.getRank());
    }
    if (in.getCall() >= std::size(kCpuHandlers)) ThrowUnknownKind("matmul");
    return Finish(kCpuHandlers[in.getCall()], std::tie(matmul));
  }

  ExternalCall Convolution(hfx::ConvolutionStep::Reader in) && {
    return Finish("onednn.convolution",
                  std::tuple{Add(in.getInput()), Add(in.getFilter()), Add(in.getOutput()), GetDims(in.getInputDims()),
                             GetDims(in.getFilterDims()), GetDims(in.getOutputDims()), GetDims(in.getStrides()),
                             GetDims(in.getDilations()), GetDims(in.getPadLow()), GetDims(in.getPadHigh()),
                             in.getGroups(), Epilogue(in.getEpilogue())});
  }

  ExternalCall Map(hfx::MapStep::Reader in) && {
    return Finish("xnnpack.map",
                  std::tuple{in.getOp(), in.getCount(), Operand(in.getLhs()), Operand(in.getRhs()), Add(in.getOut())});
  }

  ExternalCall Sum(hfx::SumStep::Reader in) && {
    return Finish("xnnpack.sum",
                  std::tuple{Add(in.getInput()), Add(in.getOut()), in.getOuter(), in.getLength(), in.getInner()});
  }

  ExternalCall Graph(hfx::GraphStep::Reader in) && {
    return Finish("cudnn.graph",
                  std::tuple{in.getHead(), Array(in.getLhs()), Array(in.getRhs()), Array(in.getOut()),
                             GetDims(in.getStrides()), GetDims(in.getDilations()), GetDims(in.getPadding()),
                             in.getMayUseTf32(), Epilogue(in.getEpilogue()), Workspace(in)},
                  in.getRank());
  }

 private:
  using OperandFields = std::tuple<std::optional<Place>, int64_t, int64_t, double>;

  Place Add(hfx::Place::Reader in) {
    buffers_.push_back(Get(in));
    return {.buffer = static_cast<int>(buffers_.size()) - 1};
  }

  std::tuple<Place, uint8_t, int64_t, int64_t, Dims> Matrices(hfx::Matrices::Reader in) {
    return {Add(in.getPlace()), in.getType(), in.getRowStride(), in.getColumnStride(), GetDims(in.getBatchStrides())};
  }

  std::tuple<Place, uint8_t, Dims, Dims> Array(hfx::StridedArray::Reader in) {
    return {Add(in.getPlace()), in.getType(), GetDims(in.getDims()), GetDims(in.getStrides())};
  }

  OperandFields Operand(hfx::BroadcastOperand::Reader in) {
    return {in.getCount() != 0 ? std::optional(Add(in.getPlace())) : std::nullopt, in.getCount(), in.getRepeat(),
            in.getConstant()};
  }

  std::vector<std::tuple<uint8_t, OperandFields>> Epilogue(capnp::List<hfx::EpilogueOp>::Reader list) {
    std::vector<std::tuple<uint8_t, OperandFields>> ops;
    for (const hfx::EpilogueOp::Reader in : list) ops.emplace_back(in.getOp(), Operand(in.getOperand()));
    return ops;
  }

  template <typename Reader>
  std::tuple<std::optional<Place>, int64_t> Workspace(Reader in) {
    return {in.getWorkspaceBytes() != 0 ? std::optional(Add(in.getWorkspace())) : std::nullopt, in.getWorkspaceBytes()};
  }

  template <typename Attributes>
  ExternalCall Finish(const char* handler, const Attributes& attributes, int rank = 0) {
    return {.handler = handler,
            .attributes = EncodeRecord(attributes),
            .buffers = std::move(buffers_),
            .algorithm_rank = rank};
  }

  std::vector<Place> buffers_;
};

ComputationStep GetStep(hfx::ComputationStep::Reader step, options::DeviceKind device) {
  switch (step.which()) {
    case hfx::ComputationStep::LAUNCH:
      return LaunchStep{step.getLaunch().getKernel(), GetEach<Place>(step.getLaunch().getArguments())};
    case hfx::ComputationStep::COPY:
      return CopyBytesStep{Get(step.getCopy().getFrom()), Get(step.getCopy().getTo()), step.getCopy().getBytes()};
    case hfx::ComputationStep::MATMUL: return CallBuilder().Matmul(step.getMatmul(), device);
    case hfx::ComputationStep::CONVOLUTION: return CallBuilder().Convolution(step.getConvolution());
    case hfx::ComputationStep::MAP: return CallBuilder().Map(step.getMap());
    case hfx::ComputationStep::SUM: return CallBuilder().Sum(step.getSum());
    case hfx::ComputationStep::GRAPH: return CallBuilder().Graph(step.getGraph());
  }
  ThrowUnknownKind("step in a computation");
}

CompiledComputation GetComputation(hfx::Computation::Reader in, options::DeviceKind device) {
  CompiledComputation computation{.scratch_bytes = in.getScratchBytes(),
                                  .ops = GetEach<std::string>(in.getOps()),
                                  .refusals = GetEach<options::Refusal>(in.getRefusals()),
                                  .choice = Get(in.getChoice())};
  for (const hfx::ComputationStep::Reader step : in.getSteps()) computation.steps.push_back(GetStep(step, device));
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
    case hfx::Step::BRANCH:
      return {BranchStep{Get(step.getBranch().getIndex()), GetEach<std::vector<Step>>(step.getBranch().getBranches())}};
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
  options::CompileOptions options{.prefer = Get(in.getPrefer()), .fusion_roots = in.getFusionRoots()};
  if (in.getHighestMatmulPrecision()) options.matmul_precision = options::MatmulPrecision::kHighest;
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
