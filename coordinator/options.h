#pragma once

#include "coordinator/coordinator_metrics.h"
#include "monitoring/log.h"
#include "storage/store.h"

namespace hlofarm::coordinator {

// The settings and limits of a coordinator. The callbacks may be unset, and are called on its event loop.
struct CoordinatorOptions {
  std::string compiler;  // A peer with another version of the compiler is refused.
  // A durable farm takes batches, stores the result of every kind of job, and syncs it before it tells the worker.
  bool is_durable = false;
  SchedulerOptions scheduler;
  int64_t store_limit_bytes = storage::kDefaultStoreLimitBytes;
  std::chrono::milliseconds keep_batches = std::chrono::days(7);  // It counts from when a batch finishes.
  int64_t max_model_bytes = int64_t{1} << 30;
  // A client delays an upload that would put more than this in the coordinator's memory, unless that is empty.
  int64_t max_resident_bytes = 512 << 20;
  // With this many jobs in flight, clients wait, and so do batches that have a model under way.
  int64_t max_jobs = 200'000;
  // A new batch that would exceed either of these is told to retry later.
  int64_t max_open_entries = 100'000;
  int64_t max_open_batches = 1000;
  CompilerLabels labels;
  monitoring::Log log;
  std::function<void()> on_work;  // Runs when a request has missed the store, so that workers will be needed.
  std::function<void()> on_tick;  // Runs several times a second while a durable farm's event loop is responsive.
  // These two are for a farm that no other worker can join. The check refuses a target that its worker cannot measure
  // for. The platform is that of its GPU, which is needed before the worker has started.
  std::function<absl::Status(const options::Target& target)> check_hardware;
  std::string own_platform;
};

}  // namespace hlofarm::coordinator
