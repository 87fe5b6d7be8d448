// Holds the attributes of one statement as text until an op asks for them. An attribute that no op asked for is an
// error, so none is ever skipped by accident.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "base/shape.h"
#include "compiler/import/scanner.h"

namespace hlofarm::compiler::text {

// The value of an attribute. Each method reads all of it.
class Attribute {
 public:
  Attribute(std::string_view text, Syntax syntax) : text_(text), syntax_(syntax) {}

  std::string_view text() const { return text_; }
  Scanner Scan() const { return {text_, syntax_}; }

  int64_t Integer() const;
  double Real() const;
  bool Bool() const {
    constexpr std::string_view kSpellings[] = {"false", "true"};
    return Choice(kSpellings) == 1;
  }
  // Reads {1,2}, [1, 2], [[1, 2]], array<i64: 1, 2> or dense<...> as a flat list. Booleans count as 0 and 1.
  Dims Integers() const;
  // Reads a word, a string, a symbol, or the last word of an MLIR enum such as #stablehlo<precision HIGH>.
  std::string_view Word() const;
  // Returns the index of the word in `spellings`, ignoring case.
  size_t Choice(std::span<const std::string_view> spellings) const;
  // Returns the elements of a list in any brackets.
  std::vector<Attribute> Elements() const;

 private:
  std::string_view text_;
  Syntax syntax_;
};

// The spellings of one attribute in HLO, in MLIR's generic form and in its pretty form. An attribute without
// a name, such as the LT of a pretty comparison, is found under "".
using Names = std::initializer_list<std::string_view>;

// The attributes of one statement. It points into the model's text, which must outlive it.
class AttributeList {
 public:
  explicit AttributeList(Syntax syntax) : syntax_(syntax) {}

  bool empty() const { return entries_.empty(); }
  void Clear() { entries_.clear(); }
  void Add(std::string_view name, std::string_view value) { Add(name, value, syntax_); }
  // Reads "name = value, ..." in any brackets. HLO leaves out the commas.
  void ReadDictionary(Scanner& in);
  // Adds the fields of an attribute such as #stablehlo.gather<a = 1, b = 2> or {a = 1} as attributes themselves.
  void AddFieldsOf(const Attribute& attribute);

  // Each of these marks the attribute as understood.
  std::optional<Attribute> Find(Names names);
  Attribute Get(Names names);
  Dims IntegersOr(Names names, Dims otherwise = {}) {
    const std::optional<Attribute> attribute = Find(names);
    return attribute ? attribute->Integers() : std::move(otherwise);
  }
  int64_t IntegerOr(Names names, int64_t otherwise) {
    const std::optional<Attribute> attribute = Find(names);
    return attribute ? attribute->Integer() : otherwise;
  }
  bool BoolOr(Names names, bool otherwise) {
    const std::optional<Attribute> attribute = Find(names);
    return attribute ? attribute->Bool() : otherwise;
  }
  void Ignore(Names names) {
    while (Find(names)) {
    }
  }

  // Calls `visit` with each name and value, and marks none.
  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (const Entry& entry : entries_) visit(entry.name, Attribute(entry.value, entry.syntax));
  }

  // Fails on an attribute that is neither understood nor an annotation, which cannot change a result.
  void CheckAllUnderstood(std::string_view owner) const;

 private:
  struct Entry {
    std::string_view name;
    std::string_view value;
    Syntax syntax;
    bool understood = false;
  };

  void Add(std::string_view name, std::string_view value, Syntax syntax);

  Syntax syntax_;
  std::vector<Entry> entries_;
};

}  // namespace hlofarm::compiler::text
