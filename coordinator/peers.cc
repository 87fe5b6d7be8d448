#include "coordinator/peers.h"

#include "coordinator/store/records.h"
#include "protocol/session.h"

namespace hlofarm {
namespace {

constexpr Instant kPeerTimeout = 15 * kRepeatPeriod;

}  // namespace

uint64_t IdOf(std::string_view key, uint64_t number) {
  uint64_t id = 0;
  std::memcpy(&id, KeyOf(key, number).bytes.data(), sizeof(id));
  return id;
}

// A peer that connects anew leaves its old connection, and never goes back in its serials.
bool Peers::IsDuplicate(const Link& link, const Envelope& envelope) {
  if (envelope.route == link.route) return false;
  if (envelope.route != link.former_route && envelope.header.serial >= link.serial) return false;
  commons_.metrics.duplicate_peers.Add();
  commons_.log.Warn(
      Cat("two connections of the key '", envelope.sender.name, "' claim one identity; one is told to change"));
  outlet_(envelope.route, envelope.header.serial,
          Failure{Failure::Cause::kDuplicate, "another connection has this identity"}, {});
  return true;
}

std::optional<Call> Peers::Admit(const Envelope& envelope) {
  const Waiter waiter{IdOf(envelope.sender.key, envelope.header.peer), envelope.header.serial};
  const auto [entry, is_new] = links_.try_emplace(waiter.peer);
  Link& link = entry->second;
  if (!is_new && (IsDuplicate(link, envelope) || waiter.serial < link.serial)) return std::nullopt;
  if (envelope.route != link.route) link.former_route = std::exchange(link.route, envelope.route);
  link.peer.identity = envelope.sender;
  link.last_heard = commons_.now;
  if (!is_new && waiter.serial == link.serial && (link.answer || !link.was_answered)) {
    outlet_(link.route, link.serial, link.answer.value_or(Progress{.slots = commons_.scheduler.counts().slots}), {});
    return std::nullopt;
  }
  link.serial = waiter.serial;
  link.was_answered = false;
  link.answer.reset();
  link.keeps_answer = !IsOneOf<GetChunks, AskForWork, Heartbeat>(envelope.request);
  link.is_waiting_for_others = IsOneOf<CompileRequest, AskForWork>(envelope.request);
  return Call{waiter, link.peer, envelope.chunks};
}

void Peers::Answer(const Waiter& waiter, Reply reply, const Frames& chunks) {
  if (!IsOpen(waiter)) return;
  Link& link = links_.at(waiter.peer);
  auto* progress = std::get_if<Progress>(&reply);
  if (progress != nullptr) {
    progress->slots = commons_.scheduler.counts().slots;
    progress->waiting_for = commons_.scheduler.Lacking(progress->waiting_for);
  }
  if (const auto* compiled = std::get_if<Compiled>(&reply)) link.peer.pinned = BlobsOf(compiled->product);
  const Listener::Delivery delivery = outlet_(link.route, link.serial, reply, chunks);
  // Any other peer may only be between connections, in the middle of a transfer that is worth keeping.
  if (delivery == Listener::Delivery::kPeerIsGone && link.is_waiting_for_others) Drop(waiter.peer);
  link.was_answered = true;
  if (progress == nullptr && link.keeps_answer) link.answer = std::move(reply);
}

void Peers::Refuse(const std::string& route, uint64_t serial, const absl::Status& reason) {
  commons_.metrics.refused_messages.Add();
  outlet_(route, serial, ToFailure(reason), {});
}

Peer* Peers::Find(uint64_t id) {
  const auto entry = links_.find(id);
  return entry == links_.end() ? nullptr : &entry->second.peer;
}

bool Peers::IsOpen(const Waiter& waiter) const {
  const auto entry = links_.find(waiter.peer);
  return entry != links_.end() && entry->second.serial == waiter.serial && !entry->second.answer;
}

void Peers::NoteAlive(uint64_t id) {
  if (const auto entry = links_.find(id); entry != links_.end()) entry->second.last_heard = commons_.now;
}

int64_t Peers::ExpectedBytes() const {
  int64_t bytes = 0;
  for (const auto& [id, link] : links_) bytes += link.peer.expected_model.value_or(BlobRef{}).size;
  return bytes;
}

void Peers::Pin(Pins& pins) const {
  for (const auto& [id, link] : links_) {
    pins.Add(link.peer.pinned);
    pins.blobs.insert(link.peer.batch_models.begin(), link.peer.batch_models.end());
  }
}

void Peers::DropSilent() {
  const Instant timeout = std::max(kPeerTimeout, 2 * commons_.options.scheduler.lease);
  for (const auto& [id, link] : links_) {
    if (commons_.now - link.last_heard > timeout) Drop(id);
  }
}

std::vector<uint64_t> Peers::TakeGone() {
  for (const uint64_t id : gone_) links_.erase(id);
  return std::exchange(gone_, {});
}

}  // namespace hlofarm
