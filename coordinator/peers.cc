#include "coordinator/peers.h"

#include "coordinator/store/records.h"
#include "protocol/session.h"

namespace hlofarm::coordinator {

uint64_t IdOf(std::string_view key, uint64_t number) {
  uint64_t id = 0;
  std::memcpy(&id, KeyOf(key, number).bytes.data(), sizeof(id));
  return id;
}

// Detects two peers with one id. A peer that merely reconnects stops using its old route, and never lowers its serial.
bool Peers::IsDuplicate(const Connection& connection, const Envelope& envelope) {
  if (envelope.route == connection.route) return false;
  if (envelope.route != connection.former_route && envelope.header.serial >= connection.serial) return false;
  context_.metrics.duplicate_peers.Add();
  context_.log.Warn(
      Cat("two connections of the key '", envelope.sender.name, "' claim one identity; one is told to change"));
  send_reply_(envelope.route, envelope.header.serial,
              protocol::Failure{protocol::Failure::Cause::kDuplicate, "another connection has this identity"}, {});
  return true;
}

std::optional<Call> Peers::Admit(const Envelope& envelope) {
  const Waiter waiter{IdOf(envelope.sender.key, envelope.header.peer), envelope.header.serial};
  const auto [entry, is_new] = connections_.try_emplace(waiter.peer);
  Connection& connection = entry->second;
  if (!is_new && (IsDuplicate(connection, envelope) || waiter.serial < connection.serial)) return std::nullopt;
  if (envelope.route != connection.route) connection.former_route = std::exchange(connection.route, envelope.route);
  connection.peer.identity = envelope.sender;
  connection.last_heard = context_.now;
  if (!is_new && waiter.serial == connection.serial && (connection.answer || !connection.was_answered)) {
    send_reply_(connection.route, connection.serial,
                connection.answer.value_or(protocol::Progress{.slots = context_.scheduler.counts().slots}), {});
    return std::nullopt;
  }
  connection.serial = waiter.serial;
  connection.was_answered = false;
  connection.answer.reset();
  connection.caches_answer = !IsOneOf<protocol::GetChunks, protocol::AskForWork, protocol::Heartbeat>(envelope.request);
  connection.is_long_poll = IsOneOf<protocol::CompileRequest, protocol::AskForWork>(envelope.request);
  return Call{waiter, connection.peer, envelope.chunks};
}

void Peers::Answer(const Waiter& waiter, protocol::Reply reply, const protocol::Frames& chunks) {
  if (!IsOpen(waiter)) return;
  Connection& connection = connections_.at(waiter.peer);
  auto* progress = std::get_if<protocol::Progress>(&reply);
  if (progress != nullptr) progress->slots = context_.scheduler.counts().slots;
  if (const auto* compiled = std::get_if<protocol::Compiled>(&reply))
    connection.peer.pinned = protocol::BlobsOf(compiled->artifact);
  const protocol::Listener::Delivery delivery = send_reply_(connection.route, connection.serial, reply, chunks);
  // Any other peer may be reconnecting in the middle of a transfer, so it is kept until it times out.
  if (delivery == protocol::Listener::Delivery::kPeerIsGone && connection.is_long_poll) Drop(waiter.peer);
  connection.was_answered = true;
  if (progress == nullptr && connection.caches_answer) connection.answer = std::move(reply);
}

int64_t Peers::ExpectedBytes() const {
  int64_t bytes = 0;
  for (const auto& [id, connection] : connections_)
    bytes += connection.peer.expected_model.value_or(protocol::BlobRef{}).size;
  return bytes;
}

void Peers::Pin(storage::PinnedBlobs& pins) const {
  for (const auto& [id, connection] : connections_) {
    pins.Add(connection.peer.pinned);
    pins.blobs.insert(connection.peer.batch_models.begin(), connection.peer.batch_models.end());
  }
}

void Peers::DropSilent() {
  constexpr Instant kPeerTimeout = 15 * protocol::kRepeatPeriod;
  const Instant timeout = std::max(kPeerTimeout, 2 * context_.options.scheduler.lease);
  for (const auto& [id, connection] : connections_) {
    if (context_.now - connection.last_heard > timeout) Drop(id);
  }
}

}  // namespace hlofarm::coordinator
