// Writes CUDA C++ that computes single elements of a computation, through its views and element-wise ops. The elements
// of one writer share their common values, and their loads are merged into vectors wherever the positions are
// consecutive and aligned. The text needs memory.cuh and widening.cuh.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "backends/gemv/small_integers.h"
#include "backends/ir.h"

namespace hlofarm::backends {

// Not thread-safe. The body must outlive it.
class ElementWriter {
 public:
  // The text of the two stages. Both need the variables and the array `words`. The first also needs `arrays`, which has
  // the address of each parameter.
  struct Code {
    std::string loads;   // They fill `words`.
    std::string values;  // They define the names that Element returned.
    int words = 0;
    int streamed_words = 0;
  };

  // Whether the writer can compute the op from its operands' elements. The padding of a pad must never be read, and the
  // operands of a dynamic slice must be parameters or constants.
  static bool Supports(const Computation& body, const Instruction& op);

  ElementWriter(const Computation& body, int sm);

  // Returns an index for a u32 expression that is at most `last`.
  Index Variable(std::string expression, int64_t last);
  // Says that the value's element is this expression, wherever it is read.
  void Define(Value value, std::string expression) { defined_[value] = std::move(expression); }

  // Returns the name of the element at this row-major position.
  std::string Element(Value value, const Index& position);
  // Returns the name of a word that has two elements as 16-bit floats of this type.
  std::string Pair(Value value, const Index& low, const Index& high, Type type);
  std::string Spell(const Index& index) const;

  // Returns how far apart the loads from the largest array lie, in bytes from the first to the end of the last. Their
  // positions must differ only by constants.
  int64_t SpanOfLargestArray() const;
  // Arrays with at least `streamed_count` elements are taken to be read only once.
  Code Finish(int64_t streamed_count = INT64_MAX) const;

 private:
  // The elements of a parameter whose positions differ only by constants.
  struct Run {
    Value parameter;
    Index start;
    std::map<int64_t, std::string> names;  // The keys are those constants.
  };

  struct Location {
    Value value;
    Index position;
  };

  Index Plain(Value value, const Index& position) const;
  Index StartOf(Value start, int64_t last);
  std::optional<Location> Beneath(Value value, const Index& position);
  Index InPiece(const Instruction& concatenate, const Index& position, Index& piece);
  std::optional<KnownInteger> Known(Value value, const Index& position);
  std::string Compute(Value value, const Index& position);
  std::string ComputePair(Value value, const Index& low, const Index& high, Type type);
  std::string Concatenated(const Instruction& op, const Index& position);
  std::string Loaded(Value parameter, const Index& position);
  std::string Let(std::string_view type, std::string_view expression);
  int64_t ElementsInLoad(const Run& run) const;
  std::string ValueAt(Type type, std::string_view byte) const;

  const Computation& body_;
  const int sm_;
  const std::vector<bool> rounds_;
  std::string index_type_ = "u32";
  IndexAlgebra algebra_;
  std::set<std::string> variables_;  // Their addresses are the algebra's handles.
  std::map<Value, std::string> defined_;
  std::map<std::string, std::string> written_;  // The names of elements and pairs, by encoded values and positions.
  std::map<std::string, std::optional<KnownInteger>> known_;
  std::vector<Run> runs_;
  std::string statements_;
  int names_ = 0;
};

}  // namespace hlofarm::backends
