#pragma once

#include <functional>
#include <string>

#include "coordinator/coordinator_metrics.h"
#include "coordinator/scheduler/scheduler.h"
#include "monitoring/log.h"
#include "storage/store.h"

namespace hlofarm {

using HardwareCheck = std::function<absl::Status(const std::string& target)>;

struct CoordinatorOptions {
  std::string compiler;  // Peers with another are refused.
  // A running farm takes batches, stores the result of every kind of job, and syncs it before it tells the worker.
  bool is_lasting = false;
  SchedulerOptions scheduler;
  int64_t store_limit_bytes = kDefaultStoreLimitBytes;
  std::chrono::milliseconds keep_batches = std::chrono::days(7);  // From when they finish.
  int64_t max_model_bytes = int64_t{1} << 30;
  // A client waits with its upload while this much is held, unless nothing else is.
  int64_t max_held_bytes = 512 << 20;
  // With this many jobs in flight, clients wait, and so do batches that have a model under way.
  int64_t max_jobs = 200'000;
  // Past these, a new batch is told to retry later.
  int64_t max_open_entries = 100'000;
  int64_t max_open_batches = 1000;
  CompilerTerms terms;
  Log log;
  // These may be unset, and are called on the coordinator's thread.
  std::function<void()> on_work;  // A request has missed the store, so workers will be needed.
  std::function<void()> on_tick;  // Several times a second, for as long as a lasting farm's loop is well.
  // For a farm that no other worker can join: refuses a target that its own cannot measure for.
  HardwareCheck check_hardware;
  // For such a farm: the platform of its GPU, which its worker does not say before there is work.
  std::string own_platform;
};

}  // namespace hlofarm
