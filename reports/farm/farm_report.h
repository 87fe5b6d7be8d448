// Formats what the commands about a running farm print, as tables, JSON or JUnit XML. Names that come from other users
// are stripped of control characters.
#pragma once

#include <string>

#include "protocol/keys.h"
#include "protocol/messages.h"
#include "reports/format/text.h"
#include "storage/store.h"

namespace hlofarm::reports {

// Returns a text such as "3 of 4 done, 1 failed".
std::string Tally(const protocol::BatchStatus& status);
// Returns a text such as "building 3/8".
std::string StageText(const protocol::Progress& progress);

// Each text ends in a line feed, unless it is empty. JSON has one object on each line.
std::string FormatBatch(const protocol::BatchStatus& status, bool json);
std::string FormatDryRun(const protocol::BatchStatus& status, bool json);
std::string FormatBatchList(const protocol::BatchList& list, bool json);
// Each of `capabilities` gets a column, or a boolean field.
std::string FormatWorkers(const protocol::WorkerList& list, const std::vector<std::string>& capabilities, bool json);
std::string FormatStoreReport(const protocol::StoreReport& report, protocol::MaintainStore::Task task, bool json);
std::string FormatRepairReport(const storage::RepairReport& report, bool json);
std::string FormatAllowList(const protocol::AllowList& allowed);
// Returns a JUnit XML report with a test case for each entry. A cancelled entry counts as skipped.
std::string JunitReport(const protocol::BatchStatus& status);

void PrintFailedEntries(const protocol::BatchStatus& status);
// Prints the error, if fetching the entry's artifact has failed, and a line of JSON on request.
void PrintFetched(const protocol::EntryStatus& entry, const std::string& artifact, const absl::Status& fetched,
                  bool json);

// Shows on a terminal how many models of a batch have finished, until it is destroyed. It also notes which worker the
// batch is waiting for.
class BatchProgressLine {
 public:
  ~BatchProgressLine();
  void Show(const protocol::Progress& progress);

 private:
  std::string noted_need_;
};

}  // namespace hlofarm::reports
