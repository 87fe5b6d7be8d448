// Jobs and their results as plain structs. Each has the members of its namesake in farm.capnp, in the same order.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/digest.h"
#include "base/encoding.h"
#include "base/status.h"
#include "options/triton.h"
#include "options/tuning.h"
#include "options/verdict.h"

namespace hlofarm {

struct BlobRef {
  Digest digest;
  int64_t size = 0;
  HF_FIELDS(BlobRef, digest, size);

  static BlobRef Of(std::string_view bytes) { return {Digest::Of(bytes), static_cast<int64_t>(bytes.size())}; }
};

struct ChunkRef {
  BlobRef blob;
  uint32_t index = 0;
  HF_FIELDS(ChunkRef, blob, index);
};

struct Failure {
  enum class Cause : uint8_t {
    kJob,          // Trying again would fail again.
    kWorker,       // Another attempt may succeed.
    kLostData,     // A blob is missing or damaged. Asking for the model again rebuilds it.
    kRefusedPeer,  // The peer's version or role does not fit.
    kStore,        // The store cannot be read or written just now.
    kBusy,         // The farm is full. The same request may succeed later.
    kDuplicate,    // Another connection has the peer's number, so the peer must draw a new one.
  };
  Cause cause = Cause::kJob;
  std::string message;
  HF_FIELDS(Failure, cause, message);
};

// kWorker is Aborted, kLostData is DataLoss, kRefusedPeer is PermissionDenied, kStore is FailedPrecondition, and
// kBusy is ResourceExhausted.
absl::Status ToStatus(const Failure& failure);
Failure ToFailure(const absl::Status& error);

struct TimeSpent {
  std::string name;
  double seconds = 0;
  HF_FIELDS(TimeSpent, name, seconds);
};

// A client's request, and the task of its plan job.
struct CompileRequest {
  BlobRef model;
  std::string target;
  bool highest_matmul_precision = false;
  std::string prefer;
  bool verify_each_pass = false;
  std::string dump_folder;
  TuningOptions tuning;
  int64_t deadline_milliseconds = 0;  // For tuning, from when the coordinator has the model. Zero means none.
  TritonUse triton = TritonUse::kNone;
  bool wants_timeline = false;
  HF_FIELDS(CompileRequest, model, target, highest_matmul_precision, prefer, verify_each_pass, dump_folder, tuning,
            deadline_milliseconds, triton, wants_timeline);
};

struct BuildTask {
  BlobRef payload;
  bool needs_triton = false;
  HF_FIELDS(BuildTask, payload, needs_triton);
};

struct LinkTask {
  BlobRef plan;
  std::vector<BlobRef> built;
  std::vector<BlobRef> constants;
  HF_FIELDS(LinkTask, plan, built, constants);
};

struct MatchTask {
  BlobRef payload;
  Effort effort = Effort::kFast;
  HF_FIELDS(MatchTask, payload, effort);
};

struct BuiltCandidate {
  BlobRef built;
  std::string rejection;  // With one, `built` means nothing.
  Verdict::Kind cause = Verdict::Kind::kRejectedUnbuilt;
  HF_FIELDS(BuiltCandidate, built, rejection, cause);
};

struct MeasureTask {
  BlobRef contest;
  std::string target;
  std::vector<BuiltCandidate> candidates;
  HF_FIELDS(MeasureTask, contest, target, candidates);
};

// In the order of a job's tasks.
enum class JobKind : uint8_t { kPlan, kBuild, kLink, kMatch, kMeasure };
inline constexpr int kJobKinds = 5;
std::string_view Name(JobKind kind);

struct Job {
  Digest key;
  std::variant<CompileRequest, BuildTask, LinkTask, MatchTask, MeasureTask> task;
  HF_FIELDS(Job, key, task);

