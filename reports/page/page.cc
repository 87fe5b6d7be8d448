#include "reports/page/page.h"

#include "absl/strings/str_replace.h"
#include "reports/json.h"
#include "reports/page_template.h"

namespace hlofarm::reports {

std::string WritePage(const PageContents& contents) {
  // Escaping "<" ensures that no name from a model can end the script element.
  const std::string data = absl::StrReplaceAll(PageJson(contents), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPageTemplate, {{"PAGE_DATA", data}});
}

}  // namespace hlofarm::reports
