// Carries multi-frame messages over ZeroMQ. Every address but inproc:// is encrypted and authenticated with CURVE.
// A socket belongs to one thread at a time, and must be destroyed before its Network.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "protocol/bytes.h"
#include "protocol/keys.h"

namespace hlofarm::protocol {

inline constexpr int64_t kMaxFrameBytes = 32 << 20;
inline constexpr size_t kMaxFrames = 258;

using Frames = std::vector<Bytes>;

// Refuses an address of an unknown kind, and any but inproc:// without keys.
absl::Status CheckAddress(const std::string& address, bool has_keys);

// The ZeroMQ context that the sockets of a process share. It is thread-safe.
class Network {
 public:
  enum class Reach : uint8_t { kThisProcess, kAnywhere };
  explicit Network(Reach reach);
  ~Network();

 private:
  friend class Listener;
  friend class Dialer;
  struct State;
  std::unique_ptr<State> state_;
};

// The sender of a message, as the handshake proved it.
struct Identity {
  std::string key;
  std::optional<Role> role;  // A sender in the same process has none, and may do everything.
  std::string name;
  bool is_revoked = false;  // Whether the key was revoked after the handshake.
};

// The coordinator's socket. At most one listener on a Network can have keys.
class Listener {
 public:
  struct Message {
    std::string route;  // Names the connection, for sending a reply.
    Identity sender;
    Frames frames;  // Empty if there were too many.
  };
  enum class Delivery : uint8_t { kQueued, kPeerIsSlow, kPeerIsGone };

  // Receive calls these when an unknown key connects, and when the allow-list cannot be read.
  struct Hooks {
    std::function<void(const std::string& public_key)> on_stranger;
    std::function<void(const absl::Status& error)> on_bad_allow_list;
  };

  static absl::StatusOr<std::unique_ptr<Listener>> Bind(Network& network, const std::string& address,
                                                        std::optional<CoordinatorKeys> keys, Hooks hooks);
  ~Listener();

  // Returns the bound address, with the port that was chosen for `*`.
  std::string address() const;
  // Waits for a message. It returns nothing after the timeout, after a handshake, or once `alarm` is raised.
  std::optional<Message> Receive(std::chrono::milliseconds timeout, const Alarm& alarm);
  Delivery Send(const std::string& route, const Frames& frames);

 private:
  struct State;
  explicit Listener(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// A client's or worker's socket. It connects in the background, and again whenever the connection breaks.
class Dialer {
 public:
  static absl::StatusOr<std::unique_ptr<Dialer>> Connect(Network& network, const std::string& address,
                                                         const std::optional<PeerKeys>& keys);
  ~Dialer();

  // Never blocks; the message may be lost.
  void Send(const Frames& frames);
  // Gives queued messages a moment to leave when the socket closes.
  void LingerOnClose();
  // Fails with Aborted if the connection has broken since the last call, or with PermissionDenied for a refused key.
  absl::Status CheckConnection();
  // Fails as CheckConnection does, or with DeadlineExceeded, or with Cancelled once `stop` is raised.
  absl::StatusOr<Frames> Receive(std::chrono::milliseconds timeout, const Alarm& stop);

 private:
  struct State;
  explicit Dialer(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace hlofarm::protocol
