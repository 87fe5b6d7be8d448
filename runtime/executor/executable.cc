#include "runtime/executor/executable.h"

#include "runtime/calls/stale_tuning.h"
#include "runtime/executor/binder.h"

namespace hlofarm {
namespace {

class BoundExecutable final : public Executable {
 public:
  BoundExecutable(Artifact artifact, std::unique_ptr<Engine> engine, Buffers buffers, Action run)
      : parameters_(std::move(artifact.parameters)),
        results_(std::move(artifact.results)),
        donates_(artifact.Donates()),
        engine_(std::move(engine)),
        buffers_(std::move(buffers)),
        run_(std::move(run)) {}

  absl::Status SetArguments(std::span<const Tensor> arguments) override {
    if (arguments.size() != parameters_.size()) {
      return Invalid("the model takes ", parameters_.size(), " arguments, and was given ", arguments.size());
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].shape() != parameters_[i]) {
        return Invalid("argument ", i, " is ", arguments[i].shape().ToString(), ", and the model takes ",
                       parameters_[i].ToString());
      }
    }
    HF_RETURN_IF_ERROR(engine_->Enter());
    has_results_ = false;
    for (size_t i = 0; i < arguments.size(); ++i) {
      HF_RETURN_IF_ERROR(engine_->Upload(arguments[i].bytes(), buffers_.arguments[i]));
    }
    has_arguments_ = true;
    return absl::OkStatus();
  }

  absl::Status Run() override {
    if (!has_arguments_ && !parameters_.empty()) {
      return absl::FailedPreconditionError("the arguments are not set, or the last run overwrote the donated ones");
    }
    has_arguments_ = !donates_;
    has_results_ = false;
    HF_RETURN_IF_ERROR(engine_->Enter());
    HF_RETURN_IF_ERROR(run_());
    HF_RETURN_IF_ERROR(engine_->Wait());
    has_results_ = true;
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Tensor>> Results() override {
    if (!has_results_) return absl::FailedPreconditionError("no run has finished since the arguments were set");
    HF_RETURN_IF_ERROR(engine_->Enter());
    std::vector<Tensor> results;
    for (size_t i = 0; i < results_.size(); ++i) {
      Tensor& result = results.emplace_back(results_[i]);
      HF_RETURN_IF_ERROR(engine_->Download(buffers_.results[i], result.data(), results_[i].Bytes()));
    }
    return results;
  }

 private:
  const std::vector<Shape> parameters_;
  const std::vector<Shape> results_;
  const bool donates_;
  const std::unique_ptr<Engine> engine_;
  const Buffers buffers_;
  const Action run_;
  bool has_arguments_ = false;
  bool has_results_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executable>> Executable::Load(Artifact artifact) {
  HF_RETURN_IF_ERROR(CheckArtifact(artifact));
  HF_RETURN_IF_ERROR(DropStaleTuning(artifact).status());
  HF_ASSIGN_OR_RETURN(auto engine, MakeEngine(artifact));
  HF_RETURN_IF_ERROR(engine->Enter());
  HF_ASSIGN_OR_RETURN(Buffers buffers, AllocateBuffers(artifact, *engine));
  HF_ASSIGN_OR_RETURN(Action run, BindSteps(artifact, buffers, *engine));
  return std::make_unique<BoundExecutable>(std::move(artifact), std::move(engine), std::move(buffers), std::move(run));
}

absl::StatusOr<std::vector<Tensor>> Executable::Call(std::span<const Tensor> arguments) {
  HF_RETURN_IF_ERROR(SetArguments(arguments));
  HF_RETURN_IF_ERROR(Run());
  return Results();
}

}  // namespace hlofarm
