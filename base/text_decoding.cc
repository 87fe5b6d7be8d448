#include "base/text_decoding.h"

#include <iconv.h>

#include <algorithm>

namespace hlofarm {
namespace {

using namespace std::string_view_literals;

// Returns null for UTF-8. Without a mark, the zero bytes of the first character show the encoding, as in YAML.
const char* WideEncodingOf(std::string_view contents) {
  if (contents.starts_with("\xFF\xFE\0\0"sv) || contents.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) return "UTF-16";
  const auto has_pattern = [&](std::string_view pattern) {
    const auto is_zero = [](char byte) { return byte == '\0'; };
    return std::ranges::equal(contents.substr(0, pattern.size()), pattern, {}, is_zero, is_zero);
  };
  if (has_pattern("x\0\0\0"sv)) return "UTF-32LE";
  if (has_pattern("\0\0\0x"sv)) return "UTF-32BE";
  if (has_pattern("x\0"sv)) return "UTF-16LE";
  return has_pattern("\0x"sv) ? "UTF-16BE" : nullptr;
}

}  // namespace

absl::StatusOr<std::string_view> DecodeText(std::string_view contents, std::string& storage) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  const char* const encoding = WideEncodingOf(contents);
  if (encoding == nullptr) return contents.substr(contents.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0);
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return Unsupported("this file is ", encoding, "; save it as UTF-8");
  storage.resize(contents.size() / 2 * 3);  // Two bytes become at most three.
  char* in = const_cast<char*>(contents.data());
  char* out = storage.data();
  size_t in_left = contents.size();
  size_t out_left = storage.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left != 0) {
    return Invalid("this file starts as ", encoding, ", but byte ", contents.size() - in_left, " is not");
  }
  storage.resize(storage.size() - out_left);
  return storage;
}

}  // namespace hlofarm
