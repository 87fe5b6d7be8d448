#include "backends/onednn/onednn_backend.h"

#include <oneapi/dnnl/dnnl_version.h>

#include <algorithm>

#include "backends/library_backend.h"
#include "backends/llvm/cpu/tiling.h"
#include "backends/onednn/matcher.h"
#include "base/summation.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/passes/split_long_convolutions.h"
#include "runtime/calls/onednn/onednn_calls.h"

namespace hlofarm {
namespace {

// What a config asks of oneDNN. A matmul that does not suit the primitive falls back to sgemm.
enum class Strategy : uint8_t { kPlain, kMatmulPrimitive, kPostOps };

OneDnnConvolution DescribeConvolution(const Computation& body, const Instruction& convolution) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  const PlaceOf place_of = PlacesOfInterface(body);
  OneDnnConvolution attributes{.input = place_of(convolution.operands[0]),
                               .filter = place_of(convolution.operands[1]),
                               .output = place_of(body.results[0]),
                               .input_dims = body.shape(convolution.operands[0]).dims,
                               .filter_dims = body.shape(convolution.operands[1]).dims,
                               .output_dims = convolution.shape.dims,
                               .groups = attr.feature_groups,
                               .epilogue = PostOpsOf(body)};
  for (const WindowDim& dim : attr.window) {
    attributes.strides.push_back(dim.stride);
    attributes.dilations.push_back(dim.window_dilation);
    attributes.pad_low.push_back(dim.pad_low);
    attributes.pad_high.push_back(dim.pad_high);
  }
  return attributes;
}

Computation WithShortSums(const Computation& computation) {
  return SplitLongConvolutions(computation, [](const Instruction& op) { return op.type() == Type::kF32; });
}

// Splitting a convolution costs a pass over memory for each piece, so it is done only if LLVM cannot tile it.
bool CanKeepSumsShort(const Computation& computation, const Instruction& convolution) {
  const int64_t terms = computation.shape(convolution.operands[1]).Count() / convolution.shape.dims.back();
  return terms <= kMaxRunningSum || (!CanTile(computation) && HasShortSumsOnceSplit(computation, convolution));
}

// Finds the fusions that differ from a plain call, by an epilogue or by narrow operands.
std::vector<LibraryFusion> FusionsOf(const Computation& computation, const CompileUnit& unit) {
  std::vector<LibraryFusion> fusions =
      GrowLibraryFusions(computation, OneDnnMatcher(unit.target()), unit.options.fusion_roots);
  std::erase_if(fusions, [&](const LibraryFusion& fusion) {
    return computation[computation[fusion.members.front()].operands[0]].type() == Type::kF32 &&
           std::ranges::none_of(fusion.members,
                                [&](Value member) { return Has(computation[member].opcode, kElementwise); });
  });
  return fusions;
}

class OneDnn final : public LibraryCallBackend {
 public:
  OneDnn()
      : LibraryCallBackend({.name = "onednn",
                            .device = DeviceKind::kCpu,
                            .library_versions = {Cat("oneDNN ", DNNL_VERSION_MAJOR, ".", DNNL_VERSION_MINOR, ".",
                                                     DNNL_VERSION_PATCH)}}) {}

  bool Considers(const CompileUnit& unit) const override {
    return !unit.target().is_gpu() && FindContraction(unit.computation);
  }

  std::optional<Refusal> Refuses(const CompileUnit& unit) const override {
    for (const Instruction& op : unit.computation.instructions) {
      if (!IsContraction(op.opcode)) continue;
      if (AccumulatorOf(op.type()) != Type::kF32) {
        return MakeRefusal(Refusal::Kind::kRefusedType, "it has no ", Name(op.opcode), " of ", Name(op.type()));
      }
      if (op.opcode != Opcode::kConvolution) continue;
      if (op.type() == Type::kF32 && !CanKeepSumsShort(unit.computation, op)) {
        return MakeRefusal(Refusal::Kind::kRefusedShape, "its sums of more than ", kMaxRunningSum,
                           " products would drift");
      }
      for (const WindowDim& dim : op.attr<ConvolutionAttr>().window) {
        if (std::max(dim.pad_low, dim.pad_high) > (dim.size - 1) * dim.window_dilation) {
          return MakeRefusal(Refusal::Kind::kRefusedShape, "some windows of the convolution hold only padding");
        }
      }
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const Computation computation = WithShortSums(unit.computation);
    const Instruction& first = *FindContraction(computation);
    std::vector<Config> configs{
        {.name = first.opcode == Opcode::kDot ? "sgemm" : "convolution", .settings = Encode(Strategy::kPlain)}};
    if (first.opcode == Opcode::kDot) {
      const Gemm gemm = GemmOf(computation, ValueOf(computation, first));
      // Narrow operands are widened, so they drift as f32 does.
      if (SuitsPrimitive(gemm) && gemm.k <= kMaxRunningSum)
        configs.push_back({.name = "matmul", .promising = false, .settings = Encode(Strategy::kMatmulPrimitive)});
    }
    if (const std::vector<LibraryFusion> fusions = FusionsOf(computation, unit); !fusions.empty()) {
      configs.push_back(
          {.name = NameOf(computation, fusions, OneDnnMatcher(unit.target())), .settings = Encode(Strategy::kPostOps)});
    }
    return configs;
  }

 private:
  Computation FuseCalls(const CompileUnit& unit, const Config& config) const override {
    const Computation computation = WithShortSums(unit.computation);
    const std::vector<LibraryFusion> fusions = config.SettingsAs<Strategy>() == Strategy::kPostOps
                                                   ? FusionsOf(computation, unit)
                                                   : std::vector<LibraryFusion>();
    return ClaimContractions(
        Fuse(WidenContractions(OutlineLibraryFusions(computation, fusions, OneDnnMatcher(unit.target())))));
  }

  CompiledComputation Lower(const Computation& body, const Target& /*target*/, const Config& config) const override {
    const Instruction& op = *FindContraction(body);
    if (op.opcode == Opcode::kConvolution) return {.steps = {MakeExternalCall(DescribeConvolution(body, op))}};
    MatmulAttributes matmul = DescribeMatmul(body, ViewsInBody(body, ValueOf(body, op)), PlacesOfInterface(body));
    matmul.out.type = body[body.results[0]].type();
    matmul.epilogue = PostOpsOf(body);
    const Gemm gemm = MakeGemm(matmul).value();
    if (config.SettingsAs<Strategy>() != Strategy::kPlain && SuitsPrimitive(gemm) && !PrimitiveDrifts(gemm)) {
      return {.steps = {MakeExternalCall(OneDnnMatmul{std::move(matmul)})}};
    }
    return {.steps = {MakeExternalCall(OneDnnSgemm{std::move(matmul)})}};
  }
};

}  // namespace

const Backend& OneDnnBackend() {
  static const OneDnn backend;
  return backend;
}

}  // namespace hlofarm
