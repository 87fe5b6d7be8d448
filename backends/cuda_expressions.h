// Writes element-wise ops as CUDA C++, with the numerics of docs/users/numerics.md. The text needs
// backends/expressions.cuh, and belongs in the namespace hlofarm::kernels.
//
// An element is a *value* in registers, and is *stored* in memory. The value of a narrow float is an f32, which may
// have excess precision. That of a 4-bit integer is a byte.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "backends/ir.h"
#include "options/tuning.h"

namespace hlofarm::backends {

// These say why there is no CUDA C++ for a type, for one instruction, or for some instruction of a body. Besides the
// element-wise ops, they accept parameters, constants of one element, reshapes and broadcasts. The functions below
// require what they accept.
std::optional<options::Refusal> CudaRefuses(Type type);
std::optional<options::Refusal> CudaRefuses(const Computation& computation, const Instruction& op);
std::optional<options::Refusal> CudaRefuses(const Computation& body);

std::string CudaValueType(Type type);
std::string CudaStoredType(Type type);
// These wrap an expression. The last drops any excess precision.
std::string CudaValueOfStored(Type type, std::string_view stored);
std::string CudaStoredOfValue(Type type, std::string_view value);
std::string CudaRounded(Type type, std::string_view value);

// Returns the value of an instruction that is no parameter, given the names of its operands' values. The caller must
// round the results that compiler::FindValuesToRound names.
std::string CudaExpression(const Computation& computation, const Instruction& op,
                           std::span<const std::string> operands);

// Returns statements that define CudaName(value) for each value of the body, rounded where it must be. The arguments
// are expressions for the parameters' values, and are never rounded. Shapes are ignored.
std::string CudaStatements(const Computation& body, std::span<const std::string> arguments);
inline std::string CudaName(Value value) { return Cat("v", value); }

}  // namespace hlofarm::backends
