// Reads any bytes as an artifact. Machine code is taken on trust, so nothing is run.
#include <cstring>

#include "artifact/header.h"
#include "reports/diff/diff.h"
#include "reports/inspect/summary.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm {
namespace {

// Gives the file the size and checksum that it should have, or no change to it would get past them.
void Seal(std::string& file) {
  if (file.size() < sizeof(ArtifactHeader)) return;
  const uint64_t size = file.size();
  std::memcpy(&file[offsetof(ArtifactHeader, file_bytes)], &size, sizeof(size));
  const uint64_t checksum = ArtifactChecksum(file);
  std::memcpy(&file[offsetof(ArtifactHeader, checksum)], &checksum, sizeof(checksum));
}

void Fuzz(std::string file) {
  ReadArtifact(file).IgnoreError();
  Seal(file);
  const absl::StatusOr<Artifact> artifact = ReadArtifact(file);
  if (!artifact.ok()) return;
  HF_CHECK(artifact->PeakBytes() >= 0);
  CheckArtifactAndCalls(*artifact).IgnoreError();
  const std::string written = WriteArtifact(*artifact);
  const absl::StatusOr<Artifact> again = ReadArtifact(written);
  HF_CHECK(again.ok(), again.status().message());
  HF_CHECK(WriteArtifact(*again) == written);

  const absl::StatusOr<DescribedArtifact> described = ReadDescribedArtifact(file);
  if (!described.ok()) return;
  HF_CHECK(!SummaryText(*described).empty());
  HF_CHECK(DiffArtifacts(*described, *described).gone.empty());
}

}  // namespace
}  // namespace hlofarm

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  hlofarm::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
