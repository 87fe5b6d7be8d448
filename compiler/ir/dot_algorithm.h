// The facts about each dot algorithm: what it computes in, and which GPUs support it. An algorithm's name says what its
// operands are rounded to, and nothing about the types that they are stored in.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/ir/attributes.h"

namespace hlofarm::compiler {

// Returns the names as HLO spells them, in the order of the enumerators. MLIR writes the parts of a name as fields.
std::span<const std::string_view> DotAlgorithmNames();
inline std::string_view Name(DotAlgorithm algorithm) { return DotAlgorithmNames()[static_cast<int>(algorithm)]; }

// The compute types of a BLAS library.
enum class BlasCompute : uint8_t { kF16, kF32, kBF16AsF32, kTF32AsF32, kF64 };

// These three return nothing for the unset algorithm. The first also returns nothing if BLAS has no such type.
std::optional<BlasCompute> BlasComputeOf(DotAlgorithm algorithm);
std::vector<Type> OperandTypesOf(DotAlgorithm algorithm);
std::optional<Type> AccumulatorOf(DotAlgorithm algorithm);

bool UsesTf32(DotAlgorithm algorithm);
// Whether partial sums may stay in a tensor core's own, narrower format.
bool AccumulatesFast(DotAlgorithm algorithm);
bool TakesF8(DotAlgorithm algorithm);
// Returns the number of matmuls of the operands' parts that the algorithm sums.
int MatmulCountOf(DotAlgorithm algorithm);

// Returns the lowest compute capability that supports the algorithm.
int MinSmOf(DotAlgorithm algorithm);
// Whether such a GPU runs the algorithm on these storage types with no conversion. It is false for the unset one.
bool GpuSupports(DotAlgorithm algorithm, int sm, Type lhs, Type rhs, Type result);

// Returns the algorithm that a float matmul without one amounts to. An `sm` of 0 means a CPU.
DotAlgorithm ImpliedAlgorithm(Type operands, Precision precision, int sm);

}  // namespace hlofarm::compiler
