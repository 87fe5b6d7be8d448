#include "backends/onednn/onednn_backend.h"

#include <oneapi/dnnl/dnnl_version.h>

#include <algorithm>

#include "backends/library_backend.h"
#include "backends/llvm/channel_convolutions.h"
#include "backends/llvm/cpu/default_dots.h"
#include "backends/llvm/cpu/tiling.h"
#include "backends/vendor_backends.h"
#include "base/summation.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/matrices.h"
#include "compiler/passes/passes.h"
#include "runtime/calls/onednn/onednn_calls.h"

namespace hlofarm::backends {
namespace {

using enum options::Refusal::Kind;
using enum Opcode;

constexpr int kMaxPostOps = 4;
constexpr int64_t kWidestVector = 16;

// These are the post-ops that oneDNN 2.6 computes correctly. Its exp turns NaN into infinity, its log is far off near
// 1, and its maximum, minimum and ReLU lose a NaN.
constexpr MappedOp kPostOps[] = {
    {kAbs, runtime::LibraryOp::kAbs},           {kLogistic, runtime::LibraryOp::kLogistic},
    {kSqrt, runtime::LibraryOp::kSqrt},         {kTanh, runtime::LibraryOp::kTanh},
    {kAdd, runtime::LibraryOp::kAdd},           {kDivide, runtime::LibraryOp::kDivide},
    {kMultiply, runtime::LibraryOp::kMultiply}, {kSubtract, runtime::LibraryOp::kSubtract},
};

// Whether a post-op may have an operand of the result's size. Of oneDNN's convolutions, only the direct one reads it at
// the right places, and only if the features fill its vectors. Groups or wide padding can select another.
bool TakesWholeArray(const Instruction& contraction) {
  if (contraction.opcode == kDot) return true;
  const auto& attr = contraction.attr<compiler::ConvolutionAttr>();
  const auto is_narrow = [](const compiler::WindowDim& dim) { return std::max(dim.pad_low, dim.pad_high) <= 1; };
  return attr.feature_groups == 1 && contraction.shape.dims.back() % kWidestVector == 0 &&
         std::ranges::all_of(attr.window, is_narrow);
}

// Whether the matmul primitive is fast for this matmul. For any other, it runs its slow reference code.
bool SuitsPrimitive(const runtime::Gemm& gemm) { return gemm.batch.empty() && gemm.IsDense(); }
// Whether the primitive's running sums could exceed kMaxRunningSum terms, as they do with AVX-512 or a vector operand.
bool PrimitiveDrifts(const runtime::Gemm& gemm) { return gemm.lhs.type == Type::kF32 && gemm.k > kMaxRunningSum; }

int64_t CountPostOps(const Computation& computation, const compiler::LibraryFusion& fusion) {
  const auto is_post_op = [&](Value member) { return Has(computation[member].opcode, compiler::kElementwise); };
  return std::ranges::count_if(fusion.members, is_post_op);
}

// Matches oneDNN's fusions, which are one matmul or convolution primitive with a short chain of post-ops.
class OneDnnMatcher final : public compiler::LibraryMatcher {
 public:
  explicit OneDnnMatcher(const options::Target& target)
      : has_bf16_(target.Has("avx512bw") && target.Has("avx512dq") && target.Has("avx512vl")) {}

  Traits traits() const override {
    return {.kind = "post-ops", .prefix = "onednn_", .fusion_roots = options::kRootAtDots};
  }

  bool SupportsOp(Opcode opcode) const override { return compiler::IsContraction(opcode) || Lookup(kPostOps, opcode); }

  std::optional<std::string> Refuses(const Computation& computation, Value value) const override {
    const Instruction& op = computation[value];
    const Type type = computation[op.operands[0]].type();
    const bool is_dot = op.opcode == kDot;
    if (type != Type::kF32 && (type != Type::kBF16 || !is_dot || !has_bf16_))
      return Cat("it fuses no ", Name(op.opcode), " of ", Name(type));
    if (is_dot && !SuitsPrimitive(GemmOf(computation, value))) return "the dot has a batch, or gaps in a matrix";
    if (is_dot && PrimitiveDrifts(GemmOf(computation, value))) return "its long sums would drift";
    return std::nullopt;
  }

  // The left operand must be the fusion's output. The right one is a scalar, a value for each column, or a whole array.
  bool MayAbsorb(const Computation& computation, const compiler::LibraryFusion& fusion, Value value) const override {
    const Instruction& op = computation[value];
    if (compiler::IsContraction(op.opcode) || CountPostOps(computation, fusion) == kMaxPostOps) return false;
    if (op.operands.size() == 1) return true;
    const bool is_on_left = op.operands[0] == fusion.output();
    const Value other = op.operands[is_on_left ? 1 : 0];
    if (!compiler::Has(op.opcode, compiler::kCommutative) && other != op.operands[1]) return false;
    if (other == fusion.output()) return compiler::Has(op.opcode, compiler::kCommutative);
    const compiler::BroadcastView view = compiler::ViewAsBroadcast(computation, other);
    const int64_t columns = computation.shape(fusion.members.front()).dims.back();
    return view.count == 1 ||
           (view.count == op.shape.Count() && TakesWholeArray(computation[fusion.members.front()])) ||
           (view.count == columns && view.repeat == 1);
  }

