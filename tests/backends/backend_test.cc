// Tests which back end runs a computation, and what all back ends promise.
#include <catch2/catch.hpp>
#include <map>

#include "backends/llvm/llvm_backend.h"
#include "backends/vendor_backends.h"
#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

std::string Dot(std::string_view type) {
  return Cat("a = ", type, "[33,40] parameter(0)  b = ", type, "[40,24] parameter(1)  d = ", type,
             "[33,24] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}");
}

constexpr char kConvolution[] = R"(x = f32[2,9,9,16] parameter(0)  w = f32[3,3,8,32] parameter(1)
    c = f32[2,5,5,32] convolution(x, w), window={size=3x3 stride=2x2 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=2)";

TEST_CASE("the library runs dots and convolutions of floats, unless another back end is preferred") {
  const auto [text, tolerance] = GENERATE(
      table<std::string, double>({{Dot("f32"), 2e-5}, {Dot("bf16"), 1e-2}, {Dot("f16"), 2e-3}, {kConvolution, 2e-5}}));
  CAPTURE(text);
  const artifact::Artifact usual = CompileAndCheck(text, tolerance);
  const std::string library = OnGpu() && text == kConvolution ? "cudnn" : LibraryBackend();
  CHECK(usual.computations.at(0).choice.winner.backend == library);
  CHECK(std::ranges::count(usual.computations[0].refusals, library, &options::Refusal::backend) == 0);
  CHECK_THAT(Outline(usual), Catch::Matches(".*[MVG].*"));
  const artifact::Artifact generated = CompileAndCheck(text, tolerance, "llvm");
  CHECK(generated.computations.at(0).choice.winner.backend == "llvm");
  CHECK_THAT(Outline(generated), Catch::Matches("K+"));
}

TEST_CASE("a library that refuses says why, and generated code runs") {
  const artifact::CompiledComputation computation = CompileAndCheck(Dot("s32"), 0, LibraryBackend()).computations.at(0);
  CHECK(computation.choice.winner.backend == (OnGpu() ? "integer-dot" : "llvm"));
  CHECK(computation.ops == std::vector<std::string>{"dot"});
  REQUIRE(computation.refusals.size() >= 2);
  CHECK(computation.refusals[0].backend == LibraryBackend());
  CHECK_THAT(computation.refusals[0].reason, Catch::Contains("s32"));
}

TEST_CASE("a back end's default is the first config that it lists") {
  const CompileUnit dot = OnlyJob(Dot("f32"), {.target = TargetNamed("cpu:x86-64-v3")}).unit;
  CHECK(LlvmBackend().DefaultConfig(dot).name == "tile=4x3,block=256,depth=768");
  CHECK(OneDnnBackend().DefaultConfig(dot).name == "sgemm");
  CHECK(OneDnnBackend().ListConfigs(dot).at(1).name == "matmul");
  CHECK_FALSE(CublasLtBackend().Considers(dot));
  CHECK(LlvmBackend().DefaultConfig(OnlyJob(Dot("s32"), {.target = TargetNamed("cpu:x86-64-v3")}).unit).name ==
        "tile=4x3,block=256,depth=768");
}

// Keeps every kernel.
struct MapCache final : KernelCache {
  std::optional<std::string> Find(const Digest& key) override {
    const auto found = kernels.find(key.Hex());
    return found == kernels.end() ? std::nullopt : std::optional(found->second);
  }
  void Insert(const Digest& key, std::string_view kernel) override { kernels[key.Hex()] = kernel; }

  std::map<std::string, std::string> kernels;
};

TEST_CASE("every config has its own name, survives encoding, and emits the external calls that it lists") {
  const std::string text =
      GENERATE(kSmallDot + "y = f32[24,40] abs(d)", kSmallConvolution + "y = f32[2,4,4,16] abs(d)");
  const CompileUnit unit = OnlyJob(text, {.target = TargetNamed("cpu")}).unit;
  MapCache cache;
  BuildContext context("test", cache);
  size_t external_calls = 0;
  for (const Backend* backend : autotune::QueryBackends(jobs::AllBackends(), unit).accepting) {
    const std::vector<Config> configs = backend->ListConfigs(unit);
    for (const Config& config : configs) {
      CAPTURE(text, backend->name(), config.name);
      CHECK(std::ranges::count(configs, config.name, &Config::name) == 1);
      const BuiltComputation built = Must(backend->Compile(unit, Must(Decode<Config>(Encode(config))), context));
      std::vector<std::string> emitted;
      for (const artifact::ComputationStep& step : built.compiled.steps) {
        if (const auto* call = std::get_if<artifact::ExternalCall>(&step))
          emitted.push_back(call->handler + call->attributes);
      }
      std::vector<std::string> listed;
      for (const artifact::ExternalCall& call : backend->ListExternalCalls(unit, config))
        listed.push_back(call.handler + call.attributes);
      CHECK(emitted == listed);
      external_calls += listed.size();
    }
  }
  CHECK(external_calls > 0);
}

TEST_CASE("a kernel is compiled once for each compiler version and target") {
  MapCache cache;
  const auto kernels_compiled = [&](std::string_view version, std::string_view target) {
    const CompileUnit unit =
        OnlyJob("x = f32[99] parameter(0)  y = f32[99] tanh(x)", {.target = TargetNamed(target)}).unit;
    BuildContext context(version, cache);
    Must(LlvmBackend().Compile(unit, LlvmBackend().DefaultConfig(unit), context));
    CHECK(std::ranges::count(context.timings(), "llvm", &Timing::name) == context.kernels_compiled());
    return context.kernels_compiled();
  };
  CHECK(kernels_compiled("one", "cpu:x86-64-v3") == 1);
  CHECK(kernels_compiled("one", "cpu:x86-64-v3") == 0);
  CHECK(kernels_compiled("two", "cpu:x86-64-v3") == 1);
  CHECK(kernels_compiled("one", "cpu:haswell") == 1);
}

}  // namespace
}  // namespace hlofarm::backends
