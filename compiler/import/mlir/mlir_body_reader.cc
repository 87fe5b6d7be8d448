#include "compiler/import/mlir/mlir_body_reader.h"

#include "absl/container/flat_hash_map.h"
#include "compiler/import/shardings.h"
#include "compiler/import/statement.h"
#include "compiler/ir/limits.h"

namespace hlofarm::compiler::text {
namespace {

std::string_view WithoutDialect(std::string_view name) { return name.substr(name.find('.') + 1); }

// Reads one region, which is a function's body if there is no `outer`.
class RegionReader {
 public:
  RegionReader(Scanner& in, Context& context, const ModuleSymbols& module, RegionReader* outer)
      : in_(in), context_(context), module_(module), outer_(outer), depth_(outer != nullptr ? outer->depth_ + 1 : 0) {}

  Computation Read(std::vector<BlockArgument>& arguments) {
    out_.SetOrigin({context_.PositionOf(in_.place())});
    in_.Expect('{');
    if (in_.Accept('^')) {
      in_.Word("a label");
      if (in_.Peek() == '(') arguments = ReadArguments(in_, context_);
      in_.Expect(':');
    }
    for (const BlockArgument& argument : arguments) {
      if (argument.name.empty()) FailAt(in_.place(), "the arguments of this body need names");
      const Term term = out_.Parameters(argument.type);
      AppendArrays(term, parameters_);
      Define(argument.name, {term});
    }
    while (ReadOp()) {
    }
    in_.Expect('}');
    return out_.FinishWith(parameters_, ArraysOf(statement_.operands));
  }

 private:
  // "%x:2" names two terms, held here as a tuple.
  struct Named {
    Term term;
    bool is_pack = false;
  };

  // A constant is copied in, since a scalar body can take no further parameter, and a loop simplifies better with it.
  Value Import(Value outer) {
    if (const auto known = imported_.find(outer); known != imported_.end()) return known->second;
    const Normalizer& from = outer_->out_;
    const bool is_splat = from[outer].opcode == Opcode::kBroadcast && from.dims(from[outer].operands[0]).empty() &&
                          from[from[outer].operands[0]].opcode == Opcode::kConstant;
    context_.CountInstructions(1, 0, nullptr);
    if (from[outer].opcode == Opcode::kConstant || is_splat) {
      Instruction copy = from[outer];
      if (is_splat) copy.operands[0] = Import(copy.operands[0]);
      return imported_[outer] = out_.Add(std::move(copy));
    }
    captures_.push_back(outer);
    return imported_[outer] = parameters_.emplace_back(out_.Parameter(from.shape(outer)));
  }

  Term Import(const Term& outer) {
    if (!outer.elements) return {outer.array == kNoValue ? kNoValue : Import(outer.array)};
    context_.CountInstructions(0, std::ssize(*outer.elements), nullptr);
    std::vector<Term> elements;
    for (const Term& element : *outer.elements) elements.push_back(Import(element));
    return Term::Tuple(std::move(elements));
  }

  Term LookUp(std::string_view name, int64_t index) {
    const auto found = names_.find(name);
    if (found == names_.end()) {
      if (outer_ == nullptr) FailAt(PlaceOf(name) - 1, Quoted(Cat("%", name)), " is not defined above");
      return Import(outer_->LookUp(name, index));
    }
    const auto& [term, is_pack] = found->second;
    if (index < 0 || index >= (is_pack ? std::ssize(*term.elements) : 1)) {
      FailAt(PlaceOf(name) - 1, Quoted(Cat("%", name)), " has no result ", index);
    }
    return is_pack ? (*term.elements)[index] : term;
  }

  void Define(std::string_view name, const Named& named) {
    if (names_.emplace(name, named).second) return;
    FailAt(PlaceOf(name) - 1, Quoted(Cat("%", name)), " is defined twice");
  }

  Region ReadRegion(std::vector<BlockArgument> arguments = {}) {
    RegionReader inner(in_, context_, module_, this);
    if (inner.depth_ >= kMaxNesting) FailAt(in_.place(), "bodies nest past the limit of ", kMaxNesting, " levels");
    return {MakeBody(inner.Read(arguments)), std::move(inner.captures_)};
  }

