#include "artifact/migration/steps.h"

#include <kj/exception.h>

#include "artifact/record.h"

namespace hlofarm::artifact {
namespace {

Place MigratePlace(hfx::Place::Reader in) { return {.buffer = in.getBuffer(), .offset = in.getOffset()}; }

// Builds one external call. The structs of attributes belong to runtime/calls/, which this folder cannot include, so
// each is spelled as a tuple of its fields. Those structs only gain fields at their ends, so the tuples stay valid.
// Braces evaluate their elements in order, which lists the buffers as MakeExternalCall does.
class CallBuilder {
 public:
  ExternalCall Matmul(hfx::MatmulStep::Reader in, options::DeviceKind device) && {
    static constexpr const char* kCpuHandlers[] = {"onednn.sgemm", "onednn.matmul", "xnnpack.matmul"};
    const std::tuple matmul{in.getM(),
                            in.getN(),
                            in.getK(),
                            MigrateDims(in.getBatch()),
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
    return Finish(
        "onednn.convolution",
        std::tuple{Add(in.getInput()), Add(in.getFilter()), Add(in.getOutput()), MigrateDims(in.getInputDims()),
                   MigrateDims(in.getFilterDims()), MigrateDims(in.getOutputDims()), MigrateDims(in.getStrides()),
                   MigrateDims(in.getDilations()), MigrateDims(in.getPadLow()), MigrateDims(in.getPadHigh()),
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
                             MigrateDims(in.getStrides()), MigrateDims(in.getDilations()), MigrateDims(in.getPadding()),
                             in.getMayUseTf32(), Epilogue(in.getEpilogue()), Workspace(in)},
                  in.getRank());
  }

 private:
  using OperandFields = std::tuple<std::optional<Place>, int64_t, int64_t, double>;

  Place Add(hfx::Place::Reader in) {
    buffers_.push_back(MigratePlace(in));
    return {.buffer = static_cast<int>(buffers_.size()) - 1};
  }

  std::tuple<Place, uint8_t, int64_t, int64_t, Dims> Matrices(hfx::Matrices::Reader in) {
    return {Add(in.getPlace()), in.getType(), in.getRowStride(), in.getColumnStride(),
            MigrateDims(in.getBatchStrides())};
  }

  std::tuple<Place, uint8_t, Dims, Dims> Array(hfx::StridedArray::Reader in) {
    return {Add(in.getPlace()), in.getType(), MigrateDims(in.getDims()), MigrateDims(in.getStrides())};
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

}  // namespace

ComputationStep MigrateStep(hfx::ComputationStep::Reader step, options::DeviceKind device) {
  switch (step.which()) {
    case hfx::ComputationStep::LAUNCH: {
      LaunchStep launch{.kernel = step.getLaunch().getKernel()};
      for (const hfx::Place::Reader in : step.getLaunch().getArguments()) launch.arguments.push_back(MigratePlace(in));
      return launch;
    }
    case hfx::ComputationStep::COPY: {
      const auto in = step.getCopy();
      return CopyBytesStep{.from = MigratePlace(in.getFrom()), .to = MigratePlace(in.getTo()), .bytes = in.getBytes()};
    }
    case hfx::ComputationStep::MATMUL: return CallBuilder().Matmul(step.getMatmul(), device);
    case hfx::ComputationStep::CONVOLUTION: return CallBuilder().Convolution(step.getConvolution());
    case hfx::ComputationStep::MAP: return CallBuilder().Map(step.getMap());
    case hfx::ComputationStep::SUM: return CallBuilder().Sum(step.getSum());
    case hfx::ComputationStep::GRAPH: return CallBuilder().Graph(step.getGraph());
  }
  ThrowUnknownKind("step in a computation");
}

Dims MigrateDims(capnp::List<int64_t>::Reader list) {
  Dims dims;
  for (const int64_t value : list) dims.push_back(value);
  return dims;
}

void ThrowUnknownKind(const char* what) {
  kj::throwFatalException(
      kj::Exception(kj::Exception::Type::FAILED, __FILE__, __LINE__, kj::str("unknown kind of ", what)));
}

}  // namespace hlofarm::artifact
