#include "client/files/lock_file.h"

#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace hlofarm::client {
namespace {

constexpr char kReleasedLock[] = "tests/fixtures/lock-1.yaml";

// Encodes ASCII text in code units of `width` bytes, after an optional byte order mark.
std::string Widen(const std::string& text, int width, bool is_big_endian, bool has_mark) {
  std::string wide;
  const auto append = [&](uint32_t unit) {
    for (int i = 0; i < width; ++i) wide += static_cast<char>(unit >> (8 * (is_big_endian ? width - 1 - i : i)));
  };
  if (has_mark) append(0xFEFF);
  for (const char c : text) append(c);
  return wide;
}

TEST_CASE("a released lock file is read, and printed again byte for byte") {
  const std::vector<options::Choice> choices = Must(ReadLockFile(kReleasedLock));
  REQUIRE(choices.size() == 1);
  CHECK(choices[0].winner.nanoseconds == 25699);
  CHECK(PrintLockFile(choices) == Must(ReadFile(kReleasedLock)));
}

TEST_CASE("a lock file means the same in every encoding and with every line end") {
  const char* line_end = GENERATE("\n", "\r\n", "\r");
  const std::string text = absl::StrReplaceAll(Must(ReadFile(kReleasedLock)), {{"\n", line_end}});
  const std::vector<options::Choice> expected = Must(ReadLockFile(kReleasedLock));
  CHECK(Must(ParseLockFile(text)) == expected);
  CHECK(Must(ParseLockFile("\xEF\xBB\xBF" + text)) == expected);
  for (const int width : {2, 4}) {
    for (const bool is_big_endian : {false, true}) {
      for (const bool has_mark : {false, true}) {
        CAPTURE(width, is_big_endian, has_mark);
        CHECK(Must(ParseLockFile(Widen(text, width, is_big_endian, has_mark))) == expected);
      }
    }
  }
}

TEST_CASE("a merge conflict is named with its line, in UTF-16 too") {
  const std::string text = Widen("version: 1\r<<<<<<< ours\r", 2, /*is_big_endian=*/false, /*has_mark=*/true);
  CHECK_THAT(ErrorOf(ParseLockFile(text)), Catch::StartsWith("2:1:") && Catch::Contains("merge conflict"));
}

TEST_CASE("an update keeps the entries that it does not replace") {
  const ScratchFolder folder;
  const std::string path = folder / "tuning.lock";
  Must(WriteFile(path, Must(ReadFile(kReleasedLock))));
  const options::Choice added{.key = "f0", .computation = "tanh", .winner = {.backend = "llvm", .config = "lanes=4"}};
  Must(UpdateLockFile(path, {added}));
  CHECK(Must(ReadLockFile(path)) == std::vector{Must(ReadLockFile(kReleasedLock))[0], added});
}

}  // namespace
}  // namespace hlofarm::client
