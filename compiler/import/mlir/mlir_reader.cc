// Reads the outer syntax of MLIR text: the module and its functions.
#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "compiler/import/mlir/mlir_body_reader.h"
#include "compiler/import/shardings.h"
#include "compiler/import/syntaxes.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/verifier.h"

namespace hlofarm::compiler::text {
namespace {

// A function that is called before its definition has a body with nothing but the signature of that call.
struct Function {
  std::string_view name;  // Where it is first mentioned.
  std::shared_ptr<Computation> body = std::make_shared<Computation>();
  bool defined = false;
  bool is_public = false;
  std::vector<DonationRequest> donations;
};

// Finds the place in the user's program that an MLIR location gives for an op.
class MlirSources {
 public:
  MlirSources(std::string_view text, Context& context) : text_(text), context_(context) {}

  // Returns the index of the first file and line that the location names, which is the innermost frame, or else -1.
  int32_t Resolve(std::string_view location, int depth = 0) {
    Scanner in(location, Syntax::kMlir);
    while (!in.AtEnd() && depth < kMaxNesting) {
      if (in.Peek() == '"') {
        const std::string_view file = in.String();
        if (in.Accept(':') && IsDigit(in.Peek())) return context_.SourceIndex(file, Syntax::kMlir, in.Integer());
      } else if (in.Accept('#')) {
        if (!std::exchange(searched_, true)) FindAliases();
        const auto found = aliases_.find(in.PeekWord());
        if (found == aliases_.end()) continue;
        Alias& alias = found->second;
        if (!alias.source) {
          alias.source = -1;  // This ends the recursion if the alias leads back to itself.
          alias.source = Resolve(alias.location, depth + 1);
        }
        if (*alias.source >= 0) return *alias.source;
      } else if (!in.AtEnd()) {
        in.MoveTo(in.place() + 1);
      }
    }
    return -1;
  }

 private:
  struct Alias {
    std::string_view location;
    std::optional<int32_t> source;
  };

  // Most aliases are defined after their uses, each on a line of its own: #loc7 = loc("train.py":12:4)
  void FindAliases() {
    for (std::string_view rest = text_; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      const size_t start = line.find_first_not_of(" \t");
      if (start == std::string_view::npos || line[start] != '#') continue;
      Scanner in(line.substr(start + 1), Syntax::kMlir);
      const std::string_view name = in.PeekWord();
      if (in.Accept(name) && in.Accept('=') && in.AcceptWord("loc")) aliases_[name].location = in.Rest();
    }
  }

  std::string_view text_;
  Context& context_;
  bool searched_ = false;
  absl::flat_hash_map<std::string_view, Alias> aliases_;
};

class MlirReader {
 public:
  MlirReader(std::string_view text, Context& context)
      : in_(text, Syntax::kMlir), context_(context), sources_(text, context) {}

  // Functions that call each other own each other, and a long chain of them would unwind by recursion.
  ~MlirReader() {
    if (succeeded_) return;
    for (Function& function : functions_) *function.body = {};
  }

  WrittenModule Read() {
    while (!in_.AtEnd()) ReadItem(false);
    for (const Function& function : functions_) {
      if (function.defined) continue;
      const Position position = context_.PositionOf(PlaceOf(function.name));
      context_.Report(position, Invalid("no function ", Quoted(function.name), " is defined"));
    }
    const Function& entry = Entry();
    FailIfError(VerifyCallGraph(*entry.body));
    if (!context_.ok()) return {};
    WrittenModule module{std::move(*entry.body), entry.donations};
    ReleaseUnused(module.entry);
    succeeded_ = true;
    return module;
  }

 private:
  void ReleaseUnused(const Computation& entry) {
    absl::flat_hash_set<const Computation*> used;
    for (std::vector<const Computation*> pending = {&entry}; !pending.empty();) {
      const Computation* computation = pending.back();
      pending.pop_back();
      for (const Instruction& instruction : computation->instructions) {
        for (const Body& body : instruction.bodies) {
          if (used.insert(body.get()).second) pending.push_back(body.get());
        }
      }
    }
    for (Function& function : functions_) {
      if (!used.contains(function.body.get())) *function.body = {};
    }
  }

  const Function& Entry() {
    if (const auto main = numbers_.find("main"); main != numbers_.end()) return functions_[main->second];
    if (functions_.size() == 1) return functions_[0];
    if (std::ranges::count(functions_, true, &Function::is_public) != 1) {
      FailAt(in_.place(), "the module needs a function @main, or exactly one public function");
    }
    return *std::ranges::find(functions_, true, &Function::is_public);
  }

