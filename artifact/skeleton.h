// Lets an artifact be linked without its large constants, which stay in the store under their digests.
// Plan omits them, link writes a skeleton, and the client splices them in as it saves the file.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/provenance.h"

namespace hlofarm::artifact {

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

}  // namespace hlofarm::artifact