  // Returns false after the block's terminator, whose operands stay in the statement.
  bool ReadOp() {
    statement_.Clear();
    const Place place = in_.place();
    statement_.origin.position = context_.PositionOf(place);
    context_.CountInstructions(1, 0, place);
    absl::InlinedVector<std::pair<std::string_view, int64_t>, 2> names;
    size_t results = 0;
    if (in_.Peek() == '%') {
      in_.ListUntil('=', [&] {
        in_.Expect('%');
        const std::string_view name = in_.Word();
        const int64_t count = in_.Accept(':') ? in_.Integer() : 1;
        if (count < 1 || count > kMaxInstructions) FailAt(PlaceOf(name), "this number of results is out of range");
        names.emplace_back(name, count);
        results += count;
      });
    }
    const bool generic = in_.Peek() == '"';
    statement_.name = generic ? in_.String() : in_.Word("an op, or a return");
    if (statement_.name == "call") statement_.name = "func.call";
    const bool ends_block = statement_.name == "return" || statement_.name.ends_with(".return");
    if (!ends_block && statement_.name.find('.') == std::string_view::npos) {
      FailAt(PlaceOf(statement_.name), "unknown op ", Quoted(statement_.name));
    }
    if (generic) {
      ReadGeneric();
    } else if (ends_block) {
      ReadPrettyReturn();
    } else {
      try {
        ReadPretty(results);
      } catch (const ReadError&) {
        if (IsKnownOp(statement_.name)) throw;
        throw ReadError{place, Unsupported("unknown op ", Quoted(statement_.name))};
      }
    }
    if (in_.AcceptWord("loc")) statement_.origin.source = module_.source(in_.Group());
    NoteShardings(statement_.attributes, context_, statement_.origin.source);
    if (ends_block) {
      statement_.attributes.CheckAllUnderstood(statement_.name);
      return false;
    }
    if (results != 0 && results != statement_.types.size()) {
      FailAt(place, results, " results are named, and the type has ", statement_.types.size());
    }
    AttachCallee();
    const std::vector<Term> terms = Lower(statement_, out_);
    auto next = terms.begin();
    for (const auto& [name, count] : names) {
      Define(name, count == 1 ? Named{*next} : Named{Term::Tuple({next, next + count}), true});
      next += count;
    }
    return true;
  }

  Term ReadOperand() {
    in_.Expect('%');
    const std::string_view name = in_.Word();
    return LookUp(name, in_.Accept('#') ? in_.Integer() : 0);
  }

  // Reads (%a, %b, ...), and returns that text.
  std::string_view ReadOperandList() {
    const Place start = in_.place();
    in_.List('(', ')', [&] { statement_.operands.push_back(ReadOperand()); });
    return {start, PlaceOf(in_.Adjacent())};
  }

  void ReadGeneric() {
    ReadOperandList();
    if (in_.Accept('<')) {
      statement_.attributes.ReadDictionary(in_);
      in_.Expect('>');
    }
    if (in_.Accept('(')) in_.ListUntil(')', [&] { statement_.regions.push_back(ReadRegion()); });
    if (in_.Peek() == '{') statement_.attributes.ReadDictionary(in_);
    in_.Expect(':');
    ReadFunctionType();
  }

  void ReadPretty(size_t results) {
    const std::string_view op = WithoutDialect(statement_.name);
    if (op == "reduce") return ReadPrettyReduce();
    if (op == "scan") return ReadPrettyScan();
    if (op == "while") return ReadPrettyWhile();
    if (op == "optimization_barrier" && in_.Accept("()")) return;
    ReadPrettyItems();
    in_.Expect(':');
    if (in_.Peek() == '(') return ReadFunctionType();
    // The short forms list the operands' types before an arrow, or end in those of the results.
    do statement_.types.push_back(ReadType(in_, context_));
    while (in_.Accept(','));
    if (in_.Accept("->") || in_.AcceptWord("to")) {
      statement_.types.clear();
      ReadResultTypes();
    } else if (statement_.types.size() > results) {
      statement_.types.erase(statement_.types.begin(), statement_.types.end() - results);
    }
  }

