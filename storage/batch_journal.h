// The journal of batches. Each batch has a record that never changes, and an outcome for each entry that is final.
#pragma once

#include "storage/store.h"

namespace hlofarm::storage {

using EntryOutcomes = std::map<uint32_t, protocol::EntryOutcome>;

// Returns the outcomes that a batch starts with: a failure for each model that its client could not read.
EntryOutcomes InitialOutcomes(const protocol::BatchRecord& record);

void JournalBatch(WriteBatch& write, const protocol::BatchRecord& record);
// An outcome that is not final erases the entry's stored outcome.
void JournalOutcomes(WriteBatch& write, const std::string& id, const EntryOutcomes& outcomes);
void JournalRemoval(WriteBatch& write, const protocol::BatchSpec& spec);

absl::StatusOr<std::optional<protocol::EntryOutcome>> FindOutcome(const Store& store, const std::string& id,
                                                                  uint32_t entry);
// Visits the batches in the order of their ids. `visit` must not write.
absl::Status ForEachBatch(const Store& store, const std::function<void(protocol::BatchRecord, EntryOutcomes)>& visit);

}  // namespace hlofarm::storage