  Function& Named(std::string_view name) {
    const auto [entry, is_new] = numbers_.try_emplace(name, functions_.size());
    return is_new ? functions_.emplace_back(name) : functions_[entry->second];
  }

  Body Callee(std::string_view name, const std::vector<Shape>& parameters, const std::vector<Shape>& results) {
    const bool known = numbers_.contains(name);
    Function& function = Named(name);
    if (!known) {
      Builder outline;
      for (const Shape& shape : parameters) outline.Parameter(shape);
      Values values;
      for (const Shape& shape : results) values.push_back(outline.Iota(shape, 0));
      *function.body = outline.Finish(values);
    }
    return function.body;
  }

  void ReadItem(bool in_module) {
    if (in_.Accept("{-#")) return SkipResources();
    if (in_.Peek() == '#') return SkipAlias();
    const Place place = in_.place();
    const bool generic = in_.Peek() == '"';
    const std::string_view op = generic ? in_.String() : in_.Word("a module or a function");
    if (op == "func.func" || op == "func") {
      generic ? ReadGenericFunction() : ReadPrettyFunction();
    } else if (!in_module && (op == "module" || op == "builtin.module")) {
      ReadModuleOp(generic);
    } else if (op == "sdy.mesh") {
      ReadMesh(generic);
    } else if (op.starts_with("vhlo.")) {
      FailAt(place, "this is StableHLO's versioned form; turn it into plain text with: ",
             "stablehlo-opt --stablehlo-deserialize FILE");
    } else {
      FailAt(place, "expected a function, not ", Quoted(op));
    }
    if (in_.AcceptWord("loc")) in_.Group();
  }

  // The context reads the resources when a constant needs one.
  void SkipResources() {
    while (!in_.Accept("#-}")) {
      in_.Word();
      in_.Expect(':');
      in_.Group();
      in_.Accept(',');
    }
  }

  // Only locations and shardings are printed as aliases. Using one in an attribute that matters is an error there.
  void SkipAlias() {
    in_.Expect('#');
    in_.Word();
    in_.Expect('=');
    const std::string_view value = in_.Chunk();
    if (!value.starts_with("loc(")) NoteSharding(value, context_);
  }

  void ReadMesh(bool generic) {
    if (generic) {
      while (!in_.Accept(':')) NoteSharding(in_.Group(), context_);
      return ReadEmptyType();
    }
    in_.Expect('@');
    in_.WordOrString();
    in_.Expect('=');
    NoteMesh(in_.Chunk(), context_);
    if (in_.Peek() == '{') in_.Group();
  }

  void ReadEmptyType() {
    for (const std::string_view piece : {"(", ")", "->", "(", ")"}) in_.Expect(piece);
  }

  void ReadModuleBody() {
    in_.Expect('{');
    if (in_.Accept('^')) {
      in_.Word();
      in_.Expect(':');
    }
    while (!in_.Accept('}')) ReadItem(true);
  }

  void ReadModuleOp(bool generic) {
    if (generic) return NoteShardings(ReadGenericFrame([&] { ReadModuleBody(); }), context_);
    if (in_.Accept('@')) in_.WordOrString();
    AttributeList attributes(Syntax::kMlir);
    if (in_.AcceptWord("attributes")) attributes.ReadDictionary(in_);
    NoteShardings(attributes, context_);
    ReadModuleBody();
  }

  // Reads () <{...}> (REGION) {...} : () -> ().
  template <typename ReadRegion>
  AttributeList ReadGenericFrame(const ReadRegion& read_region) {
    AttributeList attributes(Syntax::kMlir);
    in_.Expect('(');
    in_.Expect(')');
    if (in_.Accept('<')) {
      attributes.ReadDictionary(in_);
      in_.Expect('>');
    }
    in_.Expect('(');
    read_region();
    in_.Expect(')');
    if (in_.Peek() == '{') attributes.ReadDictionary(in_);
    in_.Expect(':');
    ReadEmptyType();
    return attributes;
  }

  std::vector<WrittenType> ReadResults(Scanner& in) {
    std::vector<WrittenType> results;
    if (!in.Accept("->")) return results;
    if (!in.Accept('(')) return {ReadType(in, context_)};
    in.ListUntil(')', [&] {
      results.push_back(ReadType(in, context_));
      if (in.Peek() == '{') ReadAnnotations(in, context_);
    });
    return results;
  }

