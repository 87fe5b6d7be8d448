#include "worker/cpu_gate.h"

#include <atomic>
#include <catch2/catch.hpp>
#include <latch>
#include <thread>

namespace hlofarm::worker {
namespace {

TEST_CASE("ordinary jobs run together, and an exclusive job runs alone") {
  constexpr int kJobs = 4;
  CpuGate gate;
  std::latch all_inside(kJobs);
  std::atomic<int> running = 0;
  std::atomic<int> overlaps = 0;
  std::vector<std::jthread> threads;
  for (int job = 0; job < kJobs; ++job) {
    threads.emplace_back([&, job] {
      {
        const auto turn = gate.AwaitTurn(/*is_exclusive=*/false);
        all_inside.arrive_and_wait();
      }
      for (int round = 0; round < 200; ++round) {
        const bool is_exclusive = (job + round) % 3 == 0;
        const auto turn = gate.AwaitTurn(is_exclusive);
        ++running;
        std::this_thread::sleep_for(std::chrono::microseconds(10));
        if (running-- > 1 && is_exclusive) ++overlaps;
      }
    });
  }
  threads.clear();
  CHECK(overlaps == 0);
}

}  // namespace
}  // namespace hlofarm::worker
