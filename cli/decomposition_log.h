// Lets `check` judge a model whose results depend on a choice that a decomposition leaves open, such as a sign.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "artifact/artifact.h"
#include "base/tensor.h"
#include "compiler/ir/computation.h"
#include "runtime/calls/handler.h"

namespace hlofarm::cli {

// Holds the operand and the results of each eigh, svd, eig and schur that an artifact runs. Not thread-safe.
class DecompositionLog {
 public:
  // Adds external calls around the artifact's decompositions, and returns their handler. It writes to this log, which
  // must outlive it.
  runtime::CallHandler Instrument(artifact::Artifact& artifact);

  bool empty() const { return entries_.empty(); }

  // Interprets the model, but takes the results of a decomposition from the log if that has one whose operand agrees
  // within `tolerance`. It fails if the residuals show that those results are wrong. The model must have no opaque
  // call.
  absl::StatusOr<std::vector<Tensor>> Replay(const compiler::Computation& model, std::span<const Tensor> arguments,
                                             double tolerance);

 private:
  // One run of a decomposition.
  struct Entry {
    std::string op;
    std::vector<std::string> arrays;  // The bytes of the operand, and then those of the results.
    bool is_replayed = false;
  };
  // The attributes of the added calls.
  struct Probe;

  absl::StatusOr<std::vector<Tensor>> ResultsOf(const compiler::Instruction& op, const Tensor& operand,
                                                double tolerance);

  std::vector<Entry> entries_;
};

}  // namespace hlofarm::cli
