#include "reports/farm/junit.h"

#include <pugixml.hpp>
#include <sstream>

#include "absl/strings/str_format.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::reports {
namespace {

void Set(pugi::xml_node node, const char* name, std::string_view value) {
  node.append_attribute(name).set_value(Printable(value).c_str());
}

}  // namespace

std::string JunitReport(const protocol::BatchStatus& status) {
  pugi::xml_document document;
  pugi::xml_node suite = document.append_child("testsuites").append_child("testsuite");
  Set(suite, "name", status.name.empty() ? status.id : status.name);
  Set(suite, "id", status.id);
  Set(suite, "tests", Cat(status.total()));
  Set(suite, "failures", Cat(status.failed));
  Set(suite, "errors", "0");
  Set(suite, "skipped", Cat(status.cancelled + status.open()));
  double seconds = 0;
  for (const protocol::EntryStatus& entry : status.entries) {
    seconds += entry.outcome.seconds;
    pugi::xml_node test = suite.append_child("testcase");
    Set(test, "classname", entry.target);
    Set(test, "name", entry.model);
    Set(test, "time", absl::StrFormat("%.3f", entry.outcome.seconds));
    if (entry.outcome.state == protocol::EntryState::kFailed) {
      const std::string error = ErrorLines(entry);
      const pugi::xml_node failure = test.append_child("failure");
      Set(failure, "message", error.substr(0, error.find('\n')));
      failure.text().set(error.c_str());
    } else if (entry.outcome.state != protocol::EntryState::kDone) {
      Set(test.append_child("skipped"), "message", Name(entry.outcome.state));
    }
  }
  Set(suite, "time", absl::StrFormat("%.3f", seconds));
  std::ostringstream text;
  document.save(text, "  ");
  return text.str();
}

}  // namespace hlofarm::reports
