// The flags that the coordinator and the worker share.
#pragma once

#include <chrono>

#include "cli/command.h"
#include "monitoring/log.h"
#include "monitoring/status_server.h"

namespace hlofarm::cli {

struct ServiceFlags {
  std::string address;
  std::string keys;
  std::string metrics = "127.0.0.1:0";
  std::string log_format = "text";
  std::string log_level = "info";

  monitoring::Log log() const;
  // Reports an error in the format of the log, and returns `status`.
  ExitStatus FailAt(std::string_view location, const absl::Status& error,
                    ExitStatus status = ExitStatus::kFailed) const;
};

std::vector<Flag> DeclareFlags(ServiceFlags& flags);

// Converts a default time for use in a SecondsFlag.
inline int WholeSeconds(std::chrono::milliseconds time) {
  return std::chrono::ceil<std::chrono::seconds>(time).count();
}

// Returns the server of metrics and probes. It is never destroyed, since stopping it would delay the exit by 2 s.
monitoring::StatusServer& ProcessStatus();

}  // namespace hlofarm::cli
