#include <oneapi/dnnl/dnnl_version.h>

#include "jobs/build_id.h"
#include "jobs/stages.h"
#include "llvm/Config/llvm-config.h"

namespace hlofarm {

std::string_view CompilerVersion() {
  static const std::string version = Cat("hlofarm " HLOFARM_BUILD_ID ", LLVM " LLVM_VERSION_STRING ", oneDNN ",
                                         DNNL_VERSION_MAJOR, ".", DNNL_VERSION_MINOR, ".", DNNL_VERSION_PATCH);
  return version;
}

}  // namespace hlofarm
