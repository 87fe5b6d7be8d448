// Specializes and orders the kernels with mma.sync.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "backends/attention/mma.h"
#include "backends/cuda_source.h"

namespace hlofarm::backends {
namespace {

using enum compiler::AttentionOperand;
using artifact::Place;
using kernels::attention::kStrip;
using kernels::attention::Tiling;
using Places = std::vector<Place>;

constexpr int64_t kWarpSize = 32;
// With no more keys than this, a launch that classifies tiles would cost more than skipping them saves.
constexpr int64_t kMaxKeysWithoutClasses = 128;
// A further sum is kept in f64 if an element takes more atomic additions than this.
constexpr int64_t kMaxAdditionsInF32 = 256;
// The rows whose terms a warp adds up before such an addition.
constexpr int64_t kRowsOfAddition = 8;

// Builds the launches of one config.
class Launcher {
 public:
  Launcher(const MmaProblem& problem, BuildContext& context) : problem_(problem), context_(context) {
    for (const auto& [name, operand] : {std::pair{"Queries", kQueries}, {"Keys", kKeys}, {"Values", kValues}})
      DefineOperand(name, operand);
    if (problem.is_gradient()) {
      DefineOperand("Out", kOut);
      DefineOperand("OutGradient", kOutGradient);
      DefineDense("QueryGradient", result_shape(kQueries));
    } else {
      DefineDense("Out", result_shape(0));
    }
  }

  absl::Status AddForward(const MmaLaunch& launch) {
    HF_RETURN_IF_ERROR(AddClasses(launch.rows(), launch.tile));
    return Add(launch, TilingOf(launch), "forward", "Forward", ">", ForwardArguments(classes_));
  }

  absl::Status AddSplitKeys(const MmaLaunch& launch) {
    const compiler::AttentionSizes& sizes = problem_.sizes;
    Tiling tiling = TilingOf(launch);
    tiling.starts_early = problem_.target.sm >= 90;
    const int64_t rows =
        CountBlocks(problem_, launch) * std::min<int64_t>(sizes.queries * sizes.heads_in_group(), kStrip);
    const Shape parts{Type::kF32, {rows, kernels::attention::PartRowFloats(sizes.value_features)}};
    const Places arguments = ForwardArguments(launch.splits > 1 ? Scratch(parts.Bytes()) : kUnused);
    HF_RETURN_IF_ERROR(Add(launch, tiling, "split_keys", "SplitKeys", ">::Run", arguments));
    if (launch.splits == 1) return absl::OkStatus();
    return Add(launch, tiling, "split_keys", "SplitKeys", ">::MergeSplits", arguments);
  }

  absl::Status AddGradient(const MmaLaunch& of_queries, const MmaLaunch& of_keys) {
    const compiler::AttentionSizes& sizes = problem_.sizes;
    HF_RETURN_IF_ERROR(
        AddClasses(std::max(of_queries.rows(), of_keys.tile), std::max(of_queries.tile, of_keys.rows())));
    const Places shared{operand(kQueries),
                        operand(kKeys),
                        operand(kValues),
                        operand(kOutGradient),
                        Scratch(Product(sizes.RowDims()) * kernels::attention::kRowFactsBytes),
                        Scratch(sizes.batches * sizes.heads * CeilDiv(sizes.queries, kStrip)),
                        classes_};
    HF_RETURN_IF_ERROR(AddQueryGradient(of_queries, shared));
    return AddKeyGradients(of_keys, shared);
  }

  BuiltComputation Finish() { return std::move(built_); }

 private:
  // A kernel gets any buffer in place of one that it does not use.
  static constexpr Place kUnused{};

  Place operand(compiler::AttentionOperand number) const { return PlaceOf(problem_.operands[number]); }
  Place result(int number) const { return {problem_.first_result_buffer + number}; }
  const Shape& result_shape(int number) const { return problem_.op->shapes()[number]; }
  Place Scratch(int64_t bytes) { return AddScratch(problem_, bytes, built_); }
  Places WithExtras(Places places) const { return compiler::Concat(std::move(places), PlacesOfExtras(problem_)); }
  Places ForwardArguments(Place last) const {
    return WithExtras({operand(kQueries), operand(kKeys), operand(kValues), result(0), result(1), result(2), last});
  }

  std::string NumberOf(Type type) const {
    return Cat("attention::Number{", static_cast<int>(problem_.NumberOf(type)), "}");
  }
  void DefineArray(std::string_view name, const Shape& shape, const Dims& strides) {
    Append(arrays_, "using ", name, " = attention::Array<", NumberOf(shape.type), ", ", shape.dims.back(), ", ",
           absl::StrJoin(std::span(strides).first(3), ", "), ">;\n");
  }
  void DefineOperand(std::string_view name, compiler::AttentionOperand number) {
    DefineArray(name, problem_.operands[number].shape, problem_.operands[number].strides);
  }
  void DefineDense(std::string_view name, const Shape& shape) { DefineArray(name, shape, Strides(shape.dims)); }

  absl::Status AddClasses(int queries, int keys) {
    if (!HasMask(problem_) || problem_.sizes.keys <= kMaxKeysWithoutClasses) return absl::OkStatus();
    class_queries_ = queries;
    class_keys_ = keys;
    HF_ASSIGN_OR_RETURN(classes_, AddMaskClasses(problem_, queries, keys, problem_.target, context_, built_));
    return absl::OkStatus();
  }

