#include "reports/format/text.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/strings.h"
#include "reports/format/json.h"

namespace hlofarm::reports {

std::string Printable(std::string_view text, bool is_one_line) {
  std::string clean(text);
  if (!std::ranges::all_of(clean, absl::ascii_isascii)) {
    // The JSON library replaces invalid UTF-8. U+009B starts a terminal's commands, and XML forbids the other two.
    clean = absl::StrReplaceAll(Json::parse(JsonLine(Json(clean))).get<std::string>(),
                                {{"\u009B", "?"}, {"\uFFFE", "?"}, {"\uFFFF", "?"}});
  }
  std::ranges::replace_if(clean, [&](char c) { return absl::ascii_iscntrl(c) && (is_one_line || c != '\n'); }, '?');
  return clean;
}

std::string Table(const Rows& rows) {
  // Counts characters, which means every byte that is not one of UTF-8's continuation bytes.
  const auto width = [](std::string_view cell) -> size_t {
    return std::ranges::count_if(Printable(cell), [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
  };
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      Append(line, Printable(row[i]), std::string(widths[i] - width(row[i]), ' '), "  ");
    }
    Append(text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string ListText(const std::vector<std::string>& items, size_t shown) {
  if (items.size() <= shown) return absl::StrJoin(items, ", ");
  return Cat(absl::StrJoin(items.begin(), items.begin() + shown, ", "), " and ", items.size() - shown, " more");
}

std::string CountText(int64_t count, std::string_view noun) { return Cat(count, " ", noun, count == 1 ? "" : "s"); }

std::string SizeText(double bytes) {
  if (bytes < 1000) return absl::StrFormat("%.0f B", bytes);
  double size = bytes / 1000;
  const char* prefix = "kMGTP";
  for (; size >= 1000 && prefix[1] != '\0'; ++prefix) size /= 1000;
  return absl::StrFormat("%.1f %cB", size, *prefix);
}

std::string TimeText(double seconds) {
  if (seconds < 1e-3) return absl::StrFormat("%.1f us", seconds * 1e6);
  return seconds < 1 ? absl::StrFormat("%.2f ms", seconds * 1e3) : absl::StrFormat("%.2f s", seconds);
}

void PrintOutput(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void PrintErrorLine(std::string_view line) { std::fputs(Cat(line, "\n").c_str(), stderr); }

void Note(std::string_view line) { PrintErrorLine(Cat("hlofarm: ", line)); }

}  // namespace hlofarm::reports
