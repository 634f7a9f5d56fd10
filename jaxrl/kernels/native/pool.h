// The 3 x 3 max-pool of stride 2, padded by 1, fused with the convolution before it.
#pragma once

#include <algorithm>
#include <limits>

#include "conv.h"

// For each pooled value, which of its nine taps won. The first wins a tie, as in PyTorch.
template <int H, int W, int C>
struct alignas(64) Winners {
  uint8_t tap[ceil_div(H, 2)][ceil_div(W, 2)][C];
};

#if defined(__AVX512F__)
#include <immintrin.h>
// GCC widens bytes in four steps unless it is told the one instruction that does it.
INLINE Ints load_taps(const uint8_t* from) {
  return (Ints)_mm512_cvtepu8_epi32(load<__m128i>(from));
}
#else
INLINE Ints load_taps(const uint8_t* from) {
  return __builtin_convertvector(load<Bytes>(from), Ints);
}
#endif

// Only a strip of the convolution and the row above it exist at a time, so they stay in cache.
template <int H, int W, int In, int Out, class Emit>
__attribute__((noinline)) void convolve_and_pool(const Plane<H, W, In>& input,
                                                 const Filter<In, Out>& filter,
                                                 Winners<H, W, Out>& winners, Emit emit) {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  alignas(64) float ring[kStrip + 1][W + 2][Out];
  auto row = [&](int y) { return ring[(y + 1) % (kStrip + 1)]; };
  std::fill_n(&ring[0][0][0], (kStrip + 1) * (W + 2) * Out, kNever);
  for (int y = 0; y < ceil_div(H, 2); ++y) {
    if (2 * y % kStrip == 0)
      convolve_strip(input, filter, 2 * y,
                     [=](int y, int x, int c, Floats sums) { store(&row(y)[x + 1][c], sums); });
    if (2 * y + 1 == H) std::fill_n(row(H)[0], (W + 2) * Out, kNever);
    const float(*rows[3])[Out] = {row(2 * y - 1), row(2 * y), row(2 * y + 1)};
    for (int x = 0; x < ceil_div(W, 2); ++x)
      for (int c = 0; c < Out; c += kLanes) {
        Floats best = load<Floats>(&rows[0][2 * x][c]);
        Ints winner = {};
        UNROLL for (int tap = 1; tap < 9; ++tap) {
          const Floats value = load<Floats>(&rows[tap / 3][2 * x + tap % 3][c]);
          // The centre is never padding, so letting its NaN win keeps a NaN filter visible.
          const Ints wins = tap == 4 ? ~(value <= best) : value > best;
          winner = wins ? Ints{} + tap : winner;
          best = select(wins, value, best);
        }
        store(&winners.tap[y][x][c], __builtin_convertvector(winner, Bytes));
        emit(y, x, c, best);
      }
  }
}

// Sends each pooled value's cotangent to the pixel that won. Gathers, so each pixel is written once.
template <int H, int W, int C>
__attribute__((noinline)) void unpool(const float (*cotangent)[ceil_div(W, 2)][C],
                                      const Winners<H, W, C>& winners, Plane<H, W, C>& out) {
  constexpr int kHeight = ceil_div(H, 2), kWidth = ceil_div(W, 2);
  for (int y = 0; y < kHeight; ++y)
    for (int x = 0; x < kWidth; ++x)
      for (int c = 0; c < C; c += kLanes) {
        Floats sums[2][2] = {};
        UNROLL for (int window = 0; window < 4; ++window) {
          const int down = window / 2, right = window % 2;
          if (y + down == kHeight || x + right == kWidth) continue;
          const Ints winner = load_taps(&winners.tap[y + down][x + right][c]);
          const Floats value = load<Floats>(&cotangent[y + down][x + right][c]);
          UNROLL for (int dy = down; dy < 2; ++dy)
            UNROLL for (int dx = right; dx < 2; ++dx) {
              const int tap = (dy + 1 - 2 * down) * 3 + dx + 1 - 2 * right;
              sums[dy][dx] = select(winner == tap, sums[dy][dx] + value, sums[dy][dx]);
            }
        }
        // With an odd size this reaches the border, where it writes zeros: padding never wins.
        UNROLL for (int dy = 0; dy < 2; ++dy)
          UNROLL for (int dx = 0; dx < 2; ++dx)
            narrow(out.at(2 * y + dy, 2 * x + dx) + c, sums[dy][dx]);
      }
}
