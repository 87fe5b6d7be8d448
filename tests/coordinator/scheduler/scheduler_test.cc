#include "coordinator/scheduler/scheduler.h"

#include <catch2/catch.hpp>

namespace hlofarm::coordinator {
namespace {

using namespace std::chrono_literals;
using Actions = std::vector<Scheduler::Action>;
using Keys = std::vector<Digest>;

constexpr SlotId kAlpha = 1;
constexpr SlotId kBeta = 2;

Digest Key(int number) { return Digest::Of(Cat(number)); }

Scheduler::JobsSubmitted Builds(int count) {
  Scheduler::JobsSubmitted event;
  for (int i = 0; i < count; ++i) event.jobs.push_back({Key(i)});
  return event;
}

template <typename Wanted>
Wanted Only(const Actions& actions) {
  REQUIRE(actions.size() == 1);
  REQUIRE(std::holds_alternative<Wanted>(actions[0]));
  return std::get<Wanted>(actions[0]);
}

Scheduler::StartAttempt Started(const Actions& actions) { return Only<Scheduler::StartAttempt>(actions); }

Scheduler::AttemptFinished Finished(const Scheduler::StartAttempt& attempt, const char* retry_because = nullptr) {
  Scheduler::AttemptFinished event{attempt.slot, attempt.attempt};
  for (const Digest& key : attempt.jobs) {
    event.outcomes.push_back({key});
    if (retry_because != nullptr) event.outcomes.back() = {key, Scheduler::Result::kInterrupted, retry_because};
  }
  return event;
}

TEST_CASE("a silent worker's job moves to a live worker, and the late result does not count", "[fault-2]") {
  Scheduler scheduler({.lease = 10s});
  scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 1});
  const auto first = Started(scheduler.Step(0s, Builds(1)));
  CHECK(scheduler.Step(9s, Scheduler::SlotReady{kBeta, 1}).empty());
  CHECK(scheduler.Step(9s, Scheduler::Tick{}).empty());
  const auto second = Started(scheduler.Step(11s, Scheduler::Tick{}));
  CHECK(second.slot == kBeta);
  CHECK(second.jobs == Keys{Key(0)});
  Only<Scheduler::RevokeAttempt>(scheduler.Step(12s, Scheduler::LeaseRenewed{kAlpha, first.attempt}));
  CHECK(scheduler.Step(12s, Finished(first)).empty());
  CHECK(Only<Scheduler::AcceptResult>(scheduler.Step(12s, Finished(second))).key == Key(0));
  CHECK(scheduler.Step(12s, Finished(second)).empty());
  CHECK(scheduler.counts().retries == 1);
}

TEST_CASE("renewals keep a lease, and only its holder can report") {
  Scheduler scheduler({.lease = 10s});
  scheduler.Step(0s, Builds(1));
  auto attempt = Started(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 1}));
  for (Instant now = 8s; now < 100s; now += 8s) {
    CHECK(scheduler.Step(now, Scheduler::LeaseRenewed{kAlpha, attempt.attempt}).empty());
    CHECK(scheduler.Step(now, Scheduler::SlotReady{kBeta, 1}).empty());
    CHECK(scheduler.Step(now, Scheduler::Tick{}).empty());
  }
  attempt.slot = kBeta;
  CHECK(scheduler.Step(100s, Finished(attempt)).empty());
  CHECK(scheduler.counts().running == 1);
}

TEST_CASE("a slot that missed its attempt gets the same one again") {
  Scheduler scheduler({});
  scheduler.Step(0s, Builds(2));
  const auto first = Started(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 5}));
  const auto again = Started(scheduler.Step(2s, Scheduler::SlotReady{kAlpha, 5}));
  CHECK(again.attempt == first.attempt);
  CHECK(again.jobs == first.jobs);
  CHECK(scheduler.Step(2s, Scheduler::SlotReady{kAlpha, 4}).empty());
  CHECK(scheduler.counts().retries == 0);
}

