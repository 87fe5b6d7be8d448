// The farm's entry points into the compiler. Each job is a function from bytes to bytes, which may be called any number
// of times in one process. All jobs but RunMeasure are deterministic and use one thread.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "autotune/supervisor.h"
#include "backends/build_context.h"
#include "base/status.h"
#include "base/stopwatch.h"
#include "options/compile_options.h"
#include "options/tuning.h"

namespace hlofarm::jobs {

// Names this build of the compiler and the libraries that it generates code with.
std::string_view CompilerVersion();
// Lists the names that --prefer takes.
std::vector<std::string> BackendNames();
// Lists every capability that a build can need of its worker.
std::vector<std::string> CapabilityNames();
// Lists every name that a job's timings can have, as "JOB/NAME".
std::vector<std::string> StepNames();

// Turns what the user typed (cpu, cpu:NAME, cuda or cuda:sm_NN) into a target that means the same on every host.
absl::StatusOr<options::Target> ResolveTarget(std::string_view spelling);
// Decides the search levels that the user left at kAuto, by what this host has. It drops the levels that cannot matter,
// so that the keys of other requests do not depend on the host.
options::CompileOptions ResolveSearchLevels(options::CompileOptions options);
// Lists the capabilities that a worker on this host can announce. It starts no process.
std::vector<std::string> HostCapabilities();
// Fails if the resolved options ask for a back end that this host cannot build with, and says how to install it.
absl::Status CheckHostCanBuild(const options::CompileOptions& options);
// Describes all about this host's GPU that a tuning result depends on: its model, and the versions of its libraries and
// of the assembler. It opens those libraries.
absl::StatusOr<std::string> DescribeGpuPlatform();

// The input of a build or match job.
struct BuildInput {
  std::string payload;  // It holds the computation, its options and the compiler's version, so its digest is a key.
  std::vector<std::string> capabilities;  // What a worker must have to build it.
};

struct PlanOutput {
  std::string plan;                    // The input of RunLink.
  std::vector<BuildInput> distinct;    // The distinct computations, the largest first.
  std::vector<std::string> constants;  // The large constants, which the store keeps once under their digests.
  int64_t computations = 0;            // This count includes repeats.
  std::vector<uint32_t> to_tune;       // Indices into `distinct`, with the largest share of run time first.
  std::vector<Timing> timings;
};

// Reads and optimizes a model, cuts it into computations, and decides which of them to tune.
absl::StatusOr<PlanOutput> RunPlan(std::string_view model, const options::CompileOptions& options,
                                   const options::Diagnostics& diagnostics = {});

struct BuildOutput {
  std::string built;  // The computation's steps, together with their kernels.
  std::string backend;
  int64_t kernels_compiled = 0;  // How many kernels the cache did not have.
  std::vector<Timing> timings;
  std::vector<options::Refusal> refusals;  // Only a default build reports them, so that each is counted once.
};

// Compiles one computation with the candidate that the payload names, or else with the default.
absl::StatusOr<BuildOutput> RunBuild(std::string_view payload, backends::KernelCache& cache);

struct MatchOutput {
  std::string tuning_job;              // The input of RunMeasure: the candidates' names and the expected results.
  std::vector<BuildInput> candidates;  // The default comes first.
  std::vector<Timing> timings;
};

// Lists a computation's candidates, and computes samples of the results that they must give.
absl::StatusOr<MatchOutput> RunMatch(std::string_view payload, options::Effort effort);

// The outcome of building one candidate: its BuildOutput::built, or why it is already rejected.
struct CandidateBuild {
  std::string_view built;
  std::string rejection;
  options::Refusal::Kind cause = options::Refusal::Kind::kRejectedUnbuilt;
};

struct MeasureOutput {
  std::string built;     // The winner, in the form of BuildOutput::built.
  int64_t measured = 0;  // How many candidates were timed.
  std::vector<Timing> timings;
  std::vector<options::Refusal> rejections;
  std::string platform;  // The result of DescribeGpuPlatform, or empty for a CPU.
};

// Checks and times the candidates, which are in the order of the match's, and selects the winner. Nothing else may use
// the target's hardware meanwhile.
absl::StatusOr<MeasureOutput> RunMeasure(std::string_view tuning_job, const std::vector<CandidateBuild>& candidates,
                                         autotune::Supervisor& supervisor);

struct LinkOutput {
  std::string skeleton;                   // The .hfx file without its large constants. See artifact/file.h.
  std::vector<int64_t> constant_offsets;  // Where in the skeleton each of PlanOutput::constants belongs.
  int64_t peak_bytes = 0;
  std::vector<options::Choice> choices;  // The entries for the request's lock file, if it has one.
  std::vector<Timing> timings;
  std::vector<std::string> chosen_backends;  // One for each distinct computation.
  std::vector<std::string> warnings;
};

// Assigns buffers and writes the artifact. `built` is in the order of the plan's `distinct`.
absl::StatusOr<LinkOutput> RunLink(std::string_view plan, const std::vector<std::string_view>& built);

// Builds, checks and times one computation in this process, where a debugger can watch. `computation` is HLO text, as a
// plan cut it. An empty `config` stands for all of the back end's. Fails if no candidate passes its checks.
absl::StatusOr<options::Choice> Replay(std::string_view computation, const options::CompileOptions& options,
                                       std::string_view backend, std::string_view config);

}  // namespace hlofarm::jobs
