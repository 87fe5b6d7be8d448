#pragma once

#include <string>

#include "protocol/batch.h"

namespace hlofarm {

// A JUnit XML report with a test case for each entry. One that was cancelled counts as skipped.
std::string JunitReport(const BatchStatus& status);

}  // namespace hlofarm
