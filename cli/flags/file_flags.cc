#include "cli/flags/file_flags.h"

#include <cmath>
#include <cstring>
#include <random>

#include "base/file.h"
#include "options/compile_options.h"
#include "runtime/npz/npz.h"

namespace hlofarm::cli {
namespace {

// Returns a value with which most networks stay finite: integers are small indices, scalars and vectors are positive as
// variances must be, and matrices are scaled like initial weights.
double RandomValue(const Shape& shape, std::mt19937_64& random) {
  constexpr int kIndices = 8;
  constexpr int kDigits = std::numeric_limits<double>::digits;
  if (shape.type == Type::kPred) return static_cast<double>(random() % 2);
  if (IsInteger(shape.type)) return static_cast<double>(random() % kIndices);
  const double unit = std::ldexp(static_cast<double>(random() >> (64 - kDigits)), -kDigits);
  if (shape.rank() < 2 || Info(shape.type).specials == Specials::kExponentOnly) return 0.25 + 0.75 * unit;
  const int64_t fan_in = shape.Count() / shape.dims.back();
  return (2 * unit - 1) / std::sqrt(static_cast<double>(fan_in));
}

// Elements are drawn from a palette, since rounding each of a billion weights to its type would take long.
Tensor RandomTensor(const Shape& shape, uint64_t seed) {
  constexpr int64_t kPaletteSize = 4096;
  Tensor tensor(shape);
  const int64_t count = shape.Count();
  if (count == 0) return tensor;
  std::mt19937_64 random(seed);
  Tensor palette(Shape{shape.type, {kPaletteSize}});
  for (int64_t i = 0; i < kPaletteSize; ++i) {
    palette.SetComplex(i, {RandomValue(shape, random), RandomValue(shape, random)});
  }
  const int width = ByteWidth(shape.type);
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(tensor.data() + i * width, palette.data() + random() % kPaletteSize * width, width);
  }
  return tensor;
}

}  // namespace

absl::StatusOr<compiler::Model> LoadModel(const std::string& path) {
  HF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, options::kMaxModelBytes));
  return compiler::ReadModule(text, {.shardings = compiler::Shardings::kIgnore});
}

absl::StatusOr<artifact::DescribedArtifact> LoadDescribedArtifact(const std::string& path) {
  HF_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  return artifact::ReadDescribedArtifact(file);
}

absl::StatusOr<std::unique_ptr<runtime::Executable>> LoadExecutable(const std::string& path,
                                                                    artifact::Artifact artifact) {
  HF_ASSIGN_OR_RETURN(auto executable, runtime::Executable::Load(std::move(artifact)));
  if (const auto& warning = executable->warning()) reports::PrintErrorLine(Cat(path, ": warning: ", *warning));
  return executable;
}

absl::StatusOr<std::vector<Tensor>> LoadInputs(const std::string& path, std::span<const Shape> parameters) {
  if (!path.empty()) {
    HF_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
    return runtime::ReadNpz(file, parameters);
  }
  std::vector<Tensor> tensors;
  for (const Shape& shape : parameters) tensors.push_back(RandomTensor(shape, tensors.size()));
  return tensors;
}

absl::Status SaveOutputs(const std::string& path, std::span<const Tensor> results) {
  if (path.empty()) return absl::OkStatus();
  HF_ASSIGN_OR_RETURN(const std::string file, runtime::WriteNpz(results));
  return WriteFile(path, file);
}

absl::Status CheckDistinct(const std::string& output, const std::vector<std::string>& inputs) {
  namespace fs = std::filesystem;
  for (const std::string& input : inputs) {
    std::error_code error;
    if (fs::path(input).lexically_normal() == fs::path(output).lexically_normal() ||
        fs::equivalent(input, output, error)) {
      return Invalid("writing ", output, " would replace ", input);
    }
  }
  return absl::OkStatus();
}

absl::Status MakeFolder(const std::filesystem::path& folder) {
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  return error ? Invalid("cannot make the folder ", folder.string(), ": ", error.message()) : absl::OkStatus();
}

std::vector<Flag> DeclareFlags(ProfileFlags& flags) {
  return {InputsFlag(flags.inputs),
          {"--repeat", &flags.repeat, Cat("Time this many runs (default: ", flags.repeat, ")"), "N"},
          {"--no-run", &flags.no_run, "Run nothing, and leave out the times"}};
}

absl::Status TryProfile(const std::string& path, artifact::Artifact& artifact, const ProfileFlags& flags,
                        absl::StatusOr<reports::Profile>& profile) {
  // The artifact loads first, since making its arguments may take gigabytes.
  const auto executable = flags.no_run ? absl::CancelledError("--no-run was given") : LoadExecutable(path, artifact);
  if (!executable.ok()) {
    profile = executable.status();
    return absl::OkStatus();
  }
  artifact.computations = (*executable)->artifact().computations;
  HF_ASSIGN_OR_RETURN(const std::vector<Tensor> arguments, LoadInputs(flags.inputs, artifact.parameters));
  profile = reports::MeasureProfile(**executable, arguments, flags.repeat);
  return absl::OkStatus();
}

}  // namespace hlofarm::cli
