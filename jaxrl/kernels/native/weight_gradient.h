// The gradient of a 3 x 3 convolution's weights over one image, by the transposed transform.
#pragma once

#include "conv.h"

// A plane's strips, transformed. The gradient sums over pixels, so here a word holds one channel of
// kPack strips, not kPack channels.
template <int H, int W, int C>
struct alignas(64) Bands {
  using Source = Plane<H, W, C>;
  Word data[kPoints][Source::kBands][Source::kRowLength];

  // The transform reads `Count` rows, centred on the strip.
  template <int Count, Column<kPoints> Transform(const Column<Count>&)>
  INLINE void fill(const Source& plane) {
    ROLLED for (int band = 0; band < Source::kBands; ++band)
      ROLLED for (int i = 0; i < Source::kRowLength; i += kLanes)
        store_transformed(&data[0][band][i], sizeof data[0], [&](int part) {
          const int top = (band * kPack + part) * kStrip + (kPoints - Count) / 2;
          Column<Count> column;
          UNROLL for (int row = 0; row < Count; ++row) column[row] = widen(plane.data[top + row] + i);
          return Transform(column);
        });
  }

  const Word* at(int point, int band, int x) const {
    return data[point][band] + (x + 1) * Source::kDepth;
  }
};

template <int H, int W, int In, int Out>
struct GradientBuffer {
  Bands<H, W, In> input;
  Bands<H, W, Out> cotangent;
};

// Adds to the gradient of nine taps x Inputs channels x one vector of outputs.
template <int Inputs, int H, int W, int In, int Out>
INLINE void add_weight_tile(const GradientBuffer<H, W, In, Out>& bands, int in, int out,
                            Layer<In, Out>& gradient) {
  Column<kPoints> products[3][Inputs];
  Lookahead& ahead = lookahead;
  ROLLED for (int point = 0; point < kPoints; ++point) {
    Floats sums[3][Inputs] = {};
    ROLLED for (int band = 0; band < Plane<H, W, In>::kBands; ++band) {
      ahead.advance();
      const Word* pixel = bands.input.at(point, band, 0) + in;
      const Word* right = bands.cotangent.at(point, band, 1) + out;
      ROLLED for (int x = 0; x < W; ++x, pixel += Plane<H, W, In>::kDepth, right += Out)
        UNROLL for (int i = 0; i < Inputs; ++i)
          UNROLL for (int kx = 0; kx < 3; ++kx)
            sums[kx][i] = dot(sums[kx][i], load<Words>(right - kx * Out), broadcast(pixel[i]));
    }
    UNROLL for (int kx = 0; kx < 3; ++kx)
      UNROLL for (int i = 0; i < Inputs; ++i) products[kx][i][point] = sums[kx][i];
  }
  ROLLED for (int kx = 0; kx < 3; ++kx)
    ROLLED for (int i = 0; i < Inputs; ++i) {
      const Column<3> taps = tap_gradients_of(products[kx][i]);
      UNROLL for (int ky = 0; ky < 3; ++ky) {
        float* sum = &gradient.kernel[ky][kx][in + i][out];
        store(sum, load<Floats>(sum) + taps[ky]);
      }
    }
}

template <int H, int W, int Out>
INLINE void add_bias_gradient(const Bands<H, W, Out>& cotangent, float* gradient) {
  constexpr int kChains = W % 8 == 0 ? 8 : 1;  // Independent sums hide the adder's latency.
  for (int out = 0; out < Out; out += kLanes) {
    Floats sums[kChains] = {};
    for (int band = 0; band < Plane<H, W, Out>::kBands; ++band)
      ROLLED for (int x = 0; x < W; x += kChains)
        UNROLL for (int i = 0; i < kChains; ++i)
          sums[i] = dot(sums[i], load<Words>(cotangent.at(kSumPoint, band, x + i) + out),
                        broadcast(kOnes));
    UNROLL for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
    store(gradient + out, load<Floats>(gradient + out) + sums[0]);
  }
}

constexpr int largest_divisor(int n, int most) {
  return n % most == 0 ? most : largest_divisor(n, most - 1);
}

// `buffer` must have room for a GradientBuffer.
template <int H, int W, int In, int Out>
__attribute__((noinline)) void add_layer_gradient(const Plane<H, W, In>& input,
                                                  const Plane<H, W, Out>& cotangent,
                                                  Layer<In, Out>& gradient, void* buffer) {
  auto& bands = *static_cast<GradientBuffer<H, W, In, Out>*>(buffer);
  bands.input.template fill<kPoints, transform_inputs>(input);
  bands.cotangent.template fill<kStrip, transform_cotangents>(cotangent);
  constexpr int kInputs = largest_divisor(In, kRegisters / 4);
  ROLLED for (int out = 0; out < Out; out += kLanes)
    ROLLED for (int in = 0; in < In; in += kInputs)
      add_weight_tile<kInputs>(bands, in, out, gradient);
  add_bias_gradient(bands.cotangent, gradient.bias);
}
