// Reads any bytes as an artifact. Machine code is taken on trust, so nothing is run.
#include <cstring>

#include "artifact/file.h"
#include "reports/diff/diff.h"
#include "reports/inspect/summary.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm {
namespace {

// Gives the file the size and checksum that it should have, or no change to it would get past them.
void Seal(std::string& file) {
  if (file.size() < sizeof(artifact::ArtifactHeader)) return;
  const uint64_t size = file.size();
  std::memcpy(&file[offsetof(artifact::ArtifactHeader, file_bytes)], &size, sizeof(size));
  const uint64_t checksum = artifact::ArtifactChecksum(file);
  std::memcpy(&file[offsetof(artifact::ArtifactHeader, checksum)], &checksum, sizeof(checksum));
}

void Fuzz(std::string file) {
  artifact::ReadArtifact(file).IgnoreError();
  Seal(file);
  const absl::StatusOr<artifact::Artifact> artifact = artifact::ReadArtifact(file);
  if (!artifact.ok()) return;
  HF_CHECK(artifact->PeakBytes() >= 0);
  runtime::CheckArtifactAndCalls(*artifact).IgnoreError();
  const std::string written = artifact::WriteArtifact(*artifact);
  const absl::StatusOr<artifact::Artifact> again = artifact::ReadArtifact(written);
  HF_CHECK(again.ok(), again.status().message());
  HF_CHECK(artifact::WriteArtifact(*again) == written);

  const absl::StatusOr<artifact::DescribedArtifact> described = artifact::ReadDescribedArtifact(file);
  if (!described.ok()) return;
  HF_CHECK(!reports::SummaryText(*described).empty());
  HF_CHECK(reports::DiffArtifacts(*described, *described).gone.empty());
}

}  // namespace
}  // namespace hlofarm

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  hlofarm::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
