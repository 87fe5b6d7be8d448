#include "backends/tiled_dot/strip_code.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/str_join.h"
#include "backends/cuda_expressions.h"
#include "backends/tiled_dot/matmul.h"

namespace hlofarm::backends::tiled_dot {
namespace {

constexpr int64_t kRegisterBytes = 4;
// A constant's name is this and the number of its statement.
constexpr std::string_view kPrefix = "v_";

}  // namespace

std::string Loads::Add(const std::string& load, Type type, bool is_strip) {
  const auto number = std::ranges::find(loads_, load) - loads_.begin();
  if (number == size()) {
    loads_.push_back(load);
    Append(members_, is_strip ? Cat("Strip<", CudaStoredType(type), ">") : CudaStoredType(type), " m", number, ";\n");
    registers_ += CeilDiv(ByteWidth(type) * (is_strip ? kStripLength : 1), kRegisterBytes);
  }
  return Cat(object_, ".m", number);
}

std::string Loads::Define(std::string_view type, std::string_view function, std::string_view parameters) const {
  return Cat("struct ", type, " {\n", members_, "};\n__device__ ", type, " ", function, "(", parameters,
             ") const {\nreturn {", absl::StrJoin(loads_, ",\n"), "};\n}\n");
}

std::string Statements::Define(const std::string& expression, int instructions) {
  const auto [entry, is_new] = names_.try_emplace(expression, Cat(kPrefix, statements_.size()));
  if (is_new) statements_.push_back({Cat("const auto ", entry->second, " = ", expression, ";\n"), instructions});
  return entry->second;
}

void Statements::AddStore(std::string statement, int instructions) {
  statements_.push_back({std::move(statement), instructions, /*is_store=*/true});
}

std::string Statements::Unpack(Type type, const std::string& word, int64_t half) {
  std::string name = Define(CudaValueOfStored(type, Cat("u16(", word, " >> ", 16 * half, ")")), 1);
  halves_[name] = {word, half};
  return name;
}

bool Statements::ArePacked(const std::string& low, const std::string& high) const {
  const auto first = halves_.find(low);
  const auto second = halves_.find(high);
  return first != halves_.end() && second != halves_.end() && first->second.first == second->second.first &&
         first->second.second < second->second.second;
}

std::string Statements::Pack(Type type, const std::string& low, const std::string& high) {
  if (ArePacked(low, high)) return halves_[low].first;
  return Define(Cat("PackPair<", HalfTypeOf(type), ">(", low, ", ", high, ")"), 1);
}

Statements::Code Statements::Finish() const {
  std::vector<bool> is_needed(statements_.size());
  for (size_t number = statements_.size(); number-- > 0;) {
    if (!is_needed[number] && !statements_[number].is_store) continue;
    is_needed[number] = true;
    const std::string& text = statements_[number].text;
    for (size_t at = text.find(kPrefix); at != std::string::npos; at = text.find(kPrefix, at + 1)) {
      size_t used = number;
      std::from_chars(text.data() + at + kPrefix.size(), text.data() + text.size(), used);
      is_needed[used] = true;
    }
  }
  Code code;
  for (size_t number = 0; number < statements_.size(); ++number) {
    if (!is_needed[number]) continue;
    code.text += statements_[number].text;
    code.instructions += statements_[number].instructions;
  }
  return code;
}

}  // namespace hlofarm::backends::tiled_dot
