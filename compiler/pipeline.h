// Takes a verified program through the passes, fusion and partition. The pipeline times, dumps and verifies around each
// stage, so that no stage does.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/stopwatch.h"
#include "compiler/fusion/partition.h"
#include "compiler/passes/passes.h"
#include "options/target.h"

namespace hlofarm::compiler {

// Says what happens after each stage.
struct PipelineHooks {
  bool verify = false;
  std::string dump_folder;  // Unless this is empty, it receives the IR after each pass, and each distinct computation.
  std::vector<Timing>* timings = nullptr;
};

// A rewrite of the whole program, and its name in timings, dumps and errors.
struct PipelinePass {
  std::string_view name;
  std::function<absl::StatusOr<Computation>(const Computation&)> run;
};

// Lists the passes in the order in which they run. Each may rely on those before it.
std::vector<PipelinePass> PipelinePasses(const PassOptions& options);
std::vector<std::string_view> PassNames();

// Runs the passes, which bring a verified program to the form that fusion expects.
// A complex parameter or result keeps its bytes, as a real array.
absl::StatusOr<Computation> Optimize(Computation computation, const PassOptions& options, const PipelineHooks& hooks);

// Runs the stages "fuse" and "partition" on an optimised program.
absl::StatusOr<Partition> FuseAndPartition(const Computation& optimized, options::DeviceKind device,
                                           const PipelineHooks& hooks);

}  // namespace hlofarm::compiler
