#include "cli/execution_commands.h"
#include "cli/program_files.h"
#include "cli/tensor_files.h"
#include "compiler/interpreter/interpreter.h"
#include "runtime/executor/seed.h"

namespace hlofarm {
namespace {

struct EvalOptions {
  std::string model;
  std::string inputs;
  std::string outputs;
};

ExitStatus Eval(const EvalOptions& options) {
  const auto module = LoadModel(options.model);
  if (!module.ok()) return Fail(options.model, module.status());
  auto arguments = LoadInputs(options.inputs, module->ParameterShapes());
  if (!arguments.ok()) return Fail(options.inputs, arguments.status());
  if (module->takes_seed) {
    const absl::StatusOr<uint64_t> seed = DrawSeed();
    if (!seed.ok()) return Fail("hlofarm", seed.status());
    arguments->emplace_back(Shape{Type::kU64, {}}).SetBits(0, *seed);
  }
  const auto results = Evaluate(module->entry, *arguments);
  if (!results.ok()) return Fail(options.model, results.status());
  if (const absl::Status saved = SaveOutputs(options.outputs, *results); !saved.ok())
    return Fail(options.outputs, saved);
  if (options.outputs.empty()) PrintResults(*results);
  return ExitStatus::kDone;
}

}  // namespace

Command EvalCommand() {
  auto options = std::make_shared<EvalOptions>();
  return {.name = "eval",
          .help = "Runs a model in the reference interpreter.",
          .flags = {{.names = "MODEL",
                     .value = &options->model,
                     .help = "HLO or StableHLO text, or - for standard input",
                     .required = true},
                    InputsFlag(&options->inputs),
                    OutputsFlag(&options->outputs)},
          .run = [options] { return Eval(*options); }};
}

}  // namespace hlofarm
