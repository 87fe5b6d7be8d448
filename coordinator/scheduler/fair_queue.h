#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "protocol/batch.h"

namespace hlofarm {

// On whose account a job waits. A flow is one batch, or one connection of `compile`, and has one client.
struct Share {
  Priority priority = Priority::kNormal;
  uint64_t client = 0;
  uint64_t flow = 0;
  friend auto operator<=>(const Share&, const Share&) = default;
};

// Waiting jobs, in a lane for each share. The next is from the highest priority; within that, from the client that has
// the fewest attempts running, and from its flow that has the fewest. Equals take turns.
class FairQueue {
 public:
  // A job's place in each of its lanes. Lower goes first.
  using Turn = std::tuple<uint8_t, uint64_t, uint64_t>;
  using Lane = absl::btree_map<Turn, Digest>;
  using Lanes = std::map<Share, Lane, std::greater<>>;
  struct Pick {
    Share share;
    Turn turn;
    Digest key;
  };

  void Push(const Share& share, const Turn& turn, const Digest& key);
  void Erase(const Share& share, const Turn& turn);
  std::optional<Pick> Next(absl::FunctionRef<bool(const Digest&)> fits) const;
  // Null if the lane is empty.
  const Digest* Front(const Share& share) const;
  // None is empty.
  const Lanes& lanes() const { return lanes_; }

  void NoteStart(const Share& share);
  void NoteEnd(const Share& share);
  bool is_unused() const { return flows_.empty(); }

 private:
  struct Account {
    int64_t running = 0;
    int64_t lanes = 0;
    uint64_t last_served = 0;
  };
  using Accounts = absl::flat_hash_map<uint64_t, Account>;

  void Book(const Share& share, int running, int lanes);

  Lanes lanes_;
  Accounts clients_;
  Accounts flows_;
  uint64_t clock_ = 2;
};

}  // namespace hlofarm
