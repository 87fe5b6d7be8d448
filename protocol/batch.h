// The messages and stored records of batches.
#pragma once

#include <string>
#include <vector>

#include "protocol/jobs.h"

namespace hlofarm::protocol {

inline constexpr int64_t kMaxBatchEntries = 10'000;
inline constexpr size_t kBatchIdLength = 16;  // An id consists of lower-case hexadecimal digits.
inline constexpr size_t kEntriesPerPage = 1000;

enum class Priority : uint8_t { kLow, kNormal, kHigh };
inline std::string_view Name(Priority priority) {
  constexpr std::string_view kNames[] = {"low", "normal", "high"};
  return kNames[static_cast<int>(priority)];
}

// One model of a batch.
struct BatchModel {
  std::string path;   // The path as the user gave it.
  std::string stem;   // The name of its artifact, without the extension.
  BlobRef blob;       // Unused if there is an error.
  std::string error;  // Says why the client could not read the model.
  HF_FIELDS(BatchModel, path, stem, blob, error);
};

// One target of a batch, with the options for all its models.
struct BatchTarget {
  std::string name;        // The target as the user spelt it.
  CompileRequest request;  // It has no model, and its deadline counts from the submission.
  HF_FIELDS(BatchTarget, name, request);
};

// Asks for every model to be compiled for every target. Each such pair is an entry, and the entries of one model have
// consecutive numbers.
struct BatchSpec {
  std::string id;  // The client draws it, so that a repeated submission makes no second batch.
  std::string name;
  Priority priority = Priority::kNormal;
  std::vector<BatchModel> models;
  std::vector<BatchTarget> targets;
  HF_FIELDS(BatchSpec, id, name, priority, models, targets);

  size_t entries() const { return models.size() * targets.size(); }
  const BatchModel& ModelOf(size_t entry) const { return models[entry / targets.size()]; }
  const BatchTarget& TargetOf(size_t entry) const { return targets[entry % targets.size()]; }
  CompileRequest RequestOf(size_t entry) const {
    CompileRequest request = TargetOf(entry).request;
    request.model = ModelOf(entry).blob;
    return request;
  }
};

// Refuses a batch that is empty or too large, or whose names cannot be file names.
absl::Status CheckBatch(const BatchSpec& spec);
// Returns whether the text can name a file without leaving its folder.
bool IsPlainName(std::string_view text);

// What the store keeps about a submitted batch.
struct BatchRecord {
  BatchSpec spec;
  std::string owner_key;  // The public key of the client that submitted it.
  std::string owner;      // The name of that key.
  int64_t submitted = 0;  // Like every date here, it is in milliseconds since 1970.
  HF_FIELDS(BatchRecord, spec, owner_key, owner, submitted);
};

enum class EntryState : uint8_t { kQueued, kRunning, kDone, kFailed, kCancelled };
inline std::string_view Name(EntryState state) {
  constexpr std::string_view kNames[] = {"queued", "running", "done", "failed", "cancelled"};
  return kNames[static_cast<int>(state)];
}
inline bool IsFinal(EntryState state) { return state >= EntryState::kDone; }

// The state of one entry. The store keeps it once it is final.
struct EntryOutcome {
  EntryState state = EntryState::kQueued;
  std::string error;
  Compiled compiled;
  double seconds = 0;
  int64_t finished = 0;
  HF_FIELDS(EntryOutcome, state, error, compiled, seconds, finished);
};

// Submits a batch. The answer is MissingChunks until the store has every model, and then Done once the batch is
// durable. The answer to a dry run is a BatchStatus with every entry, in which those that are stored count as done.
struct SubmitBatch {
  BatchSpec spec;
  bool dry_run = false;
  HF_FIELDS(SubmitBatch, spec, dry_run);
};

// Names, for each model that the store lacks, the chunk at which its upload must continue.
struct MissingChunks {
  std::vector<ChunkRef> chunks;
  HF_FIELDS(MissingChunks, chunks);
};

// Asks for a BatchStatus with one page of entries.
struct GetBatch {
  std::string id;
  uint32_t first_entry = 0;
  HF_FIELDS(GetBatch, id, first_entry);
};

// Waits for a batch. The answer is Done once every entry is final, and until then Progress counts the entries.
struct AwaitBatch {
  std::string id;
  HF_FIELDS(AwaitBatch, id);
};

// Cancels, retries or removes a batch. Once the change is durable, the answer is a BatchStatus without entries.
struct ChangeBatch {
  enum class Change : uint8_t { kCancel, kRetry, kRemove };
  std::string id;
  Change change = Change::kCancel;
  HF_FIELDS(ChangeBatch, id, change);
};

// Asks for the Compiled of one entry. If the store has lost the artifact, the farm first compiles it again.
struct GetArtifact {
  std::string id;
  uint32_t entry = 0;
  HF_FIELDS(GetArtifact, id, entry);
};

// Asks for a BatchList.
struct ListBatches {
  friend bool operator==(ListBatches, ListBatches) = default;
};

// One entry, as `status` shows it.
struct EntryStatus {
  std::string model;
  std::string stem;
  std::string target;
  EntryOutcome outcome;  // It says nothing about the artifact but its peak bytes.
  Progress progress;
  HF_FIELDS(EntryStatus, model, stem, target, outcome, progress);
};

// One batch, with the number of entries in each state.
struct BatchStatus {
  std::string id;
  std::string name;
  std::string owner;
  Priority priority = Priority::kNormal;
  int64_t submitted = 0;
  int64_t targets = 0;
  int64_t queued = 0;
  int64_t running = 0;
  int64_t done = 0;
  int64_t failed = 0;
  int64_t cancelled = 0;
  std::string waiting_for;  // Tells people what holds the batch up.
  std::vector<EntryStatus> entries;
  HF_FIELDS(BatchStatus, id, name, owner, priority, submitted, targets, queued, running, done, failed, cancelled,
            waiting_for, entries);

  int64_t& CountOf(EntryState state) {
    int64_t* counts[] = {&queued, &running, &done, &failed, &cancelled};
    return *counts[static_cast<int>(state)];
  }
  int64_t open() const { return queued + running; }
  int64_t total() const { return open() + done + failed + cancelled; }
};

// All the batches of a farm.
struct BatchList {
  std::vector<BatchStatus> batches;  // The newest comes first, and none has its entries.
  HF_FIELDS(BatchList, batches);
};

}  // namespace hlofarm::protocol
