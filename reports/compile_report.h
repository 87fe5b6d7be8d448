#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "protocol/messages.h"

namespace hlofarm {

struct ModelOutcome {
  std::string model;
  std::string artifact;
  absl::StatusOr<Compiled> compiled = Compiled{};
  double seconds = 0;
  // The store or the coordinator, if the error is about that and so the same for every model.
  std::optional<std::string> farm_at_fault;
};

// All that `compile` prints: a progress bar on a terminal, then errors and summaries in the order of the models.
// Thread-safe.
class CompileReport {
 public:
  CompileReport(size_t models, bool json);

  void Note(std::string_view line);
  void ShowProgress(size_t model, const Progress& progress);
  void Add(size_t model, ModelOutcome outcome);
  // Removes the bar for good. With `summarize`, sums up several models.
  void Close(bool summarize);

 private:
  void Print(const ModelOutcome& outcome);
  void DrawBar();
  void EraseBar();

  const size_t models_;
  const bool json_;
  const Stopwatch started_;
  std::mutex mutex_;
  bool draws_bar_;
  bool bar_is_drawn_ = false;
  Stopwatch since_drawn_;
  std::map<size_t, Progress> running_;
  std::map<size_t, ModelOutcome> unprinted_;
  size_t printed_ = 0;
  size_t failed_ = 0;
  bool farm_was_blamed_ = false;
  bool named_missing_hardware_ = false;
};

}  // namespace hlofarm
