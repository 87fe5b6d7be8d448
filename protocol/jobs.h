// Jobs and their results as plain structs. farm.capnp has a struct for each, whose fields have the same names.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/digest.h"
#include "base/encoding.h"
#include "base/status.h"
#include "options/compile_options.h"
#include "options/tuning.h"

namespace hlofarm::protocol {

// Names a blob of bytes by its content.
struct BlobRef {
  Digest digest;
  int64_t size = 0;
  HF_FIELDS(BlobRef, digest, size);

  static BlobRef Of(std::string_view bytes) { return {Digest::Of(bytes), static_cast<int64_t>(bytes.size())}; }
};

// Names one chunk of a blob.
struct ChunkRef {
  BlobRef blob;
  uint32_t index = 0;
  HF_FIELDS(ChunkRef, blob, index);
};

// An error of a job or a request. Its cause tells the receiver whether to try again.
struct Failure {
  enum class Cause : uint8_t {
    kJob,          // Trying again would fail again.
    kWorker,       // Another attempt may succeed.
    kLostData,     // A blob is missing or damaged. Asking for the model again rebuilds it.
    kRefusedPeer,  // The peer's version or role does not fit.
    kStore,        // The store cannot be read or written at the moment.
    kBusy,         // The farm is full. The same request may succeed later.
    kDuplicate,    // Another connection has the peer's number, so the peer must draw a new one.
  };
  Cause cause = Cause::kJob;
  std::string message;
  HF_FIELDS(Failure, cause, message);
};

// These convert between causes and status codes: kWorker is Aborted, kLostData is DataLoss, kRefusedPeer is
// PermissionDenied, kStore is FailedPrecondition, and kBusy is ResourceExhausted.
absl::Status ToStatus(const Failure& failure);
Failure ToFailure(const absl::Status& error);

// The time that one step of a job took.
struct TimeSpent {
  std::string name;
  double seconds = 0;
  HF_FIELDS(TimeSpent, name, seconds);
};

// A client's request, which is also the task of its plan job. Only the model and the options decide the artifact.
struct CompileRequest {
  BlobRef model;
  options::CompileOptions options;
  options::Diagnostics diagnostics;
  int64_t deadline_milliseconds = 0;  // Limits tuning, counting from when the coordinator has the model. Zero is none.
  bool wants_timeline = false;
  HF_FIELDS(CompileRequest, model, options, diagnostics, deadline_milliseconds, wants_timeline);
};

// Compiles one computation under one config.
struct BuildTask {
  BlobRef payload;
  std::vector<std::string> capabilities;  // Only a worker that announces all of these may be given the job.
  HF_FIELDS(BuildTask, payload, capabilities);
};

// Joins the built computations of a plan into an artifact.
struct LinkTask {
  BlobRef plan;
  std::vector<BlobRef> built;
  std::vector<BlobRef> constants;  // These are no inputs: the job needs only their digests and sizes.
  HF_FIELDS(LinkTask, plan, built, constants);
};

// Lists the candidates for one computation, and computes the reference results that they are checked against.
struct MatchTask {
  BlobRef payload;
  options::Effort effort = options::Effort::kFast;
  HF_FIELDS(MatchTask, payload, effort);
};

// A candidate that is either built or already rejected.
struct BuiltCandidate {
  BlobRef built;  // Unused if there is a rejection.
  std::string rejection;
  options::Refusal::Kind cause = options::Refusal::Kind::kRejectedUnbuilt;
  HF_FIELDS(BuiltCandidate, built, rejection, cause);
};

// Checks and times the candidates on the target's hardware, and selects the winner.
struct MeasureTask {
  BlobRef tuning_job;
  options::Target target;
  std::vector<BuiltCandidate> candidates;
  HF_FIELDS(MeasureTask, tuning_job, target, candidates);
};

// The enumerators are in the order of the alternatives of Job::task.
enum class JobKind : uint8_t { kPlan, kBuild, kLink, kMatch, kMeasure };
inline constexpr int kJobKinds = 5;
inline std::string_view Name(JobKind kind) {
  constexpr std::string_view kNames[kJobKinds] = {"plan", "build", "link", "match", "measure"};
  return kNames[static_cast<int>(kind)];
}

// A unit of work for a worker. Jobs with equal keys are interchangeable, so the farm runs only one of them.
struct Job {
  Digest key;
  std::variant<CompileRequest, BuildTask, LinkTask, MatchTask, MeasureTask> task;
  HF_FIELDS(Job, key, task);

