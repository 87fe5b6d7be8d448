#include "protocol/session.h"

#include <sys/random.h>

#include <span>

namespace hlofarm::protocol {
namespace {

using Clock = std::chrono::steady_clock;

// A socket can stop delivering for good, so a silent one is replaced. The wait doubles, in case the link is only slow.
constexpr auto kFirstReconnectAfter = 3 * kRepeatPeriod;
constexpr auto kLastReconnectAfter = 24 * kRepeatPeriod;

using SendRun = std::function<absl::Status(const std::vector<ChunkRef>&, std::span<const size_t>)>;
// Calls `send` with runs of chunks that each fit one message, and with the index of each chunk's blob.
absl::Status ForEachRun(const std::vector<BlobRef>& blobs, const SendRun& send) {
  std::vector<ChunkRef> run;
  std::vector<size_t> owners;
  int64_t bytes = 0;
  for (size_t i = 0; i < blobs.size(); ++i) {
    for (uint32_t index = 0; index < ChunkCount(blobs[i].size); ++index) {
      const int64_t size = ChunkSize(blobs[i].size, index);
      if (run.size() == kMaxChunksPerMessage || bytes + size > kMaxChunkBytesPerMessage) {
        HF_RETURN_IF_ERROR(send(std::exchange(run, {}), std::exchange(owners, {})));
        bytes = 0;
      }
      run.push_back({blobs[i], index});
      owners.push_back(i);
      bytes += size;
    }
  }
  return run.empty() ? absl::OkStatus() : send(run, owners);
}

}  // namespace

uint64_t RandomNumber() {
  uint64_t number = 0;
  HF_CHECK(getentropy(&number, sizeof(number)) == 0);
  return number;
}

absl::StatusOr<Session> Session::Open(FarmAccess access, const Alarm& stop) {
  Session session(std::move(access), stop);
  HF_RETURN_IF_ERROR(session.Reconnect());
  return session;
}

absl::Status Session::Reconnect() {
  HF_ASSIGN_OR_RETURN(dialer_, Dialer::Connect(*access_.network, access_.address, access_.keys));
  return absl::OkStatus();
}

// Waits for one period. If the connection breaks, it sends the message again, but only once, since it may break again.
absl::StatusOr<Session::Answer> Session::AwaitAnswer(Frames& message, const ProgressHandler& on_progress, bool& heard) {
  const auto deadline = Clock::now() + kRepeatPeriod;
  bool was_sent_again = false;
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    absl::StatusOr<Frames> received = dialer_->Receive(std::max(left, left.zero()), *stop_);
    if (absl::IsAborted(received.status())) {
      if (std::exchange(was_sent_again, true)) continue;
      HF_RETURN_IF_ERROR(Reconnect());
      dialer_->Send(message);
      continue;
    }
    HF_ASSIGN_OR_RETURN(Frames frames, std::move(received));
    if (frames.size() < 2) continue;
    heard = true;
    HF_ASSIGN_OR_RETURN(const Header header, Parse<Header>(frames[0].view()));
    HF_RETURN_IF_ERROR(CheckVersions(header, header_));
    if (header.serial != header_.serial) continue;
    HF_ASSIGN_OR_RETURN(Reply reply, Parse<Reply>(frames[1].view()));
    if (const auto* failure = std::get_if<Failure>(&reply)) {
      if (failure->cause != Failure::Cause::kDuplicate) return ToStatus(*failure);
      header_.peer = RandomNumber();
      message.front() = Bytes(Serialize(header_));
      dialer_->Send(message);
      continue;
    }
    const auto* progress = std::get_if<Progress>(&reply);
    if (progress == nullptr) return Answer{std::move(reply), Frames(frames.begin() + 2, frames.end())};
    if (on_progress) on_progress(*progress);
  }
}

