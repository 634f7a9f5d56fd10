// The 3 x 3 convolution of one image, and its weight gradient. Vectors run along output channels.
#pragma once

#include "simd.h"

// An image inside a border of zeros, so that no loop needs an edge case.
template <int H, int W, int C>
struct alignas(64) Plane {
  static constexpr int kWords = ceil_div(C, kPack), kDepth = kWords * kPack;
  static constexpr int kFoldedRows = ceil_div(H, kPack), kRows = kFoldedRows * kPack + 2;
  Number data[kRows][W + 2][kDepth];

  Number* at(int y, int x) { return data[y + 1][x + 1]; }
  const Number* at(int y, int x) const { return data[y + 1][x + 1]; }

  void clear_border() {
    std::memset(data[0], 0, sizeof data[0]);
    std::memset(data[H + 1], 0, (kRows - H - 1) * sizeof data[0]);
    for (int y = 0; y < H; ++y) {
      std::memset(at(y, -1), 0, sizeof data[0][0]);
      std::memset(at(y, W), 0, sizeof data[0][0]);
    }
  }

  // A weight gradient sums over pixels, so there a word must hold two pixels, not two channels.
  // Lays the image's lower half over its upper half; float32 needs no copy.
  const Word* folded(Word* buffer) const {
    if constexpr (kPack == 1) return reinterpret_cast<const Word*>(data);
    auto* __restrict upper = reinterpret_cast<const uint16_t*>(data[0]);
    auto* __restrict lower = reinterpret_cast<const uint16_t*>(data[kFoldedRows]);
    auto* __restrict out = reinterpret_cast<uint32_t*>(buffer);
    for (int i = 0; i < kFoldedWords; ++i) out[i] = upper[i] | uint32_t{lower[i]} << 16;
    return buffer;
  }
  static constexpr int kFoldedWords = (kFoldedRows + 2) * (W + 2) * kDepth;
};

// A layer's weights, or their gradient, as the caller lays them out.
template <int In, int Out>
struct Layer {
  float kernel[3][3][In][Out];
  float bias[Out];
};

// The same weights in the order and format in which convolve_row reads them.
template <int In, int Out>
struct alignas(64) Filter {
  Number kernel[3][ceil_div(In, kPack)][3][Out][kPack];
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
    for (int ky = 0; ky < 3; ++ky)
      for (int word = 0; word < ceil_div(In, kPack); ++word)
        for (int kx = 0; kx < 3; ++kx)
          for (int out = 0; out < Out; ++out)
            for (int half = 0, in = word * kPack; half < kPack; ++half, ++in)
              kernel[ky][word][kx][out][half] = to_number(in < In ? weight(ky, kx, in, out) : 0);
  }
};

// Sums for Pixels x Vectors outputs stay in registers, and each input is loaded once for the
// three outputs in the row that it touches.
template <int Pixels, int Vectors, int H, int W, int In, int Out, class Emit>
INLINE void convolve_tile(const Plane<H, W, In>& input, const Filter<In, Out>& filter, int y, int x,
                          int channel, Emit emit) {
  constexpr int kWords = Plane<H, W, In>::kWords;
  Floats sums[Pixels][Vectors];
  UNROLL for (int p = 0; p < Pixels; ++p)
    UNROLL for (int v = 0; v < Vectors; ++v)
      sums[p][v] = load<Floats>(filter.bias + channel + v * kLanes);
  ROLLED for (int ky = 0; ky < 3; ++ky) {
    auto* row = reinterpret_cast<const Word*>(input.data[y + ky][x]);
    ROLLED for (int word = 0; word < kWords; ++word) {
      Words weights[3][Vectors];
      UNROLL for (int kx = 0; kx < 3; ++kx)
        UNROLL for (int v = 0; v < Vectors; ++v)
          weights[kx][v] = load<Words>(filter.kernel[ky][word][kx][channel + v * kLanes]);
      UNROLL for (int p = 0; p < Pixels + 2; ++p) {
        const Words pixel = broadcast(row[p * kWords + word]);
        UNROLL for (int kx = 0; kx < 3; ++kx)
          UNROLL for (int v = 0; v < Vectors; ++v)
            if (p >= kx && p - kx < Pixels)
              sums[p - kx][v] = dot(sums[p - kx][v], weights[kx][v], pixel);
      }
    }
  }
  UNROLL for (int p = 0; p < Pixels; ++p)
    UNROLL for (int v = 0; v < Vectors; ++v) emit(y, x + p, channel + v * kLanes, sums[p][v]);
}

