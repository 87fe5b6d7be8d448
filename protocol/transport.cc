#include "protocol/transport.h"

#include <sys/resource.h>

#include <atomic>
#include <zmq.hpp>

#if __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#endif

namespace hlofarm::protocol {
namespace {

using std::chrono::milliseconds;
namespace option = zmq::sockopt;

constexpr char kAuthenticatorAddress[] = "inproc://zeromq.zap.01";
// This is ZMQ_ZAP_ENFORCE_DOMAIN, which the header hides as a draft. Without it, a missing authenticator admits all.
constexpr int kEnforceDomainOption = 93;
constexpr int64_t kCopyBelowBytes = 4096;
constexpr milliseconds kAllowListPeriod{100};
// Bounds the memory that a peer takes by asking without reading.
constexpr int kMaxUnreadReplies = 16;
constexpr int kMaxUnreadRequests = 8;
constexpr int kConnectionBacklog = 1024;
constexpr int64_t kEncryptionOverheadBytes = 1024;
constexpr int kKeepaliveIdleSeconds = 60;
constexpr int kMaxReconnectMilliseconds = 1000;
constexpr int kLingerMilliseconds = 200;

// ZeroMQ's own heartbeats stay off: with a full receive queue they abort the process.
zmq::socket_t MakeSocket(zmq::context_t& context, zmq::socket_type type, const std::string& address = "") {
  zmq::socket_t socket(context, type);
  socket.set(option::linger, 0);
  socket.set(option::maxmsgsize, kMaxFrameBytes + kEncryptionOverheadBytes);
  socket.set(option::tcp_keepalive, 1);
  socket.set(option::tcp_keepalive_idle, kKeepaliveIdleSeconds);
  socket.set(option::ipv6, address.find("://[") != std::string::npos);
  return socket;
}

// ThreadSanitizer cannot see into ZeroMQ's queues, so it is told that a frame's bytes pass from sender to receiver.
void NoteHandOver([[maybe_unused]] zmq::message_t& frame) {
#if __has_feature(thread_sanitizer)
  __tsan_acquire(frame.data());
  __tsan_release(frame.data());
#endif
}

zmq::message_t ToFrame(const Bytes& bytes) {
  if (bytes.size() < kCopyBelowBytes) return {bytes.view().data(), bytes.view().size()};
  const auto release = [](void*, void* owner) { delete static_cast<Bytes*>(owner); };
  return {const_cast<char*>(bytes.view().data()), bytes.view().size(), release, new Bytes(bytes)};
}

// Once a socket has taken the first frame of a message, it takes the rest.
bool SendFrames(zmq::socket_t& socket, const Frames& frames) {
  for (size_t i = 0; i < frames.size(); ++i) {
    const auto more = i + 1 < frames.size() ? zmq::send_flags::sndmore : zmq::send_flags::none;
    zmq::message_t frame = ToFrame(frames[i]);
    NoteHandOver(frame);
    if (!socket.send(frame, more | zmq::send_flags::dontwait)) return false;
  }
  return true;
}

// Returns the first `limit` frames of the next message, if one is waiting. `user` gets the authenticated public key.
Frames ReceiveFrames(zmq::socket_t& socket, size_t limit, std::string* user = nullptr) {
  Frames frames;
  for (bool more = true; more;) {
    auto frame = std::make_shared<zmq::message_t>();
    if (!socket.recv(*frame, zmq::recv_flags::dontwait)) return {};
    NoteHandOver(*frame);
    more = frame->more();
    if (user != nullptr && !more) {
      if (const char* name = zmq_msg_gets(frame->handle(), "User-Id")) *user = name;
    }
    if (frames.size() < limit) frames.emplace_back(frame, frame->to_string_view());
  }
  return frames;
}

// Waits for a message on `first` or `second` (which may be unset), or for the alarm. Returns which of the alarm,
// `first` and `second` are ready.
std::array<bool, 3> Poll(const Alarm& alarm, zmq::socket_t& first, zmq::socket_t& second, milliseconds timeout) {
  zmq_pollitem_t items[] = {{nullptr, alarm.descriptor(), ZMQ_POLLIN, 0},
                            {first.handle(), 0, ZMQ_POLLIN, 0},
                            {second.handle(), 0, ZMQ_POLLIN, 0}};
  while (zmq_poll(items, second ? 3 : 2, timeout.count()) < 0) HF_CHECK(errno == EINTR, zmq_strerror(errno));
  return {items[0].revents != 0, items[1].revents != 0, items[2].revents != 0};
}

}  // namespace

absl::Status CheckAddress(const std::string& address, bool has_keys) {
  if (address.starts_with("inproc://") && !has_keys) return absl::OkStatus();
  if (!address.starts_with("tcp://") && !address.starts_with("ipc://")) {
    return Invalid("an address is tcp://HOST:PORT or ipc://PATH");
  }
  return has_keys ? absl::OkStatus() : Invalid("this address needs keys");
}

struct Network::State {
  zmq::context_t context;
  std::atomic<int> monitors = 0;
};

Network::Network(Reach reach)
    : state_(new State{zmq::context_t(/*io_threads_=*/reach == Reach::kAnywhere ? 1 : 0, /*max_sockets_=*/4096)}) {
  // Every peer and every slot takes descriptors, and the usual soft limit is only 1024.
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

Network::~Network() = default;

struct Listener::State {
  std::optional<CoordinatorKeys> keys;
  Hooks hooks;
  zmq::socket_t authenticator;
  zmq::socket_t router;
  std::chrono::steady_clock::time_point next_refresh;

  void RefreshAllowList() {
    next_refresh = std::chrono::steady_clock::now() + kAllowListPeriod;
    if (const absl::Status status = keys->allowed.Refresh(); !status.ok()) hooks.on_bad_allow_list(status);
  }

  void Identify(Identity& sender) {
    if (std::chrono::steady_clock::now() >= next_refresh) RefreshAllowList();
    const auto holder = keys->allowed.holders().find(sender.key);
    sender.is_revoked = holder == keys->allowed.holders().end();
    sender.role = sender.is_revoked ? Role::kClient : holder->second.role;
    if (!sender.is_revoked) sender.name = holder->second.name;
  }

  // Answers one ZAP request, whose frames are: version, id, domain, address, routing id, mechanism, public key.
  void Authenticate() {
    const Frames request = ReceiveFrames(authenticator, 8);
    if (request.size() < 2) return;
    char key[41] = "";
    if (request.size() == 7 && request[5].view() == "CURVE" && request[6].size() == 32) {
      zmq_z85_encode(key, reinterpret_cast<const uint8_t*>(request[6].view().data()), 32);
    }
    RefreshAllowList();
    const bool allowed = keys->allowed.holders().contains(key);
    if (!allowed) hooks.on_stranger(key);
    SendFrames(authenticator,
               {request[0], request[1], Bytes(allowed ? "200" : "400"), Bytes(), Bytes(allowed ? key : ""), Bytes()});
  }
};

Listener::Listener(std::unique_ptr<State> state) : state_(std::move(state)) {}
Listener::~Listener() = default;

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(Network& network, const std::string& address,
                                                         std::optional<CoordinatorKeys> keys, Hooks hooks) {
  HF_RETURN_IF_ERROR(CheckAddress(address, keys.has_value()));
  auto state = std::make_unique<State>(std::move(keys), std::move(hooks));
  try {
    zmq::socket_t& router = state->router = MakeSocket(network.state_->context, zmq::socket_type::router, address);
    router.set(option::router_mandatory, true);
    router.set(option::backlog, kConnectionBacklog);
    router.set(option::rcvhwm, kMaxUnreadRequests);
    if (state->keys) {
      state->authenticator = MakeSocket(network.state_->context, zmq::socket_type::rep);
      state->authenticator.bind(kAuthenticatorAddress);
      router.set(option::sndhwm, kMaxUnreadReplies);
      router.set(option::zap_domain, "hlofarm");
      router.set(option::integral_option<kEnforceDomainOption, int>(), 1);
      router.set(option::curve_server, true);
      router.set(option::curve_secretkey, state->keys->secret_key);
    }
    router.bind(address);
  } catch (const zmq::error_t& error) {
    return Invalid("cannot listen: ", error.what());
  }
  return std::unique_ptr<Listener>(new Listener(std::move(state)));
}

std::string Listener::address() const { return state_->router.get(option::last_endpoint); }

std::optional<Listener::Message> Listener::Receive(milliseconds timeout, const Alarm& alarm) {
  const auto [alarmed, has_message, has_handshake] = Poll(alarm, state_->router, state_->authenticator, timeout);
  if (has_handshake) state_->Authenticate();
  if (!has_message) return std::nullopt;
  Message message;
  message.frames = ReceiveFrames(state_->router, kMaxFrames + 2, &message.sender.key);
  if (message.frames.empty()) return std::nullopt;
  if (state_->keys) state_->Identify(message.sender);
  message.route = message.frames.front().view();
  message.frames.erase(message.frames.begin());
  if (message.frames.size() > kMaxFrames) message.frames.clear();
  return message;
}

Listener::Delivery Listener::Send(const std::string& route, const Frames& frames) {
  if (zmq_send(state_->router.handle(), route.data(), route.size(), ZMQ_SNDMORE | ZMQ_DONTWAIT) < 0) {
    return errno == EHOSTUNREACH ? Delivery::kPeerIsGone : Delivery::kPeerIsSlow;
  }
  return SendFrames(state_->router, frames) ? Delivery::kQueued : Delivery::kPeerIsSlow;
}

struct Dialer::State {
  zmq::socket_t events;
  zmq::socket_t dealer;
};

Dialer::Dialer(std::unique_ptr<State> state) : state_(std::move(state)) {}

// The monitor is stopped first, because an event that nobody receives would block the I/O thread.
Dialer::~Dialer() {
  if (state_->events) zmq_socket_monitor(state_->dealer.handle(), nullptr, 0);
}

absl::StatusOr<std::unique_ptr<Dialer>> Dialer::Connect(Network& network, const std::string& address,
                                                        const std::optional<PeerKeys>& keys) {
  HF_RETURN_IF_ERROR(CheckAddress(address, keys.has_value()));
  auto state = std::make_unique<State>();
  try {
    zmq::socket_t& dealer = state->dealer = MakeSocket(network.state_->context, zmq::socket_type::dealer, address);
    dealer.set(option::reconnect_ivl_max, kMaxReconnectMilliseconds);
    if (keys) {
      dealer.set(option::curve_serverkey, keys->coordinator_key);
      dealer.set(option::curve_publickey, keys->public_key);
      dealer.set(option::curve_secretkey, keys->secret_key);
      const std::string monitor = Cat("inproc://events-", network.state_->monitors++);
      if (zmq_socket_monitor(dealer.handle(), monitor.c_str(),
                             ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_DISCONNECTED) != 0) {
        throw zmq::error_t();
      }
      state->events = MakeSocket(network.state_->context, zmq::socket_type::pair);
      state->events.connect(monitor);
    }
    dealer.connect(address);
  } catch (const zmq::error_t& error) {
    return Invalid("cannot connect: ", error.what());
  }
  return std::unique_ptr<Dialer>(new Dialer(std::move(state)));
}

void Dialer::Send(const Frames& frames) { SendFrames(state_->dealer, frames); }

void Dialer::LingerOnClose() { state_->dealer.set(option::linger, kLingerMilliseconds); }

absl::Status Dialer::CheckConnection() {
  const Frames event = state_->events ? ReceiveFrames(state_->events, 1) : Frames{};
  if (event.empty()) return absl::OkStatus();
  uint16_t kind = 0;
  event.front().view().copy(reinterpret_cast<char*>(&kind), sizeof(kind));
  if (kind == ZMQ_EVENT_DISCONNECTED) return absl::AbortedError("the connection broke");
  return absl::PermissionDeniedError("the coordinator refused the key: it is not on the allow-list");
}

absl::StatusOr<Frames> Dialer::Receive(milliseconds timeout, const Alarm& stop) {
  const auto [stopped, has_message, has_event] = Poll(stop, state_->dealer, state_->events, timeout);
  if (stopped) return absl::CancelledError("stopped");
  if (has_event && !has_message) HF_RETURN_IF_ERROR(CheckConnection());
  if (!has_message) return absl::DeadlineExceededError("no answer");
  return ReceiveFrames(state_->dealer, kMaxFrames);
}

}  // namespace hlofarm::protocol
