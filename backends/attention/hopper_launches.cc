// Specializes and orders the kernels for sm_90.
#include <bit>
#include <cmath>

#include "backends/attention/hopper.h"
#include "backends/cuda_source.h"

namespace hlofarm::backends {
namespace {

using enum compiler::AttentionOperand;
using artifact::Place;
using compiler::Concat;
using Places = std::vector<Place>;

constexpr int64_t kSharedBytes = 227 << 10;
constexpr int64_t kPanelColumns = 64;
constexpr int kSwizzleBytes = 128;
constexpr int64_t kWarpgroupSize = 128;
constexpr int64_t kWarpgroupRows = 64;
constexpr int64_t kGradientThreads = 2 * kWarpgroupSize;
// The sizes of the structs in hopper_gradient_rows.cuh.
constexpr int64_t kSumsOfQueryBlock = 2 * kWarpgroupRows * kPanelColumns;
constexpr int64_t kFactsOfQuery = 3;
// A factor is folded into other arithmetic only if it is far from the ends of f32's range.
constexpr double kMaxFoldedFactor = 0x1p40;

// If the body only multiplies that parameter by a positive constant, returns the constant.
std::optional<float> FoldedFactor(const Computation& body, compiler::AttentionParameter parameter) {
  const std::optional<double> factor = compiler::FactorOfParameter(body, parameter);
  if (factor && *factor >= 1 / kMaxFoldedFactor && *factor <= kMaxFoldedFactor) return static_cast<float>(*factor);
  return std::nullopt;
}

std::string DefineFloat(std::string_view name, float value) {
  return Cat("static constexpr float ", name, " = __builtin_bit_cast(float, ", std::bit_cast<uint32_t>(value), "u);\n");
}

std::string DefineElement(std::string_view name, Type type) {
  return Cat("using ", name, type == Type::kF32 ? " = float;\n" : " = u16;\n");
}

std::string DefineRowStart(std::string_view name, const AttentionArray& array) {
  return Cat("static __device__ s64 ", name, "(s64 batch, s64 query, s64 head) { return batch * ", array.strides[0],
             " + query * ", array.strides[1], " + head * ", array.strides[2], "; }\n");
}

// Builds the launches of one config.
class Launcher {
 public:
  Launcher(const AttentionProblem& problem, const HopperTiling& tiling, const options::Target& target,
           BuildContext& context)
      : problem_(problem), tiling_(tiling), target_(target), context_(context) {}

  absl::Status AddForward() {
    return AddMainKernel("hopper_forward.cuh", "Attend", {result(0), result(1), result(2)}, {kQueries, kKeys, kValues},
                         tiling_.query_block / kWarpgroupRows * kWarpgroupSize);
  }

  absl::Status AddGradient() {
    const int64_t blocks = CountQueryBlocks();
    const int64_t float_bytes = ByteWidth(Type::kF32);
    const Places scratch{Scratch(blocks * kSumsOfQueryBlock * float_bytes),
                         Scratch(blocks * tiling_.query_block * kFactsOfQuery * float_bytes), Scratch(blocks)};
    Places key_gradients;
    for (const int number : {kKeys, kValues}) {
      key_gradients.push_back(is_split() ? Scratch(tiling_.splits * result_shape(number).Count() * float_bytes)
                                         : result(number));
    }
    HF_RETURN_IF_ERROR(AddRowKernel(
        "PrepareGradient",
        Concat(scratch, {operand(kOut), operand(kLogSumExp), operand(kLogSumRemainder), operand(kOutGradient)})));
    HF_RETURN_IF_ERROR(AddMainKernel("hopper_gradient.cuh", "Differentiate", Concat(scratch, key_gradients),
                                     {kQueries, kKeys, kValues, kOutGradient}, kGradientThreads));
    HF_RETURN_IF_ERROR(AddRowKernel("FinishQueryGradient", {scratch[0], result(kQueries)}));
    if (!is_split()) return absl::OkStatus();
    HF_RETURN_IF_ERROR(
        AddSumOfParts(problem_, key_gradients[0], Type::kF32, tiling_.splits, kKeys, target_, context_, built_));
    return AddSumOfParts(problem_, key_gradients[1], Type::kF32, tiling_.splits, kValues, target_, context_, built_);
  }

  BuiltComputation Finish() { return std::move(built_); }

 private:
  bool is_split() const { return tiling_.splits > 1; }
  Place operand(compiler::AttentionOperand number) const { return PlaceOf(problem_.operands[number]); }
  Place result(int number) const { return {problem_.first_result_buffer + number}; }
  const Shape& result_shape(int number) const { return problem_.op->shapes()[number]; }
  Place Scratch(int64_t bytes) { return AddScratch(problem_, bytes, built_); }

  int64_t CountQueryBlocks() const {
    return problem_.sizes.batches * problem_.sizes.heads * CeilDiv(problem_.sizes.queries, tiling_.query_block);
  }

