// oneDNN's matrix products and convolutions. Narrower floats are widened around them, unless a fusion takes them.
#include <algorithm>

#include "backends/backend.h"
#include "backends/llvm/cpu/tiling.h"
#include "backends/onednn/matcher.h"
#include "base/summation.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/passes/split_long_convolutions.h"

namespace hlofarm {
namespace {

ConvolutionStep DescribeConvolution(const Computation& body, const Instruction& convolution) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  const PlaceOf place_of = PlacesOfInterface(body);
  ConvolutionStep step{.input = place_of(convolution.operands[0]),
                       .filter = place_of(convolution.operands[1]),
                       .output = place_of(body.results[0]),
                       .input_dims = body.shape(convolution.operands[0]).dims,
                       .filter_dims = body.shape(convolution.operands[1]).dims,
                       .output_dims = convolution.shape.dims,
                       .groups = attr.feature_groups,
                       .tail = PostOpsOf(body)};
  for (const WindowDim& dim : attr.window) {
    step.strides.push_back(dim.stride);
    step.dilations.push_back(dim.window_dilation);
    step.pad_low.push_back(dim.pad_low);
    step.pad_high.push_back(dim.pad_high);
  }
  return step;
}

Computation WithShortSums(const Computation& region) {
  return SplitLongConvolutions(region, [](const Instruction& op) { return op.type() == Type::kF32; });
}

// Cutting a convolution costs a pass over memory for each piece, so it is left to those that generated code cannot
// tile.
bool CanKeepSumsShort(const Computation& region, const Instruction& convolution) {
  const int64_t terms = region.shape(convolution.operands[1]).Count() / convolution.shape.dims.back();
  return terms <= kMaxRunningSum || (!CanTile(region) && HasShortSumsOnceSplit(region, convolution));
}

// Only those that differ from a plain call.
std::vector<LibraryFusion> FusionsOf(const Computation& region, const Subject& subject) {
  std::vector<LibraryFusion> fusions = GrowLibraryFusions(region, OneDnnMatcher(subject.target), subject.starters);
  std::erase_if(fusions, [&](const LibraryFusion& fusion) {
    return region[region[fusion.members.front()].operands[0]].type() == Type::kF32 &&
           std::ranges::none_of(fusion.members, [&](Value member) { return Has(region[member].opcode, kElementwise); });
  });
  return fusions;
}

class OneDnn final : public Backend {
 public:
  std::string_view name() const override { return "onednn"; }

  bool Considers(const Subject& subject) const override {
    return subject.target.device == DeviceKind::kCpu && FindContraction(subject.region);
  }

  std::optional<Objection> Refuses(const Subject& subject) const override {
    for (const Instruction& op : subject.region.instructions) {
      if (!IsContraction(op.opcode)) continue;
      if (AccumulatorOf(op.type()) != Type::kF32) {
        return Objection{Verdict::Kind::kRefusedType, Cat("it has no ", Name(op.opcode), " of ", Name(op.type()))};
      }
      if (op.opcode != Opcode::kConvolution) continue;
      if (op.type() == Type::kF32 && !CanKeepSumsShort(subject.region, op)) {
        return Objection{Verdict::Kind::kRefusedShape,
                         Cat("its sums of more than ", kMaxRunningSum, " products would drift")};
      }
      for (const WindowDim& dim : op.attr<ConvolutionAttr>().window) {
        if (std::max(dim.pad_low, dim.pad_high) > (dim.size - 1) * dim.window_dilation) {
          return Objection{Verdict::Kind::kRefusedShape, "some windows of the convolution hold only padding"};
        }
      }
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const Subject& subject) const override {
    const Computation region = WithShortSums(subject.region);
    const KernelOptions kernels = DefaultKernelOptions(subject.target);
    const Instruction& first = *FindContraction(region);
    std::vector<Config> configs{{first.opcode == Opcode::kDot ? "sgemm" : "convolution", kernels}};
    if (first.opcode == Opcode::kDot) {
      const Gemm gemm = GemmOf(region, ValueOf(region, first));
      // Narrow operands are widened, so they drift as f32 does.
      if (SuitsPrimitive(gemm) && gemm.k <= kMaxRunningSum)
        configs.push_back({.name = "matmul", .kernels = kernels, .promising = false, .call = MatmulCall::kPrimitive});
    }
    if (const std::vector<LibraryFusion> fusions = FusionsOf(region, subject); !fusions.empty()) {
      configs.push_back({.name = NameOf(region, fusions, OneDnnMatcher(subject.target)),
                         .kernels = kernels,
                         .method = Method::kLibraryFusion,
                         .call = MatmulCall::kPrimitive});
    }
    return configs;
  }

  Computation Apply(const Subject& subject, const Config& config) const override {
    const Computation region = WithShortSums(subject.region);
    const std::vector<LibraryFusion> fusions =
        config.method == Method::kLibraryFusion ? FusionsOf(region, subject) : std::vector<LibraryFusion>();
    return ClaimContractions(
        Fuse(WidenContractions(OutlineLibraryFusions(region, fusions, OneDnnMatcher(subject.target)))));
  }

  LibraryCall Lower(const Computation& body, const Target&, const Config& config) const override {
    const Instruction& op = *FindContraction(body);
    if (op.opcode == Opcode::kConvolution) return {{DescribeConvolution(body, op)}};
    MatmulStep step = DescribeMatmul(body, ViewsInBody(body, ValueOf(body, op)), PlacesOfInterface(body));
    step.out.type = body[body.results[0]].type();
    step.tail = PostOpsOf(body);
    const Gemm gemm = MakeGemm(step, {}).value();
    if (SuitsPrimitive(gemm) && !PrimitiveDrifts(gemm)) step.call = config.call;
    return {{step}};
  }
};

}  // namespace

const Backend& OneDnnBackend() {
  static const OneDnn backend;
  return backend;
}

}  // namespace hlofarm
