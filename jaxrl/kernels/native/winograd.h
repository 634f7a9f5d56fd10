// Winograd's F(4, 3) down the rows: a strip of four output rows costs six rows of products, not twelve.
//
// outputs = A'((G taps) * (B' inputs)), with the matrices of Lavin and Gray (arXiv:1509.09308).
// Along a row the convolution stays direct, where one load serves three taps.
#pragma once

#include <array>

#include "simd.h"

constexpr int kStrip = 4, kPoints = kStrip + 2;
// The point at which A adds up the rows of a strip, which is where a bias belongs.
constexpr int kSumPoint = 1;

template <int Count>
using Column = std::array<Floats, Count>;

// B'
INLINE Column<kPoints> transform_inputs(const Column<kPoints>& x) {
  const Floats even = 4 * x[2] - x[4], odd = 4 * x[1] - x[3];
  const Floats even_step = x[4] - x[2], odd_step = x[3] - x[1];
  return {4 * x[0] - 5 * x[2] + x[4], even + odd, even - odd, even_step + 2 * odd_step,
          even_step - 2 * odd_step,   4 * x[1] - 5 * x[3] + x[5]};
}

// G
INLINE std::array<float, kPoints> transform_taps(float top, float middle, float bottom) {
  constexpr float kSixth = 1.0f / 6;
  return {top / 4,
          (top + bottom + middle) * kSixth,
          (top + bottom - middle) * kSixth,
          (top / 4 + bottom + middle / 2) * kSixth,
          (top / 4 + bottom - middle / 2) * kSixth,
          bottom};
}

// A'
INLINE Column<kStrip> outputs_of(const Column<kPoints>& m) {
  const Floats even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  return {m[0] + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + m[5]};
}

// The taps' gradient runs the same way back: G'((A cotangents) * (B' inputs)).

// A
INLINE Column<kPoints> transform_cotangents(const Column<kStrip>& y) {
  const Floats even = y[0] + y[2], odd = y[1] + y[3];
  const Floats far_even = y[0] + 4 * y[2], far_odd = y[1] + 4 * y[3];
  return {y[0], even + odd, even - odd, far_even + 2 * far_odd, far_even - 2 * far_odd, y[3]};
}

// G'
INLINE Column<3> tap_gradients_of(const Column<kPoints>& m) {
  constexpr float kSixth = 1.0f / 6;
  const Floats even = m[1] + m[2], far_even = m[3] + m[4];
  return {m[0] / 4 + (even + far_even / 4) * kSixth, (m[1] - m[2] + (m[3] - m[4]) / 2) * kSixth,
          (even + far_even) * kSixth + m[5]};
}