  std::string DefineGradient(bool is_scaled) const {
    std::optional<float> scale;
    if (is_scaled && ConstantResult(problem_.body(compiler::kDropoutBody)) == 1)
      scale = FoldedFactor(problem_.body(compiler::kGradientBody), compiler::kScoreGradientParameter);
    return Cat("static constexpr bool kIsPlain = ", scale ? "true" : "false", ";\n",
               DefineFloat("kGradientScale", scale.value_or(1)),
               DefineElement("Out", problem_.operands[kOut].shape.type),
               DefineElement("QueryGradient", result_shape(kQueries).type),
               DefineElement("KeyGradient", is_split() ? Type::kF32 : result_shape(kKeys).type),
               DefineElement("ValueGradient", is_split() ? Type::kF32 : result_shape(kValues).type),
               DefineRowStart("OutStart", problem_.operands[kOut]),
               DefineRowStart("OutGradientStart", problem_.operands[kOutGradient]));
  }

  // Returns the struct that hopper_schedule.cuh describes.
  std::string DefineProblem() const {
    const std::optional<float> scale = FoldedFactor(problem_.body(compiler::kScoreBody), compiler::kProductParameter);
    return Cat(DefineAttention(problem_), "struct Problem : Attention {\nconst u8* mask_classes;\n",
               "static constexpr auto kType = hopper::HalfType::", problem_.key_type() == Type::kF16 ? "kF16" : "kBF16",
               ";\nstatic constexpr hopper::TileOrder kOrder{", static_cast<int>(tiling_.order),
               "};\nstatic constexpr int kQueryBlock = ", tiling_.query_block, ", kKeyBlock = ", tiling_.key_block,
               ", kQueryStages = ", tiling_.query_stages, ", kKeyStages = ", tiling_.key_stages,
               ", kValueStages = ", tiling_.value_stages, ", kExchangeStages = ", tiling_.exchange_stages,
               ", kSplits = ", tiling_.splits, ", kSharedBytes = ", kSharedBytes,
               ";\nstatic constexpr bool kIsScaled = ", scale ? "true" : "false", ";\n",
               DefineFloat("kScale", scale.value_or(1)),
               problem_.is_gradient() ? DefineGradient(scale.has_value()) : DefineElement("Out", result_shape(0).type),
               "};\n");
  }

  artifact::TensorMap MapOf(compiler::AttentionOperand number, int argument) const {
    const AttentionArray& array = problem_.operands[number];
    const Dims& dims = array.shape.dims;
    const int64_t bytes = ByteWidth(array.shape.type);
    const int rows = number == kKeys || number == kValues ? tiling_.key_block : tiling_.query_block;
    return {.argument = argument,
            .type = array.shape.type,
            .sizes = {dims[3], dims[1], dims[2], dims[0]},
            .byte_strides = {array.strides[1] * bytes, array.strides[2] * bytes, array.strides[0] * bytes},
            .box = {kPanelColumns, rows, 1, 1},
            .swizzle_bytes = kSwizzleBytes};
  }

  // The function takes `arguments`, the mask's table, the extras, the mapped operands' addresses and their maps.
  absl::Status AddMainKernel(std::string_view file, std::string_view name, Places arguments,
                             const std::vector<compiler::AttentionOperand>& mapped, int64_t consuming_threads) {
    Place classes;
    if (HasMask(problem_)) {
      HF_ASSIGN_OR_RETURN(classes,
                          AddMaskClasses(problem_, tiling_.query_block, tiling_.key_block, target_, context_, built_));
    }
    arguments.push_back(classes);
    std::vector<artifact::TensorMap> maps;
    for (const compiler::AttentionOperand number : mapped) {
      maps.push_back(MapOf(number, static_cast<int>(arguments.size())));
      arguments.push_back(operand(number));
    }
    std::string function = Cat("hopper::", name, "<Problem");
    for (size_t i = 0; i < problem_.extras().size(); ++i) Append(function, ", AnyPointer");
    return AddCudaLaunch(kAttentionBackend,
                         {.header = Cat("backends/attention/", file),
                          .definitions = DefineProblem(),
                          .function = Cat(function, ">"),
                          .arguments = Concat(std::move(arguments), PlacesOfExtras(problem_)),
                          .blocks = CountHopperBlocks(problem_, tiling_),
                          .threads = kWarpgroupSize + consuming_threads,
                          .dynamic_shared_bytes = kSharedBytes,
                          .resident_blocks = 1,
                          .is_architecture_specific = true,
                          .tensor_maps = std::move(maps),
                          .is_persistent = true,
                          .starts_early = true},
                         target_, context_, built_);
  }

  absl::Status AddRowKernel(std::string_view name, Places arguments) {
    return AddCudaLaunch(kAttentionBackend,
                         {.header = "backends/attention/hopper_gradient_rows.cuh",
                          .definitions = DefineProblem(),
                          .function = Cat("hopper::", name, "<Problem>"),
                          .arguments = std::move(arguments),
                          .blocks = CountQueryBlocks(),
                          .threads = kGradientThreads,
                          .is_architecture_specific = true,
                          .starts_early = true},
                         target_, context_, built_);
  }

  const AttentionProblem& problem_;
  const HopperTiling tiling_;
  const options::Target& target_;
  BuildContext& context_;
  BuiltComputation built_;
};

}  // namespace

absl::StatusOr<BuiltComputation> BuildHopperAttention(const AttentionProblem& problem, const Config& config,
                                                      const options::Target& target, BuildContext& context) {
  Launcher launcher(problem, config.SettingsAs<HopperTiling>(), target, context);
  HF_RETURN_IF_ERROR(problem.is_gradient() ? launcher.AddGradient() : launcher.AddForward());
  return launcher.Finish();
}

}  // namespace hlofarm::backends
