#include "protocol/schema_match.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace hlofarm::protocol {
namespace {

bool IsSameName(std::string_view in_code, absl::string_view in_schema) {
  return absl::EqualsIgnoreCase(absl::StrReplaceAll(ToAbsl(in_code), {{"_", ""}}), in_schema);
}

}  // namespace

absl::StatusOr<SchemaFields> MatchFieldNames(capnp::StructSchema schema, const std::vector<std::string_view>& names) {
  const char* type = schema.getShortDisplayName().cStr();
  SchemaFields fields(names.size());
  std::vector<std::string_view> unmatched = names;
  for (const capnp::StructSchema::Field field : schema.getFields()) {
    const absl::string_view field_name = field.getProto().getName().cStr();
    if (field_name == "retired") continue;
    const auto name = std::ranges::find_if(names, [&](std::string_view own) { return IsSameName(own, field_name); });
    if (name == names.end()) return Internal("the schema's field ", type, ".", field_name, " has no member");
    fields[name - names.begin()] = field;
    std::erase(unmatched, *name);
  }
  if (!unmatched.empty()) return Internal("the schema's ", type, " has no field for ", unmatched.front());
  return fields;
}

absl::Status MatchEnumeratorNames(capnp::EnumSchema schema, const std::vector<std::string_view>& names) {
  const auto enumerants = schema.getEnumerants();
  for (unsigned i = 0; i <= enumerants.size(); ++i) {
    const std::string_view name = names.at(i);
    const bool matches = i < enumerants.size() ? IsSameName(name, Cat("k", enumerants[i].getProto().getName().cStr()))
                                               : !name.starts_with('k');
    if (!matches) return Internal("the schema's ", schema.getShortDisplayName().cStr(), " differs at number ", i);
  }
  return absl::OkStatus();
}

// The signature ends like "[T = hlofarm::Planned]".
std::string_view TemplateArgumentIn(std::string_view signature) {
  signature.remove_suffix(1);
  return signature.substr(signature.find_last_of(": ") + 1);
}

}  // namespace hlofarm::protocol
