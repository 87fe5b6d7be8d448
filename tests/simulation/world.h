// Simulated time and randomness. Everything that happens in a simulation follows from its seed.
#pragma once

#include <array>
#include <bitset>
#include <chrono>
#include <functional>
#include <initializer_list>
#include <random>
#include <string>
#include <vector>

namespace hlofarm::simulation {

using Time = std::chrono::microseconds;

enum Fault : uint8_t {
  kLoseMessage,
  kRepeatMessage,
  kDelayMessage,
  kCutOneWay,
  kStallLink,
  kKillWorker,
  kFreezeWorker,
  kDrainWorker,
  kKillJob,
  kCrashCoordinator,
  kCrashAtCommit,
  kPauseCoordinator,
  kJumpClock,
  kFailDisk,
  kDamageBlob,
  kShrinkStore,
  kPoisonModel,
  kCancelBatch,
  kKillClient,
  kFaultKinds
};
using Faults = std::bitset<kFaultKinds>;
using FaultCounts = std::array<int64_t, kFaultKinds>;

Faults FaultsOf(std::initializer_list<Fault> kinds);
std::string_view Name(Fault fault);

// A discrete-event simulator, which also decides when faults occur and collects the violated invariants.
class World {
 public:
  // The faults can occur until `faults_end`.
  explicit World(uint64_t seed, Faults faults = {}, Time faults_end = Time::max())
      : random_(seed), faults_(faults), faults_end_(faults_end) {}

  Time now() const { return now_; }
  void After(Time delay, std::function<void()> what);
  // Returns whether the condition came true in time.
  bool RunUntil(const std::function<bool()>& condition, Time within);
  void RunFor(Time time);

  // These avoid the standard distributions, whose results differ between libraries.
  uint64_t RandomBelow(uint64_t limit) { return random_() % limit; }
  Time RandomTime(Time limit) { return Time(RandomBelow(limit.count())); }
  uint64_t RandomId() { return random_(); }
  bool faults_have_ended() const { return now_ >= faults_end_; }
  bool ShouldInject(Fault fault, int per_mille);
  const FaultCounts& injected() const { return injected_; }

  void Require(bool invariant, std::string_view name);
  const std::vector<std::string>& violations() const { return violations_; }
  // Adds an event to a hash, which is equal for runs in which the same things happened at the same times.
  void Trace(uint64_t what);
  uint64_t trace() const { return trace_; }

 private:
  struct Event {
    Time at;
    uint64_t order;
    std::function<void()> what;
  };

  std::mt19937_64 random_;
  const Faults faults_;
  const Time faults_end_;
  Time now_{};
  std::vector<Event> events_;  // It is a heap, with the earliest event first.
  uint64_t next_order_ = 0;
  FaultCounts injected_{};
  std::vector<std::string> violations_;
  uint64_t trace_ = 0;
};

}  // namespace hlofarm::simulation
