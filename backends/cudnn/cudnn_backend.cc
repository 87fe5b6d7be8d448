#include <algorithm>
#include <array>
#include <climits>

#include "backends/library_backend.h"
#include "backends/llvm/channel_convolutions.h"
#include "backends/vendor_backends.h"
#include "base/summation.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/passes.h"
#include "runtime/calls/cudnn/cudnn_calls.h"

namespace hlofarm::backends {
namespace {

using enum options::Refusal::Kind;
using enum Opcode;

constexpr int kRanks = 8;
constexpr int kPromisingRanks = 3;
constexpr int kRanksWithEpilogue = 3;
constexpr int64_t kDefaultWorkspaceMebibytes = 32;
// Tensor cores read rows whose size is a multiple of this.
constexpr int64_t kVectorBytes = 16;

// The settings of a config.
struct Settings {
  int64_t workspace_mebibytes = kDefaultWorkspaceMebibytes;
  bool fuses_epilogue = false;
  HF_FIELDS_WITHOUT_EQUALITY(workspace_mebibytes, fuses_epilogue)

  int64_t workspace_bytes() const { return workspace_mebibytes << 20; }
};

constexpr int kMaxEpilogueOps = 6;

// A maximum is fused only as a ReLU, against zero.
constexpr MappedOp kEpilogueOps[] = {
    {kAdd, runtime::LibraryOp::kAdd},           {kLogistic, runtime::LibraryOp::kLogistic},
    {kMaximum, runtime::LibraryOp::kRelu},      {kMultiply, runtime::LibraryOp::kMultiply},
    {kSubtract, runtime::LibraryOp::kSubtract}, {kTanh, runtime::LibraryOp::kTanh},
};

// Matches cuDNN's fusions, which are one convolution or dot followed by a chain of element-wise ops.
class CudnnMatcher final : public compiler::LibraryMatcher {
 public:
  Traits traits() const override { return {.kind = "graph", .prefix = "cudnn_", .fusion_roots = options::kRootAtDots}; }

  bool SupportsOp(Opcode opcode) const override {
    return compiler::IsContraction(opcode) || Lookup(kEpilogueOps, opcode);
  }

  std::optional<std::string> Refuses(const Computation& computation, Value value) const override {
    const Instruction& op = computation[value];
    if (op.opcode == kConvolution &&
        op.attr<compiler::ConvolutionAttr>().kind == compiler::ConvolutionKind::kFilterGradient)
      return "it fuses nothing into a filter's gradient";
    return std::nullopt;
  }

