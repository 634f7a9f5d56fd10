// The gradient of the weights of a convolution that is max-pooled, in float32.
//
// Only the winners have a cotangent, so visiting them alone takes half of Winograd's products. Each
// channel has winners of its own, so here vectors run along the inputs, and not along the outputs.
#pragma once

#include "pool.h"
#include "weight_gradient.h"

// Sums over images. They start as zeros.
template <int H, int W, int In, int Out>
struct alignas(64) PooledGradient {
  using Input = Plane<H, W, In>;
  static constexpr int h = ceil_div(H, 2), w = ceil_div(W, 2);
  // A row of three pixels. Its last vector may read on past them, into lanes that are never used.
  static constexpr int kVectors = ceil_div(3 * In, kLanes);
  static constexpr int kTile = largest_divisor(kVectors, kRegisters / 4);
  // Pooled rows whose inputs stay in the nearest cache while every channel reads them.
  static constexpr int kRows = largest_divisor(h, std::max<int>(1, 2048 / Input::kRowLength));
  static constexpr int kWindows = kRows * w;

  Floats kernel[Out][3][kVectors];
  Floats bias[Out / kLanes];

  __attribute__((noinline)) void add(const Input& input, const Winners<H, W, Out>& winners,
                                     const float (*cotangent)[w][Out]) {
    alignas(64) int32_t corners[kWindows][Out];
    ROLLED for (int top = 0; top < h; top += kRows) {
      ROLLED for (int c = 0; c < Out; c += kLanes) {
        Floats sum = {};
        ROLLED for (int y = top; y < top + kRows; ++y)
          ROLLED for (int x = 0; x < w; ++x) {
            store(&corners[(y - top) * w + x][c], corner(y, x, load_bytes(&winners.tap[y][x][c])));
            sum += load<Floats>(&cotangent[y][x][c]);
          }
        bias[c / kLanes] += sum;
      }
      ROLLED for (int c = 0; c < Out; ++c)
        ROLLED for (int first = 0; first < kVectors; first += kTile)
          add_tile(input, corners, cotangent[top], c, first);
    }
  }

  // Adds the sums to `gradient`, and leaves zeros.
  void move_to(Layer<In, Out>& gradient) {
    for (int ky = 0; ky < 3; ++ky)
      for (int i = 0; i < 3 * In; ++i)
        for (int c = 0; c < Out; ++c)
          gradient.kernel[ky][i / In][i % In][c] += kernel[c][ky][i / kLanes][i % kLanes];
    for (int c = 0; c < Out; ++c) gradient.bias[c] += bias[c / kLanes][c % kLanes];
    std::memset(this, 0, sizeof *this);
  }

 private:
  // Where in the plane the nine inputs of each winner begin.
  static INLINE Ints corner(int y, int x, Ints tap) {
    const Ints down = (tap > 2 & Input::kRowLength - 3 * In) + (tap > 5 & Input::kRowLength - 3 * In);
    const Ints offset = (2 * y - 1) * Input::kRowLength + (2 * x - 1) * In + tap * In + down;
    return offset > 0 ? offset : 0;  // Padding can win where a diverged network gives -inf.
  }

  INLINE void add_tile(const Input& input, const int32_t (*corners)[Out],
                       const float (*cotangent)[Out], int c, int first) {
    Floats sums[3][kTile];
    UNROLL for (int ky = 0; ky < 3; ++ky)
      UNROLL for (int v = 0; v < kTile; ++v) sums[ky][v] = kernel[c][ky][first + v];
    ROLLED for (int i = 0; i < kWindows; ++i) {
      const Number* pixel = input.data[0] + first * kLanes + corners[i][c];
      UNROLL for (int ky = 0; ky < 3; ++ky)
        UNROLL for (int v = 0; v < kTile; ++v)
          sums[ky][v] += cotangent[i][c] * widen(pixel + ky * Input::kRowLength + v * kLanes);
    }
    UNROLL for (int ky = 0; ky < 3; ++ky)
      UNROLL for (int v = 0; v < kTile; ++v) kernel[c][ky][first + v] = sums[ky][v];
  }
};
