// Reads the ops inside an MLIR function, in pretty and in generic form.
#pragma once

#include <functional>
#include <optional>

#include "compiler/import/mlir/mlir_sources.h"
#include "compiler/import/statement.h"

namespace hlofarm::compiler::text {

// An argument of a function or a block.
struct BlockArgument {
  std::string_view name;
  WrittenType type;
  std::string_view attributes;  // The text includes the braces, and is empty if there are no attributes.
};

// Returns the body for a call of the named function with these shapes. The function may be defined later.
using FindCallee =
    std::function<Body(std::string_view name, const std::vector<Shape>& parameters, const std::vector<Shape>& results)>;

class MlirBodyReader {
 public:
  MlirBodyReader(Scanner& in, Context& context, MlirSources& sources, FindCallee find_callee)
      : in_(in), context_(context), sources_(sources), find_callee_(std::move(find_callee)) {}

  // Reads (%a: TYPE {attributes} loc(...), ...).
  std::vector<BlockArgument> ReadArguments();
  // Reads { ... }, whose arguments either came before it or follow its label.
  Computation ReadFunctionBody(std::vector<BlockArgument>& arguments);

 private:
  // "%x:2" names two terms, held here as a tuple.
  struct Named {
    Term term;
    bool is_pack = false;
  };

  // The state of an MLIR region that is being read.
  struct Scope {
    Scope(Context& context, Scope* outer)
        : out(context), outer(outer), depth(outer != nullptr ? outer->depth + 1 : 0) {}

    Normalizer out;
    Scope* outer;
    int depth;
    absl::flat_hash_map<std::string_view, Named> names;
    // It maps values of the outer scope to their copies or parameters here.
    absl::flat_hash_map<Value, Value> imported;
    Values parameters;
    Values captures;
  };

  static Value Import(Scope& scope, Value outer);
  static Term Import(Scope& scope, const Term& outer);
  static Term LookUp(Scope& scope, std::string_view name, int64_t index);
  static void Define(Scope& scope, std::string_view name, const Named& named);

  Computation ReadBlock(Scope& scope, std::vector<BlockArgument>& arguments);
  Region ReadRegion(Scope& outer, std::vector<BlockArgument> arguments = {});
  // Returns false after the block's terminator, whose operands stay in the statement.
  bool ReadOp(Scope& scope, Statement& statement);
  Term ReadOperand(Scope& scope);
  void ReadGeneric(Scope& scope, Statement& statement);
  void ReadPretty(Scope& scope, Statement& statement, size_t results);
  void ReadPrettyItems(Scope& scope, Statement& statement);
  void ReadPrettyReduce(Scope& scope, Statement& statement);
  void ReadPrettyScan(Scope& scope, Statement& statement);
  void ReadPrettyWhile(Scope& scope, Statement& statement);
  void ReadPrettyReturn(Scope& scope, Statement& statement);
  void ReadFunctionType(const Scope& scope, Statement& statement);
  void ReadOperandType(const Scope& scope, const Statement& statement, size_t operand);
  void ReadResultTypes(Statement& statement);
  void AttachCallee(const Scope& scope, Statement& statement);

  Scanner& in_;
  Context& context_;
  MlirSources& sources_;
  FindCallee find_callee_;
};

}  // namespace hlofarm::compiler::text
