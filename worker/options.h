#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "monitoring/log.h"
#include "options/target.h"

namespace hlofarm::worker {

inline constexpr int kMaxSlots = 256;

// A job that exceeds either limit is killed.
struct JobLimits {
  std::chrono::seconds time{1800};
  int64_t memory_bytes = 0;  // Limits resident memory. Zero means four fifths of what the machine or container has.
};

// The settings of one worker.
struct WorkerOptions {
  int slots = 1;  // How many jobs it runs at once.
  std::string name;
  std::vector<options::Hardware> hardware;  // The processors on which it measures candidates.
  std::vector<std::string> capabilities;    // What it offers to builds that not every worker can do.
  std::string program = "/proc/self/exe";   // The hlofarm program, which it starts to run jobs.
  JobLimits limits;
  // An attempt is abandoned if the coordinator is silent for this long while its inputs or results are transferred.
  std::optional<std::chrono::seconds> transfer_timeout;
  std::chrono::seconds grace{0};  // How long running jobs may take to finish once the worker drains.
  std::filesystem::path cache;    // The folder of its BlobCache, or empty for no cache.
  int64_t cache_limit_bytes = int64_t{4} << 30;
  monitoring::Log log;
  std::function<void()> on_contact;  // If set, it is called every few seconds while the coordinator answers.
};

}  // namespace hlofarm::worker
