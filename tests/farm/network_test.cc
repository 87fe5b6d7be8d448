// Tests a farm whose network links are slow, cut, stalled or corrupt.
#include <csignal>

#include "tests/farm/relay.h"
#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

using Catch::Contains;

constexpr int64_t kMegabyte = 1 << 20;

// A farm whose peers can connect through a relay that injects faults.
class FarmBehindRelay : public RunningFarm {
 public:
  Words Relayed(const Words& arguments) const {
    return arguments + Words{"--coordinator", relay.address(), "--keys", "keys"};
  }
  Process& StartRelayedWorker(const Words& flags = {}) {
    return workers.emplace_back(*this, Relayed({"worker", "--slots", "1", "--cache", "none"}) + flags);
  }

  Relay relay{address};
};

int64_t PeakBytes(const Process& process) {
  const std::string status = Contents(Cat("/proc/", process.id(), "/status"));
  return std::stoll(status.substr(status.find("VmHWM:") + 6)) << 10;
}

TEST_CASE_METHOD(FarmBehindRelay, "a large blob crosses a slow link that is cut halfway", "[fault-33]") {
  const int64_t size = Scale("HLOFARM_TEST_BLOB_MEGABYTES", 48) * kMegabyte;
  StartCoordinator(/*lease_seconds=*/"3");
  Write("m.hlo", "op it kernel\n#" + std::string(size - 14, 'x'));
  [[maybe_unused]] const int64_t peak_before = PeakBytes(*coordinator);
  relay.InjectFault(Relay::Fault::kCut, size / 2);
  const std::string batch = Output(Relayed({"submit", "m.hlo"})).substr(0, 16);
  // The download then takes longer than a lease.
  relay.Limit(size / 4);
  relay.InjectFault(Relay::Fault::kCut, size / 2);
  StartRelayedWorker();
  CheckBatch(batch, {"m.hlo"});
  CHECK(relay.faults() == 2);
  CHECK(relay.bytes() < 2 * size + 8 * kMegabyte);
  CHECK(Metric(*coordinator, "lapsed_leases_total") + Metric(*coordinator, "job_retries_total") == 0);
#if !__has_feature(address_sanitizer)
  CHECK(PeakBytes(*coordinator) - peak_before < 32 * kMegabyte);
#endif
}

TEST_CASE_METHOD(FarmBehindRelay, "an upload resumes where it stopped, after both of its ends were killed",
                 "[fault-11][fault-33]") {
  Write("m.hlo", "op it kernel\n#" + std::string(12 * kMegabyte, 'x'));
  relay.InjectFault(Relay::Fault::kStall, 8 * kMegabyte + kMegabyte / 2);
  {
    const Process client(*this, Relayed({"submit", "m.hlo"}));
    WaitUntil([&] { return relay.faults() == 1; });
  }
  StartCoordinator();
  CHECK(Ask({"store", "stats"}).at(0).number.at("blobs") == 0);
  relay.ClearFault();
  const std::string batch = Output(Relayed({"submit", "m.hlo"})).substr(0, 16);
  CHECK(relay.bytes() < 14 * kMegabyte);
  StartWorker();
  CheckBatch(batch, {"m.hlo"});
}

TEST_CASE_METHOD(FarmBehindRelay, "a bit that flips in transit changes no artifact", "[fault-19]") {
  Write("m.hlo", "op it kernel\nconstant 3000000\n");
  StartRelayedWorker();
  relay.InjectFault(Relay::Fault::kFlipBit, kMegabyte);
  Compile(Remote({"m.hlo", "-o", "uploaded.hfx"}));
  relay.InjectFault(Relay::Fault::kFlipBit, kMegabyte);
  workers.clear();
  Compile(Relayed({"m.hlo", "-o", "downloaded.hfx"}));
  CHECK(relay.faults() == 2);
  CHECK(bool{Read("uploaded.hfx") == ReferenceFor("m.hlo")});
  CHECK(bool{Read("downloaded.hfx") == Read("uploaded.hfx")});
}

