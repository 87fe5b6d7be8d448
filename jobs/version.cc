// The build id changes with every edit of the compiler, so this file holds nothing else.
#include "jobs/backend_list.h"
#include "jobs/build_id.h"
#include "jobs/stages.h"

namespace hlofarm::jobs {

std::string_view CompilerVersion() {
  static const std::string version = Cat("hlofarm " HLOFARM_BUILD_ID ", ", LibraryVersions());
  return version;
}

}  // namespace hlofarm::jobs
