#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"

namespace hlofarm::compiler {

// The order in which groups run. It is built from the last group to the first, and they are numbered as they are added.
class GroupOrder {
 public:
  enum class Kind : uint8_t {
    kKernel,
    kUpdate,   // An update in place. It never moves, since it could pass a reader of what it overwrites.
    kHeavy,    // A dot, a convolution or an algorithm.
    kBarrier,  // Control flow or an opaque call, which nothing passes.
  };

  // Adds a group that runs before all the others.
  void AddFirst(Kind kind);
  // Notes that `reader` needs a result of `producer`, which runs before it.
  void AddDependency(int producer, int reader) { groups_[reader].producers.push_back(producer); }
  bool RunsBefore(int a, int b) const { return groups_[a].turn > groups_[b].turn; }

  // Moves a group ahead of all those that it does not depend on. It refuses if the way is long, or if the group depends
  // on one that `must_follow` it. Takes constant time, apart from the dependencies of the groups that it passes.
  bool Hoist(int group, absl::FunctionRef<bool(int)> must_follow);

  // Lists the groups from the first to run.
  std::vector<int> InOrder() const { return {backwards_.rbegin(), backwards_.rend()}; }

 private:
  struct Entry {
    Kind kind;
    int turn;  // Its place in `backwards_`.
    absl::InlinedVector<int, 4> producers;
  };

  std::vector<Entry> groups_;
  std::vector<int> backwards_;
};

}  // namespace hlofarm::compiler
