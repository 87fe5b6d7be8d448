#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace hlofarm::simulation {

// A coroutine, so that a simulated peer reads like the blocking code that it stands for. It begins when it is started
// or awaited. Destroying it simulates killing the peer.
template <typename Value>
class Task {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming): the language names it.
    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> ended) noexcept {
        return ended.promise().caller;
      }
    };

    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    ResumeCaller final_suspend() noexcept { return {}; }
    void return_value(Value returned) { value = std::move(returned); }
    void unhandled_exception() { std::terminate(); }

    std::optional<Value> value;
    std::coroutine_handle<> caller = std::noop_coroutine();
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  void Start() { handle_.resume(); }
  bool done() const { return handle_.done(); }

  bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  Value await_resume() { return *std::move(handle_.promise().value); }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

}  // namespace hlofarm::simulation
