// The 3 x 3 convolution of one image. Vectors run along output channels.
#pragma once

#include "lookahead.h"
#include "winograd.h"

// An image inside a border of zeros, so that no loop needs an edge case.
template <int H, int W, int C>
struct alignas(64) Plane {
  static constexpr int kWords = ceil_div(C, kPack), kDepth = kWords * kPack;
  static constexpr int kRowLength = ceil_div((W + 2) * kWords, kLanes) * kLanes * kPack;
  // A weight gradient takes kPack strips at a time.
  static constexpr int kBands = ceil_div(H, kPack * kStrip), kRows = kBands * kPack * kStrip + 2;
  Number data[kRows][kRowLength];

  Number* at(int y, int x) { return data[y + 1] + (x + 1) * kDepth; }
  const Number* at(int y, int x) const { return data[y + 1] + (x + 1) * kDepth; }

  void clear_border() {
    std::memset(data[0], 0, sizeof data[0]);
    std::memset(data[H + 1], 0, (kRows - H - 1) * sizeof data[0]);
    for (int y = 0; y < H; ++y) {
      std::memset(at(y, -1), 0, kDepth * sizeof(Number));
      std::memset(at(y, W), 0, (kRowLength - (W + 1) * kDepth) * sizeof(Number));
    }
  }
};

// A layer's weights, or their gradient, as the caller lays them out.
template <int In, int Out>
struct Layer {
  float kernel[3][3][In][Out];
  float bias[Out];
};

// The same weights, transformed, in the order and format in which multiply_tile reads them.
template <int In, int Out>
struct alignas(64) Filter {
  static constexpr int kWords = ceil_div(In, kPack);
  using Taps = Number[kWords][3][Out][kPack];
  Taps kernel[kPoints];
  float bias[Out];

  void pack(const Layer<In, Out>& layer) {
    fill([&](int ky, int kx, int in, int out) { return layer.kernel[ky][kx][in][out]; });
    std::memcpy(bias, layer.bias, sizeof bias);
  }

  // Convolving with this filter carries a gradient back through the layer.
  void pack_transposed(const Layer<Out, In>& layer) {
    fill([&](int ky, int kx, int in, int out) { return layer.kernel[2 - ky][2 - kx][out][in]; });
    std::memset(bias, 0, sizeof bias);
  }

  template <class Weight>
  void fill(Weight weight) {
    for (int word = 0; word < kWords; ++word)
      for (int kx = 0; kx < 3; ++kx)
        for (int out = 0; out < Out; ++out)
          UNROLL for (int half = 0; half < kPack; ++half) {
            const int in = word * kPack + half;
            auto tap = [&](int ky) { return in < In ? weight(ky, kx, in, out) : 0; };
            const auto points = transform_taps(tap(0), tap(1), tap(2));
            UNROLL for (int point = 0; point < kPoints; ++point)
              kernel[point][word][kx][out][half] = to_number(points[point]);
          }
  }
};

// Sums for Pixels x Vectors outputs stay in registers, and each input is loaded once for the
// three outputs in the row that it touches.
template <int Pixels, int Vectors, int Depth, int Out>
INLINE void multiply_tile(const Word* row, const Number (&taps)[Depth][3][Out][kPack], int channel,
                          float (*products)[Out]) {
  Floats sums[Pixels][Vectors] = {};
  ROLLED for (int word = 0; word < Depth; ++word) {
    Words weights[3][Vectors];
    UNROLL for (int kx = 0; kx < 3; ++kx)
      UNROLL for (int v = 0; v < Vectors; ++v)
        weights[kx][v] = load<Words>(taps[word][kx][channel + v * kLanes]);
    UNROLL for (int p = 0; p < Pixels + 2; ++p) {
      const Words pixel = broadcast(row[p * Depth + word]);
      UNROLL for (int kx = 0; kx < 3; ++kx)
        UNROLL for (int v = 0; v < Vectors; ++v)
          if (p >= kx && p - kx < Pixels)
            sums[p - kx][v] = dot(sums[p - kx][v], weights[kx][v], pixel);
    }
  }
  UNROLL for (int p = 0; p < Pixels; ++p)
    UNROLL for (int v = 0; v < Vectors; ++v) store(&products[p][channel + v * kLanes], sums[p][v]);
}

