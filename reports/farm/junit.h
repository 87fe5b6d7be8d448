#pragma once

#include <string>

#include "protocol/batch.h"

namespace hlofarm::reports {

// Returns a JUnit XML report with a test case for each entry. A cancelled entry counts as skipped.
std::string JunitReport(const protocol::BatchStatus& status);

}  // namespace hlofarm::reports
