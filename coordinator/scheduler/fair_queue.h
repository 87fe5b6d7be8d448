#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "protocol/batch.h"

namespace hlofarm::coordinator {

// Says for whom a job is queued. A flow is one batch or one connection of `compile`, and belongs to one client.
struct Share {
  protocol::Priority priority = protocol::Priority::kNormal;
  uint64_t client = 0;
  uint64_t flow = 0;
  friend auto operator<=>(const Share&, const Share&) = default;
};

// Holds waiting jobs in a lane for each share. The next job comes from the highest priority, then from the client with
// the fewest running attempts, and then from that client's flow with the fewest. Ties are served round-robin.
class FairQueue {
 public:
  // A job's place in each of its lanes. A lower position goes first.
  using Position = std::tuple<uint8_t, uint64_t, uint64_t>;
  using Lane = absl::btree_map<Position, Digest>;
  using Lanes = std::map<Share, Lane, std::greater<>>;
  struct Pick {
    Share share;
    Position position;
    Digest key;
  };

  void Push(const Share& share, const Position& position, const Digest& key);
  void Erase(const Share& share, const Position& position);
  std::optional<Pick> Next(absl::FunctionRef<bool(const Digest&)> fits) const;
  // Returns null if the share has no queued job.
  const Digest* Front(const Share& share) const {
    const auto lane = lanes_.find(share);
    return lane == lanes_.end() ? nullptr : &lane->second.begin()->second;
  }
  // No lane in the map is empty.
  const Lanes& lanes() const { return lanes_; }

  void RecordStart(const Share& share);
  void RecordEnd(const Share& share) { UpdateUsage(share, /*running=*/-1, /*lanes=*/0); }
  bool is_unused() const { return flows_.empty(); }

 private:
  // How much of the farm a client or a flow is using.
  struct Usage {
    int64_t running = 0;
    int64_t lanes = 0;
    uint64_t last_served = 0;
  };
  using UsageById = absl::flat_hash_map<uint64_t, Usage>;

  void UpdateUsage(const Share& share, int running, int lanes);

  Lanes lanes_;
  UsageById clients_;
  UsageById flows_;
  uint64_t clock_ = 2;
};

}  // namespace hlofarm::coordinator