// Packs the columns that transform(part) gives into words, and stores one for each point.
template <class Transform>
INLINE void store_transformed(void* first, size_t stride, Transform transform) {
  Floats parts[kPoints][kPack];
  UNROLL for (int part = 0; part < kPack; ++part) {
    const Column<kPoints> column = transform(part);
    UNROLL for (int point = 0; point < kPoints; ++point) parts[point][part] = column[point];
  }
  UNROLL for (int point = 0; point < kPoints; ++point)
    store(static_cast<char*>(first) + point * stride, to_words(parts[point]));
}

// Every product of the strip that starts at row y.
template <int H, int W, int In, int Out>
__attribute__((noinline)) void multiply_strip(const Plane<H, W, In>& input,
                                              const Filter<In, Out>& filter, int y,
                                              float (&products)[kPoints][W][Out]) {
  static_assert(Out % kLanes == 0);
  constexpr int kLength = Plane<H, W, In>::kRowLength, kWords = Plane<H, W, In>::kWords;
  constexpr int kVectors = kRegisters == 32 && Out % (2 * kLanes) == 0 ? 2 : 1;
  constexpr int kPixels = kRegisters / 2 / kVectors, kRest = W % kPixels;
  alignas(64) Number rows[kPoints][kLength];
  Lookahead& ahead = lookahead;
  ROLLED for (int i = 0; i < kLength; i += kLanes * kPack)
    store_transformed(rows[0] + i, kLength * sizeof(Number), [&](int part) {
      Column<kPoints> column;
      UNROLL for (int row = 0; row < kPoints; ++row)
        column[row] = part_of(load<Words>(input.data[y + row] + i), part);
      return transform_inputs(column);
    });
  ROLLED for (int point = 0; point < kPoints; ++point) {
    auto* row = reinterpret_cast<const Word*>(rows[point]);
    auto& taps = filter.kernel[point];
    ROLLED for (int c = 0; c < Out; c += kVectors * kLanes) {
      ROLLED for (int x = 0; x < W - kRest; x += kPixels) {
        ahead.advance();
        multiply_tile<kPixels, kVectors>(row + x * kWords, taps, c, products[point] + x);
      }
      if constexpr (constexpr int x = W - kRest; kRest > 0)
        multiply_tile<kRest, kVectors>(row + x * kWords, taps, c, products[point] + x);
    }
  }
}

// One vector of channels, down a column of the strip.
template <int W, int Out>
INLINE Column<kStrip> sums_at(const float (&products)[kPoints][W][Out], const float* bias, int x,
                              int c) {
  Column<kPoints> column;
  UNROLL for (int point = 0; point < kPoints; ++point)
    column[point] = load<Floats>(&products[point][x][c]);
  column[kSumPoint] += load<Floats>(bias + c);
  return outputs_of(column);
}

// Calls emit(y, x, channel, sums) for every vector of outputs.
template <int H, int W, int In, int Out, class Emit>
__attribute__((noinline)) void convolve(const Plane<H, W, In>& input, const Filter<In, Out>& filter,
                                        Emit emit) {
  alignas(64) float products[kPoints][W][Out];
  ROLLED for (int top = 0; top < H; top += kStrip) {
    multiply_strip(input, filter, top, products);
    ROLLED for (int x = 0; x < W; ++x)
      ROLLED for (int c = 0; c < Out; c += kLanes) {
        const Column<kStrip> sums = sums_at(products, filter.bias, x, c);
        UNROLL for (int row = 0; row < kStrip; ++row)
          if (H % kStrip == 0 || top + row < H) emit(top + row, x, c, sums[row]);
      }
  }
}
