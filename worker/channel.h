// The connection between a worker and one of its job processes, which are the same build. They exchange:
//
//   worker: Job, then its inputs
//   process: KernelWanted         worker: the kernel, or no part
//   process: KernelMade, then the kernel
//   process: CandidateRunning
//   process: JobResult, then its outputs
#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "base/status.h"
#include "protocol/bytes.h"
#include "protocol/messages.h"

namespace hlofarm::worker {

// The file descriptor of the channel in a job process.
inline constexpr int kChannelDescriptor = 3;

// Asks for a kernel from the cache.
struct KernelWanted {
  Digest key;
  HF_FIELDS(KernelWanted, key);
};
// Offers a newly compiled kernel to the cache.
struct KernelMade {
  Digest key;
  HF_FIELDS(KernelMade, key);
};
// Says which candidate is about to run, or that none is running. See Supervisor.
struct CandidateRunning {
  std::optional<int> candidate;
  double max_seconds = 0;
  HF_FIELDS(CandidateRunning, candidate, max_seconds);
};
using JobEvent = std::variant<KernelWanted, KernelMade, CandidateRunning, protocol::JobResult>;

// Sends and receives messages of several parts over a stream socket, which it does not own. Calls fail with Unavailable
// once the other end is gone. Not thread-safe.
class Channel {
 public:
  // Returns when the socket is ready for the poll events, or with the reason to give up.
  using Wait = std::function<absl::Status(short events)>;

  // Without `wait`, calls block.
  explicit Channel(int socket, Wait wait = {}) : socket_(socket), wait_(std::move(wait)) {}

  // Each part arrives in one piece.
  absl::Status Send(const std::vector<protocol::Chunks>& parts);
  absl::StatusOr<std::vector<protocol::Bytes>> Receive();

 private:
  absl::Status Write(std::string_view bytes);
  absl::Status Read(void* data, size_t size);
  absl::Status WaitAfterError(short events);

  int socket_;
  Wait wait_;
};

}  // namespace hlofarm::worker
