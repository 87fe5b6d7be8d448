// The real coordinator, on a simulated clock, network and disk.
#pragma once

#include <coroutine>
#include <set>

#include "coordinator/server.h"
#include "tests/simulation/memory_database.h"
#include "tests/simulation/world.h"

namespace hlofarm::simulation {

// The host of a simulated process. Each member is the time at which a fault ends.
struct Machine {
  Time frozen_until{};
  Time stalled_until{};  // Messages wait, and then come in any order.
  Time inbound_cut_until{};
  Time outbound_cut_until{};
};

// The latencies and costs of a simulated farm.
struct FarmSpeed {
  Time one_way{250};
  Time per_request{};  // The coordinator spends this, as if it had one thread.
  Time per_job{};
  Time sync{1000};
};

class Connection;

// Runs a Server, delivers its messages with the injected faults, and checks its replies.
class Farm {
 public:
  Farm(World& world, coordinator::CoordinatorOptions options, FarmSpeed speed = {});

  World& world() const { return world_; }
  SimulatedDisk& disk() { return disk_; }
  Machine& machine() { return machine_; }
  // Returns null while the coordinator is down.
  const coordinator::Server* server() const { return server_.get(); }
  coordinator::Scheduler::Counts counts() const { return server_->context().scheduler.counts(); }

  // Crashes the coordinator's host, so that writes which were not synced may be lost.
  void Crash(Time down_for);
  void JumpClock(Time by) { clock_skew_ += by; }
  // Turns off the checks that hold only if the store loses nothing, such as that no acknowledged job runs again.
  void AllowLosses() { may_lose_ = true; }
  bool may_lose() const { return may_lose_; }

  // These count over all runs of the coordinator.
  int64_t retries() const { return earlier_retries_ + (server_ ? counts().retries : 0); }
  int64_t results_rejected() const { return results_rejected_; }
  Time busy_time() const { return busy_time_; }

 private:
  friend class Connection;

  void Start();
  coordinator::Server::Time TimeNow() const;
  // Runs `what` on the coordinator's loop, once that is free, unless the coordinator has crashed by then.
  void OnLoop(Time delay, std::function<void()> what);
  void ScheduleTick();
  void RunStoreQueue();
  void Deliver(const Machine& machine, Time cut_until, const std::function<void()>& arrive);
  void Send(const Machine& from, coordinator::Envelope envelope);
  protocol::Listener::Delivery Answer(const std::string& route, uint64_t serial, const protocol::Reply& reply,
                                      const protocol::Frames& chunks);
  void CheckReply(const protocol::Reply& reply);

  World& world_;
  coordinator::CoordinatorOptions options_;
  const FarmSpeed speed_;
  SimulatedDisk disk_;
  Machine machine_;
  std::unique_ptr<coordinator::Server> server_;
  uint64_t epoch_ = 0;
  Time clock_skew_{};
  Time busy_until_{};
  Time busy_time_{};
  std::array<bool, 2> lane_is_busy_{};
  bool synced_last_ = false;
  absl::flat_hash_map<std::string, Connection*> connections_;  // The key is a route.
  uint64_t next_route_ = 0;
  bool may_lose_ = false;
  absl::flat_hash_set<Digest> reported_failed_;
  absl::flat_hash_set<Digest> acknowledged_;
  absl::flat_hash_set<coordinator::AttemptId> attempts_;
  int64_t earlier_retries_ = 0;
  int64_t results_rejected_ = 0;
};

// A peer's connection, which repeats its request as a Session does. One coroutine at a time may wait on it.
class Connection {
 public:
  struct Answer {
    protocol::Reply reply;
    protocol::Frames chunks;
  };
  struct Awaiter : std::suspend_always {
    void await_suspend(std::coroutine_handle<> caller) const { connection->waiting_ = caller; }
    Answer await_resume() const { return std::move(connection->answer_); }
    Connection* connection;
  };

  Connection(Farm& farm, Machine& machine, protocol::Role role, const std::string& key);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { farm_.connections_.erase(open_.route); }

  uint64_t peer() const { return open_.header.peer; }
  Awaiter Call(protocol::Request request, protocol::Frames chunks = {});
  // The answer is Done, or a Failure if it is interrupted.
  Awaiter Sleep(Time time);
  void Interrupt();
  void SayGoodbye();

 private:
  friend class Farm;

  // Runs `what` once the machine can, unless the connection is gone or has moved on from this serial.
  static void Later(Farm& farm, const std::string& route, uint64_t serial, Time delay,
                    std::function<void(Connection&)> what);
  void Repeat();
  void Resume(Answer answer);

  Farm& farm_;
  Machine& machine_;
  coordinator::Envelope open_;
  bool is_asleep_ = false;
  std::coroutine_handle<> waiting_;
  Answer answer_;
};

}  // namespace hlofarm::simulation
