// The YAML file that describes a batch. docs/batches.md has the format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/request_flags.h"

namespace hlofarm {

inline constexpr int64_t kMaxBatchFileBytes = 4 << 20;

struct BatchFile {
  // With its place, for errors that show only later.
  struct Item {
    std::string text;
    Position position;
  };

  std::string name;
  std::vector<Item> models;   // Paths and patterns.
  std::vector<Item> targets;  // They stand in for that of `request`.
  Priority priority = Priority::kNormal;
  RequestFlags request;
};

// Errors have their line and column. Paths stay as they are written.
absl::StatusOr<BatchFile> ParseBatchFile(std::string_view text, const std::vector<std::string>& backends);

// The files that the items name from `folder`, each once. A pattern that matches nothing is an error; a plain path is
// kept even if it is missing.
absl::StatusOr<std::vector<std::string>> ExpandModels(const std::vector<BatchFile::Item>& models,
                                                      const std::filesystem::path& folder);

std::vector<std::string> PriorityNames();
// The name must be one of those.
Priority PriorityNamed(const std::string& name);

}  // namespace hlofarm
