#pragma once

#include <complex>
#include <cstddef>
#include <memory>
#include <string_view>

#include "base/shape.h"

namespace hlofarm {

// An array in host memory, aligned to 64 bytes. Copies share their elements, so write only to a tensor
// that you have just made.
class Tensor {
 public:
  Tensor() = default;
  // Makes a tensor that is filled with zero bytes.
  explicit Tensor(Shape shape);
  Tensor(Shape shape, std::string_view bytes);
  // Makes a scalar of any type, rounding the value to that type.
  static Tensor Scalar(Type type, double value) {
    Tensor scalar(Shape{type, {}});
    scalar.SetDouble(0, value);
    return scalar;
  }

  const Shape& shape() const { return shape_; }
  Type type() const { return shape_.type; }
  std::byte* data() { return data_.get(); }
  const std::byte* data() const { return data_.get(); }
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(data()), static_cast<size_t>(shape_.Bytes())};
  }
  // Returns a tensor that shares these bytes and has another shape of the same size.
  Tensor Reinterpret(Shape shape) const;
  // Returns whether no other tensor shares these elements.
  bool unshared() const { return data_.use_count() == 1; }

  // The accessors take an element's row-major index. The first two serve any type of up to 64 bits, zero-extended.
  uint64_t GetBits(int64_t index) const;
  void SetBits(int64_t index, uint64_t bits);
  // These serve integers and pred. A u64 is returned as its bit pattern, and a value that is set wraps around.
  int64_t GetInteger(int64_t index) const;
  void SetInteger(int64_t index, int64_t value) { SetBits(index, static_cast<uint64_t>(value)); }
  // These serve any type. Setting rounds a float, and expects an integer to be in range.
  std::complex<double> GetComplex(int64_t index) const;
  void SetComplex(int64_t index, std::complex<double> value);
  double GetDouble(int64_t index) const { return GetComplex(index).real(); }
  void SetDouble(int64_t index, double value) { SetComplex(index, value); }

  void EncodeTo(Encoder& encoder) const { encoder.Put(shape_, bytes()); }
  void DecodeFrom(Decoder& decoder);
  // Compares bit for bit.
  friend bool operator==(const Tensor& a, const Tensor& b) { return a.shape_ == b.shape_ && a.bytes() == b.bytes(); }

 private:
  Shape shape_{Type::kF32, {0}};
  std::shared_ptr<std::byte> data_;
};

}  // namespace hlofarm
