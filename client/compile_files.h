// Compiles many model files into artifact files, several at a time.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "client/farm_client.h"

namespace hlofarm::client {

// One model to compile.
struct ModelTask {
  std::string model;  // A path, or "-" for standard input.
  std::filesystem::path artifact;
  protocol::CompileRequest request;
};

// What became of one task.
struct ModelOutcome {
  std::string model;
  std::string artifact;
  absl::StatusOr<protocol::Compiled> compiled;
  double seconds = 0;
  bool is_farm_error = false;  // The farm has failed, so every unfinished model has this error.
};

// Both functions get the index of a task, and are called on several threads at once.
struct CompileCallbacks {
  std::function<void(size_t, const protocol::Progress&)> on_progress = [](size_t, const protocol::Progress&) {};
  std::function<void(size_t, const ModelOutcome&)> on_finished = [](size_t, const ModelOutcome&) {};
};

// Returns whether the error means that the farm is silent or refuses this client.
inline bool IsFarmUnreachable(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsPermissionDenied(error);
}

// Returns an outcome for each task. A model that fails stops no other, but a farm that fails stops them all.
std::vector<ModelOutcome> CompileFiles(FarmConnection& farm, const std::vector<ModelTask>& tasks,
                                       PartialFiles& partial_files, const CompileCallbacks& callbacks = {});

}  // namespace hlofarm::client
