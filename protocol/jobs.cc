#include "protocol/jobs.h"

#include <algorithm>
#include <array>

namespace hlofarm::protocol {
namespace {

using enum absl::StatusCode;

// The code of each Failure::Cause, in order.
constexpr std::array kCodes = {kInvalidArgument,    kAborted,           kDataLoss,       kPermissionDenied,
                               kFailedPrecondition, kResourceExhausted, kInvalidArgument};

std::vector<BlobRef> Joined(const BlobRef& first, const std::vector<BlobRef>& second,
                            const std::vector<BlobRef>& third = {}) {
  std::vector<BlobRef> all = {first};
  all.insert(all.end(), second.begin(), second.end());
  all.insert(all.end(), third.begin(), third.end());
  return all;
}

}  // namespace

absl::Status ToStatus(const Failure& failure) { return {kCodes.at(static_cast<int>(failure.cause)), failure.message}; }

Failure ToFailure(const absl::Status& error) {
  const size_t cause = std::ranges::find(kCodes, error.code()) - kCodes.begin();
  return {cause < kCodes.size() ? static_cast<Failure::Cause>(cause) : Failure::Cause::kJob,
          std::string(error.message())};
}

std::vector<BlobRef> Job::Inputs() const {
  if (const auto* plan = std::get_if<CompileRequest>(&task)) return {plan->model};
  if (const auto* build = std::get_if<BuildTask>(&task)) return {build->payload};
  if (const auto* match = std::get_if<MatchTask>(&task)) return {match->payload};
  if (const auto* measure = std::get_if<MeasureTask>(&task)) {
    std::vector<BlobRef> inputs = {measure->tuning_job};
    for (const BuiltCandidate& candidate : measure->candidates) {
      if (candidate.rejection.empty()) inputs.push_back(candidate.built);
    }
    return inputs;
  }
  const auto& link = std::get<LinkTask>(task);
  return Joined(link.plan, link.built);
}

BuildTask BuildTaskFor(const std::vector<BlobRef>& payloads, const std::vector<BuildRequirement>& requirements,
                       size_t index) {
  BuildTask task{.payload = payloads[index]};
  for (const BuildRequirement& requirement : requirements) {
    if (requirement.index == index) task.capabilities.push_back(requirement.capability);
  }
  return task;
}

std::vector<BlobRef> JobResult::Outputs() const {
  if (const auto* plan = std::get_if<Planned>(&outcome)) return Joined(plan->plan, plan->distinct, plan->constants);
  if (const auto* built = std::get_if<Built>(&outcome)) return {built->built};
  if (const auto* linked = std::get_if<Linked>(&outcome)) return {linked->skeleton};
  if (const auto* matched = std::get_if<Matched>(&outcome)) return Joined(matched->tuning_job, matched->candidates);
  if (const auto* measured = std::get_if<Measured>(&outcome)) return {measured->built};
  return {};
}

std::vector<BlobRef> BlobsOf(const Record& record) {
  if (const auto* blob = std::get_if<BlobRef>(&record)) return {*blob};
  if (const auto* planned = std::get_if<Planned>(&record)) return JobResult{.outcome = *planned}.Outputs();
  if (const auto* matched = std::get_if<Matched>(&record)) return JobResult{.outcome = *matched}.Outputs();
  const auto* artifact = std::get_if<StoredArtifact>(&record);
  const Linked& linked = artifact != nullptr ? artifact->linked : std::get<Linked>(record);
  std::vector<BlobRef> blobs = {linked.skeleton};
  for (const Insertion& insertion : linked.insertions) blobs.push_back(insertion.blob);
  return blobs;
}

}  // namespace hlofarm::protocol
