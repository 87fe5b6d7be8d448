#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/mutex.h"
#include "base/stopwatch.h"
#include "client/compile_files.h"

namespace hlofarm::reports {

// Prints all the output of `compile`: a progress bar on a terminal, and errors and summaries in the order of the
// models. Thread-safe.
class CompileReport {
 public:
  // Errors for which the farm is at fault are reported at `farm_name`, which is its store or its address.
  CompileReport(size_t models, bool json, std::string farm_name);

  // The report must outlive the callbacks.
  client::CompileCallbacks Callbacks() {
    return {std::bind_front(&CompileReport::ShowProgress, this), std::bind_front(&CompileReport::AddOutcome, this)};
  }
  void ShowNote(std::string_view line);
  // Removes the bar for good. With `summarize`, it also prints the totals if there are several models.
  void Close(bool summarize);

 private:
  void ShowProgress(size_t model, const protocol::Progress& progress);
  void AddOutcome(size_t model, const client::ModelOutcome& outcome);
  void PrintOutcome(const client::ModelOutcome& outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DrawBar() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EraseBar() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t models_;
  const bool json_;
  const std::string farm_name_;
  const Stopwatch started_;
  Mutex mutex_;
  bool draws_bar_ ABSL_GUARDED_BY(mutex_);
  bool bar_is_drawn_ ABSL_GUARDED_BY(mutex_) = false;
  Stopwatch since_drawn_ ABSL_GUARDED_BY(mutex_);
  std::map<size_t, protocol::Progress> running_ ABSL_GUARDED_BY(mutex_);
  std::map<size_t, client::ModelOutcome> unprinted_ ABSL_GUARDED_BY(mutex_);
  size_t printed_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t failed_ ABSL_GUARDED_BY(mutex_) = 0;
  bool printed_farm_error_ ABSL_GUARDED_BY(mutex_) = false;
  bool named_missing_worker_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hlofarm::reports
