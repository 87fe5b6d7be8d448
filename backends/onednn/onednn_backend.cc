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

namespace hlofarm::backends {
namespace {

// What a config asks of oneDNN. A matmul that does not suit the primitive falls back to sgemm.
enum class Strategy : uint8_t { kPlain, kMatmulPrimitive, kPostOps };

runtime::OneDnnConvolution DescribeConvolution(const Computation& body, const Instruction& convolution) {
  const auto& attr = convolution.attr<compiler::ConvolutionAttr>();
  const PlaceOf place_of = PlacesOfInterface(body);
  runtime::OneDnnConvolution attributes{.input = place_of(convolution.operands[0]),
                                        .filter = place_of(convolution.operands[1]),
                                        .output = place_of(body.results[0]),
                                        .input_dims = body.shape(convolution.operands[0]).dims,
                                        .filter_dims = body.shape(convolution.operands[1]).dims,
                                        .output_dims = convolution.shape.dims,
                                        .groups = attr.feature_groups,
                                        .epilogue = PostOpsOf(body)};
  for (const compiler::WindowDim& dim : attr.window) {
    attributes.strides.push_back(dim.stride);
    attributes.dilations.push_back(dim.window_dilation);
    attributes.pad_low.push_back(dim.pad_low);
    attributes.pad_high.push_back(dim.pad_high);
  }
  return attributes;
}

Computation WithShortSums(const Computation& computation) {
  return compiler::SplitLongConvolutions(computation, [](const Instruction& op) { return op.type() == Type::kF32; });
}

// Splitting a convolution costs a pass over memory for each piece, so it is done only if LLVM cannot tile it.
bool CanKeepSumsShort(const Computation& computation, const Instruction& convolution) {
  const int64_t terms = computation.shape(convolution.operands[1]).Count() / convolution.shape.dims.back();
  return terms <= kMaxRunningSum ||
         (!CanTile(computation) && compiler::HasShortSumsOnceSplit(computation, convolution));
}

// Finds the fusions that differ from a plain call, by an epilogue or by narrow operands.
std::vector<compiler::LibraryFusion> FusionsOf(const Computation& computation, const CompileUnit& unit) {
  std::vector<compiler::LibraryFusion> fusions =
      compiler::GrowLibraryFusions(computation, OneDnnMatcher(unit.target()), unit.options.fusion_roots);
  std::erase_if(fusions, [&](const compiler::LibraryFusion& fusion) {
    return computation[computation[fusion.members.front()].operands[0]].type() == Type::kF32 &&
           std::ranges::none_of(fusion.members, [&](Value member) {
             return compiler::Has(computation[member].opcode, compiler::kElementwise);
           });
  });
  return fusions;
}

class OneDnn final : public LibraryCallBackend {
 public:
  OneDnn()
      : LibraryCallBackend({.name = "onednn",
                            .device = options::DeviceKind::kCpu,
                            .library_versions = {Cat("oneDNN ", DNNL_VERSION_MAJOR, ".", DNNL_VERSION_MINOR, ".",
                                                     DNNL_VERSION_PATCH)}}) {}

  bool Considers(const CompileUnit& unit) const override {
    return !unit.target().is_gpu() && compiler::FindContraction(unit.computation);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    for (const Instruction& op : unit.computation.instructions) {
      if (!compiler::IsContraction(op.opcode)) continue;
      if (compiler::AccumulatorOf(op.type()) != Type::kF32) {
        return MakeRefusal(options::Refusal::Kind::kRefusedType, "it has no ", Name(op.opcode), " of ",
                           Name(op.type()));
      }
      if (op.opcode != Opcode::kConvolution) continue;
      if (op.type() == Type::kF32 && !CanKeepSumsShort(unit.computation, op)) {
        return MakeRefusal(options::Refusal::Kind::kRefusedShape, "its sums of more than ", kMaxRunningSum,
                           " products would drift");
      }
      for (const compiler::WindowDim& dim : op.attr<compiler::ConvolutionAttr>().window) {
        if (std::max(dim.pad_low, dim.pad_high) > (dim.size - 1) * dim.window_dilation) {
          return MakeRefusal(options::Refusal::Kind::kRefusedShape,
                             "some windows of the convolution hold only padding");
        }
      }
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const Computation computation = WithShortSums(unit.computation);
    const Instruction& first = *compiler::FindContraction(computation);
    std::vector<Config> configs{
        {.name = first.opcode == Opcode::kDot ? "sgemm" : "convolution", .settings = Encode(Strategy::kPlain)}};
    if (first.opcode == Opcode::kDot) {
      const runtime::Gemm gemm = GemmOf(computation, ValueOf(computation, first));
      // Narrow operands are widened, so they drift as f32 does.
      if (SuitsPrimitive(gemm) && gemm.k <= kMaxRunningSum)
        configs.push_back({.name = "matmul", .promising = false, .settings = Encode(Strategy::kMatmulPrimitive)});
    }
    if (const std::vector<compiler::LibraryFusion> fusions = FusionsOf(computation, unit); !fusions.empty()) {
      configs.push_back({.name = compiler::NameOf(computation, fusions, OneDnnMatcher(unit.target())),
                         .settings = Encode(Strategy::kPostOps)});
    }
    return configs;
  }

 private:
  Computation FuseCalls(const CompileUnit& unit, const Config& config) const override {
    const Computation computation = WithShortSums(unit.computation);
    const std::vector<compiler::LibraryFusion> fusions = config.SettingsAs<Strategy>() == Strategy::kPostOps
                                                             ? FusionsOf(computation, unit)
                                                             : std::vector<compiler::LibraryFusion>();
    return compiler::ClaimContractions(compiler::Fuse(compiler::WidenContractions(
        compiler::OutlineLibraryFusions(computation, fusions, OneDnnMatcher(unit.target())))));
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& /*target*/,
                                      const Config& config) const override {
    const Instruction& op = *compiler::FindContraction(body);
    if (op.opcode == Opcode::kConvolution) return {.steps = {runtime::MakeExternalCall(DescribeConvolution(body, op))}};
    runtime::MatmulAttributes matmul =
        DescribeMatmul(body, compiler::ViewsInBody(body, ValueOf(body, op)), PlacesOfInterface(body));
    matmul.out.type = body[body.results[0]].type();
    matmul.epilogue = PostOpsOf(body);
    const runtime::Gemm gemm = runtime::MakeGemm(matmul).value();
    if (config.SettingsAs<Strategy>() != Strategy::kPlain && SuitsPrimitive(gemm) && !PrimitiveDrifts(gemm)) {
      return {.steps = {runtime::MakeExternalCall(runtime::OneDnnMatmul{std::move(matmul)})}};
    }
    return {.steps = {runtime::MakeExternalCall(runtime::OneDnnSgemm{std::move(matmul)})}};
  }
};

}  // namespace

const Backend& OneDnnBackend() {
  static const OneDnn backend;
  return backend;
}

}  // namespace hlofarm::backends
