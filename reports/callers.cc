#include "reports/callers.h"

#include <set>

namespace hlofarm {

std::vector<Callers> CallersOf(const DescribedArtifact& described) {
  const std::vector<const CallStep*> calls = CallsInOrder(described.artifact);
  std::vector<Callers> callers(described.artifact.routines.size());
  for (const CallStep* call : calls) ++callers[call->routine].count;
  if (!described.provenance) return callers;

  const Provenance& provenance = *described.provenance;
  std::set<std::pair<int, std::string>> listed;
  for (const bool is_major : {true, false}) {
    for (size_t i = 0; i < calls.size(); ++i) {
      for (const Provenance::Use& use : provenance.calls[i].uses) {
        if (provenance.ops[use.op].is_major != is_major) continue;
        std::string place = PlaceOf(provenance, use);
        if (!place.empty() && listed.emplace(calls[i]->routine, place).second) {
          callers[calls[i]->routine].places.push_back(std::move(place));
        }
      }
    }
  }
  return callers;
}

std::string PlaceOf(const Provenance& provenance, const Provenance::Use& use) {
  if (use.source >= 0) return provenance.sources[use.source];
  return use.line > 0 ? Cat("line ", use.line) : "";
}

}  // namespace hlofarm
