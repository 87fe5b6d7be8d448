// What the search for attention needs to know of a whole computation.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler::attention {

// Whether attention computes with this type, so that a convert between two such types only rounds.
inline bool IsAttentionType(Type type) { return type == Type::kF16 || type == Type::kBF16 || type == Type::kF32; }

// A computation with the readers of each value. It must not outlive that, and is not thread-safe.
// A result of an optimization barrier counts as a reader of the one operand that it stands for.
class Graph {
 public:
  explicit Graph(const Computation& computation);

  const Computation& computation() const { return computation_; }
  const Instruction& operator[](Value value) const { return computation_[value]; }
  const Dims& dims(Value value) const { return computation_.shape(value).dims; }

  // Lists a reader once for each time that it reads the value. kNoValue stands for the computation's results.
  const Values& Readers(Value value) const { return readers_[value]; }
  Values Inputs(Value value) const;
  // If the value is a result of a barrier, returns what went in.
  std::optional<Value> BehindBarrier(Value value) const;
  // Returns the first value that is computed in the same way as this one, barriers aside.
  Value Original(Value value) const;

  // Whether the value is a reduction that adds, from zero.
  bool IsSum(Value value) const;
  // Whether each element of the value is computed from one element of each input, and from no element twice.
  bool KeepsElements(Value value) const;

 private:
  void FindOriginals() const;

  const Computation& computation_;
  std::vector<Values> readers_;
  mutable std::vector<Value> originals_;  // It is filled on first use.
};

// Finds the values that nothing needs once some others are replaced. Only those that it is told of can become unused.
class Liveness {
 public:
  explicit Liveness(const Graph& graph) : graph_(graph) {}

  void Track(Value value) { tracked_.insert(value); }
  void Replace(Value value);
  bool IsUnused(Value value) const { return unused_.contains(value); }

 private:
  const Graph& graph_;
  absl::flat_hash_set<Value> tracked_;
  absl::flat_hash_set<Value> unused_;
  absl::flat_hash_map<Value, size_t> lost_readers_;
};

}  // namespace hlofarm::compiler::attention
