#include "base/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

namespace hlofarm {
namespace {

// calloc leaves large blocks untouched until they are written.
std::shared_ptr<std::byte> AllocateZeroed(size_t size) {
  constexpr size_t kAlignment = 64;
  size_t space = size + kAlignment;
  void* const block = std::calloc(space, 1);
  if (block == nullptr) throw std::bad_alloc();
  void* start = block;
  std::align(kAlignment, size, start, space);
  return {static_cast<std::byte*>(start), [block](std::byte*) { std::free(block); }};
}

uint64_t LowBits(uint64_t bits, Type type) {
  const int unused = 64 - BitWidth(type);
  return bits << unused >> unused;
}

}  // namespace

Tensor::Tensor(Shape shape) : shape_(std::move(shape)), data_(AllocateZeroed(shape_.Bytes())) {}

Tensor::Tensor(Shape shape, std::string_view bytes) : Tensor(std::move(shape)) {
  HF_CHECK(bytes.size() == shape_.Bytes());
  std::ranges::copy(bytes, reinterpret_cast<char*>(data()));
}

Tensor Tensor::Reinterpret(Shape shape) const {
  HF_CHECK(shape.Bytes() == shape_.Bytes());
  Tensor other = *this;
  other.shape_ = std::move(shape);
  return other;
}

uint64_t Tensor::GetBits(int64_t index) const {
  const int width = ByteWidth(type());
  uint64_t bits = 0;
  std::memcpy(&bits, data() + index * width, width);
  return LowBits(bits, type());
}

void Tensor::SetBits(int64_t index, uint64_t bits) {
  const int width = ByteWidth(type());
  bits = LowBits(bits, type());
  std::memcpy(data() + index * width, &bits, width);
}

int64_t Tensor::GetInteger(int64_t index) const {
  const int unused = IsSigned(type()) ? 64 - BitWidth(type()) : 0;
  return static_cast<int64_t>(GetBits(index) << unused) >> unused;
}

std::complex<double> Tensor::GetComplex(int64_t index) const {
  if (type() == Type::kC64) return reinterpret_cast<const std::complex<float>*>(data())[index];
  if (type() == Type::kC128) return reinterpret_cast<const std::complex<double>*>(data())[index];
  if (IsFloat(type())) return DecodeFloat(type(), GetBits(index));
  return IsSigned(type()) ? static_cast<double>(GetInteger(index)) : static_cast<double>(GetBits(index));
}

void Tensor::SetComplex(int64_t index, std::complex<double> value) {
  if (type() == Type::kC64) {
    reinterpret_cast<std::complex<float>*>(data())[index] = value;
  } else if (type() == Type::kC128) {
    reinterpret_cast<std::complex<double>*>(data())[index] = value;
  } else if (IsFloat(type())) {
    SetBits(index, EncodeFloat(type(), value.real()));
  } else if (value.real() < 0) {
    SetInteger(index, static_cast<int64_t>(value.real()));
  } else {
    SetBits(index, static_cast<uint64_t>(value.real()));
  }
}

void Tensor::DecodeFrom(Decoder& decoder) {
  auto shape = decoder.Read<Shape>();
  const std::string_view bytes = decoder.ReadBytes(decoder.ReadLength());
  if (static_cast<size_t>(shape.type) >= AllTypes().size() || bytes.size() != shape.Bytes()) return decoder.Fail();
  *this = Tensor(std::move(shape), bytes);
}

}  // namespace hlofarm
