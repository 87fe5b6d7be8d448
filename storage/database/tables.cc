#include "storage/database/tables.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace hlofarm::storage {

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

protocol::Bytes Words(const std::vector<uint64_t>& words, std::string_view text) {
  return protocol::Bytes(
      Cat(std::string_view(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)), text));
}

void AddToIndex(std::vector<uint64_t>& index, const protocol::Bytes& chunk) {
  index.front() += chunk.size();
  index.push_back(Checksum(chunk.view()));
}

}  // namespace hlofarm::storage