  Type OutputType(const Instruction& /*instruction*/) const override { return Type::kF32; }

 private:
  bool has_bf16_;
};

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
                                        .epilogue = DescribeEpilogue(body, kPostOps)};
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
           CountPostOps(computation, fusion) == 0;
  });
  return fusions;
}

class OneDnn final : public LibraryCallBackend {
 public:
  explicit OneDnn(bool is_first_choice)
      : LibraryCallBackend({.name = "onednn",
                            .device = options::DeviceKind::kCpu,
                            .library_versions = {Cat("oneDNN ", DNNL_VERSION_MAJOR, ".", DNNL_VERSION_MINOR, ".",
                                                     DNNL_VERSION_PATCH)}}),
        is_first_choice_(is_first_choice) {}

  bool Considers(const CompileUnit& unit) const override {
    return !unit.target().is_gpu() && compiler::FindContraction(unit.computation) &&
           OutrunsLibrary(unit.computation) != is_first_choice_;
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    for (const Instruction& op : unit.computation.instructions) {
      if (!compiler::IsContraction(op.opcode)) continue;
      if (compiler::AccumulatorOf(op.type()) != Type::kF32)
        return MakeRefusal(kRefusedType, "it has no ", Name(op.opcode), " of ", Name(op.type()));
      if (op.opcode != kConvolution) continue;
      if (op.type() == Type::kF32 && !CanKeepSumsShort(unit.computation, op))
        return MakeRefusal(kRefusedShape, "its sums of more than ", kMaxRunningSum, " products would drift");
      if (op.shape.dims.back() == 1 && HasOnlyChannelConvolutions(unit.computation))
        return MakeRefusal(kRefusedShape, "it is slow where the result has one feature");
      if (compiler::HasLargerWindowThanResult(op) && CanTile(unit.computation))
        return MakeRefusal(kRefusedShape, "it is slow where a window is larger than the result");
      for (const compiler::WindowDim& dim : op.attr<compiler::ConvolutionAttr>().window) {
        if (std::max(dim.pad_low, dim.pad_high) > (dim.size - 1) * dim.window_dilation)
          return MakeRefusal(kRefusedShape, "some windows of the convolution hold only padding");
      }
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const Computation computation = WithShortSums(unit.computation);
    const Instruction& first = *compiler::FindContraction(computation);
    std::vector<Config> configs{
        {.name = first.opcode == kDot ? "sgemm" : "convolution", .settings = Encode(Strategy::kPlain)}};
    if (first.opcode == kDot) {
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
    std::vector<compiler::LibraryFusion> fusions;
    if (config.SettingsAs<Strategy>() == Strategy::kPostOps) fusions = FusionsOf(computation, unit);
    const Computation outlined = compiler::OutlineLibraryFusions(computation, fusions, OneDnnMatcher(unit.target()));
    return compiler::ClaimContractions(
        compiler::Fuse(compiler::WidenContractions(outlined), compiler::CostModel(unit.target())));
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& /*target*/,
                                      const Config& config) const override {
    const Instruction& op = *compiler::FindContraction(body);
    if (op.opcode == kConvolution) return {.steps = {runtime::MakeExternalCall(DescribeConvolution(body, op))}};
    runtime::MatmulAttributes matmul = MatmulInBody(body);
    matmul.out.type = body[body.results[0]].type();
    matmul.epilogue = DescribeEpilogue(body, kPostOps);
    const runtime::Gemm gemm = runtime::MakeGemm(matmul).value();
    if (config.SettingsAs<Strategy>() != Strategy::kPlain && SuitsPrimitive(gemm) && !PrimitiveDrifts(gemm)) {
      return {.steps = {runtime::MakeExternalCall(runtime::OneDnnMatmul{std::move(matmul)})}};
    }
    return {.steps = {runtime::MakeExternalCall(runtime::OneDnnSgemm{std::move(matmul)})}};
  }

  bool is_first_choice_;
};

}  // namespace

const Backend& OneDnnBackend() {
  static const OneDnn backend(/*is_first_choice=*/true);
  return backend;
}

const Backend& OneDnnSecondChoiceBackend() {
  static const OneDnn backend(/*is_first_choice=*/false);
  return backend;
}

}  // namespace hlofarm::backends
