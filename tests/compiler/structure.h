// Describes the structure of fused and partitioned programs as short text, for tests to compare.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/pipeline.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {

inline constexpr char kMatmulDims[] = ", lhs_contracting_dims={1}, rhs_contracting_dims={0}  ";
inline constexpr char kSumBody[] = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n";

// Lists the ops but for parameters, constants and get-results. The body of a call is in brackets, that of a loop or a
// branch is in braces, and an opaque call is shown by its target: "[tanh] while{}{[add] [print]}".
inline std::string StructureOf(const Computation& computation) {
  std::vector<std::string> parts;
  for (const Instruction& op : computation.instructions) {
    if (op.opcode == Opcode::kParameter || op.opcode == Opcode::kConstant || op.opcode == Opcode::kGetResult) continue;
    if (op.opcode == Opcode::kCall) {
      parts.push_back(Cat("[", StructureOf(*op.bodies.at(0)), "]"));
    } else if (op.opcode == Opcode::kOpaqueCall) {
      parts.push_back(op.attr<OpaqueCallAttr>().target);
    } else {
      parts.emplace_back(Name(op.opcode));
      if (!Has(op.opcode, kControlFlow)) continue;
      for (const Body& body : op.bodies) Append(parts.back(), "{", StructureOf(*body), "}");
    }
  }
  return absl::StrJoin(parts, " ");
}

// Reads a program as Parse does, with the custom calls a, b, c and d declared.
inline absl::StatusOr<Model> ReadWithOpaqueCalls(std::string_view text) {
  return ReadModule(AsModule(text), {.opaque_targets = {"a", "b", "c", "d"}});
}

// Returns the attributes of an opaque call with effects, to follow its operands.
inline std::string Effect(std::string_view target) {
  return Cat(", custom_call_target=\"", target, "\", custom_call_has_side_effect=true  ");
}

// Fuses and partitions a program that needs no passes, and verifies both stages.
inline Partition Partitioned(std::string_view text) {
  return Must(FuseAndPartition(Must(ReadWithOpaqueCalls(text)).entry, options::DeviceKind::kCpu, {.verify = true}));
}

}  // namespace hlofarm::compiler
