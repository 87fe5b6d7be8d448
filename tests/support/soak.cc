// Checks any number of random programs against the interpreter, or large ones against samples of their results.
#include <iostream>

#include "absl/strings/numbers.h"
#include "compiler/ir/printer.h"
#include "tests/support/compile.h"
#include "tests/support/large_program.h"

int main(int argc, char** argv) {
  using namespace hlofarm;
  const bool large = argc > 1 && std::string_view(argv[1]) == "large";
  if (large) {
    --argc;
    ++argv;
  }
  uint64_t first = 0;
  uint64_t count = 1;
  if (argc < 3 || argc > 5 || !absl::SimpleAtoi(argv[2], &first) || (argc > 3 && !absl::SimpleAtoi(argv[3], &count))) {
    std::cerr << "usage: soak [large] TARGET FIRST_SEED [COUNT [PREFERRED_BACKEND|any|tuned]]\n"
                 "       soak [large] print SEED\n";
    return 2;
  }
  if (std::string_view(argv[1]) == "print") {
    std::cout << (large ? compiler::Print(MakeLargeComputation(first).computation)
                        : compiler::Print(compiler::MakeRandomProgram(first).module));
    return 0;
  }
  const std::string mode = argc > 4 ? argv[4] : "";
  const absl::StatusOr<options::Target> target = jobs::ResolveTarget(argv[1]);
  if (!target.ok()) {
    std::cerr << target.status().message() << '\n';
    return 1;
  }
  const options::CompileOptions options{.target = *target,
                                        .prefer = mode == "any" || mode == "tuned" ? "" : mode,
                                        .effort = mode == "tuned" ? options::Effort::kFast : options::Effort::kOff};
  uint64_t wrong = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    std::cerr << seed << '\r';  // This names the program if it crashes.
    const absl::Status status = (large ? CheckLargeProgram : CheckRandomProgram)(seed, options, mode == "any");
    if (status.ok()) continue;
    std::cout << "seed " << seed << ": " << status.message() << '\n' << std::flush;
    ++wrong;
  }
  std::cout << count - wrong << " of " << count << " programs agree with the " << (large ? "reference" : "interpreter")
            << '\n';
  return wrong == 0 ? 0 : 1;
}
