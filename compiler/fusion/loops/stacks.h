// A stack is a part of a loop's state of which each trip touches only one slice along the first dimension, such as the
// weights, the caches and the saved activations of layers under `scan`. If the slices are known at compile time, the
// body can take a slice in place of the stack. Linking then lays out the steps of each trip with the addresses of its
// slices, so every back end reads and writes them in place, and the body is still compiled only once.
#pragma once

#include "compiler/ir/computation.h"
#include "options/target.h"

namespace hlofarm::compiler {

// Rewrites the loops that have large slices and few trips, at any depth. With i counting from 0:
//   before:  while(i, x, w, ys) { x = dot(x, dynamic-slice(w, i))   ys = dynamic-update-slice(ys, x, i) }
//   after:   while(i, x, w, {}) { x = dot(x, w)   ys = x }, with the table of ir/counted_loops.h
// A stack that the trips fill completely gets an empty operand, which leaves it uninitialized. If they fill it with
// updates of another stack's slices, as when `scan` takes a cache and gives it back, the two become one.
// The result is fit only for Fuse.
Computation SliceStacks(const Computation& computation, options::DeviceKind device);

}  // namespace hlofarm::compiler