absl::StatusOr<Session::Answer> Session::Exchange(const Request& request, const Frames& chunks,
                                                  const ProgressHandler& on_progress) {
  Frames message = NextMessage(request);
  if (message.back().size() > kMaxFrameBytes) {
    return Invalid("a message passes the limit of ", kMaxFrameBytes, " bytes");
  }
  message.insert(message.end(), chunks.begin(), chunks.end());
  const absl::Status connection = dialer_->CheckConnection();
  HF_RETURN_IF_ERROR(absl::IsAborted(connection) ? Reconnect() : connection);
  // Silence is counted in periods and not read from the clock, so that time spent suspended does not count.
  std::chrono::seconds silence{0};
  std::chrono::seconds on_this_socket{0};
  std::chrono::seconds reconnect_after = kFirstReconnectAfter;
  // Repeating chunks would only clog a slow link further.
  const bool is_bulky = !chunks.empty() || std::holds_alternative<GetChunks>(request);
  while (true) {
    if (!is_bulky || on_this_socket == on_this_socket.zero()) dialer_->Send(message);
    bool heard = false;
    absl::StatusOr<Answer> answer = AwaitAnswer(message, on_progress, heard);
    if (!absl::IsDeadlineExceeded(answer.status())) return answer;
    silence = heard ? silence.zero() : silence + kRepeatPeriod;
    on_this_socket = heard ? silence.zero() : on_this_socket + kRepeatPeriod;
    if (access_.patience && silence >= *access_.patience) {
      return absl::UnavailableError(Cat("no answer from the coordinator for ", silence.count(),
                                        " s; check that it runs at this address, and that the keys are its own"));
    }
    if (on_this_socket < reconnect_after) continue;
    HF_RETURN_IF_ERROR(Reconnect());
    on_this_socket = on_this_socket.zero();
    if (is_bulky) reconnect_after = std::min(2 * reconnect_after, kLastReconnectAfter);
  }
}

absl::StatusOr<Reply> Session::Call(const Request& request, const ProgressHandler& on_progress) {
  HF_ASSIGN_OR_RETURN(Answer answer, Exchange(request, {}, on_progress));
  return std::move(answer.reply);
}

absl::Status Session::Upload(const std::vector<Blob>& blobs) {
  std::vector<BlobRef> refs;
  for (const Blob& blob : blobs) refs.push_back(blob.ref);
  return ForEachRun(refs, [&](const std::vector<ChunkRef>& run, std::span<const size_t> owners) {
    Frames chunks;
    for (size_t i = 0; i < run.size(); ++i) {
      chunks.push_back(blobs[owners[i]].bytes.Slice(run[i].index * kChunkBytes, kChunkBytes));
    }
    return Exchange(PutChunks{run}, chunks, {}).status();
  });
}

absl::Status Session::UploadModel(const Blob& blob, uint32_t first_chunk) {
  for (uint32_t index = first_chunk; index < ChunkCount(blob.ref.size); ++index) {
    const Frames chunks = {blob.bytes.Slice(index * kChunkBytes, kChunkBytes)};
    HF_RETURN_IF_ERROR(Exchange(PutModelChunks{{{blob.ref, index}}}, chunks, {}).status());
  }
  return absl::OkStatus();
}

absl::Status Session::Stream(const std::vector<BlobRef>& blobs,
                             const std::function<absl::Status(size_t, Bytes)>& sink) {
  return ForEachRun(blobs, [&](const std::vector<ChunkRef>& run, std::span<const size_t> owners) -> absl::Status {
    HF_ASSIGN_OR_RETURN(Answer answer, Exchange(GetChunks{run}, {}, {}));
    for (size_t i = 0; i < run.size(); ++i) {
      if (i >= answer.chunks.size() || answer.chunks[i].size() != ChunkSize(run[i].blob.size, run[i].index)) {
        return absl::DataLossError(Cat("blob ", run[i].blob.digest.Hex(), " arrived with the wrong size"));
      }
      HF_RETURN_IF_ERROR(sink(owners[i], std::move(answer.chunks[i])));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<Chunks>> Session::Download(const std::vector<BlobRef>& blobs) {
  std::vector<Chunks> contents(blobs.size());
  HF_RETURN_IF_ERROR(Stream(blobs, [&](size_t index, Bytes chunk) {
    contents[index].push_back(std::move(chunk));
    return absl::OkStatus();
  }));
  return contents;
}

void Session::SayGoodbye() {
  dialer_->LingerOnClose();
  dialer_->Send(NextMessage(Leave{}));
}

}  // namespace hlofarm::protocol
