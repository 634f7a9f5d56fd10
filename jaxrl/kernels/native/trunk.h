// The IMPALA trunk on one image. Stage<H, W, In, Out, Rest...> is one block and all that follow it.
//
// Operands are Numbers; sums, the residual stream and gradients of weights are float32.
#pragma once

#include "pool.h"
#include "weight_gradient.h"

template <int H, int W, int... Channels>
struct Stage;

// Past the last block there is only the output.
template <int H, int W, int C>
struct Stage<H, W, C> {
  static constexpr int kOutputs = H * W * C, kWeights = 0;
  static constexpr size_t kBufferBytes = 0;
  struct Filters {};
  struct Tape {};
  struct Scratch {};
};

template <int H, int W, int In, int C, int... Rest>
struct Stage<H, W, In, C, Rest...> {
  static constexpr int h = ceil_div(H, 2), w = ceil_div(W, 2);
  static constexpr bool kLast = sizeof...(Rest) == 0;
  using Next = Stage<h, w, C, Rest...>;
  using Stream = float[h][w][C];

  struct Weights {
    Layer<In, C> entry;
    Layer<C, C> residual[4];
  };
  struct Filters {
    Filter<In, C> entry;
    Filter<C, In> entry_transposed;
    Filter<C, C> residual[4];
    typename Next::Filters next;
  };
  // What the backward pass needs from the forward pass: each convolution's input.
  struct Tape {
    Plane<H, W, In> input;
    Winners<H, W, C> winners;
    Plane<h, w, C> rectified[4];
    typename Next::Tape next;
  };
  // One thread's working memory. It starts as zeros, and the planes' borders stay so.
  struct Scratch {
    alignas(64) Stream stream;
    Plane<h, w, C> outer, inner;
    Plane<H, W, C> unpooled;
    typename Next::Scratch next;
  };

  static constexpr int kOutputs = Next::kOutputs;
  static constexpr int kOwnWeights = sizeof(Weights) / sizeof(float);
  static constexpr int kWeights = kOwnWeights + Next::kWeights;
  static constexpr size_t kBufferBytes = std::max(
      {sizeof(GradientBuffer<H, W, In, C>), sizeof(GradientBuffer<h, w, C, C>), Next::kBufferBytes});

  static void pack(const float* flat, bool transposed, Filters& filters) {
    auto& weights = *reinterpret_cast<const Weights*>(flat);
    transposed ? filters.entry_transposed.pack_transposed(weights.entry)
               : filters.entry.pack(weights.entry);
    for (int i = 0; i < 4; ++i)
      transposed ? filters.residual[i].pack_transposed(weights.residual[i])
                 : filters.residual[i].pack(weights.residual[i]);
    if constexpr (!kLast) Next::pack(flat + kOwnWeights, transposed, filters.next);
  }

  // Expects tape.input to be filled, border aside.
  static void forward(const Filters& filters, Tape& tape, Scratch& scratch, float* output) {
    auto* stream = kLast ? reinterpret_cast<float(*)[w][C]>(output) : scratch.stream;
    auto* rectified = tape.rectified;
    tape.input.clear_border();
    for (auto& plane : tape.rectified) plane.clear_border();

    convolve_and_pool(tape.input, filters.entry, tape.winners, [=](int y, int x, int c, Floats z) {
      store(&stream[y][x][c], z);
      narrow(rectified[0].at(y, x) + c, relu(z));
    });
    for (int first : {0, 2}) {
      auto* hidden = &rectified[first + 1];
      convolve(rectified[first], filters.residual[first], [=](int y, int x, int c, Floats sums) {
        narrow(hidden->at(y, x) + c, relu(sums));
      });
      auto close_unit = [&](auto hand_on) {
        convolve(*hidden, filters.residual[first + 1], [=](int y, int x, int c, Floats sums) {
          hand_on(y, x, c, load<Floats>(&stream[y][x][c]) + sums);
        });
      };
      if (first == 0)
        close_unit([=](int y, int x, int c, Floats z) {
          store(&stream[y][x][c], z);
          narrow(rectified[2].at(y, x) + c, relu(z));
        });
      else if constexpr (kLast)
        close_unit([=](int y, int x, int c, Floats z) { store(&stream[y][x][c], z); });
      else
        close_unit([next = &tape.next.input](int y, int x, int c, Floats z) {
          narrow(next->at(y, x) + c, z);
        });
    }
    if constexpr (!kLast) Next::forward(filters.next, tape.next, scratch.next, output);
  }

  // Adds to `flat_gradient`, and leaves the cotangent of the entry convolution in scratch.unpooled.
  static void backward(const Filters& filters, const Tape& tape, Scratch& scratch,
                       const float* output_cotangent, float* flat_gradient, void* buffer) {
    auto& gradient = *reinterpret_cast<Weights*>(flat_gradient);
    auto* stream = scratch.stream;
    auto *outer = &scratch.outer, *inner = &scratch.inner;
    auto set_cotangent = [=](int y, int x, int c, Floats value) {
      store(&stream[y][x][c], value);
      narrow(outer->at(y, x) + c, value);
    };

    if constexpr (kLast) {
      for (int i = 0; i < kOutputs; i += kLanes)
        set_cotangent(i / C / w, i / C % w, i % C, load<Floats>(output_cotangent + i));
    } else {
      Next::backward(filters.next, tape.next, scratch.next, output_cotangent,
                     flat_gradient + kOwnWeights, buffer);
      convolve(scratch.next.unpooled, filters.next.entry_transposed, set_cotangent);
    }
    for (int first : {2, 0}) {
      auto *input = &tape.rectified[first], *hidden = input + 1;
      add_layer_gradient(*hidden, *outer, gradient.residual[first + 1], buffer);
      convolve(*outer, filters.residual[first + 1], [=](int y, int x, int c, Floats sums) {
        narrow(inner->at(y, x) + c, where_positive(hidden->at(y, x) + c, sums));
      });
      add_layer_gradient(*input, *inner, gradient.residual[first], buffer);
      convolve(*inner, filters.residual[first], [=](int y, int x, int c, Floats sums) {
        const Floats skip = load<Floats>(&stream[y][x][c]);
        set_cotangent(y, x, c, skip + where_positive(input->at(y, x) + c, sums));
      });
    }
    unpool(stream, tape.winners, scratch.unpooled);
    add_layer_gradient(tape.input, scratch.unpooled, gradient.entry, buffer);
  }

  // Pixels keep their values of 0 to 255, which bfloat16 holds exactly.
  static void read_image(const uint8_t* __restrict pixels, Tape& tape) {
    constexpr int kDepth = Plane<H, W, In>::kDepth;
    for (int y = 0; y < H; ++y, pixels += W * In) {
      Number* __restrict row = tape.input.at(y, 0);
      for (int x = 0; x < W; ++x)
        UNROLL for (int c = 0; c < kDepth; ++c)
          row[x * kDepth + c] = to_number(c < In ? pixels[x * In + c] : 0);
    }
  }

  static INLINE Floats where_positive(const Number* rectified, Floats value) {
    return select(widen(rectified) > Floats{}, value, Floats{});
  }
};

// SHAPE is the image's height, width and channels, then each block's channels.
using Trunk = Stage<SHAPE>;

struct Workspace {
  Trunk::Scratch scratch;
  Trunk::Tape tape;
  alignas(64) char buffer[Trunk::kBufferBytes];
};
