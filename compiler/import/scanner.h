// The lexical layer of both readers. Inside compiler/import, bad input throws a ReadError, which ReadModule turns into
// a Status.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"

namespace hlofarm::compiler::text {

// A byte of the model's text.
using Place = const char*;
inline Place PlaceOf(std::string_view piece) { return piece.data(); }

// An error in the text. It is thrown.
struct ReadError {
  Place place;  // It is null if the error concerns the whole statement being read.
  absl::Status status;
};

template <typename... Pieces>
[[noreturn]] void FailAt(Place place, const Pieces&... pieces) {
  throw ReadError{place, Invalid(pieces...)};
}
template <typename... Pieces>
[[noreturn]] void Fail(const Pieces&... pieces) {
  FailAt(nullptr, pieces...);
}
// Throws the error for valid input that is not supported.
template <typename... Pieces>
[[noreturn]] void Refuse(const Pieces&... pieces) {
  throw ReadError{nullptr, Unsupported(pieces...)};
}
inline void FailIfError(const absl::Status& status) {
  if (!status.ok()) throw ReadError{nullptr, status};
}

// Returns a piece of the user's text for a message: in quotes, short, and on one line.
std::string Quoted(std::string_view text);

inline bool IsDigit(char c) { return c >= '0' && c <= '9'; }

enum class Syntax : uint8_t { kHlo, kMlir };

// Returns the bytes that the inside of a string stands for. A string with an unknown escape stays as it is written.
std::string Unescaped(std::string_view written, Syntax syntax);

// A cursor over text. Every method first skips white space and comments.
class Scanner {
 public:
  Scanner(std::string_view text, Syntax syntax) : at_(text.data()), end_(text.data() + text.size()), syntax_(syntax) {}

  Syntax syntax() const { return syntax_; }
  Place place() {
    while (at_ != end_ && *at_ == ' ') ++at_;
    if (at_ != end_ && (*at_ <= ' ' || *at_ == '/')) SkipSpace();
    return at_;
  }
  void MoveTo(Place place) { at_ = place; }
  bool AtEnd() { return place() == end_; }
  std::string_view Rest() { return {place(), end_}; }
  // Returns the rest, including any space at its start.
  std::string_view Adjacent() const { return {at_, end_}; }
  // Returns the next character, or zero at the end.
  char Peek() { return AtEnd() ? '\0' : *at_; }

  bool Accept(char c) {
    if (AtEnd() || *at_ != c) return false;
    ++at_;
    return true;
  }
  bool Accept(std::string_view text) {
    if (!Rest().starts_with(text)) return false;
    at_ += text.size();
    return true;
  }
  // Accepts the word only if no further letter of a name follows.
  bool AcceptWord(std::string_view word) { return Peek() == word[0] && PeekWord() == word && Accept(word); }
  void Expect(char c) {
    if (!Accept(c)) Expected(Quoted({&c, 1}));
  }
  void Expect(std::string_view text) {
    if (!Accept(text)) Expected(Quoted(text));
  }
  void ExpectEnd() {
    if (!AtEnd()) Expected("nothing more");
  }
  [[noreturn]] void Expected(std::string_view what);

  // A word consists of letters, digits and "_.$-".
  std::string_view PeekWord();
  std::string_view Word(std::string_view what = "a name");
  int64_t Integer();
  double Real();
  // Reads what is between the quotes, with its escapes as written.
  std::string_view String();
  std::string_view WordOrString() { return Peek() == '"' ? String() : Word(); }

  // Reads a bracket and everything up to its partner. In MLIR, "<" and ">" are brackets too.
  std::string_view Group();
  // Reads up to the next space, comma, colon or closing bracket outside all groups and strings.
  std::string_view Chunk() { return Balanced(/*stop_at_space=*/true); }
  // Reads up to the next comma or closing bracket outside all groups and strings.
  std::string_view Item() { return Balanced(/*stop_at_space=*/false); }

  // Calls `item` for each element of a list with commas, and takes the closing bracket.
  template <typename Function>
  void ListUntil(char closer, Function item) {
    if (Accept(closer)) return;
    do item();
    while (Accept(','));
    if (!Accept(closer)) Expected(Cat("',' or ", Quoted({&closer, 1})));
  }
  // Takes the opening bracket as well.
  template <typename Function>
  void List(char opener, char closer, Function item) {
    Expect(opener);
    ListUntil(closer, item);
  }

 private:
  void SkipSpace();
  void SkipString();
  bool AtComment() const { return *at_ == '/' && end_ - at_ > 1 && (at_[1] == '/' || at_[1] == '*'); }
  std::string_view Balanced(bool stop_at_space);

  Place at_;
  Place end_;
  Syntax syntax_;
};

}  // namespace hlofarm::compiler::text