  JobKind kind() const { return static_cast<JobKind>(task.index()); }
  // Returns the blobs whose bytes the worker needs.
  std::vector<BlobRef> Inputs() const;
};

// Says that only a worker with the capability can build the payload at `index` of a plan or a match.
struct BuildRequirement {
  uint32_t index = 0;
  std::string capability;
  HF_FIELDS(BuildRequirement, index, capability);
};

// Returns the task that builds the payload at `index` of a plan or a match.
BuildTask BuildTaskFor(const std::vector<BlobRef>& payloads, const std::vector<BuildRequirement>& requirements,
                       size_t index);

// The result of a plan job.
struct Planned {
  BlobRef plan;
  std::vector<BlobRef> distinct;   // A payload for each distinct computation. Its digest is the key of its build job.
  std::vector<BlobRef> constants;  // The large constants, which are stored once and never copied into other blobs.
  int64_t computations = 0;        // This count includes repeats.
  std::vector<uint32_t> to_tune;   // Indices into `distinct`, with the largest share of run time first.
  std::vector<BuildRequirement> requirements;
  HF_FIELDS(Planned, plan, distinct, constants, computations, to_tune, requirements);
};

// The result of a build job.
struct Built {
  BlobRef built;
  std::string backend;
  int64_t kernels_compiled = 0;
  HF_FIELDS(Built, built, backend, kernels_compiled);
};

// Says where a large constant belongs in an artifact.
struct Insertion {
  int64_t offset = 0;  // The position in the skeleton before which the blob's bytes go.
  BlobRef blob;
  HF_FIELDS(Insertion, offset, blob);
};

// The result of a link job. The client makes the artifact by inserting the large constants into the skeleton.
struct Linked {
  BlobRef skeleton;                   // The artifact without the bytes of its large constants.
  std::vector<Insertion> insertions;  // Sorted by offset.
  int64_t peak_bytes = 0;
  std::vector<options::Choice> choices;  // The entries for the request's lock file, if it has one.
  std::vector<std::string> warnings;
  HF_FIELDS(Linked, skeleton, insertions, peak_bytes, choices, warnings);
};

// The result of a match job.
struct Matched {
  BlobRef tuning_job;               // All that the measure job needs beside the built candidates.
  std::vector<BlobRef> candidates;  // The payloads of their build jobs.
  std::vector<BuildRequirement> requirements;
  HF_FIELDS(Matched, tuning_job, candidates, requirements);
};

// The result of a measure job.
struct Measured {
  BlobRef built;           // The winner, with a report on every candidate.
  int64_t candidates = 0;  // How many were timed.
  std::string platform;    // The Hardware::platform on which they were timed.
  HF_FIELDS(Measured, built, candidates, platform);
};

// Says where and when a job ran.
struct JobPlacement {
  std::string worker;
  uint64_t slot = 0;
  double end_seconds = 0;  // By the coordinator's clock.
  HF_FIELDS(JobPlacement, worker, slot, end_seconds);
};

// What a worker reports about one job.
struct JobResult {
  Digest key;
  std::variant<Failure, Planned, Built, Linked, Matched, Measured> outcome;
  double seconds = 0;
  std::vector<TimeSpent> timings;
  std::vector<options::Refusal> refusals;  // For metrics: the refusals of a build, or the rejections of a measure job.
  std::vector<std::string> chosen_backends;  // For metrics: from a link job, the back end of each distinct computation.
  // The time from the job's end to its report. Sending a duration means that no two clocks need to agree.
  double seconds_since_end = 0;
  HF_FIELDS(JobResult, key, outcome, seconds, timings, refusals, chosen_backends, seconds_since_end);

  JobPlacement placement;  // It is never sent: the coordinator fills it in.

  // Returns the blobs that the job made.
  std::vector<BlobRef> Outputs() const;
};

// What the store keeps for a finished request.
struct StoredArtifact {
  Linked linked;
  int64_t computations = 0;
  int64_t distinct = 0;
  HF_FIELDS(StoredArtifact, linked, computations, distinct);
};

// What the store keeps under a key: a blob for a computation or a kernel, and an artifact for a request. A running farm
// also keeps the results of the other jobs.
using Record = std::variant<BlobRef, StoredArtifact, Planned, Matched, Linked>;
// Returns every blob that the record names. The first is its own, and the others may be shared.
std::vector<BlobRef> BlobsOf(const Record& record);

// Tells a client how far its request has come.
struct Progress {
  enum class Stage : uint8_t { kWaiting, kPlanning, kBuilding, kLinking, kTuning };
  Stage stage = Stage::kWaiting;
  int64_t built = 0;
  int64_t distinct = 0;
  int64_t slots = 0;        // How many the whole farm has.
  std::string waiting_for;  // What no worker has, if anything: a target's short name or a capability.
  HF_FIELDS(Progress, stage, built, distinct, slots, waiting_for);
};

// One job in a model's timeline.
struct JobSpan {
  std::string kind;
  int64_t computation = 0;  // Its distinct computation, counted from 1. Plan and link jobs have zero.
  std::string backend;      // Set only for a build job.
  JobPlacement placement;
  double seconds = 0;
  std::vector<TimeSpent> timings;
  HF_FIELDS(JobSpan, kind, computation, backend, placement, seconds, timings);
};

// The answer to a CompileRequest: the artifact, and the work that this request caused.
struct Compiled {
  StoredArtifact artifact;
  int64_t cached = 0;  // How many distinct computations needed no job.
  int64_t kernels_compiled = 0;
  std::vector<TimeSpent> timings;
  int64_t measured = 0;
  double gpu_seconds = 0;
  std::vector<JobSpan> timeline;  // Empty unless the request wants it.
  HF_FIELDS(Compiled, artifact, cached, kernels_compiled, timings, measured, gpu_seconds, timeline);
};

}  // namespace hlofarm::protocol
