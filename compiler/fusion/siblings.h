#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/fusion/sweep.h"

namespace hlofarm::compiler {

// Finds the kernels that could compute a value on the side, because they read it or one of its inputs element by
// element. The sweep must outlive it.
class SiblingFinder {
 public:
  explicit SiblingFinder(const Sweep& sweep) : sweep_(sweep) {}

  // Must be told of each use of a value by a kernel.
  void NoteUse(Value value, const Use& use);
  // Lists the groups that have room for the value and for the ops that only it needs.
  std::vector<int> ListHosts(Value value) const;
  // Returns the size of the arrays in memory that the group is known to read element by element.
  int64_t BytesReadBy(int group) const { return bytes_read_.contains(group) ? bytes_read_.at(group) : 0; }

 private:
  // Returns the array that the value is an element-wise function of, with no other input but broadcasts.
  Value ArrayOf(Value value) const;

  const Sweep& sweep_;
  absl::flat_hash_map<Value, std::vector<int>> readers_;  // The groups that read each array in step.
  absl::flat_hash_map<int, int64_t> bytes_read_;
};

}  // namespace hlofarm::compiler
