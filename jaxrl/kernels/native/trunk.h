// The IMPALA trunk on one image. Stage<Block, H, W, In, Out, Rest...> is one block and all after it.
//
// Operands are Numbers; sums, the residual stream and gradients of weights are float32.
#pragma once

#include <type_traits>

#include "activation.h"
#include "pooled_gradient.h"

// UNITS lists how many residual units each block has. Without it the trunk is the published one.
#ifdef UNITS
constexpr int units(int block) { return std::array{UNITS}[block]; }
constexpr bool kNormalised = NORMALISED;
#else
constexpr int units(int) { return 2; }
constexpr bool kNormalised = false;
#endif

template <int H, int W, int C>
using Activation = std::conditional_t<kNormalised, NormalisedRelu<H, W, C>, Relu<H, W, C>>;

template <int Block, int H, int W, int... Channels>
struct Stage;

// Past the last block there is only the output.
template <int Block, int H, int W, int C>
struct Stage<Block, H, W, C> {
  static constexpr int kOutputs = H * W * C, kWeights = 0;
  static constexpr size_t kBufferBytes = 0;
  struct Filters {};
  struct Tape {};
  struct Scratch {};

  static void pack(const float*, bool, Filters&) {}
  static void finish(Scratch&, float*) {}

  template <class Source>
  static void forward(Source input, const Filters&, Tape&, Scratch&, float* output) {
    input([=](int y, int x, int c, Floats z) { store(output + (y * W + x) * C + c, z); });
  }

  template <class Emit>
  static void backward(const Filters&, const Tape&, Scratch&, const float* cotangent, float*, void*,
                       Emit emit) {
    for_each_vector<H, W, C>(
        [&](int y, int x, int c) { emit(y, x, c, load<Floats>(cotangent + (y * W + x) * C + c)); });
  }
};

template <int Block, int H, int W, int In, int C, int... Rest>
struct Stage<Block, H, W, In, C, Rest...> {
  static constexpr int h = ceil_div(H, 2), w = ceil_div(W, 2), kInner = 2 * units(Block);
  using Next = Stage<Block + 1, h, w, C, Rest...>;
  // After a block with no units, nothing else would part two convolutions.
  static constexpr bool kActivatesInput = Block > 0 && units(Block - 1) == 0;

  struct Weights {
    Layer<In, C> entry;
    Layer<C, C> residual[kInner];
  };
  struct Filters {
    Filter<In, C> entry;
    Filter<C, In> entry_transposed;
    Filter<C, C> residual[kInner];
    typename Next::Filters next;
  };
  // What the backward pass needs from the forward pass: each convolution's input.
  struct Tape {
    std::conditional_t<kActivatesInput, Activation<H, W, In>, Identity<H, W, In>> input;
    Winners<H, W, C> winners;
    Activation<h, w, C> residual[kInner];
    typename Next::Tape next;
  };
  // One thread's working memory. It starts as zeros, and the planes' borders stay so.
  struct Scratch {
    alignas(64) Grid<h, w, C> stream, spare;
    alignas(64) Grid<H, W, In> spare_input;
    Plane<h, w, C> outer, inner;
    Plane<H, W, C> unpooled;
    PooledGradient<H, W, In, C> entry_gradient;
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
    for (int i = 0; i < kInner; ++i)
      transposed ? filters.residual[i].pack_transposed(weights.residual[i])
                 : filters.residual[i].pack(weights.residual[i]);
    Next::pack(flat + kOwnWeights, transposed, filters.next);
  }

  template <class Source>
  static void forward(Source input, const Filters& filters, Tape& tape, Scratch& scratch,
                      float* output) {
    tape.input.forward(input, scratch.spare_input);
    run(filters, tape, scratch, output);
  }

  // Expects tape.input to be filled.
  static void run(const Filters& filters, Tape& tape, Scratch& scratch, float* output) {
    auto pooled = [&](auto emit) {
      convolve_and_pool(tape.input.output, filters.entry, tape.winners, emit);
    };
    forward_units<0>(pooled, filters, tape, scratch, output);
  }

  template <int First, class Source>
  static void forward_units(Source input, const Filters& filters, Tape& tape, Scratch& scratch,
                            float* output) {
    if constexpr (First == kInner) {
      Next::forward(input, filters.next, tape.next, scratch.next, output);
    } else {
      auto &opening = tape.residual[First], &hidden = tape.residual[First + 1];
      auto* stream = scratch.stream;
      auto kept_input = [&](auto emit) {
        input([=](int y, int x, int c, Floats z) {
          store(&stream[y][x][c], z);
          emit(y, x, c, z);
        });
      };
      opening.forward(kept_input, scratch.spare);
      hidden.forward([&](auto emit) { convolve(opening.output, filters.residual[First], emit); },
                     scratch.spare);
      auto sum = [&](auto emit) {
        convolve(hidden.output, filters.residual[First + 1], [=](int y, int x, int c, Floats z) {
          emit(y, x, c, load<Floats>(&stream[y][x][c]) + z);
        });
      };
      forward_units<First + 2>(sum, filters, tape, scratch, output);
    }
  }

