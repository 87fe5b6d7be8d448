// Records, for the reports, which ops of the model each call comes from.
#pragma once

#include <string>
#include <vector>

#include "artifact/provenance.h"
#include "compiler/buffers/link.h"
#include "compiler/fusion/partition.h"

namespace hlofarm {

// The calls of the result are in the order of the partition's program.
Provenance DescribeProgram(const Partition& partition, std::vector<std::string> sources, const CompileOptions& options);

// Reorders the calls as linking has scheduled them.
void FollowSchedule(const Computation& program, const LinkedProgram& linked, Provenance& provenance);

}  // namespace hlofarm
