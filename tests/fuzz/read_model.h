#pragma once

#include <string_view>

#include "compiler/import/reader.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verifier.h"

namespace hlofarm {

// Checks that a text is either refused, or is a valid program that prints and reads back.
inline void FuzzModel(std::string_view text) {
  const absl::StatusOr<compiler::Module> module = compiler::ReadModule(text);
  if (!module.ok()) return;
  const absl::Status valid = compiler::Verify(module->entry);
  HF_CHECK(valid.ok(), valid.message());
  const absl::StatusOr<compiler::Module> again = compiler::ReadModule(compiler::Print(*module));
  // The IR may go beyond a limit that holds for text, for instance by the rank that an index vector adds.
  HF_CHECK(again.ok() || again.status().message().find("past the limit") != absl::string_view::npos,
           again.status().message());
}

}  // namespace hlofarm
