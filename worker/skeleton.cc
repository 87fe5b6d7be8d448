#include "worker/skeleton.h"

#include <cstring>

namespace hlofarm {
namespace {

constexpr size_t kSmallestCutBytes = 16 << 10;
constexpr size_t kProbeBytes = 256;
// Each search that fails reads the rest of the artifact.
constexpr int kMaxFailedSearches = 4;

// memmem takes linear time, but is slow to prepare a long needle, so a short one is tried first.
size_t Find(std::string_view text, std::string_view needle) {
  for (const size_t length : {kProbeBytes, needle.size()}) {
    const void* match = memmem(text.data(), text.size(), needle.data(), length);
    if (match == nullptr) break;
    const size_t offset = static_cast<const char*>(match) - text.data();
    if (text.substr(offset).starts_with(needle)) return offset;
  }
  return std::string_view::npos;
}

}  // namespace

Chunks CutOutConstants(const Bytes& artifact, const std::vector<BlobRef>& refs,
                       const std::vector<std::string_view>& constants, Linked& linked) {
  Chunks pieces;
  Bytes rest = artifact;
  int64_t kept = 0;
  int failed_searches = 0;
  for (size_t i = 0; i < constants.size() && failed_searches < kMaxFailedSearches; ++i) {
    if (constants[i].size() < kSmallestCutBytes) continue;
    const size_t offset = Find(rest.view(), constants[i]);
    if (offset == std::string_view::npos) {
      ++failed_searches;
      continue;
    }
    pieces.push_back(rest.Slice(0, offset));
    kept += offset;
    linked.insertions.push_back({kept, refs[i]});
    rest = rest.Slice(offset + constants[i].size(), std::string_view::npos);
  }
  pieces.push_back(rest);
  std::vector<std::string_view> views;
  for (const Bytes& piece : pieces) views.push_back(piece.view());
  linked.skeleton = {Digest::OfPieces(views), kept + rest.size()};
  return pieces;
}

}  // namespace hlofarm
