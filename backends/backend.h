// The one interface to whatever can turn a region into steps.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"
#include "backends/llvm/kernels.h"
#include "backends/triton/source.h"
#include "compiler/ir/computation.h"
#include "options/target.h"
#include "options/verdict.h"

namespace hlofarm {

// All that a back end's answers may depend on.
struct Subject {
  Computation region;
  Target target;
  uint32_t starters = kStartAnywhere;
};

// How many of a CPU's threads run each generated kernel.
enum class Threads : uint8_t { kByWork, kOne, kAll };

// What becomes of a region's dots and convolutions, and of the ops around them.
enum class Method : uint8_t {
  kPlain,           // Each is a library call of its own or, in generated code, a loop for each element.
  kAlongSums,       // The same loops, with the vector lanes along each sum.
  kTiled,           // Generated products.
  kLibraryFusion,   // A library runs neighbouring ops too.
  kNarrowOperands,  // A library gets the f8 operands themselves.
  kTriton,          // Triton compiles the library calls, or the whole region if it has no dot.
};

// One way for a back end to run a region.
struct Config {
  std::string name;  // As `inspect` and lock files show it.
  KernelOptions kernels;
  bool promising = true;  // Worth the time of `--tune fast`.
  Method method = Method::kPlain;
  Threads threads = Threads::kByWork;
  // For each matrix product of a library.
  MatmulCall call = MatmulCall::kBlas;
  std::optional<int> rank;  // Among the suggestions of a GPU's library.
  int64_t workspace_bytes = 0;
  TritonTiling triton;
};

// Its buffers are the body's operands, its result and its scratch.
struct LibraryCall {
  std::vector<RoutineStep> steps;
  int64_t scratch_bytes = 0;
};

struct Objection {
  Verdict::Kind kind;
  std::string reason;
};

// A back end runs some of a region's ops in its own way, and leaves the rest to generated kernels.
// It has no state, and needs no device.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;
  // Whether it is for this device and this kind of region at all.
  virtual bool Considers(const Subject& subject) const = 0;
  // Why it cannot take a region that it considers; empty if it can.
  virtual std::optional<Objection> Refuses(const Subject& subject) const = 0;

  // The methods below are for a region that it takes. The first config is the default.
  virtual std::vector<Config> ListConfigs(const Subject& subject) const = 0;
  // The same, and then those that only an exhaustive search tries.
  virtual std::vector<Config> ListEveryConfig(const Subject& subject) const { return ListConfigs(subject); }
  Config DefaultConfig(const Subject& subject) const { return ListConfigs(subject)[0]; }
  // The region as calls of generated kernels and of the library (see compiler/fusion/library_fusion.h).
  virtual Computation Apply(const Subject& subject, const Config& config) const = 0;
  // The steps for the body of a library call.
  virtual LibraryCall Lower(const Computation& body, const Target& target, const Config& config) const = 0;
};

const Backend& LlvmBackend();
const Backend& OneDnnBackend();
const Backend& XnnpackBackend();
const Backend& CublasLtBackend();
// Both are named cudnn. The first comes before cuBLASLt, and the second after it.
const Backend& CudnnConvolutionBackend();
const Backend& CudnnDotBackend();
const Backend& TritonBackend();

// In order of preference. LLVM takes every region, so those after it give a default only if they are preferred.
std::span<const Backend* const> AllBackends();

// The widest kernels that suit the target.
KernelOptions DefaultKernelOptions(const Target& target);

}  // namespace hlofarm
