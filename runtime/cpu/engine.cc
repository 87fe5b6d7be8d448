#include "runtime/device/engine.h"

#include <immintrin.h>

#include <cstring>

#include "absl/strings/str_join.h"
#include "base/stopwatch.h"
#include "runtime/calls/onednn/sgemm.h"
#include "runtime/calls/xnnpack/xnnpack.h"
#include "runtime/cpu/code.h"
#include "runtime/cpu/features.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/underflow.h"

namespace hlofarm {
namespace {

absl::Status CopyBytes(const void* from, void* to, int64_t bytes) {
  constexpr int64_t kBytesWorthAThread = 128 << 10;
  ParallelFor(bytes, kBytesWorthAThread, [&](int64_t begin, int64_t end) {
    std::memmove(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin, end - begin);
  });
  return absl::OkStatus();
}

[[gnu::target("clflushopt")]] void FlushLines(const std::byte* from, int64_t begin, int64_t end) {
  for (int64_t line = begin; line < end; ++line) _mm_clflushopt(from + line * kCpuBufferAlignment);
  _mm_sfence();
}

// The bits of a bf16 matrix as f32, in the same layout.
std::vector<uint32_t> Widened(const GemmOperand& matrix, int64_t rows, int64_t columns) {
  if (matrix.transposed) std::swap(rows, columns);
  const auto* narrow = reinterpret_cast<const uint16_t*>(matrix.data);
  std::vector<uint32_t> wide((rows - 1) * matrix.leading + columns);
  for (size_t i = 0; i < wide.size(); ++i) wide[i] = uint32_t{narrow[i]} << 16;
  return wide;
}

class CpuEngine final : public Engine {
 public:
  explicit CpuEngine(CpuCode code) : code_(std::move(code)) {}

  absl::Status Enter() override { return EnterPool(); }
  absl::Status Wait() override { return absl::OkStatus(); }
  absl::Status Follow(void* /*stream*/) override { return absl::OkStatus(); }
  absl::Status Precede(void* /*stream*/) override { return absl::OkStatus(); }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    HF_ASSIGN_OR_RETURN(memory_.emplace_back(), Pages::Map(bytes));
    return memory_.back().data();
  }
  absl::Status Upload(std::string_view from, std::byte* to) override {
    return CopyBytes(from.data(), to, std::ssize(from));
  }
  absl::Status Download(const std::byte* from, void* to, int64_t bytes) override { return CopyBytes(from, to, bytes); }
  absl::Status Store(uint64_t word, std::byte* to) override { return CopyBytes(&word, to, sizeof(word)); }
  // The older instruction for this waits for each line, and would take longer than the timing that follows.
  void Evict(const std::byte* from, int64_t bytes) override {
    if (!HostHasCpuFeature("clflushopt")) return;
    ParallelFor(bytes / kCpuBufferAlignment, 1024, [&](int64_t begin, int64_t end) { FlushLines(from, begin, end); });
  }

  absl::StatusOr<Action> BindLaunch(int kernel, std::vector<void*> arguments) override {
    return [loaded = code_.kernels[kernel], arguments = std::move(arguments)] {
      ParallelFor(loaded.work_items, loaded.grain,
                  [&](int64_t begin, int64_t end) { CallKernel(loaded, arguments.data(), begin, end); });
      return absl::OkStatus();
    };
  }

  absl::StatusOr<Action> BindMatmul(const MatmulStep& step, const CallAddresses& at) override {
    HF_ASSIGN_OR_RETURN(Gemm gemm, MakeGemm(step, at));
    if (step.call == MatmulCall::kPrimitive) {
      HF_RETURN_IF_ERROR(OpenOneDnn());
      HF_ASSIGN_OR_RETURN(Action primitive, onednn_->BindMatmul(gemm, step.tail, at));
      if (gemm.lhs.type == Type::kF32) return primitive;
      return [=, this, tail = step.tail] { return MayUnderflow(gemm) ? MultiplyWidened(gemm, tail, at) : primitive(); };
    }
    const auto is_f32 = [](const GemmOperand* operand) { return operand->type == Type::kF32; };
    if (!step.tail.empty() || !std::ranges::all_of(gemm.operands(), is_f32)) {
      return Unsupported("only oneDNN's primitive takes further ops, or matrices that are not f32");
    }
    if (step.call == MatmulCall::kXnnpack) {
      HF_ASSIGN_OR_RETURN(Action xnnpack, BindXnnpackMatmul(gemm));
      return [=, this] {
        if (!MayUnderflow(gemm)) return xnnpack();
        HF_RETURN_IF_ERROR(OpenOneDnn());
        return BindSgemm(gemm, *onednn_)();
      };
    }
    HF_RETURN_IF_ERROR(OpenOneDnn());
    return BindSgemm(std::move(gemm), *onednn_);
  }

