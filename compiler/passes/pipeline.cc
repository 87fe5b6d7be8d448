#include "compiler/passes/pipeline.h"

#include <filesystem>
#include <functional>

#include "base/file.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/expand/expand.h"
#include "compiler/passes/recompute.h"
#include "compiler/passes/split_long_dots.h"

namespace hlofarm {
namespace {

struct Pass {
  std::string_view name;
  std::function<absl::StatusOr<Computation>(const Computation&)> run;
};

std::vector<Pass> Passes(const PassOptions& options) {
  const auto with_options = [&](auto pass) {
    return [pass, &options](const Computation& c) { return pass(c, options); };
  };
  return {
      {"inline", InlineCalls},
      {"dead-code", RemoveDeadCode},
      {"expand-composites", ExpandComposites},
      {"split-complex", SplitComplex},
      {"simplify", Simplify},
      {"recognize-convolution-gradients", with_options(RecognizeConvolutionGradients)},
      {"canonicalize-convolutions", with_options(CanonicalizeConvolutions)},
      {"legalize-convolution-padding", with_options(LegalizeConvolutionPadding)},
      {"multiply-without-contracting", MultiplyWithoutContracting},
      {"sink-transposes", SinkTransposes},
      {"canonicalize-dots", with_options(CanonicalizeDots)},
      {"split-long-dots", with_options(SplitLongDots)},
      {"lower-data-movement", LowerDataMovement},
      {"split-reductions", with_options(SplitReductions)},
      {"remove-barriers", RemoveBarriers},
      {"recompute-distant-values", [](const Computation& c) { return RecomputeDistantValues(c); }},
  };
}

}  // namespace

std::vector<std::string_view> PassNames() {
  std::vector<std::string_view> names;
  for (const Pass& pass : Passes({})) names.push_back(pass.name);
  return names;
}

absl::Status Dump(const Computation& computation, const std::string& folder, std::string_view name) {
  std::error_code ignored;  // Writing the file reports the cause.
  std::filesystem::create_directories(folder, ignored);
  const std::filesystem::path path = std::filesystem::path(folder) / Cat(name, ".hlo");
  const absl::Status written = WriteFile(path, Print(computation));
  return written.ok() ? written : Invalid("cannot dump to ", path.string(), ": ", written.message());
}

absl::StatusOr<Computation> Optimize(Computation computation, const PassOptions& options, const PipelineHooks& hooks) {
  int number = 0;
  for (const Pass& pass : Passes(options)) {
    const Stopwatch stopwatch;
    HF_ASSIGN_OR_RETURN(computation, pass.run(computation));
    if (hooks.timings) hooks.timings->push_back({std::string(pass.name), stopwatch.Seconds()});
    if (!hooks.dump_folder.empty()) {
      HF_RETURN_IF_ERROR(
          Dump(computation, hooks.dump_folder, Cat(absl::Dec(++number, absl::kZeroPad2), "-", pass.name)));
    }
    if (const absl::Status valid = hooks.verify ? Verify(computation) : absl::OkStatus(); !valid.ok()) {
      return Internal("the pass ", pass.name, " broke the program: ", valid.message());
    }
  }
  HF_RETURN_IF_ERROR(CheckScalarBodies(computation));
  return computation;
}

}  // namespace hlofarm