TEST_CASE("a job is retried alone, and its error after the last attempt names it") {
  Scheduler scheduler({.max_attempts = 2});
  scheduler.Step(0s, Builds(8));
  const auto group = Started(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 1}));
  REQUIRE(group.jobs.size() == 2);
  CHECK(scheduler.Step(0s, Finished(group, "it crashed")).empty());
  const auto alone = Started(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 2}));
  CHECK(alone.jobs == Keys{Key(0)});
  const auto failure = Only<Scheduler::FailJob>(scheduler.Step(0s, Finished(alone, "it timed out")));
  CHECK(failure.reason ==
        Cat("build job ", Key(0).Hex().substr(0, 12), " failed 2 times; the last time, it timed out"));
}

TEST_CASE("a slot that leaves spends no attempt") {
  Scheduler scheduler({.max_attempts = 1});
  scheduler.Step(0s, Builds(1));
  for (SlotId slot = 1; slot <= 5; ++slot) {
    CHECK(Started(scheduler.Step(0s, Scheduler::SlotReady{slot, 1})).jobs == Keys{Key(0)});
    CHECK(scheduler.Step(0s, Scheduler::SlotLeft{slot}).empty());
  }
  CHECK(scheduler.counts().slots == 0);
}

TEST_CASE("links go before plans, plans before builds, and groups of builds shrink to one") {
  Scheduler scheduler({.max_group = 16});
  scheduler.Step(0s, Builds(100));
  scheduler.Step(0s, Builds(100));
  scheduler.Step(0s,
                 Scheduler::JobsSubmitted{{{Key(-1), protocol::JobKind::kPlan}, {Key(-2), protocol::JobKind::kLink}}});
  std::vector<Keys> groups;
  size_t total = 0;
  for (uint64_t serial = 1; total < 102; ++serial) {
    const auto attempt = Started(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, serial}));
    CHECK(scheduler.Step(0s, Finished(attempt)).size() == attempt.jobs.size());
    total += groups.emplace_back(attempt.jobs).size();
  }
  CHECK(groups[0] == Keys{Key(-2)});
  CHECK(groups[1] == Keys{Key(-1)});
  CHECK(groups[2].size() == 16);
  CHECK(groups.back() == Keys{Key(99)});
  CHECK(scheduler.Step(0s, Scheduler::SlotReady{kBeta, 1}).empty());
}

TEST_CASE("abandoned jobs leave the queue, and their attempt is revoked") {
  Scheduler scheduler({});
  scheduler.Step(0s, Builds(2));
  const auto attempt = Started(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 1}));
  scheduler.Step(0s, Scheduler::JobAbandoned{Key(0)});
  scheduler.Step(0s, Scheduler::JobAbandoned{Key(1)});
  Only<Scheduler::RevokeAttempt>(scheduler.Step(1s, Scheduler::LeaseRenewed{kAlpha, attempt.attempt}));
  CHECK(scheduler.Step(1s, Finished(attempt)).empty());
  CHECK(scheduler.Step(1s, Scheduler::SlotReady{kAlpha, 2}).empty());
}

Scheduler::JobsSubmitted BuildsFor(Share share, int first, int count) {
  Scheduler::JobsSubmitted event;
  for (int i = first; i < first + count; ++i) event.jobs.push_back({.key = Key(i), .share = share});
  return event;
}

Scheduler::SlotReady Ready(WorkerId worker, uint64_t serial) {
  return {.slot = worker, .serial = serial, .worker = worker};
}

TEST_CASE("a higher priority goes first, also for a job that it shares with a lower one") {
  Scheduler scheduler({.max_group = 1});
  scheduler.Step(0s, BuildsFor({protocol::Priority::kLow, 1, 1}, 0, 10));
  scheduler.Step(0s, BuildsFor({protocol::Priority::kNormal, 2, 2}, 10, 1));
  scheduler.Step(0s, BuildsFor({protocol::Priority::kHigh, 3, 3}, 9, 1));
  SlotId slot = 0;
  for (const int expected : {9, 10, 0})
    CHECK(Started(scheduler.Step(0s, Ready(++slot, 1))).jobs == Keys{Key(expected)});
  CHECK(scheduler.counts().queued[static_cast<int>(protocol::JobKind::kBuild)] == 8);
}

