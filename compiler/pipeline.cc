#include "compiler/pipeline.h"

#include <filesystem>

#include "absl/functional/function_ref.h"
#include "base/file.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/loops/fused_loop.h"
#include "compiler/fusion/loops/stacks.h"
#include "compiler/fusion/widenings.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/attention/recognize.h"
#include "compiler/passes/canonicalize_sorts.h"
#include "compiler/passes/loops/loop_passes.h"
#include "compiler/passes/loops/move_batches.h"
#include "compiler/passes/loops/recompute_stacks.h"
#include "compiler/passes/lower_scatters.h"
#include "compiler/passes/narrow_integer_dots.h"
#include "compiler/passes/packed_arrays.h"
#include "compiler/passes/pad_dots.h"
#include "compiler/passes/recognize_grouped_dots.h"
#include "compiler/passes/recompute.h"
#include "compiler/passes/row_elements.h"
#include "compiler/passes/short_sums.h"
#include "compiler/passes/simplify_ffts.h"
#include "compiler/passes/simplify_scatters.h"
#include "compiler/passes/small_dots.h"
#include "compiler/passes/stack_updates.h"

namespace hlofarm::compiler {
namespace {

// Writes NAME.hlo, if the hooks name a folder.
absl::Status Dump(const Computation& computation, const PipelineHooks& hooks, std::string_view name) {
  if (hooks.dump_folder.empty()) return absl::OkStatus();
  std::error_code ignored;  // Writing the file reports the cause.
  std::filesystem::create_directories(hooks.dump_folder, ignored);
  const std::filesystem::path path = std::filesystem::path(hooks.dump_folder) / Cat(name, ".hlo");
  const absl::Status written = WriteFile(path, Print(computation));
  return written.ok() ? written : Invalid("cannot dump to ", path.string(), ": ", written.message());
}

// Records a stage's time and verifies its output, as the hooks ask.
absl::Status FinishStage(std::string_view name, double seconds, const PipelineHooks& hooks,
                         absl::FunctionRef<absl::Status()> verify) {
  if (hooks.timings) hooks.timings->push_back({std::string(name), seconds});
  const absl::Status valid = hooks.verify ? verify() : absl::OkStatus();
  return valid.ok() ? valid : Internal("the pass ", name, " broke the program: ", valid.message());
}

}  // namespace

std::vector<PipelinePass> PipelinePasses(const PassOptions& options) {
  const auto with_options = [&](auto pass) {
    return [pass, options](const Computation& c) { return pass(c, options); };
  };
  return {
      {"inline", InlineCalls},
      {"dead-code", RemoveDeadCode},
      {"canonicalize-sorts", with_options(CanonicalizeSorts)},
      {"simplify-ffts", with_options(SimplifyFfts)},
      {"expand-composites", with_options(ExpandComposites)},
      {"split-complex", SplitComplex},
      {"simplify", Simplify},
      {"prune-loop-state", PruneLoopState},
      {"sink-unpacking", SinkUnpacking},
      {"unroll-short-loops", UnrollShortLoops},
      {"recognize-grouped-dots", with_options(RecognizeGroupedDots)},
      {"update-stacks-in-place", UpdateStacksInPlace},
      {"recognize-convolution-gradients", with_options(RecognizeConvolutionGradients)},
      {"canonicalize-convolutions", with_options(CanonicalizeConvolutions)},
      {"legalize-convolution-padding", with_options(LegalizeConvolutionPadding)},
      {"fuse-row-elements", FuseRowElements},
      {"multiply-without-contracting", MultiplyWithoutContracting},
      {"recognize-attention", with_options(RecognizeAttention)},
      {"expand-short-sums", ExpandShortSums},
      {"sink-transposes", SinkTransposes},
      {"canonicalize-dots", with_options(CanonicalizeDots)},
      {"expand-small-dots", with_options(ExpandSmallDots)},
      {"narrow-integer-dots", NarrowIntegerDots},
      {"pad-dots", [options](const Computation& c) { return PadDots(c, options); }},
      {"split-long-dots", with_options(SplitLongDots)},
      {"simplify-scatters", SimplifyScatters},
      {"lower-scatters", with_options(LowerScatters)},
      {"lower-data-movement", LowerDataMovement},
      {"move-batches-last", with_options(MoveBatchesLast)},
      {"split-reductions", with_options(SplitReductions)},
      {"recompute-stacked-values", RecomputeStackedValues},
      {"hoist-loop-invariants", HoistLoopInvariants},
      {"remove-barriers", RemoveBarriers},
      {"recompute-distant-values",
       [options](const Computation& c) {
         return options.massively_parallel ? RecomputeDistantValues(c, RecomputedOperands())
                                           : RecomputeDistantValues(c);
       }},
      {"repeat-widenings",
       [options](const Computation& c) { return options.massively_parallel ? c : RepeatWidenings(c); }},
      {"fuse-small-loops", with_options(FuseSmallLoops)},
  };
}

std::vector<std::string_view> PassNames() {
  std::vector<std::string_view> names;
  for (const PipelinePass& pass : PipelinePasses({})) names.push_back(pass.name);
  return names;
}

absl::StatusOr<Computation> Optimize(Computation computation, const PassOptions& options, const PipelineHooks& hooks) {
  int number = 0;
  for (const PipelinePass& pass : PipelinePasses(options)) {
    const Stopwatch stopwatch;
    HF_ASSIGN_OR_RETURN(computation, pass.run(computation));
    const double seconds = stopwatch.Seconds();
    HF_RETURN_IF_ERROR(Dump(computation, hooks, Cat(absl::Dec(++number, absl::kZeroPad2), "-", pass.name)));
    HF_RETURN_IF_ERROR(FinishStage(pass.name, seconds, hooks, [&] { return Verify(computation); }));
  }
  HF_RETURN_IF_ERROR(CheckScalarBodies(computation));
  return computation;
}

absl::StatusOr<Partition> FuseAndPartition(const Computation& optimized, options::DeviceKind device,
                                           const PipelineHooks& hooks) {
  const Stopwatch fusing;
  const Computation fused = Fuse(SliceStacks(optimized, device), CostModel(device));
  HF_RETURN_IF_ERROR(FinishStage("fuse", fusing.Seconds(), hooks, [&] { return VerifyFused(fused); }));
  const Stopwatch partitioning;
  Partition partition = PartitionProgram(fused, device);
  HF_RETURN_IF_ERROR(
      FinishStage("partition", partitioning.Seconds(), hooks, [&] { return VerifyPartition(partition); }));
  int number = 0;
  for (const auto& [body, calls] : partition.computations) {
    HF_RETURN_IF_ERROR(Dump(body, hooks, Cat("region-", absl::Dec(++number, absl::kZeroPad3), "-x", calls)));
  }
  return partition;
}

}  // namespace hlofarm::compiler
