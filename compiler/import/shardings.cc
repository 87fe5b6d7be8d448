#include "compiler/import/shardings.h"

#include <algorithm>
#include <charconv>

namespace hlofarm::compiler::text {
namespace {

// Annotations are often strings within strings, so they are searched and not scanned.
template <typename Visit>
void ForEachAfter(std::string_view text, std::string_view marker, const Visit& visit) {
  for (size_t at = text.find(marker); at != std::string_view::npos; at = text.find(marker)) {
    text.remove_prefix(at + marker.size());
    visit(text);
  }
}

std::optional<int64_t> LeadingInteger(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  int64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return std::nullopt;
  return value;
}

// Multiplies the numbers that follow one of `marks` in the list at the start of `text`. The search for the list's end
// stops at the next list, so that a text full of unclosed lists takes linear time.
int64_t ProductInList(std::string_view text, std::string_view marks) {
  constexpr int64_t kMaxDevices = INT32_MAX;
  text = text.substr(0, text.find_first_of("[]", 1));
  int64_t product = 1;
  for (size_t at = text.find_first_of(marks); at != std::string_view::npos; at = text.find_first_of(marks, at + 1)) {
    const int64_t size = std::clamp<int64_t>(LeadingInteger(text.substr(at + 1)).value_or(1), 1, kMaxDevices);
    product = std::min(product * size, kMaxDevices);
  }
  return product;
}

}  // namespace

void NoteMesh(std::string_view mesh, Context& context, int32_t source) {
  mesh.remove_prefix(std::min(mesh.find('['), mesh.size()));
  if (!mesh.empty()) context.NoteDeviceCount(ProductInList(mesh, "="), PlaceOf(mesh), source);
}

void NoteSharding(std::string_view value, Context& context, int32_t source) {
  ForEachAfter(value, "devices=", [&](std::string_view tiles) {
    if (tiles.starts_with('[')) context.NoteDeviceCount(ProductInList(tiles, "[,"), PlaceOf(tiles), source);
  });
  ForEachAfter(value, "maximal device=", [&](std::string_view number) {
    if (const auto device = LeadingInteger(number)) context.NoteDevice(*device, PlaceOf(number), source);
  });
  // Shardy writes mesh<[...]>, and XLA mesh[...].
  ForEachAfter(value, "mesh", [&](std::string_view rest) {
    if (rest.starts_with("<[") || rest.starts_with('[')) NoteMesh(rest, context, source);
  });
}

void NoteShardings(const AttributeList& attributes, Context& context, int32_t source) {
  attributes.ForEach([&](std::string_view name, const Attribute& value) {
    if (name == "num_partitions" || name == "replica_count" || name == "mhlo.num_partitions" ||
        name == "mhlo.num_replicas") {
      context.NoteDeviceCount(value.Integer(), PlaceOf(name), source);
    } else if (name.ends_with("sharding") || name.ends_with("shardings")) {
      NoteSharding(value.text(), context, source);
    } else if (name.ends_with("frontend_attributes")) {
      // HLO keeps Shardy's meshes here, among texts of the user's own.
      const size_t first = value.text().find("xla.sdy.");
      if (first != std::string_view::npos) NoteSharding(value.text().substr(first), context, source);
    }
  });
}

std::string_view ReadAnnotations(Scanner& in, Context& context) {
  const std::string_view text = in.Group();
  AttributeList attributes(Syntax::kMlir);
  attributes.AddFieldsOf({text, Syntax::kMlir});
  NoteShardings(attributes, context);
  return text;
}

}  // namespace hlofarm::compiler::text
