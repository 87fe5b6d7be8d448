// Collects the C++ with which an epilogue loads, computes and stores one strip.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "backends/ir.h"

namespace hlofarm::backends::tiled_dot {

// Loads that are made together, into the members of one struct.
class Loads {
 public:
  // `object` is what the statements call that struct.
  explicit Loads(std::string object) : object_(std::move(object)) {}

  bool Contains(const std::string& load) const { return std::ranges::count(loads_, load) > 0; }
  // Returns the member that holds what `load` gives, which is a strip or one element.
  std::string Add(const std::string& load, Type type, bool is_strip);
  // Defines the struct, and a function with these parameters that returns it.
  std::string Define(std::string_view type, std::string_view function, std::string_view parameters) const;

  int64_t size() const { return std::ssize(loads_); }
  int64_t registers() const { return registers_; }

 private:
  std::string object_;
  std::vector<std::string> loads_;
  std::string members_;
  int64_t registers_ = 0;
};

// Straight-line code. Two neighbouring floats of 16 bits may be the halves of one word, so that one instruction
// serves both.
class Statements {
 public:
  // Returns the name of a constant with this value, which takes so many instructions unless it is defined already.
  std::string Define(const std::string& expression, int instructions);
  void AddStore(std::string statement, int instructions);

  // Returns the value of the low (0) or the high (1) half of a word.
  std::string Unpack(Type type, const std::string& word, int64_t half);
  // Returns a word with the two values, rounded.
  std::string Pack(Type type, const std::string& low, const std::string& high);
  // Whether that takes no instruction.
  bool ArePacked(const std::string& low, const std::string& high) const;

  size_t size() const { return statements_.size(); }

  // The statements that the stores need.
  struct Code {
    std::string text;
    int64_t instructions = 0;
  };
  Code Finish() const;

 private:
  struct Statement {
    std::string text;
    int instructions = 0;
    bool is_store = false;
  };

  std::vector<Statement> statements_;
  absl::flat_hash_map<std::string, std::string> names_;                       // By their expression.
  absl::flat_hash_map<std::string, std::pair<std::string, int64_t>> halves_;  // The word and the half that a name is.
};

}  // namespace hlofarm::backends::tiled_dot
