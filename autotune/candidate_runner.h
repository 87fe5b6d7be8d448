#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "autotune/checking/inputs.h"
#include "autotune/checking/results.h"
#include "backends/backend.h"
#include "runtime/executor/step_binder.h"

namespace hlofarm::autotune {

// Runs a computation's candidates on the device, as the runtime would. They share one set of buffers, each of which has
// a redzone on either side. A candidate is named by its index. Only the thread that calls Load may use the runner.
class CandidateRunner {
 public:
  // The unit and the inputs must outlive the runner.
  CandidateRunner(const backends::CompileUnit& unit, const SeededInputs& inputs, runtime::Device& device);
  // Loads the candidates and fills the operands. Call it once, before any other method.
  absl::Status Load(std::span<const backends::BuiltComputation> candidates);

  absl::Status FillOperands();
  absl::StatusOr<bool> OperandsAreIntact();

  // Finds the algorithms that the ranks of a candidate's calls stand for on this device. Later runs use those.
  absl::StatusOr<std::vector<artifact::Algorithm>> ResolveAlgorithms(int candidate);
  // Poisons the results, the scratch and the redzones, and runs a candidate once. Returns the seconds that it took.
  absl::StatusOr<double> RunOnPoison(int candidate);
  // After RunOnPoison, says which redzone the candidate wrote to, if any.
  absl::StatusOr<std::optional<std::string>> FindRedzoneViolation(int candidate);
  DeviceResults LastResults() const { return {*stream_, artifact_.results, results_}; }
  // Copies the last results to memory where they stay until this is called again.
  absl::StatusOr<DeviceResults> SaveResults();
  // Returns all the blocks of a result or, if the device can compare them, the `limit` blocks that differ most.
  absl::StatusOr<Dims> BlocksToCompare(const DeviceResults& results, const DeviceResults& passed, int result,
                                       UsualDifference usual, size_t limit);

  // Returns the seconds of one run as it would be inside a model: launched with others, and with its weights uncached.
  absl::StatusOr<double> Time(int candidate);

 private:
  struct Redzone {
    std::byte* start;
    std::string description;
  };

  absl::StatusOr<std::byte*> Allocate(int64_t bytes);
  absl::Status AllocateBuffers();
  // Repeats `pattern` from `to` on.
  absl::Status Fill(std::byte* to, int64_t bytes, std::string_view pattern);
  absl::Status FillOperand(int operand);
  void EvictWeights();
  std::vector<Redzone> Redzones(int candidate) const;
  absl::StatusOr<runtime::Action> Bind(int candidate, int repeats);
  absl::StatusOr<double> Seconds(const runtime::Action& action);

  const compiler::Computation& computation_;
  const SeededInputs& inputs_;
  runtime::Device& device_;
  artifact::Artifact artifact_;  // It has a computation for each candidate.
  const int in_place_;           // This many leading results share their buffers with the leading operands.
  std::vector<int> weights_;     // The operands that are evicted from the caches before a run.
  const bool needs_warming_;
  int repeats_ = 0;  // How many runs one timing has. Zero means that the first timing decides.
  std::vector<std::byte*> operands_;
  std::vector<std::byte*> results_;
  std::vector<std::byte*> saved_results_;
  std::byte* scratch_ = nullptr;
  std::byte* comparison_scratch_ = nullptr;
  std::map<int, int> comparison_kernels_;  // Maps a result to its kernel in the artifact.
  // Each of these uses those before it, so their order matters.
  std::unique_ptr<runtime::LoadedKernels> kernels_;
  std::vector<runtime::Buffer> memory_;
  std::unique_ptr<runtime::Stream> stream_;
  std::optional<runtime::StepBinder> binder_;
  std::vector<runtime::Action> timed_;  // One for each candidate, bound when it is first timed.
};

}  // namespace hlofarm::autotune
