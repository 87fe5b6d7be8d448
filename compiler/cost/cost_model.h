// Estimates a computation's time to within a factor of a few. That is enough to tell what to fuse, which computations
// matter, and how often to repeat one when timing it.
#pragma once

#include "compiler/ir/computation.h"
#include "options/target.h"

namespace hlofarm::compiler {

// The least work that one run of a computation must do.
struct WorkCounts {
  double multiply_adds = 0;  // Those of dots and convolutions.
  double operations = 0;     // All other operations on elements.
  double bytes = 0;          // The bytes read from operands and written to results.
};
WorkCounts CountWork(const Computation& computation);
// Returns the operations that one element of an op's result takes, not counting the loop of a reduction.
double OperationsOf(Opcode opcode);
// Returns the total size of the computation's parameters and results.
int64_t InterfaceBytes(const Computation& computation);
// Returns the number of terms in each sum of a dot or a convolution.
int64_t TermsOf(const Computation& computation, const Instruction& contraction);

// Turns work into time on a target. Fusion, the back ends and the tuner all ask this one model. Its rates depend only
// on the kind of device, so a model is partitioned in the same way for every CPU.
class CostModel {
 public:
  explicit CostModel(const options::Target& target) : CostModel(target.device()) {}
  explicit CostModel(options::DeviceKind device) : device_(device) {}

  bool is_gpu() const { return device_ != options::DeviceKind::kCpu; }

  // Returns the time of one launch that does this work.
  double Seconds(const WorkCounts& work) const;
  double EstimateSeconds(const Computation& computation) const { return Seconds(CountWork(computation)); }
  // Whether each of several readers should compute an element itself, rather than one store it for the others to load.
  bool IsCheaperToRecompute(double operations, int element_bytes, int readers) const;

 private:
  options::DeviceKind device_;
};

}  // namespace hlofarm::compiler
