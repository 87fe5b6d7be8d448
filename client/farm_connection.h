// The two kinds of farm that a client can use: a running one, and one inside this process.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "protocol/session.h"
#include "worker/compiler.h"
#include "worker/options.h"

namespace hlofarm::client {

// The way to one farm. It must outlive its clients. Thread-safe.
class FarmConnection {
 public:
  virtual ~FarmConnection() = default;

  // Returns what a session needs. The first call starts an embedded farm, and waits if another process has its store.
  virtual absl::StatusOr<protocol::FarmAccess> Access() = 0;
  // Returns how many models should be in flight to keep the farm busy.
  virtual int max_models_in_flight() const { return 64; }
  // Returns once no job process of an embedded farm is left. None starts afterwards.
  virtual void StopJobs() {}
};

// Loads the client's keys from a folder, or the admin's if `as_admin` is set or the folder has only those.
absl::StatusOr<protocol::PeerKeys> LoadClientKeys(const std::filesystem::path& folder, bool as_admin);

// Checks only the form of the address. A call fails with Unavailable once the farm has been silent for `timeout`.
absl::StatusOr<std::unique_ptr<FarmConnection>> ConnectToFarm(const std::string& address, protocol::PeerKeys keys,
                                                              std::chrono::seconds timeout,
                                                              const worker::Compiler& compiler);

// Describes a coordinator and a worker that run inside this process, on a socket that nothing outside can reach.
struct EmbeddedFarmOptions {
  std::string program = worker::WorkerOptions().program;  // Runs the jobs. It must be the same build as the compiler.
  std::filesystem::path store;
  std::optional<int64_t> store_limit_bytes;  // If it is unset, the store's default holds.
  int slots = 0;                             // How many jobs run at once. Zero means one for each CPU.
  worker::JobLimits job_limits;
  // It is told when the store is busy or has lost something, and may be called on any thread.
  std::function<void(const std::string&)> on_notice = [](const std::string&) {};
};

// Prepares an embedded farm for requests with the given options, or says what this host lacks for them. The compiler
// must outlive the farm.
absl::StatusOr<std::unique_ptr<FarmConnection>> MakeEmbeddedFarm(EmbeddedFarmOptions options,
                                                                 const options::CompileOptions& compile_options,
                                                                 const worker::Compiler& compiler);

}  // namespace hlofarm::client
