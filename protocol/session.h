#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "protocol/messages.h"
#include "protocol/transport.h"

namespace hlofarm::protocol {

// An open request is repeated this often, which also tells the coordinator that the peer is alive.
inline constexpr std::chrono::seconds kRepeatPeriod{2};
// These limit one PutChunks or GetChunks. Its header and body take two of the frames.
inline constexpr size_t kMaxChunksPerMessage = kMaxFrames - 2;
inline constexpr int64_t kMaxChunkBytesPerMessage = 2 * kChunkBytes;

// Draws a number from the system's entropy, for ids that must differ between processes.
uint64_t RandomNumber();

// Says where a farm is, and with which keys and compiler version to connect to it.
struct FarmAccess {
  Network* network = nullptr;  // It must outlive every session.
  std::string address;
  std::optional<PeerKeys> keys;
  std::string compiler;
  // After this much silence a call fails with Unavailable. Without a limit, it waits for ever.
  std::optional<std::chrono::seconds> patience;
};

// A blob with its bytes.
struct Blob {
  BlobRef ref;
  Bytes bytes;
};

// Makes one peer's calls to the coordinator. It repeats requests and reconnects by itself. It is not thread-safe.
class Session {
 public:
  using ProgressHandler = std::function<void(const Progress&)>;

  // Once `stop` is raised, calls fail with Cancelled. It must outlive the session.
  static absl::StatusOr<Session> Open(FarmAccess access, const Alarm& stop);

  uint64_t peer() const { return header_.peer; }
  void set_patience(std::optional<std::chrono::seconds> patience) { access_.patience = patience; }
  void set_stop(const Alarm& stop) { stop_ = &stop; }

  // Sends a request and waits for its final answer. A Failure is returned as an error.
  absl::StatusOr<Reply> Call(const Request& request, const ProgressHandler& on_progress = {});
  template <typename Expected>
  absl::StatusOr<Expected> CallFor(const Request& request, const ProgressHandler& on_progress = {}) {
    HF_ASSIGN_OR_RETURN(Reply reply, Call(request, on_progress));
    if (auto* expected = std::get_if<Expected>(&reply)) return std::move(*expected);
    return Internal("the coordinator sent an answer of the wrong kind");
  }

  // Sends blobs for the next CompileRequest or Report.
  absl::Status Upload(const std::vector<Blob>& blobs);
  // Puts a batch's model into the store, starting at `first_chunk`.
  absl::Status UploadModel(const Blob& blob, uint32_t first_chunk);
  // Downloads blobs and hands `sink` their chunks in order, each with the index of its blob.
  absl::Status Stream(const std::vector<BlobRef>& blobs, const std::function<absl::Status(size_t, Bytes)>& sink);
  absl::StatusOr<std::vector<Chunks>> Download(const std::vector<BlobRef>& blobs);

  // Tells the coordinator, without waiting, that this peer is leaving.
  void SayGoodbye();

 private:
  struct Answer {
    Reply reply;
    Frames chunks;
  };

  Session(FarmAccess access, const Alarm& stop)
      : access_(std::move(access)), stop_(&stop), header_{.compiler = access_.compiler, .peer = RandomNumber()} {}
  absl::Status Reconnect();
  Frames NextMessage(const Request& request) {
    ++header_.serial;
    return {Bytes(Serialize(header_)), Bytes(Serialize(request))};
  }
  absl::StatusOr<Answer> Exchange(const Request& request, const Frames& chunks, const ProgressHandler& on_progress);
  absl::StatusOr<Answer> AwaitAnswer(Frames& message, const ProgressHandler& on_progress, bool& heard);

  FarmAccess access_;
  const Alarm* stop_;
  Header header_;
  std::unique_ptr<Dialer> dialer_;
};

}  // namespace hlofarm::protocol
