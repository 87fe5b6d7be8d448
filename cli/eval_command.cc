#include "cli/commands.h"
#include "cli/flags/program_files.h"
#include "cli/flags/run_files.h"
#include "compiler/interpreter/interpreter.h"
#include "reports/results/results.h"
#include "runtime/executor/seed.h"

namespace hlofarm {
namespace {

struct EvalFlags {
  std::string model;
  std::string inputs;
  std::string outputs;
};

ExitStatus Eval(const EvalFlags& flags) {
  const auto module = LoadModel(flags.model);
  if (!module.ok()) return Fail(flags.model, module.status());
  auto arguments = LoadInputs(flags.inputs, module->ParameterShapes());
  if (!arguments.ok()) return Fail(flags.inputs, arguments.status());
  if (module->takes_seed) {
    const absl::StatusOr<uint64_t> seed = DrawSeed();
    if (!seed.ok()) return Fail("hlofarm", seed.status());
    arguments->emplace_back(Shape{Type::kU64, {}}).SetBits(0, *seed);
  }
  const auto results = Evaluate(module->entry, *arguments);
  if (!results.ok()) return Fail(flags.model, results.status());
  if (flags.outputs.empty()) Print(ResultsText(*results));
  return Finish(flags.outputs, SaveOutputs(flags.outputs, *results));
}

}  // namespace

Command EvalCommand() {
  const auto flags = std::make_shared<EvalFlags>();
  return {.name = "eval",
          .help = "Runs a model in the reference interpreter.",
          .flags = {ModelArgument(flags->model), InputsFlag(flags->inputs), OutputsFlag(flags->outputs)},
          .run = [flags] { return Eval(*flags); }};
}

}  // namespace hlofarm