  // Between its name and its type, a pretty op has operands, "name = value" pairs, bare values and a dictionary.
  // Which of them in which order differs by op and does not matter.
  void ReadPrettyItems() {
    const bool has_body = statement_.name == "sdy.manual_computation";
    for (char next = in_.Peek(); next != ':'; next = in_.Peek()) {
      if (next == '(' && has_body && !statement_.attributes.empty()) {
        statement_.regions.push_back(ReadRegion(ReadArguments(in_, context_)));
      } else if (next == '(' || next == ')' || next == ',') {
        in_.Expect(next);
      } else if (next == '%') {
        statement_.operands.push_back(ReadOperand());
      } else if (next == '{') {
        statement_.attributes.ReadDictionary(in_);
      } else if (next == '@') {
        const Place start = in_.place();
        in_.Expect('@');
        in_.WordOrString();
        statement_.attributes.Add("", {start, PlaceOf(in_.Adjacent())});
      } else if (next == '}' || next == '=' || in_.AtEnd()) {
        in_.Expected("':' and a type");
      } else {
        const Place start = in_.place();
        std::string_view name = in_.PeekWord();
        if (!in_.Accept(name) || !in_.Accept('=')) {
          in_.MoveTo(start);
          name = "";
        }
        std::string_view value = in_.Chunk();
        // [0] x [1], and [b, f] x [i, o] -> [b, f]
        while (value.starts_with('[') && (in_.AcceptWord("x") || in_.Accept("->"))) {
          const std::string_view more = in_.Chunk();
          value = {PlaceOf(value), more.data() + more.size()};
        }
        statement_.attributes.Add(name, value);
      }
    }
  }

  // Reads (%x init: %a), (%y init: %b) applies OP across dimensions = [...] : TYPE, or the form that ends in "reducer"
  // and a body.
  void ReadPrettyReduce() {
    std::vector<Term> initials;
    do {
      in_.Expect('(');
      statement_.operands.push_back(ReadOperand());
      in_.Expect("init");
      in_.Expect(':');
      initials.push_back(ReadOperand());
      in_.Expect(')');
    } while (in_.Accept(','));
    statement_.operands.insert(statement_.operands.end(), initials.begin(), initials.end());
    const std::string_view combiner = in_.AcceptWord("applies") ? in_.Word("an op") : "";
    in_.Expect("across");
    ReadPrettyItems();
    in_.Expect(':');
    ReadFunctionType();

    if (!combiner.empty()) {
      if (statement_.types.size() != 1) FailAt(PlaceOf(combiner), "one op can reduce only one array");
      Statement inner(Syntax::kMlir);
      inner.name = combiner;
      inner.origin = statement_.origin;
      const WrittenType& scalar = inner.types.emplace_back(WrittenType{.shape = {statement_.types[0].shape.type, {}}});
      Normalizer body(context_);
      inner.operands = {body.Parameters(scalar), body.Parameters(scalar)};
      const Value result = Lower(inner, body)[0].array;
      statement_.regions.push_back({MakeBody(body.Finish(result))});
      return;
    }
    in_.Expect("reducer");
    std::vector<BlockArgument> arguments;
    std::vector<BlockArgument> elements;
    while (in_.Peek() == '(') {
      const Place place = in_.place();
      const std::vector<BlockArgument> pair = ReadArguments(in_, context_);
      if (pair.size() != 2) FailAt(place, "expected an accumulator and an element");
      arguments.push_back(pair[0]);
      elements.push_back(pair[1]);
    }
    arguments.insert(arguments.end(), elements.begin(), elements.end());
    statement_.regions.push_back(ReadRegion(std::move(arguments)));
  }

  // Reads (%inputs...) inits (%carries...) dimension=N attributes {...} {...} : TYPE.
  void ReadPrettyScan() {
    ReadOperandList();
    in_.Expect("inits");
    statement_.attributes.Add("inits", ReadOperandList());
    in_.Expect("dimension");
    in_.Expect('=');
    statement_.attributes.Add("dimension", in_.Word("a dimension"));
    if (in_.AcceptWord("attributes")) statement_.attributes.ReadDictionary(in_);
    statement_.regions.push_back(ReadRegion());
    in_.Expect(':');
    ReadFunctionType();
  }