TEST_CASE("clients get equal shares of the slots, however many batches each has") {
  Scheduler scheduler({.max_group = 1});
  for (uint64_t flow = 1; flow <= 4; ++flow)
    scheduler.Step(0s, BuildsFor({.client = flow == 4 ? 2U : 1U, .flow = flow}, 100 * flow, 100));
  std::map<Digest, int> flow_of;
  for (int i = 100; i < 500; ++i) flow_of[Key(i)] = i / 100;
  std::map<int, int> slots_by_flow;
  for (SlotId slot = 1; slot <= 12; ++slot)
    ++slots_by_flow[flow_of.at(Started(scheduler.Step(0s, Ready(slot, 1))).jobs.at(0))];
  CHECK(slots_by_flow == std::map<int, int>{{1, 2}, {2, 2}, {3, 2}, {4, 6}});
}

TEST_CASE("the largest model is planned first") {
  Scheduler scheduler({});
  scheduler.Step(
      0s, Scheduler::JobsSubmitted{{{Key(0), protocol::JobKind::kPlan, 10}, {Key(1), protocol::JobKind::kPlan, 1000}}});
  CHECK(Started(scheduler.Step(0s, Ready(kAlpha, 1))).jobs == Keys{Key(1)});
}

TEST_CASE("a refusal is final once a second worker agrees, and sets no worker aside", "[fault-7]") {
  Scheduler scheduler({});
  const auto refuse = [&](const Scheduler::StartAttempt& attempt) {
    return scheduler.Step(
        0s, Scheduler::AttemptFinished{attempt.slot, attempt.attempt, {{Key(0), Scheduler::Result::kRefused}}});
  };
  for (const WorkerId worker : {3, 2, 1}) scheduler.Step(0s, Ready(worker, 1));
  const auto second = Started(refuse(Started(scheduler.Step(0s, Builds(1)))));
  CHECK(second.slot == 2);
  Only<Scheduler::AcceptResult>(refuse(second));
  scheduler.Step(0s, Ready(1, 2));
  CHECK(Started(scheduler.Step(0s, BuildsFor({}, 1, 1))).slot == 1);
}

TEST_CASE("a raced job takes the first result, and the other lease is revoked", "[fault-31]") {
  Scheduler scheduler({.lease = 1h, .idle_timeout = 1h, .race_after = 10s});
  scheduler.Step(0s, Builds(1));
  const auto slow = Started(scheduler.Step(0s, Ready(kAlpha, 1)));
  scheduler.Step(0s, Scheduler::SlotReady{.slot = 7, .serial = 1, .worker = kAlpha});
  CHECK(scheduler.Step(11s, Scheduler::Tick{}).empty());
  scheduler.Step(11s, Ready(kBeta, 1));
  const auto fast = Started(scheduler.Step(11s, Scheduler::Tick{}));
  CHECK(fast.slot == kBeta);
  Only<Scheduler::AcceptResult>(scheduler.Step(12s, Finished(fast)));
  Only<Scheduler::RevokeAttempt>(scheduler.Step(12s, Scheduler::LeaseRenewed{kAlpha, slow.attempt}));
  CHECK(scheduler.Step(12s, Finished(slow)).empty());
}

TEST_CASE("a build that needs a capability runs alone, only on a slot that has it, and blocks no other job") {
  const PoolLabels labels({"gadget"});
  Scheduler scheduler({.worker_wait = 60s}, labels);
  const Scheduler::PoolCounts& pool = scheduler.counts_by_label()[labels.Of({.capabilities = {"gadget"}})];
  Scheduler::JobsSubmitted jobs = Builds(4);
  for (int i = 0; i < 3; ++i) jobs.jobs[i].requirements.capabilities = {"gadget"};
  scheduler.Step(0s, jobs);
  const auto plain = Started(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 1}));
  CHECK(plain.jobs == Keys{Key(3)});
  scheduler.Step(0s, Finished(plain));
  CHECK(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 2}).empty());
  CHECK(pool.queued == 3);
  CHECK(scheduler.MissingResource({}, nullptr) == "gadget");
  CHECK(scheduler.MissingResource({.flow = 1}, nullptr).empty());
  CHECK(
      Started(scheduler.Step(0s, Scheduler::SlotReady{.slot = kBeta, .serial = 1, .capabilities = {"gadget"}})).jobs ==
      Keys{Key(0)});
  CHECK(pool.slots == 1);
  CHECK(scheduler.MissingResource({}, nullptr).empty());

  scheduler.Step(1s, Scheduler::SlotLeft{kBeta});
  scheduler.Step(1s, Scheduler::Tick{});
  const Actions failures = scheduler.Step(61s, Scheduler::Tick{});
  REQUIRE(failures.size() == 3);
  CHECK_THAT(std::get<Scheduler::FailJob>(failures[0]).reason,
             Catch::Contains("no worker with gadget") && Catch::Contains("--gadget off"));
}

