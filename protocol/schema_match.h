// Matches C++ types to a Cap'n Proto schema by name. Only wire.cc and its test include this header.
#pragma once

#include <capnp/schema.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/encoding.h"
#include "base/status.h"

namespace hlofarm::protocol {

using SchemaFields = std::vector<capnp::StructSchema::Field>;

inline bool IsSameName(std::string_view in_code, absl::string_view in_schema) {
  return absl::EqualsIgnoreCase(absl::StrReplaceAll(ToAbsl(in_code), {{"_", ""}}), in_schema);
}

// Returns the field for each name. Names match whatever their case and underscores, so `peak_bytes` finds `peakBytes`.
// It is an error if a name has no field, or if a field other than one called `retired` has no name.
inline absl::StatusOr<SchemaFields> MatchFieldNames(capnp::StructSchema schema,
                                                    const std::vector<std::string_view>& names) {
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

// Checks that `names`, such as "kLostData", begin with the schema's enumerants in order, and name no further one.
inline absl::Status MatchEnumeratorNames(capnp::EnumSchema schema, const std::vector<std::string_view>& names) {
  const auto enumerants = schema.getEnumerants();
  for (unsigned i = 0; i <= enumerants.size(); ++i) {
    const std::string_view name = names.at(i);
    const bool matches = i < enumerants.size() ? IsSameName(name, Cat("k", enumerants[i].getProto().getName().cStr()))
                                               : !name.starts_with('k');
    if (!matches) return Internal("the schema's ", schema.getShortDisplayName().cStr(), " differs at number ", i);
  }
  return absl::OkStatus();
}

// C++20 has no reflection, but the signature of a function spells out its template argument.
// It ends like "[T = hlofarm::Planned]".
inline std::string_view TemplateArgumentIn(std::string_view signature) {
  signature.remove_suffix(1);
  return signature.substr(signature.find_last_of(": ") + 1);
}

template <typename T>
std::string_view TypeName() {
  return TemplateArgumentIn(__PRETTY_FUNCTION__);
}
template <auto Value>
std::string_view EnumeratorName() {
  return TemplateArgumentIn(__PRETTY_FUNCTION__);
}

// Returns the field for each member of a struct.
template <typename T>
absl::StatusOr<SchemaFields> MatchSchema(capnp::StructSchema schema, const T& value) {
  std::vector<std::string_view> names;
  ForEachField(value, [&](std::string_view name, const auto& /*member*/) { names.push_back(name); });
  return MatchFieldNames(schema, names);
}

// Returns the field for each alternative of a variant. The union's fields are named after the alternatives' types.
template <typename... Alternatives>
absl::StatusOr<SchemaFields> MatchSchema(capnp::StructSchema schema, const std::variant<Alternatives...>& /*value*/) {
  return MatchFieldNames(schema, {TypeName<Alternatives>()...});
}

// Checks that an enum gives each enumerator the number that the schema gives it.
template <typename Enum>
absl::Status MatchEnum(capnp::EnumSchema schema) {
  constexpr size_t kMaxEnumerators = 32;
  return [&]<size_t... Number>(std::index_sequence<Number...>) {
    return MatchEnumeratorNames(schema, {EnumeratorName<static_cast<Enum>(Number)>()...});
  }(std::make_index_sequence<kMaxEnumerators>());
}

}  // namespace hlofarm::protocol
