#include "base/file.h"

#include "tests/support/status.h"

namespace hlofarm {
namespace {

using namespace std::string_view_literals;

TEST_CASE("text in each Unicode encoding becomes UTF-8 without a byte order mark") {
  const std::string_view file = GENERATE("a\xE2\x82\xAC"sv, "\xEF\xBB\xBF\x61\xE2\x82\xAC"sv,      // UTF-8
                                         "\xFF\xFE\x61\0\xAC\x20"sv, "\xFE\xFF\0\x61\x20\xAC"sv,   // UTF-16
                                         "\x61\0\xAC\x20"sv, "\0\x61\x20\xAC"sv,                   // No mark
                                         "\xFF\xFE\0\0\x61\0\0\0\xAC\x20\0\0"sv,                   // UTF-32
                                         "\0\0\xFE\xFF\0\0\0\x61\0\0\x20\xAC"sv,                   // UTF-32
                                         "\x61\0\0\0\xAC\x20\0\0"sv, "\0\0\0\x61\0\0\x20\xAC"sv);  // No mark
  std::string storage;
  CHECK(Must(DecodeText(file, storage)) == "a\xE2\x82\xAC");
}

TEST_CASE("a very short file is UTF-8") {
  const std::string_view file = GENERATE(""sv, "a"sv);
  std::string storage;
  CHECK(Must(DecodeText(file, storage)) == file);
}

TEST_CASE("text that breaks its encoding is refused with the position") {
  std::string storage;
  CHECK(ErrorOf(DecodeText("\xFF\xFE\x61\0\x62"sv, storage)) == "this file starts as UTF-16, but byte 4 is not");
}

}  // namespace
}  // namespace hlofarm
