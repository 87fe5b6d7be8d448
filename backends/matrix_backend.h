// The back ends for linear algebra, and what they share. Each is defined in the folder of its name.
#pragma once

#include "backends/backend.h"
#include "runtime/calls/matrix_problem.h"

namespace hlofarm::backends {

// Runs a whole batch of small matrices as one kernel, on either target.
const Backend& SmallMatricesBackend();
// Calls LAPACK on a CPU. For a GPU it takes what cuSOLVER lacks, by way of the host.
const Backend& LapackBackend();
// Calls cuSOLVER, cuBLAS and cuSPARSE on a GPU.
const Backend& CusolverBackend();

// The base of a back end for computations that are one factorization or solve.
class MatrixBackend : public Backend {
 public:
  using Backend::Backend;

  bool Considers(const CompileUnit& unit) const override;
  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const final;

 protected:
  // The back end must consider the unit.
  static runtime::MatrixProblem ProblemOf(const CompileUnit& unit);
  // Returns the places of the computation's operands and results. Its scratch is the next buffer.
  static std::vector<artifact::Place> ArraysOf(const runtime::MatrixProblem& problem);

 private:
  // Says why it cannot take a problem of a type and a size that libraries allow.
  virtual std::optional<options::Refusal> RefusesProblem(const runtime::MatrixProblem& problem,
                                                         const options::Target& target) const = 0;
};

// Spells an element type for a kernel that includes runtime/calls/small_matrices/numbers.cuh.
std::string CudaNumberType(Type type);

}  // namespace hlofarm::backends
