#include "tests/simulation/world.h"

#include <algorithm>

#include "base/strings.h"

namespace hlofarm::simulation {
namespace {

constexpr auto kIsLater = [](const auto& a, const auto& b) {
  return std::tie(a.at, a.order) > std::tie(b.at, b.order);
};

}  // namespace

Faults FaultsOf(std::initializer_list<Fault> kinds) {
  Faults faults;
  for (const Fault kind : kinds) faults.set(kind);
  return faults;
}

std::string_view Name(Fault fault) {
  constexpr std::string_view kNames[kFaultKinds] = {
      "lost messages",         "repeated messages",  "delayed messages",  "one-way cuts",  "stalled links",
      "killed workers",        "frozen workers",     "drained workers",   "killed jobs",   "coordinator crashes",
      "crashes before a sync", "coordinator pauses", "clock jumps",       "disk failures", "damaged blobs",
      "small stores",          "poisonous models",   "cancelled batches", "killed clients"};
  return kNames[fault];
}

void World::After(Time delay, std::function<void()> what) {
  events_.push_back({now_ + delay, next_order_++, std::move(what)});
  std::ranges::push_heap(events_, kIsLater);
}

bool World::RunUntil(const std::function<bool()>& condition, Time within) {
  const Time end = now_ + within;
  while (!condition()) {
    if (events_.empty() || events_.front().at > end) {
      now_ = end;
      return false;
    }
    std::ranges::pop_heap(events_, kIsLater);
    const Event event = std::move(events_.back());
    events_.pop_back();
    now_ = event.at;
    event.what();
  }
  return true;
}

void World::RunFor(Time time) {
  RunUntil([] { return false; }, time);
}

bool World::ShouldInject(Fault fault, int per_mille) {
  if (!faults_[fault] || faults_have_ended() || RandomBelow(1000) >= per_mille) return false;
  ++injected_[fault];
  return true;
}

void World::Require(bool invariant, std::string_view name) {
  if (!invariant) violations_.push_back(Cat("at ", now_.count() / 1000, " ms: ", name));
}

void World::Trace(uint64_t what) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  trace_ = (std::rotl(trace_, 23) + what + now_.count()) * kOddMultiplier;
}

}  // namespace hlofarm::simulation