  Tiling TilingOf(const MmaLaunch& launch) const {
    return {launch.warps, launch.strips, launch.tile, launch.stages, launch.splits, class_queries_, class_keys_};
  }

  // `rest` follows the tiling in the function's template arguments.
  absl::Status Add(const MmaLaunch& launch, const Tiling& tiling, std::string_view file, std::string_view name,
                   std::string_view rest, Places arguments, std::span<const Type> sum_types = {}) {
    const Dims fields{tiling.warps,  tiling.strips,        tiling.tile,       tiling.stages,
                      tiling.splits, tiling.class_queries, tiling.class_keys, tiling.starts_early};
    return AddCudaLaunch(
        kAttentionBackend,
        {.header = Cat("backends/attention/", file, ".cuh"),
         .definitions = Cat(DefineAttention(problem_, sum_types), "struct Arrays {\n", arrays_, "};\n"),
         .function =
             Cat("attention::", name, "<Attention, Arrays, attention::Tiling{", absl::StrJoin(fields, ", "), "}", rest),
         .arguments = std::move(arguments),
         .blocks = CountBlocks(problem_, launch),
         .threads = launch.warps * kWarpSize,
         .dynamic_shared_bytes = rest.ends_with("MergeSplits") ? 0 : CountSharedBytes(problem_, launch),
         .starts_early = tiling.starts_early},
        problem_.target, context_, built_);
  }

  absl::Status AddSum(Place parts, Type type, int count, int result_number) {
    return AddSumOfParts(problem_, parts, type, count, result_number, problem_.target, context_, built_);
  }

  absl::Status AddQueryGradient(const MmaLaunch& launch, const Places& shared) {
    const compiler::AttentionSizes& sizes = problem_.sizes;
    const bool skips = HasMask(problem_) || HasBand(problem_.attr(), sizes);
    std::vector<Type> types;
    Places sums;
    for (int number = compiler::kMainGradients; number < std::ssize(problem_.op->shapes()); ++number) {
      const Shape& shape = result_shape(number);
      const bool has_queries = shape.dims[2] > 1;
      const int64_t matrices = sizes.batches * sizes.heads / (shape.dims[0] * shape.dims[1]);
      const bool is_wide = matrices * (has_queries ? 1 : CeilDiv(sizes.queries, kRowsOfAddition)) > kMaxAdditionsInF32;
      types.push_back(is_wide ? Type::kF64 : Type::kF32);
      const int64_t bytes = shape.WithType(types.back()).Bytes();
      sums.push_back(is_wide ? Scratch(bytes) : result(number));
      if (matrices == 1 && has_queries && !skips) continue;
      HF_RETURN_IF_ERROR(AddClear(sums.back(), bytes, problem_.target, context_, built_));
    }
    const Places own{operand(kOut), operand(kLogSumExp), operand(kLogSumRemainder), result(kQueries)};
    HF_RETURN_IF_ERROR(Add(launch, TilingOf(launch), "gradient", "QueryGradient", ">",
                           compiler::Concat(WithExtras(compiler::Concat(shared, own)), sums), types));
    for (int i = 0; i < std::ssize(sums); ++i) {
      if (types[i] == Type::kF64) HF_RETURN_IF_ERROR(AddSum(sums[i], types[i], 1, compiler::kMainGradients + i));
    }
    return absl::OkStatus();
  }

  absl::Status AddKeyGradients(const MmaLaunch& launch, Places arguments) {
    const bool is_split = launch.splits > 1;
    Places places;
    for (const auto& [name, number] : {std::pair{"KeyGradient", kKeys}, {"ValueGradient", kValues}}) {
      const Shape shape = is_split ? result_shape(number).WithType(Type::kF32) : result_shape(number);
      DefineDense(name, shape);
      places.push_back(is_split ? Scratch(launch.splits * shape.Bytes()) : result(number));
    }
    arguments = WithExtras(compiler::Concat(std::move(arguments), places));
    for (const char* which : SeparatesKeyGradients(problem_) ? std::vector{", true, false>", ", false, true>"}
                                                             : std::vector{", true, true>"})
      HF_RETURN_IF_ERROR(Add(launch, TilingOf(launch), "gradient", "KeyGradients", which, arguments));
    if (!is_split) return absl::OkStatus();
    HF_RETURN_IF_ERROR(AddSum(places[0], Type::kF32, launch.splits, kKeys));
    return AddSum(places[1], Type::kF32, launch.splits, kValues);
  }

  const MmaProblem& problem_;
  BuildContext& context_;
  BuiltComputation built_;
  std::string arrays_;
  Place classes_ = kUnused;
  int class_queries_ = 0;
  int class_keys_ = 0;
};

}  // namespace

absl::StatusOr<BuiltComputation> BuildMmaAttention(const MmaProblem& problem, const Config& config,
                                                   BuildContext& context) {
  const auto launches = config.SettingsAs<std::vector<MmaLaunch>>();
  Launcher launcher(problem, context);
  HF_RETURN_IF_ERROR(problem.is_gradient()                       ? launcher.AddGradient(launches[0], launches[1])
                     : launches[0].kernel == MmaKernel::kForward ? launcher.AddForward(launches[0])
                                                                 : launcher.AddSplitKeys(launches[0]));
  return launcher.Finish();
}

}  // namespace hlofarm::backends