  JobKind kind() const { return static_cast<JobKind>(task.index()); }
  std::vector<BlobRef> Inputs() const;
};

struct DistinctIndex {
  uint32_t index = 0;
  HF_FIELDS(DistinctIndex, index);
};

struct Planned {
  BlobRef plan;
  std::vector<BlobRef> distinct;  // The digest of each payload is the key of its build job.
  std::vector<BlobRef> constants;
  int64_t computations = 0;
  std::vector<DistinctIndex> to_tune;  // The largest share of run time first.
  std::vector<DistinctIndex> need_triton;
  HF_FIELDS(Planned, plan, distinct, constants, computations, to_tune, need_triton);
};

// For the payload at `index` of a plan or a match.
BuildTask BuildTaskFor(const std::vector<BlobRef>& payloads, const std::vector<DistinctIndex>& need_triton,
                       size_t index);

struct Built {
  BlobRef built;
  std::string backend;
  int64_t kernels_compiled = 0;
  HF_FIELDS(Built, built, backend, kernels_compiled);
};

struct Insertion {
  int64_t offset = 0;  // In the skeleton. Offsets never fall.
  BlobRef blob;
  HF_FIELDS(Insertion, offset, blob);
};

struct Warning {
  std::string text;
  HF_FIELDS(Warning, text);
};

// An artifact with its large constants cut out, so that they are stored and hashed once.
struct Linked {
  BlobRef skeleton;
  std::vector<Insertion> insertions;
  int64_t peak_bytes = 0;
  std::vector<Choice> choices;  // For the request's lock file, if it has one.
  std::vector<Warning> warnings;
  HF_FIELDS(Linked, skeleton, insertions, peak_bytes, choices, warnings);
};

struct Matched {
  BlobRef contest;                  // What the measure job needs beside the built candidates.
  std::vector<BlobRef> candidates;  // Payloads of build jobs.
  std::vector<DistinctIndex> need_triton;
  HF_FIELDS(Matched, contest, candidates, need_triton);
};

struct Measured {
  BlobRef built;           // The winner, with the report on all.
  int64_t candidates = 0;  // Those that were timed.
  std::string platform;    // Of a GPU, as in hardware.h.
  HF_FIELDS(Measured, built, candidates, platform);
};

// Where and when a job ran.
struct Stint {
  std::string worker;
  uint64_t slot = 0;
  double end_seconds = 0;  // By the coordinator's clock.
  HF_FIELDS(Stint, worker, slot, end_seconds);
};

struct JobResult {
  Digest key;
  std::variant<Failure, Planned, Built, Linked, Matched, Measured> outcome;
  double seconds = 0;
  std::vector<TimeSpent> timings;
  std::vector<Verdict> verdicts;
  double seconds_since_end = 0;  // When it was reported. So the worker's clock need not agree with any other.
  HF_FIELDS(JobResult, key, outcome, seconds, timings, verdicts, seconds_since_end);

  Stint stint;  // Never sent: the coordinator fills it in.

  // The blobs that the job made.
  std::vector<BlobRef> Outputs() const;
};

struct Deliverable {
  Linked artifact;
  int64_t computations = 0;
  int64_t distinct = 0;
  HF_FIELDS(Deliverable, artifact, computations, distinct);
};

// What the store keeps under a key: a blob for a computation or a kernel, a product for a request, and on a running
// farm the results of the other jobs too.
using Record = std::variant<BlobRef, Deliverable, Planned, Matched, Linked>;
// All that the record names. The first is its own; others may be shared.
std::vector<BlobRef> BlobsOf(const Record& record);

struct ResultKey {
  Digest key;
  HF_FIELDS(ResultKey, key);
};

// The request is still open.
struct Progress {
  enum class Stage : uint8_t { kWaiting, kPlanning, kBuilding, kLinking, kTuning };
  Stage stage = Stage::kWaiting;
  int64_t built = 0;
  int64_t distinct = 0;
  int64_t slots = 0;        // Of the whole farm.
  std::string waiting_for;  // A target that no worker can measure for, or "triton".
  HF_FIELDS(Progress, stage, built, distinct, slots, waiting_for);
};

// One job of a model's timeline.
struct JobSpan {
  std::string kind;
  int64_t computation = 0;  // Its distinct computation, counted from 1. Zero for plan and link.
  std::string backend;      // Of a build.
  Stint stint;
  double seconds = 0;
  std::vector<TimeSpent> timings;
  HF_FIELDS(JobSpan, kind, computation, backend, stint, seconds, timings);
};

struct Compiled {
  Deliverable product;
  int64_t cached = 0;
  int64_t kernels_compiled = 0;
  std::vector<TimeSpent> timings;
  int64_t measured = 0;
  double gpu_seconds = 0;
  std::vector<JobSpan> timeline;  // Only on request.
  HF_FIELDS(Compiled, product, cached, kernels_compiled, timings, measured, gpu_seconds, timeline);
};

}  // namespace hlofarm
