// Computes a scatter that adds rows by sorting its indices, which shows how many terms each row receives.
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Whether each update is a whole row of the operand: the indices choose among its first dimensions, and the window
// covers the others.
bool ScattersRows(const Builder& builder, const Instruction& scatter);

// Whether sorting the indices of such a scatter costs less than widening its whole operand to f64.
bool IsWorthSorting(const Builder& builder, const Instruction& scatter, const PassOptions& options);

// Adds a scatter of rows of f32 so that no total of f32 takes in more than kMaxRunningSum terms. The sorted updates are
// cut into blocks. A block whose updates all go to one row is added to a small array of f64, and the rest are added in
// place. Scatters with the same indices share the sort.
Value AddSortedRows(Builder& builder, const Instruction& scatter);

}  // namespace hlofarm::compiler
