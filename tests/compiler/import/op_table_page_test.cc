// Keeps docs/users/ops.md equal to the op table. With HLOFARM_UPDATE_DOCS set, it writes the page instead.
#include <cstdlib>

#include "base/file.h"
#include "compiler/import/lowering/lowering.h"
#include "compiler/passes/expand/whole_algorithms.h"
#include "tests/support/status.h"

namespace hlofarm::compiler {
namespace {

std::string Code(std::string_view name) { return name.empty() ? "" : Cat("`", name, "`"); }

std::string Kinds(int kinds) {
  if (kinds == kOnAny) return "all";
  constexpr std::string_view kNames[] = {"pred", "signed", "unsigned", "float", "complex"};
  std::string text;
  for (int kind = 0; kind < std::ssize(kNames); ++kind) {
    if ((kinds >> kind & 1) != 0) Append(text, text.empty() ? "" : ", ", kNames[kind]);
  }
  return text;
}

std::string_view Treatment(Opcode opcode) {
  if (Has(opcode, kAlgorithm)) return HasExpansion(opcode) ? "whole" : "whole, needs LAPACK";
  return Has(opcode, kComposite) ? "expanded" : "";
}

std::string Page() {
  std::string page = R"(# Ops and types

This page is generated from the op table: `HLOFARM_UPDATE_DOCS=1 build/bin/compiler_test '[docs]'`.
[inputs.md](inputs.md) covers custom calls, collectives and what is refused.

## Element types

| HLO | MLIR | Kind | Bits |
|---|---|---|---|
)";
  for (const TypeInfo& type : AllTypes()) {
    Append(page, "| ", Code(type.name), " | ", Code(type.mlir_name), " | ", Kinds(1 << static_cast<int>(type.kind)),
           " | ");
    Append(page, type.bits, " |\n");
  }
  page += R"(
## Ops of the IR

Their meaning is that of the StableHLO specification. An op marked "expanded" is rewritten in terms of the others
before code is generated. One marked "whole" is offered to libraries and special kernels as it is, and expanded if none takes it.
The linear algebra ops without an MLIR name come from custom calls and follow LAPACK. `windows`, `running-total` and the two
ops of attention come from passes, and `grouped-dot` from a ragged dot.

| HLO | MLIR | Kinds of element | |
|---|---|---|---|
)";
  for (const OpInfo& op : AllOps()) {
    Append(page, "| ", Code(op.hlo_name), " | ", Code(op.mlir_name), " | ", Kinds(op.kinds), " | ");
    Append(page, Treatment(op.opcode), " |\n");
  }
  page += R"(
## Ops that the readers rewrite

| HLO | MLIR |
|---|---|
| `tuple` | `stablehlo.tuple` |
| `get-tuple-element` | `stablehlo.get_tuple_element` |
| `bitcast` |  |
)";
  for (const text::DerivedOp& op : text::DerivedOps())
    Append(page, "| ", Code(op.hlo_name), " | ", Code(op.mlir_name), " |\n");
  return page;
}

TEST_CASE("the page of ops matches the op table", "[docs]") {
  if (std::getenv("HLOFARM_UPDATE_DOCS") != nullptr) Must(WriteFile("docs/users/ops.md", Page()));
  CHECK(Must(ReadFile("docs/users/ops.md")) == Page());
}

}  // namespace
}  // namespace hlofarm::compiler
