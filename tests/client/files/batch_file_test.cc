#include "client/files/batch_file.h"

#include "base/file.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace hlofarm::client {
namespace {

const std::vector<std::string> kBackends = {"llvm", "onednn"};

absl::StatusOr<BatchFile> ReadText(const std::string& text) {
  const ScratchFolder folder;
  Must(WriteFile(folder / "batch.yaml", text));
  return ReadBatchFile(folder / "batch.yaml", kBackends);
}

TEST_CASE("every key of a released batch file keeps its meaning") {
  const std::string folder = "tests/fixtures/batch-1/";
  const BatchFile file = Must(ReadBatchFile(folder + "nightly.yaml", kBackends));
  CHECK(file.name == "every key");
  CHECK(file.models == std::vector{folder + "models/tanh.hlo", folder + "../lock-1.hlo"});
  REQUIRE(file.targets.size() == 2);
  CHECK(file.targets[1].text == "cpu:x86-64-v3");
  CHECK(file.priority == protocol::Priority::kLow);
  CHECK(file.options.lock_file == folder + "../lock-1.yaml");
  CHECK(file.options.deadline_seconds == 6 * 3600);
  const options::CompileOptions& options = file.options.compile;
  CHECK(options.effort == options::Effort::kFull);
  CHECK_FALSE(options.locked);
  CHECK(options.prefer == "llvm");
  CHECK(options.fusion_roots == (options::kRootAtDots | options::kRootAtReductions));
  CHECK(options.matmul_precision == options::MatmulPrecision::kHighest);
  CHECK(options.SearchOf("triton") == options::SearchLevel::kOff);
}

TEST_CASE("the keys of a batch file come from the option table") {
  for (const options::OptionRow& row : options::OptionTable()) {
    INFO(row.name);
    const std::string error = ErrorOf(ReadText(Cat("models: a.hlo\n", row.name, ": {}\n")));
    CHECK_THAT(error, Catch::Contains(Cat(row.is_batch_key ? "error: '" : "error: unknown key '", row.name, "'")));
  }
}

TEST_CASE("an option's wrong value is refused with its position") {
  CHECK_THAT(ErrorOf(ReadText("models: a.hlo\nprefer: abacus\n")),
             Catch::StartsWith("2:9: error: 'prefer' is one of llvm, onednn"));
  CHECK_THAT(ErrorOf(ReadText("models: a.hlo\nlibrary-fusion: [dot, sort]\n")),
             Catch::StartsWith("2:17: error: 'library-fusion' takes") && Catch::Contains("'sort'"));
}

}  // namespace
}  // namespace hlofarm::client
