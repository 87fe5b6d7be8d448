// Writes to standard output and standard error.
#pragma once

#include <string_view>

namespace hlofarm::reports {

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
