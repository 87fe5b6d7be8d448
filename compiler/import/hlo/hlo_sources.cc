#include "compiler/import/hlo/hlo_sources.h"

#include "compiler/import/attribute_list.h"

namespace hlofarm::compiler::text {

void HloSources::ReadTables(Scanner& in) {
  for (std::string_view table = in.PeekWord();
       table == "FileNames" || table == "FunctionNames" || table == "FileLocations" || table == "StackFrames";
       table = in.PeekWord()) {
    in.Word();
    while (IsDigit(in.Peek())) {
      const int64_t id = in.Integer();
      if (table.ends_with("Names")) {
        const std::string_view name = in.String();
        if (table == "FileNames") files_[id] = name;
        continue;
      }
      AttributeList row(Syntax::kHlo);
      row.ReadDictionary(in);
      if (table == "StackFrames") {
        frame_locations_[id] = row.IntegerOr({"file_location_id"}, 0);
      } else {
        locations_[id] = {row.IntegerOr({"file_name_id"}, 0), row.IntegerOr({"line"}, 0)};
      }
    }
  }
}

int32_t HloSources::IndexFor(std::string_view metadata, Context& context) {
  Scanner in(metadata, Syntax::kHlo);
  std::string_view file;
  int64_t line = 0;
  in.Expect('{');
  while (!in.Accept('}')) {
    const std::string_view key = in.Word();
    in.Expect('=');
    if (key == "source_file") {
      file = in.String();
    } else if (key == "source_line") {
      line = in.Integer();
    } else if (key == "stack_frame_id") {
      const Location location = locations_[frame_locations_[in.Integer()]];
      if (location.file != 0) std::tie(file, line) = std::pair(files_[location.file], location.line);
    } else {
      in.Chunk();
    }
    in.Accept(',');
  }
  return context.SourceIndex(file, Syntax::kHlo, line);
}

}  // namespace hlofarm::compiler::text
