// The fixed start of a .hfx file. The description and then the constants follow it.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace hlofarm {

static_assert(std::endian::native == std::endian::little);

// Version 2 adds cuDNN's steps, and version 3 the seed of `rng` and the algorithms of library calls. Only the newest
// is written.
inline constexpr uint64_t kNewestArtifactVersion = 3;

struct ArtifactHeader {
  // As in PNG, the magic does not survive a transfer as text.
  std::array<char, 8> magic = {'\x89', 'H', 'F', 'X', '\r', '\n', '\x1a', '\n'};
  uint64_t version = kNewestArtifactVersion;
  uint64_t checksum = 0;
  uint64_t file_bytes = 0;
  uint64_t description_bytes = 0;
};

// Covers all that follows the checksum field, in a file that has at least a header.
uint64_t ArtifactChecksum(std::string_view file);

}  // namespace hlofarm
