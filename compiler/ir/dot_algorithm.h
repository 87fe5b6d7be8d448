// The facts about each dot algorithm: what it computes in, and which GPUs support it. An algorithm's name says what its
// operands are rounded to, and nothing about the types that they are stored in.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "compiler/ir/attributes.h"

namespace hlofarm::compiler {

// Returns the names as HLO spells them, in the order of the enumerators. MLIR writes the parts of a name as fields.
std::span<const std::string_view> DotAlgorithmNames();
inline std::string_view Name(DotAlgorithm algorithm) { return DotAlgorithmNames()[static_cast<int>(algorithm)]; }

// The compute types of a BLAS library.
enum class BlasCompute : uint8_t { kF16, kF32, kBF16AsF32, kTF32AsF32, kF64 };

// One row of the table of algorithms. The unset algorithm has none of the three types.
struct DotAlgorithmInfo {
  DotAlgorithm algorithm;
  std::string_view name;
  std::optional<Type> operands;  // One f8 type stands for all of them.
  std::optional<Type> accumulator;
  std::optional<BlasCompute> compute;  // It is also empty if BLAS has no such type.
  int matmuls;                         // The number of matmuls of the operands' parts that the algorithm sums.
  int min_sm;                          // The lowest compute capability that supports it.
};
const DotAlgorithmInfo& Info(DotAlgorithm algorithm);

inline std::optional<BlasCompute> BlasComputeOf(DotAlgorithm algorithm) { return Info(algorithm).compute; }
inline std::optional<Type> AccumulatorOf(DotAlgorithm algorithm) { return Info(algorithm).accumulator; }
inline bool UsesTf32(DotAlgorithm algorithm) {
  return algorithm == DotAlgorithm::kTF32TF32F32 || algorithm == DotAlgorithm::kTF32TF32F32X3;
}
// Whether partial sums may stay in a tensor core's own, narrower format.
inline bool AccumulatesFast(DotAlgorithm algorithm) { return algorithm == DotAlgorithm::kF8F8F32FastAccum; }
inline bool TakesF8(DotAlgorithm algorithm) { return Info(algorithm).operands == Type::kF8E5M2; }

// Whether a GPU runs the algorithm on these storage types with no conversion. It is false for the unset one.
bool GpuSupports(DotAlgorithm algorithm, int sm, Type lhs, Type rhs, Type result);

// Returns the algorithm that a float matmul without one amounts to. An `sm` of 0 means a CPU.
DotAlgorithm ImpliedAlgorithm(Type operands, Precision precision, int sm);

}  // namespace hlofarm::compiler
