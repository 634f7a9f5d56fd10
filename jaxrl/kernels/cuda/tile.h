// A rectangle of an NHWC image in shared memory.
#pragma once

constexpr int kWarps = 4, kBlockThreads = 32 * kWarps;

template <int N, int Divisor>
constexpr int kCeilDiv = (N + Divisor - 1) / Divisor;

using Number = uint16_t;  // A bfloat16.
struct alignas(8) Four {
  Pair pairs[2];
};
struct alignas(16) Eight {
  Pair pairs[4];
};

// Shares [Rows, Columns, Planes] out among a block's threads.
template <int Rows, int Columns, int Planes, class Visit>
DEVICE void for_each_slot(Visit visit) {
  constexpr int kCount = Rows * Columns * Planes;
  UNROLL for (int turn = 0; turn < kCeilDiv<kCount, kBlockThreads>; ++turn)
    if (const unsigned i = turn * kBlockThreads + threadIdx.x; i < kCount)
      visit(int(i / Planes / Columns), int(i / Planes % Columns), int(i % Planes));
}

// Each eight channels have a plane, so that neighbouring pixels lie in different banks.
// With four channels a slot holds a pixel and the next, so that every pixel starts a slot.
template <int Rows, int Columns, int Channels>
struct Tile {
  static constexpr int kChannels = Channels, kPlanes = kCeilDiv<Channels, 8>;
  static constexpr int kPlaneSlots = 8 * kCeilDiv<Rows * Columns, 8> + 8 / kPlanes;
  Eight slots[kPlanes * kPlaneSlots];

  DEVICE Eight& at(int y, int x, int plane) { return slots[plane * kPlaneSlots + y * Columns + x]; }
  DEVICE Four& four(int y, int x, int channel) {
    return reinterpret_cast<Four*>(&at(y, x, channel / 8))[channel / 4 % 2];
  }

  // How many slots from a pixel's first is piece `piece` of the numbers that run along its row.
  static DEVICE int along(int piece) {
    return Channels == 4 ? 2 * piece : piece % kPlanes * kPlaneSlots + piece / kPlanes;
  }

  // Starts to copy from row `top` and column `left` of an H x W image, with zeros around it.
  template <int H, int W>
  DEVICE void fetch(const Number* image, int top, int left) {
    constexpr int kNumbers = Channels == 4 ? 4 : 8, kCopies = Channels == 4 ? 2 : kPlanes;
    for_each_slot<Rows, Columns, kCopies>([&](int y, int x, int copy) {
      const int row = top + y, column = left + x + (Channels == 4 ? copy : 0);
      const int channel = Channels == 4 ? 0 : 8 * copy;
      const bool inside = unsigned(row) < H && unsigned(column) < W;
      const Number* from = image + (inside ? (row * W + column) * Channels + channel : 0);
      start_copy<2 * kNumbers>(&four(y, x, kNumbers * copy), from, inside);
    });
  }
};
