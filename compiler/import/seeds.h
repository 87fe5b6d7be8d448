// Makes the hidden state of `rng` explicit. A model that holds an `rng` gets one more parameter, the seed of the run,
// and each execution of each `rng` derives a seed of its own from that. The passes thus see a pure op.
//   before:  u = rng(a, b)                 w = while(state), with an rng in its body
//   after:   u = f(a, b, Derive(seed, 1))  w = while(state, Derive(seed, 2)), whose body derives the next trip's seed
#pragma once

#include "base/status.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler::text {

// Adds a u64 that differs each time that it is computed. It is a placeholder until AddSeedParameter has run.
Value FreshSeed(Builder& out);

// If `entry` reaches a FreshSeed, gives it a last parameter of type u64[] and returns true.
absl::StatusOr<bool> AddSeedParameter(Computation& entry);

}  // namespace hlofarm::compiler::text
