#include "reports/inspect/callers.h"

#include <set>

namespace hlofarm {

std::vector<Callers> CallersOf(const DescribedArtifact& described) {
  const std::vector<const CallStep*> calls = CallsInOrder(described.artifact);
  std::vector<Callers> callers(described.artifact.computations.size());
  for (const CallStep* call : calls) ++callers[call->computation].count;
  if (!described.provenance) return callers;

  const Provenance& provenance = *described.provenance;
  std::set<std::pair<int, std::string>> listed;
  for (const bool is_major : {true, false}) {
    for (size_t i = 0; i < calls.size(); ++i) {
      for (const Provenance::Use& use : provenance.calls[i].uses) {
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

std::string LocationOf(const Provenance& provenance, const Provenance::Use& use) {
  if (use.source >= 0) return provenance.sources[use.source];
  return use.line > 0 ? Cat("line ", use.line) : "";
}

}  // namespace hlofarm
