#include "autotune/checking/results.h"

#include <algorithm>

#include "absl/strings/str_replace.h"

namespace hlofarm::autotune {
namespace {

constexpr int64_t kMinBlocks = 16;
constexpr int64_t kThreads = 256;

// The kernel takes the maximum of the excesses as integers, since floats that are not negative are ordered as their
// bits.
constexpr char kPtx[] = R"(.version 7.0
.target sm_70
.address_size 64
.visible .entry compare_blocks(.param .u64 actual, .param .u64 passed, .param .u64 tolerances, .param .u64 excesses) {
  .reg .b64 a, b, address, offset;
  .reg .b32 block, index, xbits, ybits, x, y, absolute, relative, allowed, excess, worst, poison;
  .reg .b16 half;
  .reg .pred p, q;
  ld.param.u64 address, [tolerances];
  ld.global.f32 absolute, [address];
  ld.global.f32 relative, [address + 4];
  mov.u32 block, %ctaid.x;
  mov.u32 index, %tid.x;
  cvt.u64.u32 offset, index;
  mad.wide.u32 offset, block, $ELEMENTS, offset;
  ld.param.u64 a, [actual];
  ld.param.u64 b, [passed];
  mad.lo.u64 a, offset, $BYTES, a;
  mad.lo.u64 b, offset, $BYTES, b;
  mov.f32 worst, 0f00000000;
next:
  ld.global.u$BITS xbits, [a];
  ld.global.u$BITS ybits, [b];
  $WIDEN_X
  $WIDEN_Y
  sub.f32 excess, x, y;
  abs.f32 excess, excess;
  abs.f32 allowed, y;
  fma.rn.f32 allowed, allowed, relative, absolute;
  div.rn.f32 excess, excess, allowed;
  setp.nan.f32 p, excess, excess;
  selp.f32 excess, 0f7f800000, excess, p;
  setp.nan.f32 q, x, x;
  setp.nan.and.f32 q, y, y, q;
  setp.eq.or.f32 p, x, y, q;
  selp.f32 excess, 0f00000000, excess, p;
  setp.ne.u32 q, xbits, ybits;
  selp.f32 poison, 0f7f800000, 0f40000000, q;
  setp.eq.u32 p, xbits, $POISON;
  selp.f32 excess, poison, excess, p;
  max.f32 worst, worst, excess;
  add.u64 a, a, $STEP;
  add.u64 b, b, $STEP;
  add.u32 index, index, $THREADS;
  setp.lt.u32 p, index, $ELEMENTS;
  @p bra next;
  ld.param.u64 address, [excesses];
  mad.wide.u32 address, block, 4, address;
  red.global.max.u32 [address], worst;
  ret;
}
)";

// Returns the PTX that converts the loaded bits to an f32 in the register `to`.
std::string Widen(Type type, std::string_view to) {
  if (type == Type::kF16) return Cat("cvt.u16.u32 half, ", to, "bits; cvt.f32.f16 ", to, ", half;");
  return Cat("shl.b32 ", to, ", ", to, "bits, ", 32 - BitWidth(type), ";");
}

}  // namespace

absl::StatusOr<Tensor> DeviceResults::Block(int result, int64_t block) const {
  const Shape& shape = shapes_[result];
  const int64_t first = block * kElementsInBlock;
  Tensor elements(Shape{shape.type, {std::min(kElementsInBlock, shape.Count() - first)}});
  HF_RETURN_IF_ERROR(
      stream_->Download(addresses_[result] + first * ByteWidth(shape.type), elements.data(), elements.shape().Bytes()));
  return elements;
}

absl::StatusOr<compiler::interpreter::Element> DeviceResults::At(int result, int64_t position) {
  const std::pair key(result, position / kElementsInBlock);
  if (!sampled_.contains(key)) {
    HF_ASSIGN_OR_RETURN(Tensor block, Block(result, key.second));
    sampled_.emplace(key, std::move(block));
  }
  return compiler::interpreter::Load(sampled_.at(key), position % kElementsInBlock);
}

std::optional<artifact::GpuKernel> ComparisonKernelFor(const Shape& result) {
  const Type type = result.type;
  const int64_t blocks = result.Count() / kElementsInBlock;
  if (blocks < kMinBlocks || (type != Type::kF32 && type != Type::kBF16 && type != Type::kF16)) return std::nullopt;
  // The driver assembles PTX as it loads it.
  return artifact::GpuKernel{
      absl::StrReplaceAll(kPtx, {{"$ELEMENTS", Cat(kElementsInBlock)},
                                 {"$BYTES", Cat(ByteWidth(type))},
                                 {"$BITS", Cat(BitWidth(type))},
                                 {"$WIDEN_X", Widen(type, "x")},
                                 {"$WIDEN_Y", Widen(type, "y")},
                                 {"$POISON", Cat(uint32_t{kPoisonByte} * 0x01010101 >> (32 - BitWidth(type)))},
                                 {"$STEP", Cat(kThreads * ByteWidth(type))},
                                 {"$THREADS", Cat(kThreads)}}),
      "compare_blocks", blocks, kThreads};
}

}  // namespace hlofarm::autotune
