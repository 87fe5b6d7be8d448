#include "compiler/import/mlir/mlir_sources.h"

#include "compiler/ir/limits.h"

namespace hlofarm::compiler::text {

// Most aliases are defined after their uses, each on a line of its own: #loc7 = loc("train.py":12:4)
void MlirSources::FindAliases() {
  searched_ = true;
  for (std::string_view rest = text_; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    const size_t start = line.find_first_not_of(" \t");
    if (start == std::string_view::npos || line[start] != '#') continue;
    Scanner in(line.substr(start + 1), Syntax::kMlir);
    const std::string_view name = in.PeekWord();
    if (in.Accept(name) && in.Accept('=') && in.AcceptWord("loc")) aliases_[name].location = in.Rest();
  }
}

// The first file that a location names is the innermost frame.
int32_t MlirSources::Resolve(std::string_view location, int depth, Context& context) {
  Scanner in(location, Syntax::kMlir);
  while (!in.AtEnd() && depth < kMaxNesting) {
    if (in.Peek() == '"') {
      const std::string_view file = in.String();
      if (in.Accept(':') && IsDigit(in.Peek())) return context.SourceIndex(file, Syntax::kMlir, in.Integer());
    } else if (in.Accept('#')) {
      if (!searched_) FindAliases();
      const auto found = aliases_.find(in.PeekWord());
      if (found == aliases_.end()) continue;
      Alias& alias = found->second;
      if (!alias.source) {
        alias.source = -1;  // This ends the recursion if the alias leads back to itself.
        alias.source = Resolve(alias.location, depth + 1, context);
      }
      if (*alias.source >= 0) return *alias.source;
    } else if (!in.AtEnd()) {
      in.MoveTo(in.place() + 1);
    }
  }
  return -1;
}

int32_t MlirSources::Read(Scanner& in, Context& context) {
  return in.AcceptWord("loc") ? Resolve(in.Group(), 0, context) : -1;
}

}  // namespace hlofarm::compiler::text
