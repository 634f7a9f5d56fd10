// The 3 x 3 max-pool of stride 2, padded by 1, and its gradient. The first of equal values wins.
#pragma once

#include "tile.h"

// A winner is kept as a bfloat16 other than 0, so that two are compared at once.
DEVICE Pair tap_code(int row, int column) { return 0x3F803F80 + (3 * row + column) * 0x00010001; }

// `input` holds rows `top` - 1 on of an H x W image. `winners` may be null.
template <int Rows, int H, int W, class Input>
DEVICE void pool(Input& input, int top, Number* pooled, Number* winners) {
  constexpr int kWidth = kCeilDiv<W, 2>;
  constexpr Pair kLowest = 0xFF80FF80;
  for_each_slot<Rows / 2, kWidth, Input::kPlanes>([&](int y, int x, int plane) {
    if (top + 2 * y >= H) return;
    Eight best = {kLowest, kLowest, kLowest, kLowest}, winner = {};
    UNROLL for (int row = 0; row < 3; ++row)
      UNROLL for (int column = 0; column < 3; ++column) {
        if (unsigned(top + 2 * y + row - 1) >= H || unsigned(2 * x + column - 1) >= W) continue;
        const Eight tap = input.at(2 * y + row, 2 * x + column - 1, plane);
        UNROLL for (int i = 0; i < 4; ++i) {
          const Pair wins = where_greater(tap.pairs[i], best.pairs[i]);
          winner.pairs[i] = (winner.pairs[i] & ~wins) | (tap_code(row, column) & wins);
          best.pairs[i] = larger(best.pairs[i], tap.pairs[i]);
        }
      }
    const int place = ((top / 2 + y) * kWidth + x) * Input::kPlanes + plane;
    reinterpret_cast<Eight*>(pooled)[place] = best;
    if (winners) reinterpret_cast<Eight*>(winners)[place] = winner;
  });
}

// All three tiles have a border of one pixel. Each 2 x 2 square of `output` lies in four windows.
template <int Rows, int W, class Pooled, class Output>
DEVICE void unpool(Pooled& cotangent, Pooled& winners, Output& output) {
  for_each_slot<Rows / 2 + 1, kCeilDiv<W, 2> + 1, Pooled::kPlanes>([&](int y, int x, int plane) {
    Eight square[2][2] = {};
    UNROLL for (int down = 0; down < 2; ++down)
      UNROLL for (int across = 0; across < 2; ++across) {
        const Eight value = cotangent.at(y + down, x + across, plane);
        const Eight winner = winners.at(y + down, x + across, plane);
        UNROLL for (int row = 0; row <= down; ++row)
          UNROLL for (int column = 0; column <= across; ++column)
            UNROLL for (int i = 0; i < 4; ++i) {
              const Pair won = where_equal(winner.pairs[i], tap_code(row + 2 - 2 * down, column + 2 - 2 * across));
              square[row][column].pairs[i] = add(square[row][column].pairs[i], value.pairs[i] & won);
            }
      }
    UNROLL for (int row = 0; row < 2; ++row)
      UNROLL for (int column = 0; column < 2; ++column) output.at(2 * y + row, 2 * x + column, plane) = square[row][column];
  });
}
