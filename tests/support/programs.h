// Reads the programs that tests write as text.
#pragma once

#include <string>
#include <string_view>

#include "compiler/import/reader.h"
#include "tests/support/status.h"

namespace hlofarm {

// Makes an entry computation of bare HLO instructions. Anything else is a whole module already.
inline std::string AsModule(std::string_view text) {
  const std::string_view head = text.substr(0, text.find('='));
  const bool whole = head.find_first_of("{@#\"") != head.npos || head.find("HloModule") != head.npos;
  return whole ? std::string(text) : Cat("ENTRY main { ", text, "\n}");
}

// Takes a module in either syntax, or just the instructions of an entry computation:
//   Parse("x = f32[8] parameter(0)  ROOT y = f32[8] negate(x)")
// Parameters come first in the result. Without a ROOT, the last instruction is the root.
inline compiler::Computation Parse(std::string_view text) { return Must(compiler::ReadModule(AsModule(text))).entry; }

}  // namespace hlofarm
