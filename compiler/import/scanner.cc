#include "compiler/import/scanner.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace hlofarm::compiler::text {
namespace {

enum class Letter : uint8_t { kOther, kWord, kSpace, kComma, kColon, kQuote, kSlash, kOpen, kClose };
using Letters = std::array<Letter, 256>;

constexpr Letters MakeLetters(Syntax syntax) {
  Letters letters{};
  const auto mark = [&](std::string_view characters, Letter letter) {
    for (const char c : characters) letters[c] = letter;
  };
  mark("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$-", Letter::kWord);
  mark(" \t\r\n\f\v", Letter::kSpace);
  mark(",", Letter::kComma);
  mark(":", Letter::kColon);
  mark("\"", Letter::kQuote);
  mark("/", Letter::kSlash);
  mark(syntax == Syntax::kMlir ? "([{<" : "([{", Letter::kOpen);
  mark(syntax == Syntax::kMlir ? ")]}>" : ")]}", Letter::kClose);
  return letters;
}

constexpr Letters kLetters[] = {MakeLetters(Syntax::kHlo), MakeLetters(Syntax::kMlir)};

Letter LetterOf(char c, Syntax syntax = Syntax::kHlo) {
  return kLetters[static_cast<int>(syntax)][static_cast<unsigned char>(c)];
}

// MLIR writes any byte as a backslash and two hex digits. Its other escapes are among those of C.
std::string WithEscapesOfC(std::string_view mlir) {
  std::string text;
  for (size_t at = 0; at < mlir.size(); ++at) {
    const std::string_view next = mlir.substr(at + 1, 2);
    uint8_t byte = 0;
    if (mlir[at] != '\\' || next.empty()) {
      text += mlir[at];
    } else if (std::from_chars(next.data(), next.data() + next.size(), byte, 16).ptr == next.data() + 2) {
      absl::StrAppendFormat(&text, "\\%03o", byte);
      at += 2;
    } else {
      text += mlir.substr(at++, 2);
    }
  }
  return text;
}

}  // namespace

std::string Unescaped(std::string_view written, Syntax syntax) {
  std::string bytes;
  const std::string escaped = syntax == Syntax::kMlir ? WithEscapesOfC(written) : std::string(written);
  return absl::CUnescape(escaped, &bytes) ? bytes : std::string(written);
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxQuotedLength = 60;
  return Cat("'", absl::CHexEscape(ToAbsl(text.substr(0, kMaxQuotedLength))),
             text.size() > kMaxQuotedLength ? "...'" : "'");
}

void Scanner::SkipSpace() {
  while (at_ != end_) {
    if (LetterOf(*at_) == Letter::kSpace) {
      ++at_;
    } else if (!AtComment()) {
      return;
    } else if (at_[1] == '/') {
      at_ += std::min(Adjacent().find('\n'), Adjacent().size());
    } else {
      const size_t close = Adjacent().find("*/", 2);
      if (close == std::string_view::npos) FailAt(at_, "this comment is never closed");
      at_ += close + 2;
    }
  }
}

void Scanner::Expected(std::string_view what) {
  if (AtEnd()) FailAt(at_, "expected ", what, ", but the text ends here");
  if (Rest().starts_with("\xC2\xA0")) FailAt(at_, "expected ", what, ", not a no-break space; use plain spaces");
  if (*at_ == '\x1B') FailAt(at_, "expected ", what, ", not a terminal's colour code; save the text without colours");
  if (static_cast<unsigned char>(*at_) >= 0x80) FailAt(at_, "expected ", what, ", not a character outside ASCII");
  FailAt(at_, "expected ", what, ", not ", Quoted(PeekWord().empty() ? Rest().substr(0, 1) : PeekWord()));
}

std::string_view Scanner::PeekWord() {
  const Place start = place();
  return {start, std::find_if(start, end_, [](char c) { return LetterOf(c) != Letter::kWord; })};
}

std::string_view Scanner::Word(std::string_view what) {
  const std::string_view word = PeekWord();
  if (word.empty()) Expected(what);
  at_ += word.size();
  return word;
}

int64_t Scanner::Integer() {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(place(), end_, value);
  if (error == std::errc::result_out_of_range) FailAt(at_, "this number does not fit in 64 bits");
  if (error != std::errc()) Expected("an integer");
  at_ = end;
  return value;
}

double Scanner::Real() {
  double value = 0;
  Accept('+');
  const auto [end, error] = std::from_chars(place(), end_, value);
  if (error == std::errc::result_out_of_range) FailAt(at_, "this number is outside the range of f64");
  if (error != std::errc()) Expected("a number");
  at_ = end;
  return value;
}

// This uses memchr because hex constants are strings of many megabytes.
void Scanner::SkipString() {
  const Place open = at_++;
  for (bool escaped = true; escaped;) {
    const auto* quote = static_cast<Place>(std::memchr(at_, '"', end_ - at_));
    if (quote == nullptr) FailAt(open, "this string is never closed");
    escaped = false;
    for (Place before = quote - 1; *before == '\\'; --before) escaped = !escaped;
    at_ = quote + 1;
  }
}

std::string_view Scanner::String() {
  if (Peek() != '"') Expected("a string");
  const Place open = at_;
  SkipString();
  return {open + 1, at_ - 1};
}

std::string_view Scanner::Group() {
  if (LetterOf(Peek(), syntax_) != Letter::kOpen) Expected("an opening bracket");
  const Place open = at_;
  int64_t depth = 0;
  do {
    at_ = std::find_if(at_, end_, [&](char c) { return LetterOf(c, syntax_) >= Letter::kQuote; });
    if (at_ == end_) FailAt(open, "this ", Quoted({open, 1}), " is never closed");
    const Letter letter = LetterOf(*at_, syntax_);
    if (letter == Letter::kQuote) {
      SkipString();
    } else if (AtComment()) {
      SkipSpace();
    } else {
      const bool is_arrow = *at_ == '>' && at_[-1] == '-';
      depth += (letter == Letter::kOpen ? 1 : 0) - (letter == Letter::kClose && !is_arrow ? 1 : 0);
      ++at_;
    }
  } while (depth > 0);
  return {open, at_};
}

std::string_view Scanner::Balanced(bool stop_at_space) {
  const Place start = place();
  Place last = start;
  while (at_ != end_) {
    const Letter letter = LetterOf(*at_, syntax_);
    const bool is_arrow = *at_ == '>' && at_ != start && at_[-1] == '-';
    if (letter == Letter::kComma || (letter == Letter::kClose && !is_arrow)) break;
    if (letter == Letter::kColon && stop_at_space) break;
    if (letter == Letter::kSpace || AtComment()) {
      if (stop_at_space) break;
      SkipSpace();
      continue;
    }
    if (letter == Letter::kOpen) {
      Group();
    } else if (letter == Letter::kQuote) {
      SkipString();
    } else {
      ++at_;
    }
    last = at_;
  }
  if (last == start) Expected("a value");
  return {start, last};
}

}  // namespace hlofarm::compiler::text
