// The parts of a .hfx file: a header, the description and then the constants. An artifact can be linked without its
// large constants, which stay in the store: plan omits them, link writes a skeleton, and the client splices them in.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/provenance.h"

namespace hlofarm::artifact {

static_assert(std::endian::native == std::endian::little);

// Only the newest version is written. artifact/migration/ reads the versions before kFirstRecordVersion.
inline constexpr uint64_t kNewestArtifactVersion = 3;
inline constexpr uint64_t kFirstRecordVersion = 3;

// The first bytes of a file of any version.
struct ArtifactHeader {
  // As in PNG, the magic does not survive a transfer as text.
  std::array<char, 8> magic = {'\x89', 'H', 'F', 'X', '\r', '\n', '\x1a', '\n'};
  uint64_t version = kNewestArtifactVersion;
  uint64_t checksum = 0;
  uint64_t file_bytes = 0;
  uint64_t description_bytes = 0;
};

// Returns what the checksum field should hold, in a file that has at least a header. It covers the rest of the header
// and the description, which has a checksum of each constant. In versions 1 and 2 it covers the constants themselves.
uint64_t ArtifactChecksum(std::string_view file);

// All that link needs to know of a constant whose bytes it does not have.
struct OmittedConstant {
  int index = 0;  // An index into the artifact's constants, where an empty string holds its place.
  int64_t bytes = 0;
  uint64_t checksum = 0;
  HF_FIELDS(OmittedConstant, index, bytes, checksum);
};

OmittedConstant OmitConstant(int index, std::string_view contents);

// A .hfx file from which some constants are missing.
struct ArtifactSkeleton {
  std::string bytes;
  std::vector<int64_t> offsets;  // For each omitted constant, where in `bytes` it belongs.
};

// Splicing the constants into the result gives the bytes of WriteArtifact. `omitted` must be sorted by index.
ArtifactSkeleton WriteSkeleton(const Artifact& artifact, const Provenance& provenance,
                               std::span<const OmittedConstant> omitted);

// Receives the next piece of a stream of bytes.
using ByteSink = std::function<absl::Status(std::string_view)>;

// Streams a whole file to `write`, with constant i inserted at offsets[i] of the skeleton. Each of the two readers
// passes its bytes to the sink that it is given, in pieces of any size. It works for skeletons of every version.
absl::Status SpliceConstants(std::span<const int64_t> offsets,
                             const std::function<absl::Status(const ByteSink&)>& read_skeleton,
                             const std::function<absl::Status(size_t i, const ByteSink&)>& read_constant,
                             const ByteSink& write);

// Converts what follows the header in versions 1 and 2, whose description is Cap'n Proto. The caller checks the result.
absl::StatusOr<DescribedArtifact> MigrateArtifact(std::string_view description, std::string_view constants,
                                                  bool with_provenance);

}  // namespace hlofarm::artifact
