#pragma once

#include <string>

#include "protocol/batch.h"

namespace hlofarm {

// Returns a JUnit XML report with a test case for each entry. A cancelled entry counts as skipped.
std::string JunitReport(const BatchStatus& status);

}  // namespace hlofarm
