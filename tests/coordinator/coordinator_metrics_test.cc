#include "coordinator/coordinator_metrics.h"

#include <catch2/catch.hpp>

namespace hlofarm::coordinator {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;

TEST_CASE("each capability and each kind of device has a pool in the metrics, and unknown ones add no label") {
  monitoring::Metrics registry;
  CoordinatorMetrics metrics(registry, {.capabilities = {"gadget"}});
  CHECK_THAT(registry.Page(), Contains("hlofarm_pool_slots{pool=\"gadget\"} 0"));

  Scheduler scheduler({}, metrics.pool_labels);
  scheduler.Step(
      0s, Scheduler::SlotReady{.slot = 1, .hardware = {{options::Target::Cuda(90)}}, .capabilities = {"gadget"}});
  scheduler.Step(
      0s, Scheduler::SlotReady{.slot = 2, .hardware = {{options::Target::Cpu("x86-64")}}, .capabilities = {"new"}});
  scheduler.Step(0s, Scheduler::JobsSubmitted{{{.requirements = {.capabilities = {"unheard-of"}}}}});
  metrics.Export(scheduler, 0s);
  metrics.Export(scheduler, 2s);
  const std::string page = registry.Page();
  for (const char* line :
       {R"(pool_slots{pool="any"} 2)", R"(pool_slots{pool="gadget"} 1)", R"(pool_slots{pool="sm_90"} 1)",
        R"(pool_slots{pool="cpu"} 1)", R"(pool_jobs{pool="other",state="queued"} 1)",
        R"(device_seconds_total{pool="sm_90",state="idle"} 2)"}) {
    CHECK_THAT(page, Contains(line));
  }
  CHECK_THAT(page, !Contains("unheard-of") && !Contains("\"new\""));
}

TEST_CASE("choices and refusals are counted by back end and reason") {
  monitoring::Metrics registry;
  const CoordinatorMetrics metrics(registry, {.backends = {"known"}});
  metrics.CountJob(protocol::JobKind::kBuild, {.refusals = {{"known", options::Refusal::Kind::kRefusedOp},
                                                            {"known", options::Refusal::Kind::kRejectedRedzone},
                                                            {"known", options::Refusal::Kind::kUnspecified},
                                                            {"unknown", options::Refusal::Kind::kRejectedMemory}},
                                               .chosen_backends = {"known"}});
  for (const char* line :
       {R"(backend_choices_total{backend="known"} 1)", R"(backend_refusals_total{backend="known",reason="op"} 1)",
        R"(candidates_rejected_total{backend="known",reason="trespass"} 1)",
        R"(candidates_rejected_total{backend="other",reason="memory"} 1)"}) {
    CHECK_THAT(registry.Page(), Contains(line));
  }
}

}  // namespace
}  // namespace hlofarm::coordinator
