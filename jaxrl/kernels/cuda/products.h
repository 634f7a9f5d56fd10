// A 3 x 3 convolution and its weights' gradient, on the tensor cores.
//
// Rows are cut into bands. A warp takes sixteen columns of bands and slides down them, so that what
// it loads of one input row serves three output rows. A filter's row spans 3 x In consecutive
// numbers of the input, which it reads in chunks of sixteen.
#pragma once

#include "tile.h"

template <int In>
constexpr int kChunks = kCeilDiv<3 * In, 16>;

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int warp() { return threadIdx.x / 32; }

template <int Bands, int BandRows, int W>
struct Column {
  static constexpr int kGroups = kCeilDiv<Bands * W, 16>;
  bool real;
  int top, x;

  DEVICE Column(int group, int member) {
    real = Bands * W % 16 == 0 || 16 * group + member < Bands * W;
    const unsigned index = real ? 16 * group + member : 0;
    top = index / W * BandRows, x = index % W;
  }
};

template <bool Transposed, bool Relu, class Input>
DEVICE void load_chunk(Pair (&chunk)[4], Input& input, int y, int x, int index) {
  load_matrices<Transposed>(chunk, &input.at(y, x, 0) + Input::along(lane() / 16) + Input::along(2 * index));
  if constexpr (Relu) UNROLL for (Pair& pair : chunk) pair = larger(pair, 0);
}

// A warp's sixteen output channels, in registers, so ordered that a lane ends with four in a row.
template <int In, int Out>
struct Filter {
  static constexpr int kParts = Out / 16;
  Pair weights[3][kChunks<In>][4];

  static DEVICE int first_channel() { return warp() % kParts * 16 + lane() % 4 * 4; }

  // `weight` takes a row of the filter, a place among its 3 x In numbers, and an output channel.
  template <class Weight>
  DEVICE Filter(Weight weight) {
    UNROLL for (int row = 0; row < 3; ++row)
      UNROLL for (int chunk = 0; chunk < kChunks<In>; ++chunk)
        UNROLL for (int i = 0; i < 4; ++i) {
          const int place = 16 * chunk + i % 2 * 8 + lane() % 4 * 2;
          const int channel = warp() % kParts * 16 + lane() / 8 * 4 + i / 2 * 2 + lane() / 4 % 2;
          const bool real = 3 * In % 16 == 0 || place < 3 * In;
          weights[row][chunk][i] = real ? pack(weight(row, place, channel), weight(row, place + 1, channel)) : 0;
        }
  }

  // `input` has a border of one pixel. Emits a row, a column and the sums from `first_channel` on.
  template <int Bands, int BandRows, int W, bool Relu, class Input, class Emit>
  DEVICE void convolve(Input& input, Emit emit) const {
    using Place = Column<Bands, BandRows, W>;
    for (int group = warp() / kParts; group < Place::kGroups; group += kWarps / kParts) {
      float sums[BandRows][8] = {};
      const Place read(group, lane() % 16);
      UNROLL for (int y = 0; y < BandRows + 2; ++y)
        UNROLL for (int chunk = 0; chunk < kChunks<In>; ++chunk) {
          Pair pixels[4];
          load_chunk<false, Relu>(pixels, input, read.top + y, read.x, chunk);
          UNROLL for (int row = 0; row < 3; ++row)
            if (y >= row && y - row < BandRows) {
              multiply_add(sums[y - row], pixels, weights[row][chunk]);
              multiply_add(sums[y - row] + 4, pixels, weights[row][chunk] + 2);
            }
        }
      UNROLL for (int half = 0; half < 2; ++half)
        if (const Place own(group, 8 * half + lane() / 4); own.real)
          UNROLL for (int y = 0; y < BandRows; ++y) {
            const float* sum = sums[y] + 2 * half;
            float four[] = {sum[0], sum[1], sum[4], sum[5]};
            emit(own.top + y, own.x, four);
          }
    }
  }
};

// A warp's running sums for sixteen input channels by sixteen output channels. Where there are
// fewer such parts than warps, several teams share out the pixels, and each stores its own sums.
template <int In, int Out>
struct WeightGradient {
  static constexpr int kInParts = kCeilDiv<In, 16>, kParts = kInParts * Out / 16;
  static constexpr int kTeams = kWarps / kParts, kOwnChunks = kChunks<In> / kInParts;
  static constexpr int kSize = 9 * In * Out + Out;
  float kernel[3][kOwnChunks][8] = {}, bias[8] = {};

  static DEVICE int in_part() { return warp() % kInParts; }
  static DEVICE int out_part() { return warp() % kParts / kInParts; }

  // Both tiles have a border of one pixel.
  template <int Bands, int BandRows, int W, bool Relu, class Input, class Cotangent>
  DEVICE void add(Input& input, Cotangent& cotangent) {
    using Place = Column<Bands, BandRows, W>;
    constexpr Pair kOnes = 0x3F803F80;
    for (int group = warp() / kParts; group < Place::kGroups; group += kTeams) {
      const Place read(group, lane() % 16);
      Pair outputs[BandRows][4];
      UNROLL for (int y = 0; y < BandRows; ++y) {
        const int x = read.real ? read.x + 1 : 0;  // The border is zero.
        load_matrices<true>(outputs[y], &cotangent.at(read.top + y + 1, x, 2 * out_part() + lane() / 16));
        multiply_add(bias, {kOnes, kOnes, kOnes, kOnes}, outputs[y]);
        multiply_add(bias + 4, {kOnes, kOnes, kOnes, kOnes}, outputs[y] + 2);
      }
      UNROLL for (int y = 0; y < BandRows + 2; ++y)
        UNROLL for (int chunk = 0; chunk < kOwnChunks; ++chunk) {
          Pair m[4];
          load_chunk<true, Relu>(m, input, read.top + y, read.x, chunk * kInParts + in_part());
          UNROLL for (int row = 0; row < 3; ++row)
            if (y >= row && y - row < BandRows) {
              multiply_add(kernel[row][chunk], {m[0], m[2], m[1], m[3]}, outputs[y - row]);
              multiply_add(kernel[row][chunk] + 4, {m[0], m[2], m[1], m[3]}, outputs[y - row] + 2);
            }
        }
    }
  }

  // For each team, an HWIO kernel and then a bias.
  DEVICE void store(float* teams) const {
    float* own = teams + warp() / kParts * kSize;
    UNROLL for (int i = 0; i < 8; ++i) {
      const int channel = 16 * out_part() + i / 4 * 8 + lane() % 4 * 2 + i % 2, within = i / 2 % 2 * 8 + lane() / 4;
      if (within == 0 && in_part() == 0) own[9 * In * Out + channel] = bias[i];
      UNROLL for (int row = 0; row < 3; ++row)
        UNROLL for (int chunk = 0; chunk < kOwnChunks; ++chunk)
          if (const int place = 16 * (chunk * kInParts + in_part()) + within; place < 3 * In)
            own[(row * 3 * In + place) * Out + channel] = kernel[row][chunk][i];
    }
  }
};