  // The left operand must be the fusion's output. The right one is a scalar, a value for each feature, or a whole
  // array.
  bool MayAbsorb(const Computation& computation, const compiler::LibraryFusion& fusion, Value value) const override {
    const Instruction& op = computation[value];
    const auto is_epilogue_op = [&](Value member) { return Has(computation[member].opcode, compiler::kElementwise); };
    if (compiler::IsContraction(op.opcode) || std::ranges::count_if(fusion.members, is_epilogue_op) == kMaxEpilogueOps)
      return false;
    if (op.operands.size() == 1) return true;
    const Value other = op.operands[op.operands[0] == fusion.output() ? 1 : 0];
    if (other == fusion.output() || (!compiler::Has(op.opcode, compiler::kCommutative) && other != op.operands[1]))
      return false;
    if (op.opcode == kMaximum) return ConstantUnder(computation, other) == 0.0;
    const compiler::BroadcastView view = compiler::ViewAsBroadcast(computation, other);
    const int64_t features = computation.shape(fusion.members.front()).dims.back();
    return view.count == 1 || view.count == op.shape.Count() || (view.count == features && view.repeat == 1);
  }
};

// Finds the fusions that have an epilogue. In a computation with a convolution, dots are left out.
std::vector<compiler::LibraryFusion> FindCudnnFusions(const Computation& computation) {
  std::vector<compiler::LibraryFusion> fusions =
      compiler::GrowLibraryFusions(computation, CudnnMatcher(), options::kRootAtDots);
  std::erase_if(fusions, [&](const compiler::LibraryFusion& fusion) {
    return fusion.members.size() == 1 || (computation[fusion.members[0]].opcode == kDot && HasConvolution(computation));
  });
  return fusions;
}

bool MayUseTf32(Type operands, compiler::Precision precision, int sm) {
  return compiler::UsesTf32(compiler::ImpliedAlgorithm(operands, precision, sm));
}

// Refuses a dot or a convolution for the type or the size of its arrays.
std::optional<options::Refusal> CheckArrays(const CompileUnit& unit, const Instruction& op) {
  const Type type = unit.computation[op.operands[0]].type();
  if (!IsFloat(type) || type == Type::kF64)
    return MakeRefusal(kRefusedType, "it is given no ", Name(op.opcode), " of ", Name(type));
  if (unit.target().sm < 80 && (type == Type::kBF16 || op.opcode == kDot)) {
    return MakeRefusal(kRefusedTarget, "it is given a ", Name(op.opcode), " of ", Name(type),
                       " only from sm_80; the target is ", unit.target().name);
  }
  const auto is_huge = [&](Value operand) { return unit.computation.shape(operand).Count() > INT_MAX; };
  if (op.shape.Count() > INT_MAX || std::ranges::any_of(op.operands, is_huge))
    return MakeRefusal(kRefusedShape, "an array has 2^31 elements or more");
  return std::nullopt;
}

// Adds a config for each of the first `ranks` plans that fit the workspace, of which `promising` are promising. Only
// the device can list cuDNN's plans, so a config names one by its rank.
void AddPlanConfigs(const Settings& settings, int ranks, int promising, std::vector<Config>& configs) {
  for (int rank = 0; rank < ranks; ++rank) {
    configs.push_back({.name = Cat("plan=", rank, ",workspace=", settings.workspace_mebibytes, "MiB"),
                       .promising = rank < promising,
                       .algorithm_rank = rank,
                       .settings = Encode(settings)});
  }
}

// Adds configs that fuse epilogues, if there are any. cuDNN takes a second to compile each, so none is promising.
void AddFusionConfigs(const Computation& computation, std::vector<Config>& configs) {
  const std::vector<compiler::LibraryFusion> fusions = FindCudnnFusions(computation);
  if (fusions.empty()) return;
  AddPlanConfigs({.fuses_epilogue = true}, kRanksWithEpilogue, /*promising=*/0, configs);
  for (Config& config : std::span(configs).last(kRanksWithEpilogue)) {
    Append(config.name, ",", compiler::NameOf(computation, fusions, CudnnMatcher()));
  }
}

// Makes a library call of each contraction, together with its epilogue if the config says so.
Computation FuseGraphs(const Computation& computation, const options::Target& target, const Config& config) {
  const compiler::CostModel costs(target);
  if (!config.SettingsAs<Settings>().fuses_epilogue)
    return compiler::ClaimContractions(compiler::Fuse(computation, costs));
  return compiler::ClaimContractions(compiler::Fuse(
      compiler::OutlineLibraryFusions(computation, FindCudnnFusions(computation), CudnnMatcher()), costs));
}

// Adds the body's epilogue, the workspace and the plan's rank to a graph, and returns its call.
artifact::CompiledComputation CallGraph(runtime::CudnnGraph graph, const Computation& body, const Config& config) {
  const int64_t workspace_bytes = config.SettingsAs<Settings>().workspace_bytes();
  graph.epilogue = DescribeEpilogue(body, kEpilogueOps);
  graph.workspace = runtime::Workspace::At(ScratchPlace(body), workspace_bytes);
  artifact::ExternalCall call = runtime::MakeExternalCall(std::move(graph));
  call.algorithm_rank = config.algorithm_rank.value_or(0);
  return {.steps = {std::move(call)}, .scratch_bytes = workspace_bytes};
}

bool HasFullPrecision(const Instruction& convolution, int sm) {
  return convolution.type() == Type::kF32 &&
         !MayUseTf32(Type::kF32, convolution.attr<compiler::ConvolutionAttr>().precision, sm);
}

// Puts a filter's output features first and its input features last.
std::optional<Values> ReorderFilter(compiler::Builder& builder, const Instruction& original) {
  if (original.opcode != kConvolution) return std::nullopt;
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
}

// Rewrites convolutions for cuDNN's fast kernels, which want that order and a result of the operands' type.
Computation ToCudnnLayout(const CompileUnit& unit) {
  const Computation computation = compiler::SplitLongConvolutions(
      unit.computation, [&](const Instruction& op) { return HasFullPrecision(op, unit.target().sm); });
  const bool is_mixed = std::ranges::any_of(computation.instructions, [&](const Instruction& op) {
    return op.opcode == kConvolution && op.type() != computation[op.operands[0]].type();
  });
  return compiler::Rewrite(is_mixed ? compiler::WidenContractions(computation) : computation, ReorderFilter);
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

// Runs convolutions and their two gradients with cuDNN, each alone or with an epilogue.
class Convolutions final : public LibraryCallBackend {
 public:
  Convolutions() : LibraryCallBackend({.name = "cudnn", .device = options::DeviceKind::kCuda}) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && HasConvolution(unit.computation);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    if (ChannelLoopsFillGpu(unit.computation) && HasFewFeatures(unit.computation, *FindContraction(unit.computation)))
      return MakeRefusal(kRefusedShape, "it is slow where the input and the output both have few features");
    for (const Instruction& op : unit.computation.instructions) {
      if (!compiler::IsContraction(op.opcode)) continue;
      if (std::optional<options::Refusal> refusal = CheckArrays(unit, op)) return refusal;
      if (op.opcode == kDot) continue;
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
      if (op.opcode != kConvolution) continue;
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
      if (op.opcode != kConvolution) continue;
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
    return FuseGraphs(ToCudnnLayout(unit), unit.target(), config);
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& target,
                                      const Config& config) const override {
    const Instruction& op = *compiler::FindContraction(body);
    // A computation may also hold a dot whose result meets the convolution's.
    if (op.opcode == kDot)
      return CallCublasLt(body, /*epilogue=*/{}, target.sm, config.SettingsAs<Settings>().workspace_bytes());
    const PlaceOf place_of = PlacesOfInterface(body);
    runtime::CudnnGraph graph = DescribeConvolution(body, op, place_of);
    graph.out.place = place_of(body.results[0]);
    graph.may_use_tf32 = MayUseTf32(op.type(), op.attr<compiler::ConvolutionAttr>().precision, target.sm);
    return CallGraph(std::move(graph), body, config);
  }
};

runtime::StridedArray AsArray(const runtime::Matrices& matrices, int64_t rows, int64_t columns) {
  const int64_t span = std::max(rows * matrices.row_stride, columns * matrices.column_stride);
  return {matrices.place, matrices.type, {1, rows, columns}, {span, matrices.row_stride, matrices.column_stride}};
}

// Runs dots with cuDNN, each alone or with an epilogue.
class Dots final : public LibraryCallBackend {
 public:
  Dots() : LibraryCallBackend({.name = "cudnn", .device = options::DeviceKind::kCuda}) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && compiler::FindContraction(unit.computation) && !HasConvolution(unit.computation);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    for (const Instruction& op : unit.computation.instructions) {
      if (op.opcode != kDot) continue;
      if (std::optional<options::Refusal> refusal = CheckArrays(unit, op)) return refusal;
      const Shape& lhs = unit.computation.shape(op.operands[0]);
      const auto& attr = op.attr<compiler::DotAttr>();
      if (attr.algorithm != compiler::DotAlgorithm::kUnset)
        return MakeRefusal(kRefusedType, "it has no ", Name(attr.algorithm));
      if (lhs.type == Type::kF32 && !MayUseTf32(lhs.type, attr.precision, unit.target().sm))
        return MakeRefusal(kRefusedType, "its dots of f32 use TF32, which this one forbids");
      if (op.shape.Count() > op.shape.dims.back() * op.shape.dims.end()[-2])
        return MakeRefusal(kRefusedShape, "it is given no dot with a batch");
      const auto is_aligned = [&](int64_t size) { return size * ByteWidth(lhs.type) % kVectorBytes == 0; };
      if (!std::ranges::all_of(Dims{lhs.dims.end()[-2], lhs.dims.back(), op.shape.dims.back()}, is_aligned))
        return MakeRefusal(kRefusedShape, "a side of a matrix is not a multiple of ", kVectorBytes, " bytes");
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    std::vector<Config> configs;
    AddPlanConfigs({}, /*ranks=*/1, /*promising=*/0, configs);
    AddFusionConfigs(unit.computation, configs);
    return configs;
  }

 private:
  Computation FuseCalls(const CompileUnit& unit, const Config& config) const override {
    return FuseGraphs(unit.computation, unit.target(), config);
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& /*target*/,
                                      const Config& config) const override {
    const runtime::MatmulAttributes matmul = MatmulInBody(body);
    return CallGraph({.head = runtime::GraphHead::kMatmul,
                      .lhs = AsArray(matmul.lhs, matmul.m, matmul.k),
                      .rhs = AsArray(matmul.rhs, matmul.k, matmul.n),
                      .out = AsArray(matmul.out, matmul.m, matmul.n),
                      .may_use_tf32 = true},
                     body, config);
  }
};

}  // namespace

const Backend& CudnnConvolutionBackend() {
  static const Convolutions backend;
  return backend;
}

const Backend& CudnnDotBackend() {
  static const Dots backend;
  return backend;
}

}  // namespace hlofarm::backends
