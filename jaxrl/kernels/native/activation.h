// What stands between one convolution's sums and the next one's operands.
//
// A Source is a function that calls the function it is given as emit(y, x, channel, values), for
// every vector of an image. So whatever is elementwise happens while the sums are in registers.
#pragma once

#include <cmath>

#include "conv.h"

template <int H, int W, int C>
using Grid = float[H][W][C];

template <int H, int W, int C, class Visit>
INLINE void for_each_vector(Visit visit) {
  ROLLED for (int y = 0; y < H; ++y)
    ROLLED for (int x = 0; x < W; ++x)
      UNROLL for (int c = 0; c < C; c += kLanes) visit(y, x, c);
}

// The mean of term(y, x, channel) over an image.
template <int H, int W, int C, class Term>
INLINE float mean(Term term) {
  Floats sums[C / kLanes] = {};
  for_each_vector<H, W, C>([&](int y, int x, int c) { sums[c / kLanes] += term(y, x, c); });
  for (int i = 1; i < C / kLanes; ++i) sums[0] += sums[i];
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += sums[0][lane];
  return sum / (H * W * C);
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
    auto raw = [&spare](int y, int x, int c) { return load<Floats>(&spare[y][x][c]); };
    const float centre = mean<H, W, C>(raw);
    const float variance = mean<H, W, C>(
        [=](int y, int x, int c) { return (raw(y, x, c) - centre) * (raw(y, x, c) - centre); });
    const float factor = scale = 1 / std::sqrt(variance + kEpsilon);
    auto standardise = [&](auto emit) {
      for_each_vector<H, W, C>([&](int y, int x, int c) {
        const Floats z = (raw(y, x, c) - centre) * factor;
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
    auto raw = [&spare](int y, int x, int c) { return load<Floats>(&spare[y][x][c]); };
    auto z = [this](int y, int x, int c) { return widen(&standardised[y][x][c]); };
    const float shift = mean<H, W, C>(raw), factor = scale;
    const float stretch =
        mean<H, W, C>([=](int y, int x, int c) { return raw(y, x, c) * z(y, x, c); });
    for_each_vector<H, W, C>([&](int y, int x, int c) {
      emit(y, x, c, (raw(y, x, c) - shift - stretch * z(y, x, c)) * factor);
    });
  }
};
