#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "compiler/interpreter/interpreter.h"
#include "protocol/session.h"
#include "reports/results/results.h"

namespace hlofarm::cli {

Command EvalCommand() {
  struct Flags {
    std::string model;
    std::string inputs;
    std::string outputs;
  };
  const auto run = [](const Flags& flags) {
    HF_ASSIGN_OR_FAIL(const auto module, flags.model, LoadModel(flags.model));
    HF_ASSIGN_OR_FAIL(auto arguments, flags.inputs, LoadInputs(flags.inputs, module.ParameterShapes()));
    if (module.takes_seed) arguments.emplace_back(Shape{Type::kU64, {}}).SetBits(0, protocol::RandomNumber());
    HF_ASSIGN_OR_FAIL(const auto results, flags.model, compiler::Evaluate(module.entry, arguments));
    if (flags.outputs.empty()) return Succeed(reports::ResultsText(results));
    return Finish(flags.outputs, SaveOutputs(flags.outputs, results));
  };
  const auto flags = std::make_shared<Flags>();
  return MakeCommand("eval", "Runs a model in the reference interpreter.", flags, run,
                     {ModelArgument(flags->model), InputsFlag(flags->inputs), OutputsFlag(flags->outputs)});
}

}  // namespace hlofarm::cli
