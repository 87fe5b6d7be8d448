#include "runtime/device/device.h"

#include <thread>

#include "tests/runtime/devices.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

std::string Read(Stream& stream, const Buffer& buffer) {
  std::string bytes(buffer.bytes(), '?');
  Must(stream.Download(buffer.data(), bytes.data(), buffer.bytes()));
  return bytes;
}

TEST_CASE("a device has one object, and an ordinal that the host lacks is refused", "[devices]") {
  const options::DeviceKind kind = GENERATE(from_range(DevicesOfHost()))->kind();
  CHECK(Must(Device::Get(kind)) == Must(Device::Get(kind, 0)));
  CHECK_THAT(ErrorOf(Device::Get(kind, 1000)), Catch::Contains("PU 1000"));
}

TEST_CASE("a buffer is zeroed and aligned, and streams share it in the order that an event gives", "[devices]") {
  Device& device = *GENERATE(from_range(DevicesOfHost()));
  Must(device.Enter());
  const Buffer first = Must(device.Allocate(8));
  const Buffer second = Must(device.Allocate(8));
  const auto writer = Must(device.CreateStream());
  const auto reader = Must(device.CreateStream());
  const auto event = Must(device.CreateEvent());
  CHECK(reinterpret_cast<uintptr_t>(first.data()) % options::kGpuBufferAlignment == 0);
  CHECK(Read(*reader, first) == std::string(8, '\0'));

  Must(writer->Store(0x6867666564636261, first.data()));
  Must(event->Record(writer->native()));
  Must(event->Block(reader->native()));
  Must(reader->Copy(first.data(), second.data(), 8));
  CHECK(Read(*reader, second) == "abcdefgh");
}

TEST_CASE("combined actions do their work each time that they are called, and only then", "[devices]") {
  Device& device = *GENERATE(from_range(DevicesOfHost()));
  Must(device.Enter());
  const auto stream = Must(device.CreateStream());
  const Buffer buffer = Must(stream->AllocateTemporary(3));
  const auto move_left = [&](int to) -> Action {
    return [&, to] { return stream->Copy(buffer.data() + to + 1, buffer.data() + to, 1); };
  };
  Must(stream->Upload("abc", buffer.data()));
  const Action shift = Must(stream->Combine({move_left(0), move_left(1)}));
  for (const char* expected : {"abc", "bcc", "ccc"}) {
    CHECK(Read(*stream, buffer) == expected);
    Must(shift());
  }
  Must(stream->Wait());
}

TEST_CASE("a new thread can borrow a device, and a third can destroy what it made", "[devices]") {
  Device& device = *GENERATE(from_range(DevicesOfHost()));
  Buffer buffer;
  std::unique_ptr<Stream> stream;
  absl::Status status;
  std::thread([&] {
    status = device.Borrow([&] {
      HF_ASSIGN_OR_RETURN(buffer, device.Allocate(2));
      HF_ASSIGN_OR_RETURN(stream, device.CreateStream());
      return stream->Upload("hi", buffer.data());
    });
  }).join();
  Must(status);
  Must(device.Enter());
  CHECK(Read(*stream, buffer) == "hi");
  std::thread([&] {
    stream.reset();
    buffer = {};
  }).join();
}

}  // namespace
}  // namespace hlofarm::runtime