TEST_CASE_METHOD(FarmBehindRelay, "an upload that hangs or is killed stores nothing, and its job runs elsewhere",
                 "[fault-1][fault-4]") {
  const bool is_killed = GENERATE(false, true);
  StartCoordinator(/*lease_seconds=*/"2");
  Write("m.hlo", "op it kernel\nconstant 6000000\n");
  relay.InjectFault(Relay::Fault::kStall, 3 * kMegabyte);
  Process& worker = StartRelayedWorker({"--transfer-timeout", "3"});
  const std::string batch = Submit({"m.hlo"});
  WaitUntil([&] { return relay.faults() > 0; });
  if (is_killed) {
    worker.Signal(SIGKILL);
  } else {
    WaitUntil([&] { return Metric(worker, "worker_abandoned_transfers_total") > 0; });
  }
  CHECK(Ask({"store", "stats"}).at(0).number.at("blobs") == 1);
  StartWorker();
  CheckBatch(batch, {"m.hlo"});
  CHECK(Metric(*coordinator, "job_retries_total") >= 1);
}

// This test is hidden and CTest runs it separately, because not every machine allows making namespaces.
TEST_CASE_METHOD(Workspace, "a farm across network namespaces survives a link that goes down and comes back",
                 "[.namespaces][fault-13]") {
  const Launch tool{.program = "/usr/bin/env", .environment = {"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}};
  const Words isolate = {"unshare", "--user", "--map-root-user", "--net"};
  if (Process(*this, isolate + Words{"ip", "link", "add", "wire", "type", "veth"}, tool).Wait() != 0) {
    std::filesystem::remove_all(path());
    std::exit(77);
  }
  const Words hold = {"sh", "-c", "echo ready >&2; exec sleep 120"};
  const auto inside = [](const Process& holder, const Words& command) {
    return Words{"nsenter", "--preserve-credentials", "--user", "--net", "--target", Cat(holder.id())} + command;
  };
  const auto run = [&](const Process& holder, const Words& command) {
    Process process(*this, inside(holder, command), tool);
    const int status = process.Wait();
    INFO(process.errors());
    REQUIRE(status == 0);
    return process.output();
  };
  Process near(*this, isolate + hold, tool);
  near.Announced("ready");
  Process far(*this, inside(near, Words{"unshare", "--net"} + hold), tool);
  far.Announced("ready");
  run(near, {"ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", Cat(far.id())});
  for (const auto& [holder, address] : {std::pair(&near, "192.0.2.1/24"), {&far, "192.0.2.2/24"}}) {
    run(*holder, {"ip", "address", "add", address, "dev", "wire"});
    for (const char* device : {"lo", "wire"}) run(*holder, {"ip", "link", "set", device, "up"});
  }

  const std::string address = "tcp://192.0.2.1:7070";
  const auto farm = [&](const Words& command) {
    return Words{FAKE_PROGRAM} + command + Words{"--coordinator", address, "--keys", "keys"};
  };
  REQUIRE(Process(*this, {"keys", "init", "keys"}).Wait() == 0);
  Write("m.hlo", FakeModel(10, 3) + "gate open\n");
  const Process coordinator(*this,
                            inside(near, {FAKE_PROGRAM, "coordinator", "--store", "farm", "--listen", address, "--keys",
                                          "keys", "--lease", "2"}),
                            tool);
  const Process worker(*this, inside(far, farm({"worker", "--slots", "1"})), tool);
  const std::string batch = run(far, farm({"submit", "m.hlo"})).substr(0, 16);
  Process waiting(*this, inside(far, farm({"wait", batch})), tool);
  HeldProcess("open.pid");

  run(near, {"ip", "link", "set", "wire", "down"});
  WaitUntil([&] { return run(near, farm({"workers", "--json"})).empty(); });
  Write("open", "");
  CHECK_THAT(run(near, farm({"status", batch})), Contains("waiting for a worker"));
  run(near, {"ip", "link", "set", "wire", "up"});
  CHECK(waiting.Wait() == 0);
  run(far, farm({"fetch", batch}));
  Compile({"m.hlo", "-o", "reference.hfx"});
  CHECK(Read("m.hfx") == Read("reference.hfx"));
}

}  // namespace
}  // namespace hlofarm
