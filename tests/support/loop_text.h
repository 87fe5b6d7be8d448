// Writes the HLO of loops for tests.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace hlofarm {

// A loop over a counter `i` from 0, and named arrays. Its bodies may use the constants `zero` and `one` of s32 and
// `nought` of f32, and the scalar bodies `sum` and `any`.
struct LoopText {
  struct Array {
    std::string name;
    std::string shape;
  };
  std::vector<Array> state;
  // It defines `next_NAME` for each array that changes.
  std::string body;
  int trips = 20;
  std::string condition;  // It defines `more`. If it is empty, the loop makes `trips` trips.
  std::string others;     // Further computations, for the bodies to call.

  // Returns the loop's two computations, which are called `name`_more and `name`_trip.
  std::string Bodies(std::string_view name) const {
    std::string start = Cat("{ state = ", Tuple(), " parameter(0)  i = s32[] get-tuple-element(state), index=0 ",
                            "zero = s32[] constant(0)  one = s32[] constant(1)  nought = f32[] constant(0)\n");
    std::string next = "next_i";
    int index = 0;
    for (const Array& array : state) {
      Append(start, array.name, " = ", array.shape, " get-tuple-element(state), index=", ++index, "\n");
      Append(next, ", ", Changes(array.name) ? "next_" : "", array.name);
    }
    const std::string counted =
        Cat("trips = s32[] constant(", trips, ")  more = pred[] compare(i, trips), direction=LT");
    return Cat(others, "\n", name, "_more ", start, condition.empty() ? counted : condition,
               "  ROOT again = pred[] copy(more) }\n", name, "_trip ", start, body,
               "\nnext_i = s32[] add(i, one)  ROOT next = ", Tuple(), " tuple(", next, ") }\n");
  }

  // Returns instructions that run the loop from `zero` and the arrays by their names, and define `last_NAME` for each.
  std::string Run(std::string_view name) const {
    std::string first = "zero";
    std::string results;
    int index = 0;
    for (const Array& array : state) {
      Append(first, ", ", array.name);
      Append(results, "last_", array.name, " = ", array.shape, " get-tuple-element(last), index=", ++index, "\n");
    }
    return Cat("first = ", Tuple(), " tuple(", first, ")  last = ", Tuple(), " while(first), condition=", name,
               "_more, body=", name, "_trip\n", results);
  }

  // Returns a module whose parameters are the arrays, and whose results are those that change.
  std::string Module() const {
    std::string parameters;
    std::vector<std::string> shapes;
    std::vector<std::string> names;
    int index = 0;
    for (const Array& array : state) {
      Append(parameters, array.name, " = ", array.shape, " parameter(", index++, ")\n");
      if (!Changes(array.name)) continue;
      shapes.push_back(array.shape);
      names.push_back(Cat("last_", array.name));
    }
    return Cat(R"(HloModule loop
        sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
        any { a = pred[] parameter(0)  b = pred[] parameter(1)  ROOT c = pred[] or(a, b) })",
               Bodies("loop"), "ENTRY e { ", parameters, "zero = s32[] constant(0)  ", Run("loop"), "ROOT all = (",
               absl::StrJoin(shapes, ", "), ") tuple(", absl::StrJoin(names, ", "), ") }");
  }

  bool Changes(std::string_view name) const { return body.find(Cat("next_", name, " =")) != std::string::npos; }

  std::string Tuple() const {
    std::string tuple = "(s32[]";
    for (const Array& array : state) Append(tuple, ", ", array.shape);
    return tuple + ")";
  }
};

}  // namespace hlofarm
