#include "protocol/jobs.h"

namespace hlofarm::protocol {
namespace {

std::vector<BlobRef> Concatenate(const BlobRef& first, const std::vector<BlobRef>& second,
                                 const std::vector<BlobRef>& third = {}) {
  std::vector<BlobRef> all = {first};
  all.insert(all.end(), second.begin(), second.end());
  all.insert(all.end(), third.begin(), third.end());
  return all;
}

}  // namespace

absl::Status ToStatus(const Failure& failure) {
  switch (failure.cause) {
    case Failure::Cause::kStore: return absl::FailedPreconditionError(failure.message);
    case Failure::Cause::kBusy: return absl::ResourceExhaustedError(failure.message);
    case Failure::Cause::kDuplicate:
    case Failure::Cause::kJob: return Invalid(failure.message);
    case Failure::Cause::kWorker: return absl::AbortedError(failure.message);
    case Failure::Cause::kLostData: return absl::DataLossError(failure.message);
    case Failure::Cause::kRefusedPeer: return absl::PermissionDeniedError(failure.message);
  }
  HF_FATAL("unknown cause");
}

Failure ToFailure(const absl::Status& error) {
  Failure failure{Failure::Cause::kJob, std::string(error.message())};
  if (absl::IsAborted(error)) failure.cause = Failure::Cause::kWorker;
  if (absl::IsDataLoss(error)) failure.cause = Failure::Cause::kLostData;
  if (absl::IsPermissionDenied(error)) failure.cause = Failure::Cause::kRefusedPeer;
  if (absl::IsFailedPrecondition(error)) failure.cause = Failure::Cause::kStore;
  if (absl::IsResourceExhausted(error)) failure.cause = Failure::Cause::kBusy;
  return failure;
}

std::string_view Name(JobKind kind) {
  constexpr std::string_view kNames[kJobKinds] = {"plan", "build", "link", "match", "measure"};
  return kNames[static_cast<int>(kind)];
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
  return Concatenate(link.plan, link.built);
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
  if (const auto* plan = std::get_if<Planned>(&outcome))
    return Concatenate(plan->plan, plan->distinct, plan->constants);
  if (const auto* built = std::get_if<Built>(&outcome)) return {built->built};
  if (const auto* linked = std::get_if<Linked>(&outcome)) return {linked->skeleton};
  if (const auto* matched = std::get_if<Matched>(&outcome))
    return Concatenate(matched->tuning_job, matched->candidates);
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
