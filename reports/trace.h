// The jobs of a compile in the Trace Event format, which Perfetto opens: a process for each worker, and a thread for
// each of its slots. docs/reports.md describes the file.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "protocol/jobs.h"

namespace hlofarm {

inline constexpr int64_t kMaxTraceBytes = 256 << 20;

struct Timeline {
  std::string model;
  std::string artifact_digest;  // In hex.
  double seconds = 0;
  std::vector<JobSpan> jobs;
  std::vector<std::string> labels;  // Of the computations. Only for writing.
};

std::string WriteTrace(std::span<const Timeline> timelines);
// The part of a trace that made this artifact.
absl::StatusOr<Timeline> ReadTrace(std::string_view text, const Digest& artifact);

}  // namespace hlofarm
