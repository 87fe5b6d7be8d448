// A compiler whose models say how long each job takes, and whose artifacts can be predicted.
#pragma once

#include "protocol/session.h"
#include "tests/simulation/world.h"

namespace hlofarm::simulation {

inline options::Target ToyTarget() { return options::Target::Cuda(90); }

struct ToyComputation {
  std::string name;  // "poison" kills every process that builds it, and "invalid" is refused.
  int64_t microseconds = 0;
  int candidates = 0;  // A computation that has candidates is tuned.
  HF_FIELDS(ToyComputation, name, microseconds, candidates);
};

struct ToyModel {
  std::string name;
  int64_t plan_microseconds = 0;
  int64_t link_microseconds = 0;
  std::vector<ToyComputation> computations;
  HF_FIELDS(ToyModel, name, plan_microseconds, link_microseconds, computations);

  bool is_valid() const;
  protocol::Blob ToBlob() const;
  // Returns the artifact without the marks of the workers that measured.
  std::string ExpectedArtifact() const;
};

bool IsToyModel(std::string_view blob);

struct ToyRun {
  protocol::JobResult result;
  std::vector<protocol::Blob> outputs;
  Time duration{};
};

// Runs a job. Each worker selects a different winner, whose bytes have "<mark>" after the computation's name.
ToyRun RunToyJob(const protocol::Job& job, const protocol::Frames& inputs, std::string_view mark);

}  // namespace hlofarm::simulation
