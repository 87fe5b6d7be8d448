#include "autotune/in_process.h"

#include <map>

namespace hlofarm {
namespace {

// The candidates share most of their kernels.
class MemoryCache final : public KernelCache {
  std::optional<std::string> Find(const Digest& key) override {
    const auto found = kernels_.find(key);
    return found == kernels_.end() ? std::nullopt : std::optional(found->second);
  }
  void Insert(const Digest& key, std::string_view kernel) override { kernels_.emplace(key, kernel); }

  std::map<Digest, std::string> kernels_;
};

class NoSupervisor final : public Supervisor {
  void Enter(int /*candidate*/, double /*most_seconds*/) override {}
  void Leave() override {}
};

}  // namespace

absl::StatusOr<MeasureOutput> BuildAndMeasure(const Contest& contest) {
  MemoryCache cache;
  RegionJob job = contest.job;
  std::vector<std::string> built(contest.candidates.size());
  std::vector<Contender> contenders;
  for (size_t i = 0; i < built.size(); ++i) {
    job.pin = contest.candidates[i];
    absl::StatusOr<BuildOutput> output = RunBuild(Encode(job), cache);
    if (output.ok()) built[i] = std::move(output->built);
    contenders.push_back({built[i], output.ok() ? "" : Cat("it does not build: ", output.status().message())});
  }
  NoSupervisor supervisor;
  return RunMeasure(Encode(contest), contenders, supervisor);
}

}  // namespace hlofarm