  absl::StatusOr<Action> BindConvolution(const ConvolutionStep& step, const CallAddresses& at) override {
    HF_RETURN_IF_ERROR(OpenOneDnn());
    return onednn_->BindConvolution(step, at);
  }

  absl::StatusOr<Action> BindMap(const MapStep& step, const CallAddresses& at) override {
    return BindXnnpackMap(step, at);
  }
  absl::StatusOr<Action> BindSum(const SumStep& step, const CallAddresses& at) override {
    return BindXnnpackSum(step, at);
  }
  absl::StatusOr<Action> BindGraph(const GraphStep& /*step*/, const CallAddresses& /*at*/) override {
    return Unsupported("the artifact is for a CPU, and asks for cuDNN");
  }

  Action BindCopy(const std::byte* from, std::byte* to, int64_t bytes) override {
    return [=] { return CopyBytes(from, to, bytes); };
  }

  absl::StatusOr<Action> Combine(std::vector<Action> actions) override { return InOrder(std::move(actions)); }

  absl::StatusOr<Action> CombineTimed(std::vector<Action> actions, std::vector<double*> seconds) override {
    return [actions = std::move(actions), seconds = std::move(seconds)] {
      Stopwatch stopwatch;
      for (size_t i = 0; i < actions.size(); ++i) {
        HF_RETURN_IF_ERROR(actions[i]());
        *seconds[i] += stopwatch.Lap();
      }
      return absl::OkStatus();
    };
  }

 private:
  // UBSan's check of a callee's type reads the bytes before its entry, which may not be mapped here.
  [[clang::no_sanitize("function")]] static void CallKernel(const LoadedCpuKernel& kernel, void* const* arguments,
                                                            int64_t begin, int64_t end) {
    kernel.entry(arguments, begin, end);
  }

  // The primitive's product of bf16 matrices, by way of copies in f32.
  absl::Status MultiplyWidened(Gemm gemm, const std::vector<TailOp>& tail, const CallAddresses& at) {
    std::vector<uint32_t> lhs = Widened(gemm.lhs, gemm.m, gemm.k);
    std::vector<uint32_t> rhs = Widened(gemm.rhs, gemm.k, gemm.n);
    gemm.lhs.data = reinterpret_cast<std::byte*>(lhs.data());
    gemm.rhs.data = reinterpret_cast<std::byte*>(rhs.data());
    gemm.lhs.type = gemm.rhs.type = Type::kF32;
    HF_ASSIGN_OR_RETURN(const Action multiply, onednn_->BindMatmul(gemm, tail, at));
    return multiply();
  }

  absl::Status OpenOneDnn() {
    if (onednn_ == nullptr) {
      HF_ASSIGN_OR_RETURN(onednn_, OneDnn::Open());
    }
    return absl::OkStatus();
  }

  CpuCode code_;
  std::vector<Pages> memory_;
  std::unique_ptr<OneDnn> onednn_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeCpuEngine(const Artifact& artifact) {
  std::vector<std::string> missing = artifact.cpu_features;
  std::erase_if(missing, HostHasCpuFeature);
  if (!missing.empty()) {
    return absl::FailedPreconditionError(Cat("the artifact is for ", artifact.target, ", and this CPU lacks ",
                                             absl::StrJoin(missing, ", "),
                                             "; compile the model again here with --target cpu"));
  }
  HF_ASSIGN_OR_RETURN(CpuCode code, LoadCpuCode(artifact.kernels));
  return std::make_unique<CpuEngine>(std::move(code));
}

}  // namespace hlofarm
