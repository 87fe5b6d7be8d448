// Reads and writes the jobs of a compile in the Trace Event format, which Perfetto opens. Each worker is a process, and
// each of its slots is a thread. docs/users/reports.md describes the file.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/compile_files.h"

namespace hlofarm::reports {

inline constexpr int64_t kMaxTraceBytes = 256 << 20;

// The jobs that compiled one model.
struct Timeline {
  std::string model;
  std::string artifact_digest;  // It is in hexadecimal digits.
  double seconds = 0;
  std::vector<protocol::JobSpan> jobs;
  std::vector<std::string> labels;  // They describe the computations. ReadTrace leaves them out.
};

// Returns the timeline of a model that compiled. It reads the artifact back for its digest and labels.
Timeline TimelineOf(const client::ModelOutcome& outcome);

std::string WriteTrace(std::span<const Timeline> timelines);
// Returns the timeline of the model whose artifact has this digest.
absl::StatusOr<Timeline> ReadTrace(std::string_view text, const Digest& artifact);

}  // namespace hlofarm::reports