// Calls emit(y, x, channel, sums) for every vector of outputs in row y.
template <int H, int W, int In, int Out, class Emit>
INLINE void convolve_row(const Plane<H, W, In>& input, const Filter<In, Out>& filter, int y,
                         Emit emit) {
  static_assert(Out % kLanes == 0);
  constexpr int kVectors = kRegisters == 32 && Out % (2 * kLanes) == 0 ? 2 : 1;
  constexpr int kPixels = kRegisters / 2 / kVectors, kRest = W % kPixels;
  ROLLED for (int channel = 0; channel < Out; channel += kVectors * kLanes) {
    ROLLED for (int x = 0; x < W - kRest; x += kPixels)
      convolve_tile<kPixels, kVectors>(input, filter, y, x, channel, emit);
    if constexpr (kRest > 0)
      convolve_tile<kRest, kVectors>(input, filter, y, W - kRest, channel, emit);
  }
}

template <int H, int W, int In, int Out, class Emit>
__attribute__((noinline)) void convolve(const Plane<H, W, In>& input, const Filter<In, Out>& filter,
                                        Emit emit) {
  ROLLED for (int y = 0; y < H; ++y) convolve_row(input, filter, y, emit);
}

// Adds to the gradient of Rows x 3 taps x Inputs channels x one vector of outputs.
template <int Rows, int Inputs, int H, int W, int In, int Out>
INLINE void add_weight_tile(const Word* input, const Word* cotangent, int ky, int in, int out,
                            Layer<In, Out>& gradient) {
  constexpr int kDepth = Plane<H, W, In>::kDepth;
  Floats sums[Rows * 3][Inputs];
  UNROLL for (int tap = 0; tap < Rows * 3; ++tap)
    UNROLL for (int i = 0; i < Inputs; ++i)
      sums[tap][i] = load<Floats>(&gradient.kernel[ky + tap / 3][tap % 3][in + i][out]);
  ROLLED for (int y = 0; y < Plane<H, W, In>::kFoldedRows; ++y) {
    const Word* pixel = input + ((y + 1) * (W + 2) + 1) * kDepth + in;
    const Word* corner = cotangent + ((y + 2 - ky) * (W + 2) + 2) * Out + out;
    ROLLED for (int x = 0; x < W; ++x, pixel += kDepth, corner += Out) {
      auto shifted = [&](int tap) {
        return load<Words>(corner - (tap / 3 * (W + 2) + tap % 3) * Out);
      };
      // The shorter loop goes inside, so that the fewest operands wait in registers.
      if constexpr (Rows == 1) {
        UNROLL for (int i = 0; i < Inputs; ++i)
          UNROLL for (int tap = 0; tap < 3; ++tap)
            sums[tap][i] = dot(sums[tap][i], shifted(tap), broadcast(pixel[i]));
      } else {
        UNROLL for (int tap = 0; tap < Rows * 3; ++tap)
          UNROLL for (int i = 0; i < Inputs; ++i)
            sums[tap][i] = dot(sums[tap][i], shifted(tap), broadcast(pixel[i]));
      }
    }
  }
  UNROLL for (int tap = 0; tap < Rows * 3; ++tap)
    UNROLL for (int i = 0; i < Inputs; ++i)
      store(&gradient.kernel[ky + tap / 3][tap % 3][in + i][out], sums[tap][i]);
}

template <int H, int W, int Out>
INLINE void add_bias_gradient(const Word* cotangent, float* gradient) {
  constexpr int kChains = W % 8 == 0 ? 8 : 1;  // Independent sums hide the adder's latency.
  for (int out = 0; out < Out; out += kLanes) {
    Floats sums[kChains] = {};
    for (int y = 1; y <= Plane<H, W, Out>::kFoldedRows; ++y)
      ROLLED for (int x = 1; x <= W; x += kChains)
        UNROLL for (int i = 0; i < kChains; ++i)
          sums[i] = dot(sums[i], load<Words>(cotangent + (y * (W + 2) + x + i) * Out + out),
                        broadcast(kOnes));
    UNROLL for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
    store(gradient + out, load<Floats>(gradient + out) + sums[0]);
  }
}

// `buffer` must have room for both planes, folded.
template <int H, int W, int In, int Out>
__attribute__((noinline)) void add_layer_gradient(const Plane<H, W, In>& input_plane,
                                                  const Plane<H, W, Out>& cotangent_plane,
                                                  Layer<In, Out>& gradient, Word* buffer) {
  const Word* cotangent = cotangent_plane.folded(buffer);
  const Word* input = input_plane.folded(buffer + Plane<H, W, Out>::kFoldedWords);
  constexpr int kWide = kRegisters / 4, kInputs = In % kWide == 0 ? kWide : In <= 4 ? In : 1;
  constexpr int kRows = 10 * kInputs + 1 <= kRegisters ? 3 : 1;
  ROLLED for (int out = 0; out < Out; out += kLanes)
    ROLLED for (int in = 0; in < In; in += kInputs)
      ROLLED for (int ky = 0; ky < 3; ky += kRows)
        add_weight_tile<kRows, kInputs, H, W>(input, cotangent, ky, in, out, gradient);
  add_bias_gradient<H, W, Out>(cotangent, gradient.bias);
}
