// What the C++ and CUDA painters share. Each says what INLINE is.
#pragma once

using Colour = uint32_t;
using Numbers = ffi::Buffer<ffi::S32>;
using Colours = ffi::Buffer<ffi::U32>;

enum Field { kLayer, kOffset, kWidth, kHeight, kOpacity, kLeft, kRight, kTop, kBottom, kU, kDuDx, kDuDy, kV, kDvDx, kDvDy, kFields };

INLINE Colour scaled(Colour colour, uint32_t factor) {
  auto two_bytes = [factor](uint32_t pair) {
    const uint32_t products = (pair & 0x00FF00FF) * factor;
    return (products + (products >> 8 & 0x00FF00FF) + 0x00800080) >> 8 & 0x00FF00FF;
  };
  return two_bytes(colour) | two_bytes(colour >> 8) << 8;
}

INLINE Colour over(Colour below, Colour above) { return above + scaled(below, 255 - (above >> 24)); }