TEST_CASE("a job that needs two capabilities waits for one slot that has both") {
  Scheduler scheduler({});
  scheduler.Step(0s, Scheduler::JobsSubmitted{{{.key = Key(0), .requirements = {.capabilities = {"a", "b"}}}}});
  CHECK(scheduler.Step(0s, Scheduler::SlotReady{.slot = 1, .serial = 1, .capabilities = {"a"}}).empty());
  CHECK(scheduler.Step(0s, Scheduler::SlotReady{.slot = 2, .serial = 1, .capabilities = {"b"}}).empty());
  CHECK(scheduler.MissingResource({}, nullptr) == "a and b");
  CHECK(Started(scheduler.Step(0s, Scheduler::SlotReady{.slot = 3, .serial = 1, .capabilities = {"b", "a"}})).slot ==
        3);
}

TEST_CASE("across pools the higher priority goes first, and equal priorities alternate") {
  Scheduler scheduler({.max_group = 1});
  const auto submit = [&](Share share, int first, int count, const std::vector<std::string>& capabilities) {
    Scheduler::JobsSubmitted event = BuildsFor(share, first, count);
    for (Scheduler::NewJob& job : event.jobs) job.requirements.capabilities = capabilities;
    scheduler.Step(0s, event);
  };
  submit({protocol::Priority::kNormal, 1, 1}, 0, 4, {});
  submit({protocol::Priority::kNormal, 2, 2}, 10, 4, {"a"});
  submit({protocol::Priority::kHigh, 3, 3}, 20, 1, {"b"});
  SlotId slot = 0;
  for (const int expected : {20, 0, 10, 1, 11}) {
    const Scheduler::SlotReady ready{.slot = ++slot, .serial = 1, .capabilities = {"a", "b"}};
    CHECK(Started(scheduler.Step(0s, ready)).jobs == Keys{Key(expected)});
  }
}

TEST_CASE("a measure job waits for a slot with its target's hardware") {
  Scheduler scheduler({});
  const options::Target target = options::Target::Cuda(90);
  scheduler.Step(
      0s, Scheduler::JobsSubmitted{{{.key = Key(0), .kind = protocol::JobKind::kMeasure, .requirements = {target}}}});
  CHECK(scheduler.Step(0s, Scheduler::SlotReady{kAlpha, 1, {{options::Target::Cuda(80), "A100"}}}).empty());
  CHECK(scheduler.MissingResource({}, &target) == "cuda:sm_90");
  CHECK(Started(scheduler.Step(0s, Scheduler::SlotReady{kBeta, 1, {{target, "H100"}}})).slot == kBeta);
  CHECK(scheduler.MissingResource({}, &target).empty());
  CHECK(scheduler.PlatformsFor(target) == std::vector<std::string>{"H100"});
}

TEST_CASE("jobs wait a bounded time for a first worker", "[fault-8]") {
  Scheduler scheduler({.worker_wait = 60s});
  scheduler.Step(100s, Builds(1));
  scheduler.Step(100s, Scheduler::Tick{});
  CHECK(scheduler.Step(159s, Scheduler::Tick{}).empty());
  CHECK_THAT(Only<Scheduler::FailJob>(scheduler.Step(160s, Scheduler::Tick{})).reason, Catch::Contains("no worker"));
  CHECK(scheduler.counts().queued[static_cast<int>(protocol::JobKind::kBuild)] == 0);
}

}  // namespace
}  // namespace hlofarm::coordinator