  // Reads (%state = %initial, ...) : TYPES attributes {...} cond {...} do {...}.
  void ReadPrettyWhile() {
    std::vector<BlockArgument> state;
    in_.List('(', ')', [&] {
      in_.Expect('%');
      state.push_back({in_.Word()});
      in_.Expect('=');
      statement_.operands.push_back(ReadOperand());
    });
    for (BlockArgument& argument : state) {
      in_.Expect(statement_.types.empty() ? ':' : ',');
      argument.type = statement_.types.emplace_back(ReadType(in_, context_));
    }
    if (in_.AcceptWord("attributes")) statement_.attributes.ReadDictionary(in_);
    in_.Expect("cond");
    statement_.regions.push_back(ReadRegion(state));
    in_.Expect("do");
    statement_.regions.push_back(ReadRegion(state));
  }

  void ReadPrettyReturn() {
    if (in_.Peek() != '%') return;
    do statement_.operands.push_back(ReadOperand());
    while (in_.Accept(','));
    if (in_.Peek() == '{') statement_.attributes.ReadDictionary(in_);
    for (size_t operand = 0; operand < statement_.operands.size(); ++operand) {
      in_.Expect(operand == 0 ? ':' : ',');
      ReadOperandType(operand);
    }
  }

  void ReadOperandType(size_t operand) {
    const Place place = in_.place();
    const WrittenType type = ReadType(in_, context_);
    const Term& term = statement_.operands[operand];
    if (context_.shapes_are_real() && !out_.Matches(term, type)) {
      FailAt(place, "operand ", operand, " is ", out_.Describe(term), ", not ", type.ToString());
    }
  }

  void ReadFunctionType() {
    in_.Expect('(');
    for (size_t operand = 0; operand < statement_.operands.size(); ++operand) {
      if (operand > 0) in_.Expect(',');
      ReadOperandType(operand);
    }
    in_.Expect(')');
    in_.Expect("->");
    ReadResultTypes();
  }

  void ReadResultTypes() {
    const auto read = [&] { statement_.types.push_back(ReadType(in_, context_)); };
    in_.Accept('(') ? in_.ListUntil(')', read) : read();
  }

  void AttachCallee() {
    const std::string_view op = WithoutDialect(statement_.name);
    if (op != "call" && op != "composite" && op != "custom_call") return;
    std::vector<Shape> parameters;
    for (const Value array : ArraysOf(statement_.operands)) parameters.push_back(out_.shape(array));
    AttributeList& attributes = statement_.attributes;
    if (op != "custom_call") {
      const Attribute callee = op == "call" ? attributes.Get({"", "callee"}) : attributes.Get({"decomposition"});
      statement_.regions = {{module_.callee(callee.Word(), parameters, ArraysIn(statement_.types))}};
      return;
    }
    // Of the custom calls that we know, only the approximate top-k calls a function: the comparator of a sort.
    const auto called = attributes.Find({"called_computations"});
    if (!called || called->Elements().size() != 1) return;
    if (AttributeList(attributes).Get({"", "call_target_name"}).Word() != "ApproxTopK") return;
    std::vector<Shape> pairs;
    for (size_t i = 0; i < parameters.size() / 2; ++i) pairs.insert(pairs.end(), 2, {parameters[i].type, {}});
    statement_.regions = {{module_.callee(called->Elements()[0].Word(), pairs, {{Type::kPred, {}}})}};
  }

  Scanner& in_;
  Context& context_;
  const ModuleSymbols& module_;
  RegionReader* outer_;
  int depth_;
  Normalizer out_{context_};
  Statement statement_{Syntax::kMlir};
  absl::flat_hash_map<std::string_view, Named> names_;
  absl::flat_hash_map<Value, Value> imported_;  // Maps values of the outer region to their copies or parameters here.
  Values parameters_;
  Values captures_;
};

}  // namespace

std::vector<BlockArgument> ReadArguments(Scanner& in, Context& context) {
  std::vector<BlockArgument> arguments;
  in.List('(', ')', [&] {
    BlockArgument& argument = arguments.emplace_back();
    context.CountInstructions(1, 0, in.place());
    if (in.Accept('%')) {
      argument.name = in.Word();
      in.Expect(':');
    }
    argument.type = ReadType(in, context);
    if (in.Peek() == '{') argument.attributes = ReadAnnotations(in, context);
    if (in.AcceptWord("loc")) in.Group();
  });
  return arguments;
}

Computation ReadFunctionBody(Scanner& in, Context& context, const ModuleSymbols& module,
                             std::vector<BlockArgument>& arguments) {
  return RegionReader(in, context, module, nullptr).Read(arguments);
}

}  // namespace hlofarm::compiler::text
