#include "tests/simulation/toy_compiler.h"

#include <algorithm>

namespace hlofarm::simulation {
namespace {

constexpr std::string_view kModelPrefix = "model:";

template <typename Value>
Value Decoded(std::string_view bytes) {
  absl::StatusOr<Value> value = Decode<Value>(bytes);
  HF_CHECK(value.ok(), "a job was given damaged input");
  return *std::move(value);
}

protocol::BlobRef AddOutput(ToyRun& run, std::string bytes) {
  const protocol::BlobRef ref = protocol::BlobRef::Of(bytes);
  run.outputs.push_back({ref, protocol::Bytes(std::move(bytes))});
  return ref;
}

void Plan(const ToyModel& model, ToyRun& run) {
  protocol::Planned planned{AddOutput(run, Encode(ToyModel{model.name, 0, model.link_microseconds}))};
  for (const ToyComputation& computation : model.computations) {
    if (computation.candidates > 0) planned.to_tune.push_back(static_cast<uint32_t>(planned.computations));
    planned.distinct.push_back(AddOutput(run, Encode(computation)));
    ++planned.computations;
  }
  run.result.outcome = std::move(planned);
  run.duration = Time(model.plan_microseconds);
}

void Link(const protocol::Frames& inputs, ToyRun& run) {
  const auto plan = Decoded<ToyModel>(inputs[0].view());
  run.result.outcome =
      protocol::Linked{AddOutput(run, plan.name + ":" + protocol::Join({inputs.begin() + 1, inputs.end()}))};
  run.duration = Time(plan.link_microseconds);
}

void Work(protocol::JobKind kind, const ToyComputation& computation, std::string_view mark, ToyRun& run) {
  run.duration = Time(computation.microseconds);
  if (computation.name == "poison") {
    run.result.outcome = protocol::Failure{protocol::Failure::Cause::kWorker, "its process was killed"};
  } else if (computation.name == "invalid") {
    run.result.outcome = protocol::Failure{protocol::Failure::Cause::kJob, "the computation is invalid"};
  } else if (kind == protocol::JobKind::kBuild) {
    run.result.outcome = protocol::Built{AddOutput(run, Cat(computation.name, ";"))};
  } else if (kind == protocol::JobKind::kMeasure) {
    run.result.outcome =
        protocol::Measured{AddOutput(run, Cat(computation.name, "<", mark, ">;")), computation.candidates};
  } else {
    protocol::Matched matched{AddOutput(run, Encode(computation))};
    for (int i = 0; i < computation.candidates; ++i) {
      matched.candidates.push_back(
          AddOutput(run, Encode(ToyComputation{Cat(computation.name, "#", i), computation.microseconds})));
    }
    run.result.outcome = std::move(matched);
  }
}

}  // namespace

bool ToyModel::is_valid() const {
  return std::ranges::none_of(computations,
                              [](const auto& one) { return one.name == "poison" || one.name == "invalid"; });
}

protocol::Blob ToyModel::ToBlob() const {
  protocol::Bytes bytes(Cat(kModelPrefix, Encode(*this)));
  return {protocol::BlobRef::Of(bytes.view()), bytes};
}

std::string ToyModel::ExpectedArtifact() const {
  std::string artifact = name + ":";
  for (const ToyComputation& computation : computations)
    Append(artifact, computation.name, computation.candidates > 0 ? "<>;" : ";");
  return artifact;
}

bool IsToyModel(std::string_view blob) { return blob.starts_with(kModelPrefix); }

ToyRun RunToyJob(const protocol::Job& job, const protocol::Frames& inputs, std::string_view mark) {
  ToyRun run{{job.key}};
  if (job.kind() == protocol::JobKind::kPlan) {
    Plan(Decoded<ToyModel>(inputs[0].view().substr(kModelPrefix.size())), run);
  } else if (job.kind() == protocol::JobKind::kLink) {
    Link(inputs, run);
  } else {
    Work(job.kind(), Decoded<ToyComputation>(inputs[0].view()), mark, run);
  }
  return run;
}

}  // namespace hlofarm::simulation
