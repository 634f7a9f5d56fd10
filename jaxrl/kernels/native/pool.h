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

struct Best {
  Floats value;
  Ints tap;
  Best() = default;
  Best(Floats value, Ints tap = Ints{}) : value(value), tap(tap) {}
};

// Of three in a line, whose taps lie `stride` apart.
INLINE Best first_largest(Best before, Best centre, Best after, int stride) {
  // The centre is never padding, so letting its NaN win keeps a NaN filter visible.
  const Ints centre_wins = ~(centre.value <= before.value);
  const Floats value = select(centre_wins, centre.value, before.value);
  const Ints tap = centre_wins ? centre.tap + stride : before.tap, after_wins = after.value > value;
  return {select(after_wins, after.value, value), after_wins ? after.tap + 2 * stride : tap};
}

// Along the rows and then down, while the sums are in registers. Only a strip's last row is kept.
template <int H, int W, int In, int Out, class Emit>
__attribute__((noinline)) void convolve_and_pool(const Plane<H, W, In>& input,
                                                 const Filter<In, Out>& filter,
                                                 Winners<H, W, Out>& winners, Emit emit) {
  const Floats never = Floats{} - std::numeric_limits<float>::infinity();
  const Column<kStrip> outside = {never, never, never, never};
  alignas(64) float products[kPoints][W][Out];
  Best above[Out / kLanes][ceil_div(W, 2)];
  for (auto& row : above) std::fill(std::begin(row), std::end(row), Best(never));
  ROLLED for (int top = 0; top < H; top += kStrip) {
    multiply_strip(input, filter, top, products);
    ROLLED for (int c = 0; c < Out; c += kLanes) {
      Column<kStrip> right = outside;
      ROLLED for (int x = 0; x < ceil_div(W, 2); ++x) {
        const Column<kStrip> left = right, centre = sums_at(products, filter.bias, 2 * x, c);
        right = W % 2 && 2 * x + 1 == W ? outside : sums_at(products, filter.bias, 2 * x + 1, c);
        Best rows[1 + kStrip] = {above[c / kLanes][x]};
        UNROLL for (int row = 0; row < kStrip; ++row)
          rows[1 + row] = H % kStrip && top + row >= H
                              ? Best(never)
                              : first_largest(left[row], centre[row], right[row], 1);
        above[c / kLanes][x] = rows[kStrip];
        UNROLL for (int row = 0; row < kStrip; row += 2)
          if (const int y = (top + row) / 2; H % kStrip == 0 || top + row < H) {
            const Best best = first_largest(rows[row], rows[row + 1], rows[row + 2], 3);
            store_bytes(&winners.tap[y][x][c], best.tap);
            emit(y, x, c, best.value);
          }
      }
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
          const Ints winner = load_bytes(&winners.tap[y + down][x + right][c]);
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
