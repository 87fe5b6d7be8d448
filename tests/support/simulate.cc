// simulate FIRST_SEED COUNT: runs the farm's simulation on these seeds, and prints each violated invariant.
#include <cstdio>

#include "absl/strings/numbers.h"
#include "base/strings.h"
#include "tests/simulation/chaos.h"

int main(int argc, char** argv) {
  using namespace hlofarm::simulation;
  uint64_t first = 0;
  uint64_t count = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &first) || !absl::SimpleAtoi(argv[2], &count)) {
    std::fputs("usage: simulate FIRST_SEED COUNT\n", stderr);
    return 2;
  }
  ChaosReport total;
  for (uint64_t seed = first; seed < first + count; ++seed) total.Add(RunChaos(seed));
  std::string text;
  for (const std::string& violation : total.violations) hlofarm::Append(text, violation, "\n");
  for (int kind = 0; kind < kFaultKinds; ++kind)
    hlofarm::Append(text, total.injected[kind], " ", Name(static_cast<Fault>(kind)), "\n");
  hlofarm::Append(text, count, " seeds, ", total.jobs_run, " jobs, ", total.violations.size(), " violations, trace ",
                  absl::Hex(total.trace), "\n");
  std::fputs(text.c_str(), stdout);
  return total.violations.empty() ? 0 : 1;
}
