// The seed inputs are in tests/fixtures/models.
#include "compiler/import/syntaxes.h"
#include "tests/fuzz/read_model.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (hlofarm::compiler::text::SyntaxOf(text) != hlofarm::compiler::text::Syntax::kHlo) return -1;
  hlofarm::FuzzModel(text);
  return 0;
}
