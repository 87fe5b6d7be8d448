#pragma once

#include "coordinator/context.h"
#include "protocol/transport.h"
#include "storage/maintenance.h"

namespace hlofarm::coordinator {

// A parsed request, with its sender and the route on which to reply.
struct Envelope {
  std::string route;
  protocol::Identity sender;
  protocol::Header header;
  protocol::Request request;
  protocol::Frames chunks;
};

// Sends a reply and returns whether it was queued. A peer that misses a reply gets it when it repeats its request.
using ReplySender = std::function<protocol::Listener::Delivery(
    const std::string& route, uint64_t serial, const protocol::Reply& reply, const protocol::Frames& chunks)>;

// Identifies a request that has not been answered yet.
struct Waiter {
  uint64_t peer = 0;
  uint64_t serial = 0;
};

// What the coordinator keeps for a peer between its requests.
struct Peer {
  protocol::Identity identity;
  std::string worker_name;
  std::optional<protocol::BlobRef> expected_model;  // A client may upload only this blob to memory.
  absl::flat_hash_set<Digest> batch_models;         // It may upload these to the store. They are pinned.
  std::vector<protocol::BlobRef> pinned;            // It has been told that the store has these, and relies on that.
  Upload upload;
  std::vector<ResidentBlob> attempt_inputs;  // They stay resident until the slot's attempt ends.
};

// What a handler gets with a request. The references are valid only until the handler returns.
struct Call {
  Waiter waiter;
  Peer& peer;
  const protocol::Frames& chunks;
};

template <typename... Kinds>
bool IsOneOf(const protocol::Request& request) {
  return (std::holds_alternative<Kinds>(request) || ...);
}

// Makes an id from a number that a peer chose. Its authenticated key is hashed in, so no other key can claim the id.
uint64_t IdOf(std::string_view key, uint64_t number);

// Tracks the connected clients and worker slots, each of which has one open request, and deduplicates their requests.
class Peers {
 public:
  Peers(ServerContext& context, ReplySender send_reply) : context_(context), send_reply_(std::move(send_reply)) {}

  // Returns nothing if the request is stale or is a repeat that needs no handling. Every Call must be answered.
  std::optional<Call> Admit(const Envelope& envelope);
  // Does nothing if the peer has gone, or has gone on to another request.
  void Answer(const Waiter& waiter, protocol::Reply reply, const protocol::Frames& chunks = {});
  void Fail(const Waiter& waiter, const absl::Status& error) { Answer(waiter, protocol::ToFailure(error)); }
  // Answers with the value, or with the error.
  template <typename Value>
  void AnswerWith(const Waiter& waiter, absl::StatusOr<Value> result) {
    Answer(waiter, result.ok() ? protocol::Reply(*std::move(result)) : protocol::ToFailure(result.status()));
  }
  void Refuse(const std::string& route, uint64_t serial, const absl::Status& reason) {
    context_.metrics.refused_messages.Add();
    send_reply_(route, serial, protocol::ToFailure(reason), {});
  }

  Peer* Find(uint64_t id) {
    const auto entry = connections_.find(id);
    return entry == connections_.end() ? nullptr : &entry->second.peer;
  }
  bool IsOpen(const Waiter& waiter) const {
    const auto entry = connections_.find(waiter.peer);
    return entry != connections_.end() && entry->second.serial == waiter.serial && !entry->second.answer;
  }
  void MarkAlive(uint64_t id) {
    if (const auto entry = connections_.find(id); entry != connections_.end()) entry->second.last_heard = context_.now;
  }
  bool empty() const { return connections_.empty(); }
  int64_t ExpectedBytes() const;
  void Pin(storage::PinnedBlobs& pins) const;

  void Drop(uint64_t id) { dropped_.push_back(id); }
  void DropSilent();
  // Forgets the peers that were dropped, and returns them.
  std::vector<uint64_t> TakeDropped() {
    for (const uint64_t id : dropped_) connections_.erase(id);
    return std::exchange(dropped_, {});
  }

 private:
  struct Connection {
    Peer peer;
    std::string route;
    std::string former_route;
    Instant last_heard{};
    // The members below describe the peer's open request.
    uint64_t serial = 0;
    bool was_answered = false;  // A Progress reply counts too.
    bool caches_answer = false;
    bool is_long_poll = false;  // The answer depends on other peers, so it may take any time.
    std::optional<protocol::Reply> answer;
  };

  bool IsDuplicate(const Connection& connection, const Envelope& envelope);

  ServerContext& context_;
  ReplySender send_reply_;
  std::map<uint64_t, Connection> connections_;
  std::vector<uint64_t> dropped_;
};

}  // namespace hlofarm::coordinator
