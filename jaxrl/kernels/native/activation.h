// What stands between one convolution's sums and the next one's operands.
//
// A Source is a function that calls the function it is given as emit(y, x, channel, values), for
// every vector of an image. So whatever is elementwise happens while the sums are in registers.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "conv.h"

template <int H, int W, int C>
using Grid = float[H][W][C];

template <int H, int W, int C, class Visit>
INLINE void for_each_vector(Visit visit) {
  ROLLED for (int y = 0; y < H; ++y)
    ROLLED for (int x = 0; x < W; ++x)
      UNROLL for (int c = 0; c < C; c += kLanes) visit(y, x, c);
}

// The means of a, and of a times b, over an image.
template <int Count, class A, class B>
INLINE std::pair<float, float> means(A a, B b) {
  constexpr int kChains = Count % (4 * kLanes) ? 1 : 4;  // Independent sums hide the adder's latency.
  Floats sums[kChains] = {}, products[kChains] = {};
  ROLLED for (int i = 0; i < Count; i += kChains * kLanes)
    UNROLL for (int chain = 0; chain < kChains; ++chain) {
      const Floats value = a(i + chain * kLanes);
      sums[chain] += value, products[chain] += value * b(i + chain * kLanes);
    }
  UNROLL for (int chain = 1; chain < kChains; ++chain)
    sums[0] += sums[chain], products[0] += products[chain];
  float sum = 0, product = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += sums[0][lane], product += products[0][lane];
  return {sum / Count, product / Count};
}

template <int H, int W, int C>
struct Identity {
  Plane<H, W, C> output;

  template <class Source>
  INLINE void forward(Source values, Grid<H, W, C>&) {
    output.clear_border();
    values([this](int y, int x, int c, Floats z) { narrow(output.at(y, x) + c, z); });
  }

  template <class Source, class Emit>
  INLINE void backward(Source cotangents, Grid<H, W, C>&, Emit emit) const {
    cotangents(emit);
  }
};

template <int H, int W, int C>
struct Relu {
  Plane<H, W, C> output;

  template <class Source>
  INLINE void forward(Source values, Grid<H, W, C>&) {
    output.clear_border();
    values([this](int y, int x, int c, Floats z) { narrow(output.at(y, x) + c, relu(z)); });
  }

  template <class Source, class Emit>
  INLINE void backward(Source cotangents, Grid<H, W, C>&, Emit emit) const {
    cotangents([this, emit](int y, int x, int c, Floats value) {
      emit(y, x, c, select(widen(output.at(y, x) + c) > Floats{}, value, Floats{}));
    });
  }
};

// A relu of the image, standardised as a whole.
template <int H, int W, int C>
struct NormalisedRelu : Relu<H, W, C> {
  static constexpr float kEpsilon = 1e-5f;
  alignas(64) Number standardised[H][W][C];
  float scale;

  template <class Source>
  INLINE void forward(Source values, Grid<H, W, C>& spare) {
    values([&spare](int y, int x, int c, Floats z) { store(&spare[y][x][c], z); });
    const float* raw = spare[0][0];
    const float guess = raw[0];  // Squares about zero would lose a flat image's variance.
    auto offset = [=](int i) { return load<Floats>(raw + i) - guess; };
    const auto [drift, squares] = means<H * W * C>(offset, offset);
    const float centre = guess + drift;
    const float factor = scale = 1 / std::sqrt(std::max(squares - drift * drift, 0.0f) + kEpsilon);
    auto standardise = [&](auto emit) {
      for_each_vector<H, W, C>([&](int y, int x, int c) {
        const Floats z = (load<Floats>(&spare[y][x][c]) - centre) * factor;
        narrow(&standardised[y][x][c], z);
        emit(y, x, c, z);
      });
    };
    Relu<H, W, C>::forward(standardise, spare);
  }

  template <class Source, class Emit>
  INLINE void backward(Source cotangents, Grid<H, W, C>& spare, Emit emit) const {
    Relu<H, W, C>::backward(cotangents, spare, [&spare](int y, int x, int c, Floats value) {
      store(&spare[y][x][c], value);
    });
    auto raw = [from = spare[0][0]](int i) { return load<Floats>(from + i); };
    auto z = [from = standardised[0][0]](int i) { return widen(from + i); };
    const auto moments = means<H * W * C>(raw, z);
    const float shift = moments.first, stretch = moments.second, factor = scale;
    for_each_vector<H, W, C>([&](int y, int x, int c) {
      const int i = (y * W + x) * C + c;
      emit(y, x, c, (raw(i) - shift - stretch * z(i)) * factor);
    });
  }
};
