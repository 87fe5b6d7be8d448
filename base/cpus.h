#pragma once

namespace hlofarm {

// Returns how many CPUs this process can keep busy, given its affinity and its cgroup's quota. It is at least 1.
int UsableCpus();

}  // namespace hlofarm
