#pragma once

#include "compiler/passes/passes.h"
#include "options/compile_options.h"

namespace hlofarm::compiler {

// Returns what the passes need to know of a request.
inline PassOptions PassOptionsFor(const options::CompileOptions& options) {
  return {.massively_parallel = options.target.is_gpu(),
          .fast_narrow_dots = options.target.is_gpu(),
          .highest_precision = options.matmul_precision == options::MatmulPrecision::kHighest,
          .sm = options.target.sm};
}

}  // namespace hlofarm::compiler
