#include "protocol/batch.h"

namespace hlofarm::protocol {
namespace {

constexpr size_t kMaxNameBytes = 250;
constexpr size_t kMaxPathBytes = 4096;

}  // namespace

bool IsPlainName(std::string_view text) {
  return !text.empty() && text.size() <= kMaxNameBytes && text != "." && text != ".." &&
         text.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

absl::Status CheckBatch(const BatchSpec& spec) {
  if (spec.id.size() != kBatchIdLength || spec.id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Invalid("a batch's id is ", kBatchIdLength, " hexadecimal digits");
  }
  if (spec.name.size() > kMaxNameBytes) return Invalid("a batch's name has at most ", kMaxNameBytes, " bytes");
  if (spec.entries() == 0) return Invalid("a batch needs a model and a target");
  if (spec.entries() > kMaxBatchEntries) {
    return Invalid("models times targets is ", spec.entries(), ", and the limit is ", kMaxBatchEntries,
                   "; split the batch");
  }
  for (const BatchModel& model : spec.models) {
    if (!IsPlainName(model.stem) || model.path.size() > kMaxPathBytes || model.error.size() > kMaxPathBytes) {
      return Invalid("no artifact can be named after the model '", model.path.substr(0, kMaxNameBytes), "'");
    }
  }
  for (const BatchTarget& target : spec.targets) {
    if (!IsPlainName(target.name)) return Invalid("no folder can be named after a target of the batch");
    if (!target.request.diagnostics.dump_folder.empty()) return Invalid("a batch writes no dumps");
  }
  return absl::OkStatus();
}

}  // namespace hlofarm::protocol
