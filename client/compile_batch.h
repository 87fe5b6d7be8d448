#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "client/farm_client.h"
#include "reports/compile_report.h"
#include "reports/trace.h"

namespace hlofarm {

struct ModelTask {
  std::string model;
  std::filesystem::path artifact;
  CompileRequest request;
};

struct BatchFarm {
  std::string name;  // For errors: the store, or the coordinator's address.
  std::function<absl::StatusOr<FarmAccess>()> access;
  int models_at_once = 1;
};

struct BatchOutcome {
  ExitStatus status;
  std::vector<Choice> choices;      // Of the models that succeeded, where they have a lock file.
  std::vector<Timeline> timelines;  // Of those too, where they ask for one.
};

// Compiles every model, several at a time. A model that fails stops no other; a farm that fails stops them all.
BatchOutcome CompileBatch(const std::vector<ModelTask>& tasks, const BatchFarm& farm, CompileReport& report,
                          PartialFiles& partial_files);

}  // namespace hlofarm
