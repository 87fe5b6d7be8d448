#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "backends/ir.h"

namespace hlofarm::backends::triton {

// Every tile has two axes, either of which may have length 1. A scalar has none.
enum class Axis : uint8_t { kNone, kDown, kAcross };

// The condition 0 <= index < size. Where it fails, a tile's elements are undefined and memory must not be accessed.
struct Bound {
  Index index;
  int64_t size = 0;
  HF_FIELDS(Bound, index, size);
};
using Bounds = std::vector<Bound>;

// Builds the source text of one kernel, and tracks the integer variables from which its indices are computed.
class KernelWriter {
 public:
  IndexAlgebra& algebra() { return algebra_; }
  const std::string& text() const { return text_; }

  void Line(const std::string& statement);
  // Assigns the expression to a new variable, and returns its name.
  std::string Let(const std::string& expression);

  // Declares a scalar integer that lies in [0, count).
  Index Scalar(const std::string& expression, int64_t count);
  // Declares the range [0, count) along an axis. `count` must be a power of two.
  Index Lanes(int64_t count, Axis axis);
  // Opens a loop of `trips` iterations, which are at most `max_trips`, and returns its counter.
  Index OpenLoop(const std::string& trips, int64_t max_trips);
  void CloseLoop();
  // Returns `index` as a coordinate in a dimension of `size`. If it may be out of range, a bound is added.
  Index Within(const Index& index, int64_t size, Bounds& bounds);

  std::string Format(const Index& index);
  // Returns an expression for a tile of pointers.
  std::string Address(const std::string& pointer, const Index& position);
  // Returns the condition that all bounds hold, or an empty string if there are none.
  std::string Mask(const Bounds& bounds);

  // Keeps the bounds that share a variable with the position. The others cannot make it invalid.
  Bounds BoundsOn(const Index& position, Bounds bounds) const;
  bool VariesAlong(const Index& index, Axis axis) const;

 private:
  struct Variable {
    std::string name;
    Axis axis;
  };

  Index Declare(std::string name, int64_t count, Axis axis);
  void CollectVariables(const Index& index, std::set<int>& atoms) const;
  std::vector<std::string> FormatTerms(const Index& index);

  IndexAlgebra algebra_;
  std::deque<Variable> storage_;
  std::map<int, const Variable*> variables_;  // The key is the atom's number.
  // The variables that hold quotients and remainders, by atom, for the kernel and for each open loop.
  std::vector<std::map<int, std::string>> divisions_{1};
  std::string text_;
  int names_ = 0;
};

}  // namespace hlofarm::backends::triton
