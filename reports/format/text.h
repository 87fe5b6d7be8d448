// Formats and prints text for a terminal. Names from a model or from another user must not be able to control it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hlofarm::reports {

using Rows = std::vector<std::vector<std::string>>;

// Replaces invalid UTF-8 and control characters. Line feeds stay unless `is_one_line` is set.
std::string Printable(std::string_view text, bool is_one_line = true);
// Returns a line for each row, with its cells made printable and aligned in columns.
std::string Table(const Rows& rows);
// Lists the first `shown` items, and says how many more there are.
std::string ListText(const std::vector<std::string>& items, size_t shown);

// Returns a text such as "1 kernel" or "2 kernels".
std::string CountText(int64_t count, std::string_view noun);
std::string SizeText(double bytes);
std::string TimeText(double seconds);

// Each clears a line of a terminal, and leaves the cursor at its start.
inline constexpr char kEraseLine[] = "\r\033[K";
inline constexpr char kErasePreviousLine[] = "\033[A\033[K";

// Writes the text to standard output at once.
void PrintOutput(std::string_view text);
// Writes the line and a line feed to standard error.
void PrintErrorLine(std::string_view line);
// Writes "hlofarm: LINE" to standard error.
void Note(std::string_view line);

}  // namespace hlofarm::reports
