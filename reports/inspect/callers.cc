#include "reports/inspect/callers.h"

#include <set>

namespace hlofarm::reports {

std::vector<Callers> CallersOf(const artifact::DescribedArtifact& described) {
  const std::vector<const artifact::CallStep*> calls = artifact::CallsInOrder(described.artifact);
  std::vector<Callers> callers(described.artifact.computations.size());
  for (const artifact::CallStep* call : calls) ++callers[call->computation].count;
  if (!described.provenance) return callers;

  const artifact::Provenance& provenance = *described.provenance;
  std::set<std::pair<int, std::string>> listed;
  for (const bool is_major : {true, false}) {
    for (size_t i = 0; i < calls.size(); ++i) {
      for (const artifact::Provenance::Use& use : provenance.calls[i].uses) {
        if (provenance.ops[use.op].is_major != is_major) continue;
        std::string location = LocationOf(provenance, use);
        if (!location.empty() && listed.emplace(calls[i]->computation, location).second) {
          callers[calls[i]->computation].locations.push_back(std::move(location));
        }
      }
    }
  }
  return callers;
}

std::string LocationOf(const artifact::Provenance& provenance, const artifact::Provenance::Use& use) {
  if (use.source >= 0) return provenance.sources[use.source];
  return use.line > 0 ? Cat("line ", use.line) : "";
}

}  // namespace hlofarm::reports
