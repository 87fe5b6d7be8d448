// Runs convolutions and their two gradients with cuDNN, each alone or with an epilogue.
#include <algorithm>

#include "backends/cublaslt/cublaslt_backend.h"
#include "backends/cudnn/cudnn_backend.h"
#include "backends/cudnn/graphs.h"
#include "backends/cudnn/matcher.h"
#include "backends/library_calls.h"
#include "base/summation.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/split_long_convolutions.h"

namespace hlofarm::backends {
namespace {

using namespace cudnn;
using enum options::Refusal::Kind;

constexpr int kRanks = 8;
constexpr int kPromisingRanks = 3;

bool HasFullPrecision(const Instruction& convolution, int sm) {
  return convolution.type() == Type::kF32 &&
         !MayUseTf32(Type::kF32, convolution.attr<compiler::ConvolutionAttr>().precision, sm);
}

// Rewrites convolutions into the form that cuDNN's fast kernels want: a filter's output features come first and its
// input features last, and the result has the operands' type.
Computation ToCudnnLayout(const CompileUnit& unit) {
  const Computation computation = compiler::SplitLongConvolutions(
      unit.computation, [&](const Instruction& op) { return HasFullPrecision(op, unit.target().sm); });
  const bool is_mixed = std::ranges::any_of(computation.instructions, [&](const Instruction& op) {
    return op.opcode == Opcode::kConvolution && op.type() != computation[op.operands[0]].type();
  });
  return compiler::Rewrite(is_mixed ? compiler::WidenContractions(computation) : computation,
                           [](compiler::Builder& builder, const Instruction& original) -> std::optional<Values> {
                             if (original.opcode != Opcode::kConvolution) return std::nullopt;
                             Instruction op = original;
                             compiler::ConvolutionAttr attr = op.attr<compiler::ConvolutionAttr>();
                             const Dims order = Join({op.shape.rank() - 1}, Sequence(op.shape.rank() - 1));
                             attr.kernel_dims = InversePermutation(order);
                             op.SetAttributes(attr);
                             if (attr.kind != compiler::ConvolutionKind::kFilterGradient) {
                               op.operands[1] = builder.Transpose(op.operands[1], order);
                               return Values{builder.Add(std::move(op))};
                             }
                             op.shape.dims = Pick(op.shape.dims, order);
                             return Values{builder.Transpose(builder.Add(std::move(op)), attr.kernel_dims)};
                           });
}

// Describes a channels-last array in cuDNN's order of dimensions. cuDNN needs two spatial dimensions, so one of size 1
// may be added.
runtime::StridedArray DescribeArray(const Shape& shape, artifact::Place place) {
  Dims dims = shape.dims;
  if (dims.size() == 3) dims.insert(dims.begin() + 1, 1);
  const Dims order = Join({0, std::ssize(dims) - 1}, Sequence(std::ssize(dims) - 2, 1));
  return {place, shape.type, Pick(dims, order), Pick(Strides(dims), order)};
}

runtime::GraphHead HeadOf(compiler::ConvolutionKind kind) {
  if (kind == compiler::ConvolutionKind::kForward) return runtime::GraphHead::kConvolution;
  return kind == compiler::ConvolutionKind::kInputGradient ? runtime::GraphHead::kInputGradient
                                                           : runtime::GraphHead::kFilterGradient;
}

// The caller fills in the place of the result.
runtime::CudnnGraph DescribeConvolution(const Computation& body, const Instruction& op, const PlaceOf& place_of) {
  const auto& attr = op.attr<compiler::ConvolutionAttr>();
  runtime::CudnnGraph graph{.head = HeadOf(attr.kind),
                            .lhs = DescribeArray(body.shape(op.operands[0]), place_of(op.operands[0])),
                            .rhs = DescribeArray(body.shape(op.operands[1]), place_of(op.operands[1])),
                            .out = DescribeArray(op.shape, {})};
  std::vector<compiler::WindowDim> window = attr.window;
  if (window.size() == 1) window.insert(window.begin(), compiler::WindowDim{});
  for (const compiler::WindowDim& dim : window) {
    graph.strides.push_back(dim.stride);
    graph.dilations.push_back(dim.size == 1 ? 1 : dim.window_dilation);
    graph.padding.push_back(dim.pad_low);
  }
  return graph;
}

class Convolutions final : public LibraryCallBackend {
 public:
  Convolutions() : LibraryCallBackend({.name = "cudnn", .device = options::DeviceKind::kCuda}) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && HasConvolution(unit.computation);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    for (const Instruction& op : unit.computation.instructions) {
      if (!compiler::IsContraction(op.opcode)) continue;
      if (std::optional<options::Refusal> refusal = CheckArrays(unit, op)) return refusal;
      if (op.opcode == Opcode::kDot) continue;
      if (HasFullPrecision(op, unit.target().sm) && !compiler::HasShortSumsOnceSplit(unit.computation, op))
        return MakeRefusal(kRefusedShape, "its sums of more than ", kMaxRunningSum, " products would drift");
      for (const compiler::WindowDim& dim : op.attr<compiler::ConvolutionAttr>().window) {
        if (dim.pad_low != dim.pad_high) return MakeRefusal(kRefusedShape, "the padding differs between the two sides");
        if (dim.pad_low > (dim.size - 1) * dim.window_dilation)
          return MakeRefusal(kRefusedShape, "some windows of the convolution hold only padding");
      }
    }
    const Computation prepared = ToCudnnLayout(unit);
    for (const Instruction& op : prepared.instructions) {
      if (op.opcode != Opcode::kConvolution) continue;
      const runtime::CudnnGraph graph = DescribeConvolution(prepared, op, [](Value) { return artifact::Place{}; });
      if (const std::optional<std::string> fault = runtime::KnownCudnnFault(graph))
        return MakeRefusal(kRefusedShape, "it gives wrong results for ", *fault);
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const Computation computation = ToCudnnLayout(unit);
    int64_t bytes = 0;
    // If tensor cores cannot read the arrays in place, cuDNN copies them into the workspace.
    bool copies = false;
    for (const Instruction& op : computation.instructions) {
      if (op.opcode != Opcode::kConvolution) continue;
      const std::array arrays{computation.shape(op.operands[0]), computation.shape(op.operands[1]), op.shape};
      bytes = std::max(bytes, arrays[0].Bytes() + arrays[1].Bytes() + arrays[2].Bytes());
      for (const Shape& shape : arrays) copies |= shape.dims.back() * ByteWidth(shape.type) % kVectorBytes != 0;
      copies |= HasFullPrecision(op, unit.target().sm);
    }
    const Settings large{.workspace_mebibytes = kDefaultWorkspaceMebibytes + CeilDiv(2 * bytes, 1 << 20)};
    std::vector<Config> configs;
    AddPlanConfigs(copies ? large : Settings{}, kRanks, kPromisingRanks, configs);
    AddPlanConfigs(copies ? Settings{} : large, kPromisingRanks, /*promising=*/0, configs);
    AddFusionConfigs(computation, configs);
    return configs;
  }

 private:
  Computation FuseCalls(const CompileUnit& unit, const Config& config) const override {
    return FuseGraphs(ToCudnnLayout(unit), config);
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& target,
                                      const Config& config) const override {
    const Instruction& op = *compiler::FindContraction(body);
    // A computation may also hold a dot whose result meets the convolution's.
    if (op.opcode == Opcode::kDot) return CallCublasLt(body, target, config.SettingsAs<Settings>().workspace_bytes());
    const PlaceOf place_of = PlacesOfInterface(body);
    runtime::CudnnGraph graph = DescribeConvolution(body, op, place_of);
    graph.out.place = place_of(body.results[0]);
    graph.may_use_tf32 = MayUseTf32(op.type(), op.attr<compiler::ConvolutionAttr>().precision, target.sm);
    return CallGraph(std::move(graph), body, config);
  }
};

}  // namespace

const Backend& CudnnConvolutionBackend() {
  static const Convolutions backend;
  return backend;
}

}  // namespace hlofarm::backends
