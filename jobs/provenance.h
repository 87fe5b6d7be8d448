// Records, for the reports, which ops of the model each call comes from.
#pragma once

#include <string>
#include <vector>

#include "artifact/provenance.h"
#include "compiler/buffers/link.h"
#include "compiler/fusion/partition.h"

namespace hlofarm::jobs {

// The calls of the result are in the order of the partition's program.
artifact::Provenance DescribeProgram(const compiler::Partition& partition, std::vector<std::string> sources,
                                     const options::CompileOptions& options);

// Reorders the calls as linking has scheduled them.
void FollowSchedule(const compiler::Computation& program, const compiler::LinkedProgram& linked,
                    artifact::Provenance& provenance);

}  // namespace hlofarm::jobs
