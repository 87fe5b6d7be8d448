#include "tests/simulation/farm.h"

#include "protocol/session.h"

namespace hlofarm::simulation {
namespace {

using namespace std::chrono_literals;

constexpr Time kFirstDate = std::chrono::years(56);
constexpr Time kReadTime = 30us;

// All runs share their metrics, because making the series takes longer than a whole run.
coordinator::CoordinatorMetrics& SharedMetrics() {
  static monitoring::Metrics registry;
  static coordinator::CoordinatorMetrics metrics(registry);
  return metrics;
}

}  // namespace

Farm::Farm(World& world, coordinator::CoordinatorOptions options, FarmSpeed speed)
    : world_(world), options_(std::move(options)), speed_(speed) {
  options_.is_durable = true;
  disk_.crashes_at_sync = [this] { return world_.ShouldInject(kCrashAtCommit, 15); };
  Start();
}

coordinator::Server::Time Farm::TimeNow() const {
  return {std::chrono::floor<coordinator::Instant>(world_.now()),
          std::chrono::floor<coordinator::Instant>(kFirstDate + clock_skew_ + world_.now()).count()};
}

void Farm::Start() {
  options_.scheduler.first_attempt = world_.RandomId() / 2;
  auto started = coordinator::Server::Start(options_, SharedMetrics(),
                                            std::make_unique<storage::Store>(std::make_unique<MemoryDatabase>(disk_)),
                                            std::bind_front(&Farm::Answer, this), TimeNow());
  if (!started.ok()) {
    world_.Require(disk_.is_failing, "a coordinator starts on a working disk");
    return world_.After(1s, [this] { Start(); });
  }
  server_ = *std::move(started);
  ScheduleTick();
}

void Farm::Crash(Time down_for) {
  if (server_ == nullptr) return;
  earlier_retries_ += counts().retries;
  disk_.has_crashed = true;
  server_.reset();
  disk_.Crash(world_.RandomBelow(disk_.undo.size() + 1));
  ++epoch_;
  lane_is_busy_ = {};
  world_.After(down_for, [this] { Start(); });
}

void Farm::OnLoop(Time delay, std::function<void()> what) {
  world_.After(delay, [this, epoch = epoch_, what = std::move(what)]() mutable {
    if (epoch != epoch_ || server_ == nullptr) return;
    if (world_.now() < machine_.frozen_until) return OnLoop(machine_.frozen_until - world_.now(), std::move(what));
    server_->SetTime(TimeNow());
    what();
    if (server_ == nullptr) return;
    server_->Poll();
    RunStoreQueue();
  });
}

void Farm::ScheduleTick() {
  OnLoop(coordinator::Server::kTickPeriod, [this] { ScheduleTick(); });
}

void Farm::RunStoreQueue() {
  for (const auto lane : {coordinator::StoreQueue::kOrdered, coordinator::StoreQueue::kReadOnly}) {
    if (lane_is_busy_[lane] || !server_->store().HasWork(lane)) continue;
    lane_is_busy_[lane] = true;
    // Whether work syncs shows only afterwards, so each sync's time is charged to the lane's next turn.
    world_.After(lane == coordinator::StoreQueue::kOrdered && synced_last_ ? speed_.sync : kReadTime,
                 [this, lane, epoch = epoch_] {
                   if (epoch != epoch_) return;
                   const int64_t syncs = disk_.syncs;
                   server_->store().Work(lane);
                   if (disk_.has_crashed) return Crash(world_.RandomTime(2s));
                   if (lane == coordinator::StoreQueue::kOrdered) synced_last_ = disk_.syncs != syncs;
                   OnLoop({}, [this, lane] { lane_is_busy_[lane] = false; });
                 });
  }
}

void Farm::Deliver(const Machine& machine, Time cut_until, const std::function<void()>& arrive) {
  if (world_.now() < cut_until || world_.ShouldInject(kLoseMessage, 30)) return;
  Time delay = speed_.one_way;
  if (world_.now() < machine.stalled_until) delay += machine.stalled_until - world_.now() + world_.RandomTime(50ms);
  if (world_.ShouldInject(kDelayMessage, 20)) delay += world_.RandomTime(7s);
  if (world_.ShouldInject(kRepeatMessage, 30)) world_.After(world_.RandomTime(3s), arrive);
  world_.After(delay, arrive);
}

void Farm::Send(const Machine& from, coordinator::Envelope envelope) {
  if (const auto* report = std::get_if<protocol::Report>(&envelope.request)) {
    for (const protocol::JobResult& result : report->results) {
      if (std::holds_alternative<protocol::Failure>(result.outcome)) reported_failed_.insert(result.key);
    }
  }
  Deliver(
      from, from.outbound_cut_until, [this, sent = std::make_shared<const coordinator::Envelope>(std::move(envelope))] {
        const auto* report = std::get_if<protocol::Report>(&sent->request);
        const Time cost = speed_.per_request + speed_.per_job * (report == nullptr ? 0 : std::ssize(report->results));
        busy_until_ = std::max(busy_until_, world_.now()) + cost;
        busy_time_ += cost;
        OnLoop(busy_until_ - world_.now(), [this, sent] { server_->Receive(*sent); });
      });
}

void Farm::CheckReply(const protocol::Reply& reply) {
  world_.Trace(reply.index());
  if (const auto* receipt = std::get_if<protocol::Receipt>(&reply)) {
    if (receipt->accepted.empty()) ++results_rejected_;
    for (const Digest& key : receipt->accepted) {
      if (!reported_failed_.contains(key)) acknowledged_.insert(key);
    }
  }
  const auto* assignment = std::get_if<protocol::Assignment>(&reply);
  if (assignment == nullptr || !attempts_.insert(assignment->attempt).second) return;
  for (const protocol::Job& job : assignment->jobs) {
    world_.Trace(job.key.bytes[0]);
    world_.Require(may_lose_ || !acknowledged_.contains(job.key), "an acknowledged job is never run again");
    reported_failed_.erase(job.key);
  }
}

protocol::Listener::Delivery Farm::Answer(const std::string& route, uint64_t serial, const protocol::Reply& reply,
                                          const protocol::Frames& chunks) {
  CheckReply(reply);
  const auto connection = connections_.find(route);
  if (connection == connections_.end()) return protocol::Listener::Delivery::kPeerIsGone;
  if (std::holds_alternative<protocol::Progress>(reply)) return protocol::Listener::Delivery::kQueued;
  const Machine& machine = connection->second->machine_;
  Deliver(machine, machine.inbound_cut_until,
          [this, route, serial, answer = std::make_shared<const Connection::Answer>(reply, chunks)] {
            Connection::Later(*this, route, serial, {}, [answer](Connection& waiting) { waiting.Resume(*answer); });
          });
  return protocol::Listener::Delivery::kQueued;
}

Connection::Connection(Farm& farm, Machine& machine, protocol::Role role, const std::string& key)
    : farm_(farm),
      machine_(machine),
      open_{Cat(farm.next_route_++), {key, role, key}, {.peer = farm.world_.RandomId()}} {
  farm_.connections_[open_.route] = this;
}

void Connection::Later(Farm& farm, const std::string& route, uint64_t serial, Time delay,
                       std::function<void(Connection&)> what) {
  farm.world_.After(delay, [&farm, route, serial, what = std::move(what)]() mutable {
    const auto entry = farm.connections_.find(route);
    if (entry == farm.connections_.end() || entry->second->open_.header.serial != serial || !entry->second->waiting_)
      return;
    const Time frozen_for = entry->second->machine_.frozen_until - farm.world_.now();
    if (frozen_for > Time::zero()) return Later(farm, route, serial, frozen_for, std::move(what));
    what(*entry->second);
  });
}

void Connection::Repeat() {
  farm_.Send(machine_, open_);
  Later(farm_, open_.route, open_.header.serial, protocol::kRepeatPeriod, &Connection::Repeat);
}

Connection::Awaiter Connection::Call(protocol::Request request, protocol::Frames chunks) {
  ++open_.header.serial;
  open_.request = std::move(request);
  open_.chunks = std::move(chunks);
  Repeat();
  return {.connection = this};
}

Connection::Awaiter Connection::Sleep(Time time) {
  is_asleep_ = true;
  Later(farm_, open_.route, ++open_.header.serial, time,
        [](Connection& connection) { connection.Resume({protocol::Done{}}); });
  return {.connection = this};
}

void Connection::Interrupt() {
  if (is_asleep_) Resume({protocol::Failure{}});
}

void Connection::Resume(Answer answer) {
  is_asleep_ = false;
  answer_ = std::move(answer);
  std::exchange(waiting_, {}).resume();
}

void Connection::SayGoodbye() {
  ++open_.header.serial;
  open_.request = protocol::Leave{};
  open_.chunks.clear();
  farm_.Send(machine_, open_);
}

}  // namespace hlofarm::simulation
