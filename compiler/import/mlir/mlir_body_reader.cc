#include "compiler/import/mlir/mlir_body_reader.h"

#include "compiler/import/shardings.h"
#include "compiler/ir/limits.h"

namespace hlofarm::compiler::text {
namespace {

std::string_view WithoutDialect(std::string_view name) { return name.substr(name.find('.') + 1); }

bool IsTerminator(std::string_view name) { return name == "return" || name.ends_with(".return"); }

}  // namespace

// A constant is copied in, since a scalar body can take no further parameter, and a loop simplifies better with it.
Value MlirBodyReader::Import(Scope& scope, Value outer) {
  if (const auto known = scope.imported.find(outer); known != scope.imported.end()) return known->second;
  const Normalizer& from = scope.outer->out;
  const bool is_splat = from[outer].opcode == Opcode::kBroadcast && from.dims(from[outer].operands[0]).empty() &&
                        from[from[outer].operands[0]].opcode == Opcode::kConstant;
  scope.out.context().CountInstructions(1, 0, nullptr);
  if (from[outer].opcode == Opcode::kConstant || is_splat) {
    Instruction copy = from[outer];
    if (is_splat) copy.operands[0] = Import(scope, copy.operands[0]);
    return scope.imported[outer] = scope.out.Add(std::move(copy));
  }
  scope.captures.push_back(outer);
  return scope.imported[outer] = scope.parameters.emplace_back(scope.out.Parameter(from.shape(outer)));
}

Term MlirBodyReader::Import(Scope& scope, const Term& outer) {
  if (!outer.elements) return {outer.array == kNoValue ? kNoValue : Import(scope, outer.array)};
  scope.out.context().CountInstructions(0, std::ssize(*outer.elements), nullptr);
  std::vector<Term> elements;
  for (const Term& element : *outer.elements) elements.push_back(Import(scope, element));
  return Term::Tuple(std::move(elements));
}

Term MlirBodyReader::LookUp(Scope& scope, std::string_view name, int64_t index) {
  const auto found = scope.names.find(name);
  if (found == scope.names.end()) {
    if (scope.outer == nullptr) FailAt(PlaceOf(name) - 1, Quoted(Cat("%", name)), " is not defined above");
    return Import(scope, LookUp(*scope.outer, name, index));
  }
  const auto& [term, is_pack] = found->second;
  if (index < 0 || index >= (is_pack ? std::ssize(*term.elements) : 1)) {
    FailAt(PlaceOf(name) - 1, Quoted(Cat("%", name)), " has no result ", index);
  }
  return is_pack ? (*term.elements)[index] : term;
}

void MlirBodyReader::Define(Scope& scope, std::string_view name, const Named& named) {
  if (scope.names.emplace(name, named).second) return;
  FailAt(PlaceOf(name) - 1, Quoted(Cat("%", name)), " is defined twice");
}

std::vector<BlockArgument> MlirBodyReader::ReadArguments() {
  std::vector<BlockArgument> arguments;
  in_.Expect('(');
  in_.ListUntil(')', [&] {
    BlockArgument& argument = arguments.emplace_back();
    context_.CountInstructions(1, 0, in_.place());
    if (in_.Accept('%')) {
      argument.name = in_.Word();
      in_.Expect(':');
    }
    argument.type = ReadType(in_, context_);
    if (in_.Peek() == '{') argument.attributes = ReadAnnotations(in_, context_);
    if (in_.AcceptWord("loc")) in_.Group();
  });
  return arguments;
}

Computation MlirBodyReader::ReadFunctionBody(std::vector<BlockArgument>& arguments) {
  Scope scope(context_, nullptr);
  return ReadBlock(scope, arguments);
}

Region MlirBodyReader::ReadRegion(Scope& outer, std::vector<BlockArgument> arguments) {
  Scope scope(context_, &outer);
  if (scope.depth >= kMaxNesting) FailAt(in_.place(), "bodies nest past the limit of ", kMaxNesting, " levels");
  Body body = MakeBody(ReadBlock(scope, arguments));
  return {std::move(body), std::move(scope.captures)};
}

Computation MlirBodyReader::ReadBlock(Scope& scope, std::vector<BlockArgument>& arguments) {
  scope.out.SetOrigin({context_.PositionOf(in_.place())});
  in_.Expect('{');
  if (in_.Accept('^')) {
    in_.Word("a label");
    if (in_.Peek() == '(') arguments = ReadArguments();
    in_.Expect(':');
  }
  for (const BlockArgument& argument : arguments) {
    if (argument.name.empty()) FailAt(in_.place(), "the arguments of this body need names");
    const Term term = scope.out.Parameters(argument.type);
    AppendArrays(term, scope.parameters);
    Define(scope, argument.name, {term});
  }
  Statement statement(Syntax::kMlir);
  while (ReadOp(scope, statement)) {
  }
  in_.Expect('}');
  Values results;
  for (const Term& term : statement.operands) AppendArrays(term, results);
  return scope.out.FinishWith(scope.parameters, results);
}

bool MlirBodyReader::ReadOp(Scope& scope, Statement& statement) {
  statement.Clear();
  const Place place = in_.place();
  statement.origin.position = context_.PositionOf(place);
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
  statement.name = generic ? in_.String() : in_.Word("an op, or a return");
  if (statement.name == "call") statement.name = "func.call";
  const bool ends_block = IsTerminator(statement.name);
  if (!ends_block && statement.name.find('.') == std::string_view::npos) {
    FailAt(PlaceOf(statement.name), "unknown op ", Quoted(statement.name));
  }
  if (generic) {
    ReadGeneric(scope, statement);
  } else if (ends_block) {
    ReadPrettyReturn(scope, statement);
  } else {
    try {
      ReadPretty(scope, statement, results);
    } catch (const ReadError&) {
      if (IsKnownOp(statement.name)) throw;
      throw ReadError{place, Unsupported("unknown op ", Quoted(statement.name))};
    }
  }
  statement.origin.source = sources_.Read(in_, context_);
  NoteShardings(statement.attributes, context_, statement.origin.source);
  if (ends_block) {
    statement.attributes.CheckAllUnderstood(statement.name);
    return false;
  }
  if (results != 0 && results != statement.types.size()) {
    FailAt(place, results, " results are named, and the type has ", statement.types.size());
  }
  AttachCallee(scope, statement);
  const std::vector<Term> terms = Lower(statement, scope.out);
  auto next = terms.begin();
  for (const auto& [name, count] : names) {
    Define(scope, name, count == 1 ? Named{*next} : Named{Term::Tuple({next, next + count}), true});
    next += count;
  }
  return true;
}

Term MlirBodyReader::ReadOperand(Scope& scope) {
  in_.Expect('%');
  const std::string_view name = in_.Word();
  return LookUp(scope, name, in_.Accept('#') ? in_.Integer() : 0);
}

void MlirBodyReader::ReadGeneric(Scope& scope, Statement& statement) {
  in_.Expect('(');
  in_.ListUntil(')', [&] { statement.operands.push_back(ReadOperand(scope)); });
  if (in_.Accept('<')) {
    statement.attributes.ReadDictionary(in_);
    in_.Expect('>');
  }
  if (in_.Accept('(')) in_.ListUntil(')', [&] { statement.regions.push_back(ReadRegion(scope)); });
  if (in_.Peek() == '{') statement.attributes.ReadDictionary(in_);
  in_.Expect(':');
  ReadFunctionType(scope, statement);
}

void MlirBodyReader::ReadPretty(Scope& scope, Statement& statement, size_t results) {
  const std::string_view op = WithoutDialect(statement.name);
  if (op == "reduce") return ReadPrettyReduce(scope, statement);
  if (op == "scan") return ReadPrettyScan(scope, statement);
  if (op == "while") return ReadPrettyWhile(scope, statement);
  if (op == "optimization_barrier" && in_.Accept("()")) return;
  ReadPrettyItems(scope, statement);
  in_.Expect(':');
  if (in_.Peek() == '(') return ReadFunctionType(scope, statement);
  // The short forms list the operands' types before an arrow, or end in those of the results.
  do statement.types.push_back(ReadType(in_, context_));
  while (in_.Accept(','));
  if (in_.Accept("->") || in_.AcceptWord("to")) {
    statement.types.clear();
    ReadResultTypes(statement);
  } else if (statement.types.size() > results) {
    statement.types.erase(statement.types.begin(), statement.types.end() - results);
  }
}

// Between its name and its type, a pretty op has operands, "name = value" pairs, bare values and a dictionary.
// Which of them in which order differs by op and does not matter.
void MlirBodyReader::ReadPrettyItems(Scope& scope, Statement& statement) {
  const bool has_body = statement.name == "sdy.manual_computation";
  for (char next = in_.Peek(); next != ':'; next = in_.Peek()) {
    if (next == '(' && has_body && !statement.attributes.empty()) {
      statement.regions.push_back(ReadRegion(scope, ReadArguments()));
    } else if (next == '(' || next == ')' || next == ',') {
      in_.Expect(next);
    } else if (next == '%') {
      statement.operands.push_back(ReadOperand(scope));
    } else if (next == '{') {
      statement.attributes.ReadDictionary(in_);
    } else if (next == '@') {
      const Place start = in_.place();
      in_.Expect('@');
      in_.WordOrString();
      statement.attributes.Add("", {start, PlaceOf(in_.Adjacent())});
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
      statement.attributes.Add(name, value);
    }
  }
}

// Reads (%x init: %a), (%y init: %b) applies OP across dimensions = [...] : TYPE, or the form that ends in "reducer"
// and a body.
void MlirBodyReader::ReadPrettyReduce(Scope& scope, Statement& statement) {
  std::vector<Term> initials;
  do {
    in_.Expect('(');
    statement.operands.push_back(ReadOperand(scope));
    in_.Expect("init");
    in_.Expect(':');
    initials.push_back(ReadOperand(scope));
    in_.Expect(')');
  } while (in_.Accept(','));
  statement.operands.insert(statement.operands.end(), initials.begin(), initials.end());
  const std::string_view combiner = in_.AcceptWord("applies") ? in_.Word("an op") : "";
  in_.Expect("across");
  ReadPrettyItems(scope, statement);
  in_.Expect(':');
  ReadFunctionType(scope, statement);

  if (!combiner.empty()) {
    if (statement.types.size() != 1) FailAt(PlaceOf(combiner), "one op can reduce only one array");
    Statement inner(Syntax::kMlir);
    inner.name = combiner;
    inner.origin = statement.origin;
    const WrittenType& scalar = inner.types.emplace_back(WrittenType{.shape = {statement.types[0].shape.type, {}}});
    Normalizer body(context_);
    inner.operands = {body.Parameters(scalar), body.Parameters(scalar)};
    const Value result = Lower(inner, body)[0].array;
    statement.regions.push_back({MakeBody(body.Finish(result))});
    return;
  }
  in_.Expect("reducer");
  std::vector<BlockArgument> arguments;
  std::vector<BlockArgument> elements;
  while (in_.Peek() == '(') {
    const Place place = in_.place();
    const std::vector<BlockArgument> pair = ReadArguments();
    if (pair.size() != 2) FailAt(place, "expected an accumulator and an element");
    arguments.push_back(pair[0]);
    elements.push_back(pair[1]);
  }
  arguments.insert(arguments.end(), elements.begin(), elements.end());
  statement.regions.push_back(ReadRegion(scope, std::move(arguments)));
}

// Reads (%inputs...) inits (%carries...) dimension=N attributes {...} {...} : TYPE.
void MlirBodyReader::ReadPrettyScan(Scope& scope, Statement& statement) {
  const auto read_operands = [&] {
    const Place start = in_.place();
    in_.Expect('(');
    in_.ListUntil(')', [&] { statement.operands.push_back(ReadOperand(scope)); });
    return std::string_view(start, PlaceOf(in_.Adjacent()));
  };
  read_operands();
  in_.Expect("inits");
  statement.attributes.Add("inits", read_operands());
  in_.Expect("dimension");
  in_.Expect('=');
  statement.attributes.Add("dimension", in_.Word("a dimension"));
  if (in_.AcceptWord("attributes")) statement.attributes.ReadDictionary(in_);
  statement.regions.push_back(ReadRegion(scope));
  in_.Expect(':');
  ReadFunctionType(scope, statement);
}

// Reads (%state = %initial, ...) : TYPES attributes {...} cond {...} do {...}.
void MlirBodyReader::ReadPrettyWhile(Scope& scope, Statement& statement) {
  std::vector<BlockArgument> state;
  in_.Expect('(');
  in_.ListUntil(')', [&] {
    in_.Expect('%');
    state.push_back({in_.Word()});
    in_.Expect('=');
    statement.operands.push_back(ReadOperand(scope));
  });
  for (BlockArgument& argument : state) {
    in_.Expect(statement.types.empty() ? ':' : ',');
    argument.type = statement.types.emplace_back(ReadType(in_, context_));
  }
  if (in_.AcceptWord("attributes")) statement.attributes.ReadDictionary(in_);
  in_.Expect("cond");
  statement.regions.push_back(ReadRegion(scope, state));
  in_.Expect("do");
  statement.regions.push_back(ReadRegion(scope, state));
}

void MlirBodyReader::ReadPrettyReturn(Scope& scope, Statement& statement) {
  if (in_.Peek() != '%') return;
  do statement.operands.push_back(ReadOperand(scope));
  while (in_.Accept(','));
  if (in_.Peek() == '{') statement.attributes.ReadDictionary(in_);
  for (size_t operand = 0; operand < statement.operands.size(); ++operand) {
    in_.Expect(operand == 0 ? ':' : ',');
    ReadOperandType(scope, statement, operand);
  }
}

void MlirBodyReader::ReadOperandType(const Scope& scope, const Statement& statement, size_t operand) {
  const Place place = in_.place();
  const WrittenType type = ReadType(in_, context_);
  const Term& term = statement.operands[operand];
  if (context_.shapes_are_real() && !scope.out.Matches(term, type)) {
    FailAt(place, "operand ", operand, " is ", scope.out.Describe(term), ", not ", type.ToString());
  }
}

void MlirBodyReader::ReadFunctionType(const Scope& scope, Statement& statement) {
  in_.Expect('(');
  for (size_t operand = 0; operand < statement.operands.size(); ++operand) {
    if (operand > 0) in_.Expect(',');
    ReadOperandType(scope, statement, operand);
  }
  in_.Expect(')');
  in_.Expect("->");
  ReadResultTypes(statement);
}

void MlirBodyReader::ReadResultTypes(Statement& statement) {
  const auto read = [&] { statement.types.push_back(ReadType(in_, context_)); };
  if (in_.Accept('(')) {
    in_.ListUntil(')', read);
  } else {
    read();
  }
}

void MlirBodyReader::AttachCallee(const Scope& scope, Statement& statement) {
  const std::string_view op = WithoutDialect(statement.name);
  if (op != "call" && op != "composite" && op != "custom_call") return;
  Values arrays;
  for (const Term& operand : statement.operands) AppendArrays(operand, arrays);
  std::vector<Shape> parameters;
  for (const Value array : arrays) parameters.push_back(scope.out.shape(array));
  AttributeList& attributes = statement.attributes;
  if (op != "custom_call") {
    const Attribute callee = op == "call" ? attributes.Get({"", "callee"}) : attributes.Get({"decomposition"});
    statement.regions = {{find_callee_(callee.Word(), parameters, ArraysIn(statement.types))}};
    return;
  }
  // Of the custom calls that we know, only the approximate top-k calls a function: the comparator of a sort.
  const auto called = attributes.Find({"called_computations"});
  if (!called || called->Elements().size() != 1) return;
  if (AttributeList(attributes).Get({"", "call_target_name"}).Word() != "ApproxTopK") return;
  std::vector<Shape> pairs;
  for (size_t i = 0; i < parameters.size() / 2; ++i) pairs.insert(pairs.end(), 2, {parameters[i].type, {}});
  statement.regions = {{find_callee_(called->Elements()[0].Word(), pairs, {{Type::kPred, {}}})}};
}

}  // namespace hlofarm::compiler::text
