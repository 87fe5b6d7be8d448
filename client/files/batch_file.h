// Reads the YAML file that describes a batch. docs/users/batches.md has the format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "options/option_table.h"
#include "protocol/batch.h"

namespace hlofarm::client {

// A batch as its user describes it.
struct BatchFile {
  // A name with its position in the file, for errors that are found after the file has been read.
  struct Item {
    std::string text;
    Position position;
  };

  std::string name;
  std::vector<std::string> models;  // Each path appears once, and its file may be missing.
  std::vector<Item> targets;        // Each takes the place of `options.target`.
  protocol::Priority priority = protocol::Priority::kNormal;
  options::UserOptions options;
};

// Reads the file, expands its patterns, and resolves its paths against its folder. `backends` has the names that an
// option may give. An error has its line and column.
absl::StatusOr<BatchFile> ReadBatchFile(const std::filesystem::path& path, const std::vector<std::string>& backends);

std::vector<std::string> PriorityNames();
// The name must be one of PriorityNames.
protocol::Priority PriorityNamed(const std::string& name);

}  // namespace hlofarm::client
