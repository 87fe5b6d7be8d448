// The text of one kernel as it is written, and the integer variables that its positions are made of.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/indexing/index.h"

namespace hlofarm::triton {

// Every tile has two axes, either of which may have length 1. A scalar has none.
enum class Axis : uint8_t { kNone, kDown, kAcross };

// Holds where 0 <= index < size. Elsewhere a tile has junk, and memory must not be touched.
struct Bound {
  Index index;
  int64_t size = 0;
  HF_FIELDS(Bound, index, size);
};
using Bounds = std::vector<Bound>;

class Program {
 public:
  IndexAlgebra& algebra() { return algebra_; }
  const std::string& text() const { return text_; }

  void Line(const std::string& statement);
  // Gives the expression a new name.
  std::string Let(const std::string& expression);

  // An integer from 0 up to `count`.
  Index Scalar(const std::string& expression, int64_t count);
  // All the integers from 0 up to `count`, a power of two.
  Index Lanes(int64_t count, Axis axis);
  // Opens a loop of `trips`, which are at most `most_trips`, and gives its counter.
  Index OpenLoop(const std::string& trips, int64_t most_trips);
  void CloseLoop();
  // For `index` as a coordinate of a dimension. Adds a bound if it may lie outside.
  Index Within(const Index& index, int64_t size, Bounds& bounds);

  std::string Spell(const Index& index);
  // A tile of pointers.
  std::string Address(const std::string& pointer, const Index& position);
  // Empty for no bounds.
  std::string Mask(const Bounds& bounds);

  // The bounds that share a variable with the position. The others cannot make it invalid.
  Bounds BoundsOn(const Index& position, Bounds bounds) const;
  bool VariesAlong(const Index& index, Axis axis) const;

 private:
  struct Variable {
    std::string name;
    Axis axis;
  };

  Index Declare(std::string name, int64_t count, Axis axis);
  void CollectVariables(const Index& index, std::set<int>& atoms) const;
  std::vector<std::string> SpellTerms(const Index& index);

  IndexAlgebra algebra_;
  std::deque<Variable> storage_;
  std::map<int, const Variable*> variables_;              // By atom.
  std::vector<std::map<int, std::string>> divisions_{1};  // By atom, for the kernel and each open loop.
  std::string text_;
  int names_ = 0;
};

}  // namespace hlofarm::triton
