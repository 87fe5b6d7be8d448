// Runs a region's candidates on the device, through the runtime's own engine, on one set of buffers with guard zones
// between them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "autotune/inputs.h"
#include "autotune/results.h"
#include "backends/backend.h"
#include "backends/routine.h"
#include "runtime/calls/algorithm.h"
#include "runtime/executor/buffers.h"

namespace hlofarm {

class Bench {
 public:
  // Candidates are known by their place in the list. The subject and the inputs must outlive it.
  static absl::StatusOr<std::unique_ptr<Bench>> Open(const Subject& subject, const SeededInputs& inputs,
                                                     std::span<const BuiltRegion> candidates);

  absl::Status FillOperands();
  absl::StatusOr<bool> OperandsAreIntact();

  // Finds the algorithms that the ranks of a candidate's library calls mean on this GPU, and runs those from now on.
  absl::StatusOr<std::vector<Algorithm>> FixAlgorithms(int candidate);
  // Runs a candidate once on junk, and gives its seconds, which include whatever it sets up.
  absl::StatusOr<double> RunOnJunk(int candidate);
  Results LastResults() const { return {*engine_, artifact_.results, buffers_.results}; }
  // Copies them to where they last until the next such copy.
  absl::StatusOr<Results> KeepResults();
  // All the blocks of a result or, where the device can tell, those that hold its `most` worst differences.
  absl::StatusOr<Dims> BlocksToCompare(const Results& results, const Results& passed, int result, Tolerance tolerance,
                                       size_t most);
  // After RunOnJunk: says which guard zone the candidate wrote to, if any.
  absl::StatusOr<std::optional<std::string>> FindTrespass(int candidate);

  // The seconds of one run, as inside a model: launched with others, and with large weights in no cache.
  absl::StatusOr<double> Time(int candidate);

 private:
  struct Zone {
    std::byte* start;
    std::string place;
  };

  Bench(const Subject& subject, const SeededInputs& inputs);
  absl::Status Allocate();
  // Repeats `pattern` from `to` on.
  absl::Status Fill(std::byte* to, int64_t bytes, std::string_view pattern);
  absl::Status FillOperand(int operand);
  std::vector<Zone> GuardZones(int candidate) const;
  absl::StatusOr<Action> Bind(int candidate, int repeats);
  absl::StatusOr<double> Seconds(const Action& action);

  const Computation& region_;
  const SeededInputs& inputs_;
  const int64_t alignment_;
  Artifact artifact_;  // With a routine for each candidate.
  int in_place_ = 0;   // As in Overwrites.
  std::vector<int> weights_;
  int repeats_ = 0;  // In each timing; set by the first.
  bool needs_warming_ = false;
  std::unique_ptr<Engine> engine_;
  Buffers buffers_;
  std::vector<std::byte*> kept_;
  std::map<int, int> stray_kernels_;  // By result.
  std::byte* stray_scratch_ = nullptr;
  std::vector<Action> timed_;
};

}  // namespace hlofarm
