#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "compiler/interpreter/interpreter.h"
#include "protocol/session.h"
#include "reports/results/results.h"

namespace hlofarm::cli {
namespace {

struct EvalFlags {
  std::string model;
  std::string inputs;
  std::string outputs;
};

ExitStatus Eval(const EvalFlags& flags) {
  HF_ASSIGN_OR_FAIL(const auto module, flags.model, LoadModel(flags.model));
  HF_ASSIGN_OR_FAIL(auto arguments, flags.inputs, LoadInputs(flags.inputs, module.ParameterShapes()));
  if (module.takes_seed) arguments.emplace_back(Shape{Type::kU64, {}}).SetBits(0, protocol::RandomNumber());
  HF_ASSIGN_OR_FAIL(const auto results, flags.model, compiler::Evaluate(module.entry, arguments));
  if (flags.outputs.empty()) return Succeed(reports::ResultsText(results));
  return Finish(flags.outputs, SaveOutputs(flags.outputs, results));
}

}  // namespace

Command EvalCommand() {
  const auto flags = std::make_shared<EvalFlags>();
  return {.name = "eval",
          .help = "Runs a model in the reference interpreter.",
          .flags = {ModelArgument(flags->model), InputsFlag(flags->inputs), OutputsFlag(flags->outputs)},
          .run = [flags] { return Eval(*flags); }};
}

}  // namespace hlofarm::cli
