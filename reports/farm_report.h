// What the commands about a running farm print: tables for people, or JSON. Names from other users are made harmless.
#pragma once

#include <string>

#include "protocol/messages.h"
#include "reports/text.h"

namespace hlofarm {

struct RepairReport;

// "FILE:LINE:COLUMN: error: ...", for an entry that failed.
std::string ErrorLines(const EntryStatus& entry);
// Such as "3 done, 1 failed".
std::string Tally(const BatchStatus& status);

// Each text ends in a line feed, unless it is empty. JSON is one object a line.
std::string FormatBatch(const BatchStatus& status, bool json);
std::string FormatDryRun(const BatchStatus& status, bool json);
std::string FormatBatchList(const BatchList& list, bool json);
std::string FormatWorkers(const WorkerList& list, bool json);
std::string FormatStoreReport(const StoreReport& report, TendStore::Task task, bool json);
std::string FormatRepairReport(const RepairReport& report, bool json);
// As JSON. An empty `error` means that the artifact was written.
std::string FormatFetched(const EntryStatus& entry, const std::string& artifact, const std::string& error);

}  // namespace hlofarm
