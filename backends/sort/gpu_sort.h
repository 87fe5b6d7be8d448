// Plans the launches that sort on a GPU.
#pragma once

#include <vector>

#include "backends/cuda_source.h"
#include "runtime/calls/sort/sort_calls.h"

namespace hlofarm::backends {

// The tunable parameters of the kernels.
struct GpuSortOptions {
  int64_t merge_items = 0;    // The most keys for each thread of a merge sort; 0 asks for a radix sort.
  int64_t radix_threads = 0;  // The threads of a block of a radix sort.
  int64_t radix_items = 0;    // The keys for each of those.
  int64_t select_items = 0;   // The most keys for each thread of a selection; 0 sorts whole rows.
  HF_FIELDS(GpuSortOptions, merge_items, radix_threads, radix_items, select_items);
};

// Returns the options worth tuning, the default first. No two give the same launches. `sort.inner` must be 1.
std::vector<GpuSortOptions> ListGpuSortOptions(const runtime::SortRows& sort, int sm);

// The launches of a sort, in order, and the scratch memory that they use.
struct GpuSortPlan {
  std::vector<CudaLaunch> launches;
  int64_t scratch_bytes = 0;
};

GpuSortPlan PlanGpuSort(const runtime::SortRows& sort, const GpuSortOptions& options, int sm, int scratch_buffer);

}  // namespace hlofarm::backends
