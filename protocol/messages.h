// The farm's messages as plain structs. farm.capnp has a struct for each, whose fields have the same names.
// A peer has one request open at a time and repeats it until it is answered, so every request is safe to repeat.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "options/target.h"
#include "protocol/batch.h"
#include "protocol/jobs.h"

namespace hlofarm::protocol {

inline constexpr uint32_t kProtocolVersion = 2;

// The first frame of every message. Its layout never changes, so that any two versions can report a mismatch.
struct Header {
  uint32_t protocol = kProtocolVersion;
  std::string compiler;
  uint64_t peer = 0;    // A random number, which the peer keeps when it reconnects.
  uint64_t serial = 0;  // It rises with each new request, and a reply repeats it.
  HF_FIELDS(Header, protocol, compiler, peer, serial);
};

// Uploads chunks, each in a further frame. The coordinator holds the blobs for the peer's next CompileRequest or
// Report.
struct PutChunks {
  std::vector<ChunkRef> chunks;
  HF_FIELDS(PutChunks, chunks);
};

// Uploads chunks of a batch's model, which go straight into the store. They must come in order.
struct PutModelChunks {
  std::vector<ChunkRef> chunks;
  HF_FIELDS(PutModelChunks, chunks);
};

// Downloads chunks. The answer is Done, with a further frame for each chunk.
struct GetChunks {
  std::vector<ChunkRef> chunks;
  HF_FIELDS(GetChunks, chunks);
};

// Asks which of the blobs the store has. The answer is Found.
struct FindBlobs {
  std::vector<BlobRef> blobs;
  HF_FIELDS(FindBlobs, blobs);
};

// Looks up a compiled kernel. The answer is Found, with one blob or none.
struct FindKernel {
  Digest key;
  HF_FIELDS(FindKernel, key);
};

// Offers one slot of a worker. The answer is an Assignment, once there is work.
struct AskForWork {
  std::vector<options::Hardware> hardware;  // Only one slot of a worker offers hardware, so that timings never overlap.
  uint64_t worker = 0;                      // A random number, which all slots of one process share.
  std::string name;                         // The name that people see.
  std::vector<std::string> capabilities;    // What this worker has that a BuildTask may need.
  HF_FIELDS(AskForWork, hardware, worker, name, capabilities);
};

// A kernel that a build job compiled, for the farm's kernel cache.
struct NewKernel {
  Digest key;
  BlobRef blob;
  HF_FIELDS(NewKernel, key, blob);
};

// Delivers the results of an assignment. The answer is a Receipt.
struct Report {
  uint64_t attempt = 0;
  std::vector<JobResult> results;
  std::vector<NewKernel> kernels;
  HF_FIELDS(Report, attempt, results, kernels);
};

// Names an assignment that a slot is working on. The coordinator takes it back unless heartbeats renew it.
struct Lease {
  uint64_t slot = 0;  // The peer that holds it.
  uint64_t attempt = 0;
  HF_FIELDS(Lease, slot, attempt);
};

// Renews a worker's leases, on a connection that carries no blobs. The answer is LeaseTerms.
struct Heartbeat {
  std::vector<Lease> leases;
  HF_FIELDS(Heartbeat, leases);
};

// Gives back all that the peer holds. It has no answer.
struct Leave {
  friend bool operator==(Leave, Leave) = default;
};

// Asks for a WorkerList.
struct ListWorkers {
  friend bool operator==(ListWorkers, ListWorkers) = default;
};

// Runs one maintenance task for an admin. The answer is a StoreReport.
struct MaintainStore {
  enum class Task : uint8_t { kCount, kCollect, kVerify, kBackUp, kTrace, kPurge };
  Task task = Task::kCount;
  bool has_limit = false;  // Without one, the store's own limit holds.
  int64_t limit_bytes = 0;
  std::string folder;  // Where a backup goes, on the store's host.
  std::string worker;  // The name of the worker, or of its key, whose results to trace or purge.
  HF_FIELDS(MaintainStore, task, has_limit, limit_bytes, folder, worker);
};

// What a client or a worker sends.
using Request = std::variant<CompileRequest, PutChunks, GetChunks, FindBlobs, FindKernel, AskForWork, Report, Heartbeat,
                             Leave, PutModelChunks, SubmitBatch, GetBatch, AwaitBatch, ChangeBatch, GetArtifact,
                             ListBatches, ListWorkers, MaintainStore>;

// Says that a request succeeded.
struct Done {
  friend bool operator==(Done, Done) = default;
};

// Tells the client to upload the model and ask again.
struct SendModel {
  friend bool operator==(SendModel, SendModel) = default;
};

// Lists the blobs that a lookup found.
struct Found {
  std::vector<BlobRef> blobs;
  HF_FIELDS(Found, blobs);
};

// Gives a slot some jobs to run under one lease.
struct Assignment {
  uint64_t attempt = 0;
  std::vector<Job> jobs;
  std::string batch;  // For logs, the id of a batch that waits for the jobs, if any does.
  HF_FIELDS(Assignment, attempt, jobs, batch);
};

// Says how long a lease lasts, and which of the worker's leases have ended.
struct LeaseTerms {
  int64_t lease_milliseconds = 0;
  std::vector<Lease> revoked;
  HF_FIELDS(LeaseTerms, lease_milliseconds, revoked);
};

// Lists the keys of the reported results that were accepted. A running farm has made them durable.
struct Receipt {
  std::vector<Digest> accepted;
  HF_FIELDS(Receipt, accepted);
};

// One worker, as `workers` shows it.
struct WorkerStatus {
  std::string name;      // The name of its key, a slash, and its own name.
  std::string hardware;  // The short name of the target that it measures for, if any.
  int64_t slots = 0;
  int64_t busy = 0;
  int64_t done = 0;
  int64_t failed = 0;
  bool is_set_aside = false;  // It is given no jobs for a while, because too many have failed on it.
  std::vector<std::string> capabilities;
  HF_FIELDS(WorkerStatus, name, hardware, slots, busy, done, failed, is_set_aside, capabilities);
};

// All the workers of a farm.
struct WorkerList {
  std::vector<WorkerStatus> workers;
  HF_FIELDS(WorkerList, workers);
};

// Describes the store after a task, and says what the task did.
struct StoreReport {
  int64_t blobs = 0;
  int64_t bytes = 0;
  int64_t pinned_bytes = 0;
  int64_t limit_bytes = 0;
  int64_t disk_bytes = 0;
  int64_t results = 0;
  int64_t batches = 0;
  int64_t dropped_blobs = 0;
  int64_t dropped_bytes = 0;
  int64_t dropped_results = 0;
  int64_t damaged = 0;          // This counts both blobs and results.
  int64_t suspect_results = 0;  // The worker's own results, and all that may be built on them.
  std::vector<Digest> traced;   // The keys of the worker's own results, up to a limit.
  HF_FIELDS(StoreReport, blobs, bytes, pinned_bytes, limit_bytes, disk_bytes, results, batches, dropped_blobs,
            dropped_bytes, dropped_results, damaged, suspect_results, traced);
};

// What the coordinator sends.
using Reply = std::variant<Failure, Done, Progress, SendModel, Compiled, Found, Assignment, LeaseTerms, Receipt,
                           MissingChunks, BatchStatus, BatchList, WorkerList, StoreReport>;

// These are defined for Header, Request, Reply, Record, BatchRecord and EntryOutcome.
// Parsing checks everything and needs no alignment.
template <typename Message>
std::string Serialize(const Message& message);
template <typename Message>
absl::StatusOr<Message> Parse(std::string_view bytes);

// Returns an error that names both versions, unless the headers agree on the protocol and the compiler.
absl::Status CheckVersions(const Header& coordinator, const Header& peer);

}  // namespace hlofarm::protocol
