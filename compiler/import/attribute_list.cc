#include "compiler/import/attribute_list.h"

#include <algorithm>
#include <functional>

#include "absl/strings/match.h"

namespace hlofarm::compiler::text {
namespace {

constexpr size_t kMaxAttributes = 256;
constexpr size_t kMaxListLength = 1 << 16;

constexpr std::string_view kHloAnnotations[] = {
    "metadata", "sharding",   "frontend_attributes",   "backend_config", "control-predecessors",
    "origin",   "statistics", "parameter_replication", "original_value", "output_to_operand_aliasing"};
constexpr std::string_view kMlirAnnotationPrefixes[] = {"mhlo.", "sdy.",      "jax.",          "tf.",          "torch.",
                                                        "xla.",  "xla_shape", "result_layout", "source_layout"};

bool IsAnnotation(std::string_view name, Syntax syntax) {
  if (syntax == Syntax::kHlo) return std::ranges::count(kHloAnnotations, name) > 0;
  return std::ranges::any_of(kMlirAnnotationPrefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

char TakeOpener(Scanner& in) {
  if (in.Accept('[')) return ']';
  if (in.Accept('<')) return '>';
  if (in.Accept('(')) return ')';
  if (!in.Accept('{')) in.Expected("an opening bracket");
  return '}';
}

void ReadIntegers(Scanner& in, int depth, Dims& values) {
  const char next = in.Peek();
  if (depth < 2 && (next == '[' || next == '{'))
    return in.ListUntil(TakeOpener(in), [&] { ReadIntegers(in, depth + 1, values); });
  if (values.size() == kMaxListLength) FailAt(in.place(), "this list is too long");
  values.push_back(in.AcceptWord("true") ? 1 : in.AcceptWord("false") ? 0 : in.Integer());
  if (depth > 0 && in.Accept(':')) in.Word("a type");
}

// Reads the rest of dense<...> : tensor<AxBxi64>.
Dims ReadDense(Scanner& in) {
  Dims values;
  in.Expect('<');
  const bool splat = in.Peek() != '[' && in.Peek() != '>';
  if (in.Peek() != '>') ReadIntegers(in, 0, values);
  in.Expect('>');
  in.Expect(':');
  const Place type = in.place();
  in.Expect("tensor<");
  size_t count = 1;
  while (IsDigit(in.Peek())) {
    count *= std::min<size_t>(in.Integer(), kMaxListLength + 1);
    if (count > kMaxListLength) FailAt(type, "this list is too long");
    in.Expect('x');
  }
  in.Word("a type");
  in.Expect('>');
  if (splat) return Dims(count, values[0]);
  if (values.size() != count) FailAt(type, "this type does not hold ", values.size(), " elements");
  return values;
}

Dims ReadAnyList(Scanner& in) {
  if (in.AcceptWord("dense")) return ReadDense(in);
  Dims values;
  if (in.AcceptWord("array")) {
    in.Expect('<');
    in.Word("a type");
    in.Accept(':');
    in.ListUntil('>', [&] { ReadIntegers(in, 2, values); });
  } else {
    ReadIntegers(in, 0, values);
  }
  return values;
}

// Reads a value with `read`. Nothing may follow it but, in MLIR, its type.
template <typename Read>
auto ReadWhole(Scanner in, Read read) {
  auto value = std::invoke(read, in);
  if (in.syntax() == Syntax::kMlir && in.Accept(':')) in.Word("a type");
  in.ExpectEnd();
  return value;
}

}  // namespace

int64_t Attribute::Integer() const { return ReadWhole(Scan(), &Scanner::Integer); }
double Attribute::Real() const { return ReadWhole(Scan(), &Scanner::Real); }
Dims Attribute::Integers() const { return ReadWhole(Scan(), ReadAnyList); }

std::string_view Attribute::Word() const {
  Scanner in = Scan();
  std::string_view word;
  if (in.Accept('#')) in.Word();
  if (in.Accept('<')) {
    do word = in.Word();
    while (!in.Accept('>'));
  } else {
    in.Accept(syntax_ == Syntax::kMlir ? '@' : '%');
    word = in.WordOrString();
  }
  in.ExpectEnd();
  return word;
}

size_t Attribute::Choice(std::span<const std::string_view> spellings) const {
  const std::string_view word = Word();
  std::string expected;
  for (size_t i = 0; i < spellings.size(); ++i) {
    if (absl::EqualsIgnoreCase(ToAbsl(word), ToAbsl(spellings[i]))) return i;
  }
  for (const std::string_view spelling : spellings) Append(expected, expected.empty() ? "" : ", ", spelling);
  FailAt(PlaceOf(word), Quoted(word), " is none of ", expected);
}

std::vector<Attribute> Attribute::Elements() const {
  Scanner in = Scan();
  std::vector<Attribute> elements;
  in.ListUntil(TakeOpener(in), [&] { elements.emplace_back(in.Item(), syntax_); });
  in.ExpectEnd();
  return elements;
}

void AttributeList::Add(std::string_view name, std::string_view value, Syntax syntax) {
  if (entries_.size() == kMaxAttributes) FailAt(PlaceOf(value), "more than ", kMaxAttributes, " attributes");
  if (!name.empty() && std::ranges::count(entries_, name, &Entry::name) > 0) {
    FailAt(PlaceOf(name), "the attribute ", Quoted(name), " is given twice");
  }
  entries_.push_back({name, value, syntax});
}

void AttributeList::ReadDictionary(Scanner& in) {
  const char closer = TakeOpener(in);
  while (!in.Accept(closer)) {
    const std::string_view name = in.WordOrString();
    if (!in.Accept('=')) {
      Add(name, name.substr(name.size()));
    } else {
      Add(name, in.syntax() == Syntax::kMlir ? in.Item() : in.Chunk(), in.syntax());
    }
    in.Accept(',');
  }
}

void AttributeList::AddFieldsOf(const Attribute& attribute) {
  Scanner in = attribute.Scan();
  if (in.Accept('#')) in.Word();
  ReadDictionary(in);
  in.ExpectEnd();
}

std::optional<Attribute> AttributeList::Find(Names names) {
  for (Entry& entry : entries_) {
    if (entry.understood || std::ranges::find(names, entry.name) == names.end()) continue;
    entry.understood = true;
    return Attribute(entry.value, entry.syntax);
  }
  return std::nullopt;
}

Attribute AttributeList::Get(Names names) {
  const std::optional<Attribute> attribute = Find(names);
  const std::string_view* name = names.begin();
  if (!attribute)
    Fail("the attribute '", syntax_ == Syntax::kMlir && names.size() > 1 && !name[1].empty() ? name[1] : *name,
         "' is missing");
  return *attribute;
}

void AttributeList::CheckAllUnderstood(std::string_view owner) const {
  for (const Entry& entry : entries_) {
    if (entry.understood || IsAnnotation(entry.name, syntax_)) continue;
    if (entry.name.empty()) FailAt(PlaceOf(entry.value), owner, " does not take ", Quoted(entry.value));
    FailAt(PlaceOf(entry.name), owner, " has no attribute ", Quoted(entry.name));
  }
}

}  // namespace hlofarm::compiler::text