  // Adds to `flat_gradient`, and emits the cotangent of the input, unless that is the image.
  template <class Emit = std::nullptr_t>
  static void backward(const Filters& filters, const Tape& tape, Scratch& scratch,
                       const float* output_cotangent, float* flat_gradient, void* buffer,
                       Emit emit = nullptr) {
    auto& gradient = *reinterpret_cast<Weights*>(flat_gradient);
    auto* stream = scratch.stream;
    auto *outer = &scratch.outer, *inner = &scratch.inner;
    auto set_cotangent = [=](int y, int x, int c, Floats value) {
      store(&stream[y][x][c], value);
      if constexpr (kInner > 0) narrow(outer->at(y, x) + c, value);
    };
    auto through = [](const auto& cotangent, const auto& filter) {
      return [&](auto emit) { convolve(cotangent, filter, emit); };
    };

    Next::backward(filters.next, tape.next, scratch.next, output_cotangent,
                   flat_gradient + kOwnWeights, buffer, set_cotangent);
    if constexpr (kInner > 0)
      for (int first = kInner - 2; first >= 0; first -= 2) {
        auto &opening = tape.residual[first], &hidden = tape.residual[first + 1];
        add_layer_gradient(hidden.output, *outer, gradient.residual[first + 1], buffer);
        hidden.backward(through(*outer, filters.residual[first + 1]), scratch.spare,
                        [=](int y, int x, int c, Floats value) { narrow(inner->at(y, x) + c, value); });
        add_layer_gradient(opening.output, *inner, gradient.residual[first], buffer);
        opening.backward(through(*inner, filters.residual[first]), scratch.spare,
                         [=](int y, int x, int c, Floats value) {
                           set_cotangent(y, x, c, load<Floats>(&stream[y][x][c]) + value);
                         });
      }
    if constexpr (Block > 0 || BFLOAT16) unpool(stream, tape.winners, scratch.unpooled);
    // Dot products of bfloat16 are twice as quick, which is all that skipping the losers gains.
    if constexpr (BFLOAT16)
      add_layer_gradient(tape.input.output, scratch.unpooled, gradient.entry, buffer);
    else
      scratch.entry_gradient.add(tape.input.output, tape.winners, stream);
    if constexpr (Block > 0)
      tape.input.backward(through(scratch.unpooled, filters.entry_transposed), scratch.spare_input,
                          emit);
  }

  // Adds what `backward` has left in the scratch. It must follow a gradient's last image.
  static void finish(Scratch& scratch, float* flat_gradient) {
    if constexpr (!BFLOAT16)
      scratch.entry_gradient.move_to(reinterpret_cast<Weights*>(flat_gradient)->entry);
    Next::finish(scratch.next, flat_gradient + kOwnWeights);
  }
};

// SHAPE is the image's height, width and channels, then each block's channels.
using Trunk = Stage<0, SHAPE>;

// Sets a row's pixels Depth bytes apart, with zeros between them.
template <int W, int C, int Depth>
INLINE void spread(const uint8_t* __restrict from, uint8_t* __restrict to) {
  int x = 0;
  if constexpr (C == 3 && Depth == 4)
    _Pragma("GCC unroll 8") for (; x < W - 1; ++x) store(to + 4 * x, load<uint32_t>(from + 3 * x) & 0xffffff);
  for (; x < W; ++x) std::memcpy(to + x * Depth, from + x * C, C);
}

// Pixels keep their values of 0 to 255, which bfloat16 holds exactly.
template <int H, int W, int C>
void read_image(const uint8_t* __restrict pixels, Plane<H, W, C>& plane) {
  constexpr int kDepth = Plane<H, W, C>::kDepth, kLength = Plane<H, W, C>::kRowLength;
  // A row ahead, or reading the vectors would wait for the many small writes.
  alignas(64) uint8_t rows[2][kLength] = {};
  plane.clear_border();
  for (int y = 0; y <= H; ++y, pixels += W * C) {
    if (y < H) spread<W, C, kDepth>(pixels, rows[y % 2] + kDepth);
    for (int i = 0; y && i < kLength; i += kLanes)
      narrow(plane.data[y] + i, __builtin_convertvector(load_bytes(rows[1 - y % 2] + i), Floats));
  }
}

struct Workspace {
  Trunk::Scratch scratch;
  Trunk::Tape tape;
  alignas(64) char buffer[Trunk::kBufferBytes];
};
