// The compiler as the farm sees it: functions from bytes to bytes, which may be called any number of times in one
// process. All but RunMeasure are deterministic and use one thread.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/status.h"
#include "base/stopwatch.h"
#include "options/triton.h"
#include "options/tuning.h"
#include "options/verdict.h"

namespace hlofarm {

// Everything beside the model that can change an artifact.
struct CompileOptions {
  std::string target;  // From ResolveTarget.
  bool highest_matmul_precision = false;
  std::string prefer;  // A back end's name, or empty.
  TuningOptions tuning;
  TritonUse triton = TritonUse::kNone;
};

// Changes what is reported, never the result.
struct Diagnostics {
  bool verify_each_pass = false;
  std::string dump_folder;  // Gets the program after each pass, unless empty.
};

// Names this build of the compiler and the libraries that it generates code with.
std::string_view CompilerVersion();

// Turns what the user typed (cpu, cpu:NAME, cuda, cuda:sm_NN) into a description that means the same on every
// host: "cpu" or "cuda:", then more. Called by the client. Refuses unknown targets, saying what would help.
absl::StatusOr<std::string> ResolveTarget(std::string_view spelling);
// All about this host's GPU that a tuning result depends on: its model, and the full versions of its libraries and of
// the assembler. It opens them.
absl::StatusOr<std::string> DescribeGpuPlatform();
// The Python interpreter that has our version of Triton, or how to install one. It starts no process.
absl::StatusOr<std::string> FindTriton();
std::vector<std::string> BackendNames();
// Every name that a job's timings can have, as "STAGE/NAME".
std::vector<std::string> StepNames();

// The input of a build or match job. The key is the digest of the payload, which holds options and compiler version.
struct PlannedComputation {
  Digest key;
  std::string payload;
};

struct PlanOutput {
  std::string plan;
  std::vector<PlannedComputation> distinct;  // The largest first.
  std::vector<std::string> constants;        // Large constants, for the store to keep once by digest.
  int64_t computations = 0;                  // With repeats.
  std::vector<uint32_t> to_tune;             // Indices into `distinct`, the largest share of run time first.
  std::vector<Timing> timings;
  std::vector<uint32_t> need_triton;  // Those of `distinct` that only a worker with Triton can build.
};

absl::StatusOr<PlanOutput> RunPlan(std::string_view model, const CompileOptions& options,
                                   const Diagnostics& diagnostics = {});

// Compiled kernels under keys of their own, so that different computations share them. May forget.
class KernelCache {
 public:
  virtual ~KernelCache() = default;
  virtual std::optional<std::string> Find(const Digest& key) = 0;
  virtual void Insert(const Digest& key, std::string_view kernel) = 0;
};

struct BuildOutput {
  std::string built;  // Self-contained: it holds its kernels.
  std::string backend;
  int64_t kernels_compiled = 0;  // Those that the cache lacked.
  std::vector<Timing> timings;
  std::vector<Verdict> refusals;  // Only from a computation's default, so that each is counted once.
};

absl::StatusOr<BuildOutput> RunBuild(std::string_view payload, KernelCache& cache);

struct MatchOutput {
  std::string contest;                  // The candidates' names, and the reference that they are held against.
  std::vector<std::string> candidates;  // Payloads for RunBuild, the default first.
  std::vector<Timing> timings;
  std::vector<uint32_t> need_triton;  // Indices into `candidates`.
};

absl::StatusOr<MatchOutput> RunMatch(std::string_view payload, Effort effort);

// A candidate, either built or already rejected.
struct Contender {
  std::string_view built;
  std::string rejection;
  Verdict::Kind cause = Verdict::Kind::kRejectedUnbuilt;
};

// Whoever watches the process from outside. If the process ends, fails or overstays while a candidate has the stage,
// it rejects that candidate and measures the rest in a new process.
class Supervisor {
 public:
  virtual ~Supervisor() = default;
  virtual void Enter(int candidate, double most_seconds) = 0;
  virtual void Leave() = 0;
};

struct MeasureOutput {
  std::string built;  // As from RunBuild.
  int64_t measured = 0;
  std::vector<Timing> timings;
  std::vector<Verdict> rejections;
  std::string platform;  // From DescribeGpuPlatform. Empty for a CPU.
};

// Needs the target's hardware to itself. `contenders` are in the order of the match's candidates.
absl::StatusOr<MeasureOutput> RunMeasure(std::string_view contest, const std::vector<Contender>& contenders,
                                         Supervisor& supervisor);

struct LinkOutput {
  std::string artifact;  // The bytes of the .hfx file.
  int64_t peak_bytes = 0;
  std::vector<Choice> choices;  // Only for a request with a lock file.
  std::vector<Timing> timings;
  std::vector<Verdict> chosen;  // For each distinct computation.
  std::vector<std::string> warnings;
};

// `built` and `constants` are in the order of the plan's `distinct` and `constants`.
absl::StatusOr<LinkOutput> RunLink(std::string_view plan, const std::vector<std::string_view>& built,
                                   const std::vector<std::string_view>& constants);

}  // namespace hlofarm
