#include "base/host.h"

#include <catch2/catch.hpp>
#include <fstream>
#include <map>

#include "tests/support/scratch_folder.h"

namespace hlofarm {
namespace {

CgroupLimits LimitsOf(const std::string& membership, const std::map<std::string, std::string>& files) {
  const ScratchFolder folder;
  std::ofstream(folder / "membership") << membership;
  for (const auto& [name, contents] : files) {
    const std::filesystem::path path = folder / ("mount/" + name);
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents << "\n";
  }
  return ReadCgroupLimits(folder / "membership", folder / "mount");
}

TEST_CASE("a container's limits are at the top of its hierarchy") {
  const CgroupLimits limits = LimitsOf("0::/\n", {{"cpu.max", "250000 100000"}, {"memory.max", "4096"}});
  CHECK(limits.cpus == 2);
  CHECK(limits.memory_bytes == 4096);
}

TEST_CASE("a service has the tightest limits of its unit and its slice") {
  const CgroupLimits limits = LimitsOf("0::/a.slice/b:c.service\n", {{"a.slice/cpu.max", "300000 100000"},
                                                                     {"a.slice/memory.max", "9000"},
                                                                     {"a.slice/b:c.service/cpu.max", "max 100000"},
                                                                     {"a.slice/b:c.service/memory.max", "5000"},
                                                                     {"other.slice/cpu.max", "100000 100000"}});
  CHECK(limits.cpus == 3);
  CHECK(limits.memory_bytes == 5000);
}

TEST_CASE("version 1 has a hierarchy for each controller") {
  const CgroupLimits limits = LimitsOf("4:memory:/pod\n2:cpu,cpuacct:/unmounted\n1:pids:/\n",
                                       {{"cpu,cpuacct/cpu.cfs_quota_us", "400000"},
                                        {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                                        {"memory/memory.limit_in_bytes", "9223372036854771712"},
                                        {"memory/pod/memory.limit_in_bytes", "7000"}});
  CHECK(limits.cpus == 4);
  CHECK(limits.memory_bytes == 7000);
}

TEST_CASE("a cgroup may set no limit") {
  const CgroupLimits limits = LimitsOf("1:cpu:/\n0::/\n", {{"cpu.max", "max 100000"},
                                                           {"memory.max", "max"},
                                                           {"cpu/cpu.cfs_quota_us", "-1"},
                                                           {"cpu/cpu.cfs_period_us", "100000"}});
  CHECK(limits.cpus == INT64_MAX);
  CHECK(limits.memory_bytes == INT64_MAX);
}

}  // namespace
}  // namespace hlofarm
