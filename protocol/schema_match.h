// Matches C++ types to a Cap'n Proto schema by name. Only wire.cc and its test include this header.
#pragma once

#include <capnp/schema.h>

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/encoding.h"
#include "base/status.h"

namespace hlofarm::protocol {

using SchemaFields = std::vector<capnp::StructSchema::Field>;

// Returns the field for each name. Names match whatever their case and underscores, so `peak_bytes` finds `peakBytes`.
// It is an error if a name has no field, or if a field other than one called `retired` has no name.
absl::StatusOr<SchemaFields> MatchFieldNames(capnp::StructSchema schema, const std::vector<std::string_view>& names);
// Checks that `names`, such as "kLostData", begin with the schema's enumerants in order, and name no further one.
absl::Status MatchEnumeratorNames(capnp::EnumSchema schema, const std::vector<std::string_view>& names);

// C++20 has no reflection, but the signature of a function spells out its template argument.
std::string_view TemplateArgumentIn(std::string_view signature);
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
