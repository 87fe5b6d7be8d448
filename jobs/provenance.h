// Writes down, for the reports, where a program's calls came from.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "artifact/provenance.h"
#include "autotune/candidates.h"
#include "compiler/buffers/link.h"
#include "compiler/fusion/partition.h"
#include "jobs/stages.h"

namespace hlofarm {

// `jobs` are those of the partition's regions. The calls are in the order of the program.
Provenance DescribeProgram(const Partition& partition, std::span<const RegionJob> jobs,
                           std::vector<std::string> sources, const CompileOptions& options);

// Puts the calls in the order in which linking has put them.
void FollowSchedule(const Computation& program, const LinkedProgram& linked, Provenance& provenance);

}  // namespace hlofarm
