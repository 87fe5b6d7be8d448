// Computes a scatter that adds rows without wide totals for its whole operand.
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

// Whether a scatter of rows is large, and leaves many rows untouched, as the gradient of an embedding does.
bool TouchesFewRows(const Builder& builder, const Instruction& scatter);

// Adds a scatter of rows that keeps totals only for as many rows as it has updates. The first update of each row lends
// its place to that row's total. The result is a gather, so it fuses with a reader that narrows it.
Value AddTouchedRows(Builder& builder, const Instruction& scatter);

}  // namespace hlofarm::compiler
