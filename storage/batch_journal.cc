#include "storage/batch_journal.h"

#include "absl/strings/numbers.h"
#include "protocol/messages.h"
#include "storage/database/tables.h"

namespace hlofarm::storage {
namespace {

// A record's key is the batch's id, so its outcomes follow it.
std::string OutcomeKey(const std::string& id, uint32_t entry) { return Cat(id, "/", entry); }

absl::Status BadRecord(std::string_view key) {
  return Damaged("the record of batch ", key.substr(0, protocol::kBatchIdLength), " cannot be read");
}

}  // namespace

EntryOutcomes InitialOutcomes(const protocol::BatchRecord& record) {
  EntryOutcomes outcomes;
  for (uint32_t entry = 0; entry < record.spec.entries(); ++entry) {
    const std::string& error = record.spec.ModelOf(entry).error;
    if (!error.empty())
      outcomes[entry] = {.state = protocol::EntryState::kFailed, .error = error, .finished = record.submitted};
  }
  return outcomes;
}

void JournalBatch(WriteBatch& write, const protocol::BatchRecord& record) {
  write.journal.push_back({record.spec.id, protocol::Bytes(protocol::Serialize(record))});
}

void JournalOutcomes(WriteBatch& write, const std::string& id, const EntryOutcomes& outcomes) {
  for (const auto& [entry, outcome] : outcomes) {
    write.journal.push_back({OutcomeKey(id, entry)});
    if (protocol::IsFinal(outcome.state)) write.journal.back().value = protocol::Bytes(protocol::Serialize(outcome));
  }
}

void JournalRemoval(WriteBatch& write, const protocol::BatchSpec& spec) {
  write.journal.push_back({spec.id});
  for (uint32_t entry = 0; entry < spec.entries(); ++entry) write.journal.push_back({OutcomeKey(spec.id, entry)});
}

absl::StatusOr<std::optional<protocol::EntryOutcome>> FindOutcome(const Store& store, const std::string& id,
                                                                  uint32_t entry) {
  HF_ASSIGN_OR_RETURN(const auto value, store.FindInJournal(OutcomeKey(id, entry)));
  if (!value) return std::nullopt;
  auto outcome = protocol::Parse<protocol::EntryOutcome>(*value);
  if (!outcome.ok()) return BadRecord(id);
  return *std::move(outcome);
}

absl::Status ForEachBatch(const Store& store, const std::function<void(protocol::BatchRecord, EntryOutcomes)>& visit) {
  std::optional<protocol::BatchRecord> record;
  EntryOutcomes outcomes;
  const auto hand_over = [&] {
    if (record) visit(*std::exchange(record, {}), std::exchange(outcomes, {}));
  };
  HF_RETURN_IF_ERROR(store.ScanJournal([&](std::string_view key, std::string_view value) {
    if (key.size() <= protocol::kBatchIdLength) {
      hand_over();
      auto parsed = protocol::Parse<protocol::BatchRecord>(value);
      if (!parsed.ok() || !protocol::CheckBatch(parsed->spec).ok()) return BadRecord(key);
      record = *std::move(parsed);
      return absl::OkStatus();
    }
    // A write that was reported as failed may have removed the record all the same.
    if (!record || !key.starts_with(record->spec.id)) return absl::OkStatus();
    uint32_t entry = 0;
    auto outcome = protocol::Parse<protocol::EntryOutcome>(value);
    if (!outcome.ok() || !absl::SimpleAtoi(ToAbsl(key.substr(protocol::kBatchIdLength + 1)), &entry) ||
        entry >= record->spec.entries()) {
      return BadRecord(key);
    }
    outcomes[entry] = *std::move(outcome);
    return absl::OkStatus();
  }));
  hand_over();
  return absl::OkStatus();
}

}  // namespace hlofarm::storage