  void ReadPrettyFunction() {
    const bool is_private = in_.AcceptWord("private") || in_.AcceptWord("nested");
    if (!is_private) in_.AcceptWord("public");
    in_.Expect('@');
    const std::string_view name = in_.WordOrString();
    std::vector<BlockArgument> arguments = ReadArguments(in_, context_);
    const std::vector<WrittenType> results = ReadResults(in_);
    if (in_.AcceptWord("attributes")) in_.Group();
    if (in_.Peek() != '{' || in_.Rest().starts_with("{-#"))
      FailAt(PlaceOf(name), "the function ", Quoted(name), " has no body");
    Computation body = ReadFunctionBody(in_, context_, symbols_, arguments);
    Define(name, !is_private, std::move(body), arguments, results);
  }

  void ReadGenericFunction() {
    std::vector<BlockArgument> arguments;
    Computation body;
    AttributeList attributes = ReadGenericFrame([&] { body = ReadFunctionBody(in_, context_, symbols_, arguments); });
    attributes.ForEach([&](std::string_view name, const Attribute& lists) {
      if (name != "arg_attrs" && name != "res_attrs") return;
      for (const Attribute& list : lists.Elements()) {
        Scanner in = list.Scan();
        ReadAnnotations(in, context_);
      }
    });
    if (const auto lists = attributes.Find({"arg_attrs"})) {
      const std::vector<Attribute> elements = lists->Elements();
      if (elements.size() != arguments.size()) FailAt(PlaceOf(lists->text()), "expected one entry for each argument");
      for (size_t i = 0; i < elements.size(); ++i) arguments[i].attributes = elements[i].text();
    }
    Scanner type = attributes.Get({"function_type"}).Scan();
    type.Group();
    const auto visibility = attributes.Find({"sym_visibility"});
    Define(attributes.Get({"sym_name"}).Word(), !visibility || visibility->Word() == "public", std::move(body),
           arguments, ReadResults(type));
  }

  void Define(std::string_view name, bool is_public, Computation body, const std::vector<BlockArgument>& arguments,
              const std::vector<WrittenType>& results) {
    const bool called = numbers_.contains(name);
    Function& function = Named(name);
    if (function.defined) FailAt(PlaceOf(name), "the function ", Quoted(name), " is defined twice");
    const Computation& call = *function.body;
    if (context_.shapes_are_real()) {
      if (body.ShapesOf(body.results) != ArraysIn(results)) {
        FailAt(PlaceOf(name), "what ", Quoted(name), " returns does not match its type");
      }
      if (called && (call.ShapesOf(call.parameters) != body.ShapesOf(body.parameters) ||
                     call.ShapesOf(call.results) != body.ShapesOf(body.results))) {
        FailAt(PlaceOf(function.name), "the type of this call does not match the function ", Quoted(name));
      }
    }
    *function.body = std::move(body);
    function.defined = true;
    function.is_public = is_public;
    function.donations = ReadDonations(arguments, results);
  }

  std::vector<DonationRequest> ReadDonations(const std::vector<BlockArgument>& arguments,
                                             const std::vector<WrittenType>& results) {
    const std::vector<int64_t> first_arrays = FirstArrays(results);
    std::vector<DonationRequest> donations;
    int64_t parameter = 0;
    for (const BlockArgument& argument : arguments) {
      if (!argument.attributes.empty() && argument.type.kind == WrittenType::Kind::kArray) {
        AttributeList attributes(Syntax::kMlir);
        attributes.AddFieldsOf({argument.attributes, Syntax::kMlir});
        if (const auto output = attributes.Find({"tf.aliasing_output"})) {
          const int64_t number = output->Integer();
          if (number < 0 || number >= std::ssize(results))
            FailAt(PlaceOf(output->text()), "there is no result ", number);
          donations.push_back({context_.PositionOf(PlaceOf(output->text())), parameter, first_arrays[number]});
        } else if (attributes.BoolOr({"jax.buffer_donor"}, false)) {
          donations.push_back({context_.PositionOf(PlaceOf(argument.attributes)), parameter});
        }
      }
      parameter += FirstArrays({&argument.type, 1}).back();
    }
    return donations;
  }

  Scanner in_;
  Context& context_;
  MlirSources sources_;
  const ModuleSymbols symbols_{std::bind_front(&MlirReader::Callee, this),
                               [this](std::string_view location) { return sources_.Resolve(location); }};
  std::vector<Function> functions_;
  absl::flat_hash_map<std::string_view, size_t> numbers_;
  bool succeeded_ = false;
};

}  // namespace

WrittenModule ReadMlir(std::string_view text, Context& context) { return MlirReader(text, context).Read(); }

}  // namespace hlofarm::compiler::text
