// Pieces of text for a terminal. Names from a model, or from another user, are made harmless.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hlofarm {

using Rows = std::vector<std::vector<std::string>>;

// Valid UTF-8 with no control character but the line feed, which `is_one_line` excludes too.
std::string Printable(std::string_view text, bool is_one_line = true);
// Printable cells in columns, a line for each row.
std::string Table(const Rows& rows);
// The first few, and how many more there are.
std::string ListText(const std::vector<std::string>& items, size_t shown);

std::string SizeText(double bytes);
std::string TimeText(double seconds);

}  // namespace hlofarm
