// One layer of the IMPALA trunk: a convolution and then a max-pool, or else a relu, a convolution
// and a residual sum. Images are bfloat16; weights, sums and the weights' gradients are float32.
//
// A block of threads takes strips of rows in turn, and fetches the next while it works on one.
// The build gives HEIGHT, WIDTH, INPUTS, OUTPUTS, POOLS and STRIP_ROWS.
#include <type_traits>

#include "pool.h"
#include "products.h"

namespace {

constexpr int H = HEIGHT, W = WIDTH, In = INPUTS, Out = OUTPUTS, kRows = STRIP_ROWS;
constexpr bool kPools = POOLS, kRelu = !POOLS, kReadsFrames = In == 4;
constexpr int kOutHeight = kPools ? kCeilDiv<H, 2> : H, kOutWidth = kPools ? kCeilDiv<W, 2> : W;
constexpr int64_t kInSize = H * W * In, kOutSize = kOutHeight * kOutWidth * Out;
constexpr int kStrips = kCeilDiv<H, kRows>;

template <bool Wanted, class Part>
using Optional = std::conditional_t<Wanted, Part, char>;

// The grid's second axis is for runs, each with weights of its own and `images` images.
template <class Inputs, class Fetch, class Work>
DEVICE void for_each_strip(int images, Inputs (&inputs)[2], Fetch fetch, Work work) {
  auto visit = [&](auto action, int turn, unsigned strip) {
    action(inputs[turn], int64_t(blockIdx.y) * images + strip / kStrips, int(strip % kStrips * kRows));
  };
  for (int strip = blockIdx.x, turn = 0; strip < images * kStrips; strip += gridDim.x, turn ^= 1) {
    if (strip == blockIdx.x) visit(fetch, turn, strip);
    finish_own_copies();
    __syncthreads();
    if (strip + gridDim.x < images * kStrips) visit(fetch, turn ^ 1, strip + gridDim.x);
    visit(work, turn, strip);
  }
}

DEVICE Four rounded(const float (&x)[4]) { return {pack(x[0], x[1]), pack(x[2], x[3])}; }

DEVICE void add_to(float (&sums)[4], Four terms) {
  UNROLL for (int i = 0; i < 2; ++i)
    sums[2 * i] += first_of(terms.pairs[i]), sums[2 * i + 1] += second_of(terms.pairs[i]);
}

struct Forward {
  static constexpr int kThreads = kBlockThreads;
  // A pool needs one more row, from above the strip.
  static constexpr int kBandRows = kPools ? 3 : 4, kBands = kCeilDiv<kRows + kPools, kBandRows>;
  struct Inputs {
    Tile<kBands * kBandRows + 2, W + 2, In> input;
    Optional<!kPools, Tile<kRows, W, Out>> residual;
  };
  struct Shared {
    Inputs inputs[2];
    Optional<kPools, Tile<kBands * kBandRows, W, Out>> unpooled;
  };

  int images;
  const float *kernels, *biases;
  const Number *input, *residual;
  Number *output, *winners;

  // A template, so that `if constexpr` may name parts that are not there.
  template <class Memory>
  DEVICE void operator()(Memory& shared) const {
    const float* kernel = kernels + blockIdx.y * 9 * In * Out;
    const Filter<In, Out> filter([&](int row, int place, int out) { return kernel[(row * 3 * In + place) * Out + out]; });
    const int channel = filter.first_channel();
    float bias[4];
    UNROLL for (int i = 0; i < 4; ++i) bias[i] = biases[blockIdx.y * Out + channel + i];

    auto fetch = [&](auto& tiles, int64_t image, int top) {
      tiles.input.template fetch<H, W>(input + image * kInSize, top - 1 - kPools, -1);
      if constexpr (!kPools)
        if (residual) tiles.residual.template fetch<H, W>(residual + image * kOutSize, top, 0);
    };
    for_each_strip(images, shared.inputs, fetch, [&](auto& tiles, int64_t image, int top) {
      Number* own = output + image * kOutSize;
      filter.convolve<kBands, kBandRows, W, kRelu>(tiles.input, [&](int y, int x, auto& sums) {
        UNROLL for (int i = 0; i < 4; ++i) sums[i] += bias[i];
        if constexpr (kPools) {
          shared.unpooled.four(y, x, channel) = rounded(sums);
        } else if (top + y < H) {
          if (residual) add_to(sums, tiles.residual.four(y, x, channel));
          *reinterpret_cast<Four*>(own + ((top + y) * W + x) * Out + channel) = rounded(sums);
        }
      });
      if constexpr (kPools) {
        __syncthreads();
        pool<kRows, H, W>(shared.unpooled, top, own, winners ? winners + image * kOutSize : nullptr);
      }
    });
  }
};

struct Backward {
  static constexpr int kThreads = kBlockThreads, kBandRows = 4, kBands = kRows / kBandRows;
  using Gradient = WeightGradient<In, Out>;
  using Cotangent = Tile<(kPools ? kRows / 2 : kRows) + 2, kOutWidth + 2, Out>;
  struct Inputs {
    Tile<kRows + 2, W + 2, In> input;
    Cotangent cotangent;
    std::conditional_t<kPools, Cotangent, Tile<kRows, W, In>> other;
  };
  struct Shared {
    Inputs inputs[2];
    Optional<kPools, Tile<kRows + 2, 2 * kOutWidth + 2, Out>> unpooled;
  };

  int images;
  const float* kernels;
  // `other` is a pool's winners, or what the input's cotangent gets by the residual path.
  const Number *input, *cotangent, *other;
  Number* input_cotangent;
  float* shares;

  template <class Memory>
  DEVICE void operator()(Memory& shared) const {
    const float* kernel = kernels + blockIdx.y * 9 * In * Out;
    const Filter<Out, kReadsFrames ? 16 : In> mirrored([&](int row, int place, int in) {
      return kReadsFrames ? 0 : kernel[((8 - 3 * row - place / Out) * In + in) * Out + place % Out];
    });
    const int channel = mirrored.first_channel();
    Gradient gradient;

    auto fetch = [&](auto& tiles, int64_t image, int top) {
      const int out_top = (kPools ? top / 2 : top) - 1;
      tiles.input.template fetch<H, W>(input + image * kInSize, top - 1, -1);
      tiles.cotangent.template fetch<kOutHeight, kOutWidth>(cotangent + image * kOutSize, out_top, -1);
      if constexpr (kPools)
        tiles.other.template fetch<kOutHeight, kOutWidth>(other + image * kOutSize, out_top, -1);
      else if (other)
        tiles.other.template fetch<H, W>(other + image * kInSize, top, 0);
    };
    auto pass_back = [&](auto& tiles, auto& unpooled, int64_t image, int top) {
      gradient.add<kBands, kBandRows, W, kRelu>(tiles.input, unpooled);
      if constexpr (!kReadsFrames)  // Frames need no cotangent.
        mirrored.convolve<kBands, kBandRows, W, false>(unpooled, [&](int y, int x, float (&sums)[4]) {
          if (top + y >= H) return;
          if constexpr (kRelu) {
            const Four before = tiles.input.four(y + 1, x + 1, channel);
            UNROLL for (int i = 0; i < 4; ++i)
              if (!((i % 2 ? second_of(before.pairs[i / 2]) : first_of(before.pairs[i / 2])) > 0)) sums[i] = 0;
            if (other) add_to(sums, tiles.other.four(y, x, channel));
          }
          *reinterpret_cast<Four*>(input_cotangent + image * kInSize + ((top + y) * W + x) * In + channel) = rounded(sums);
        });
    };
    for_each_strip(images, shared.inputs, fetch, [&](auto& tiles, int64_t image, int top) {
      if constexpr (kPools) {
        unpool<kRows, W>(tiles.cotangent, tiles.other, shared.unpooled);
        __syncthreads();
        pass_back(tiles, shared.unpooled, image, top);
      } else {
        pass_back(tiles, tiles.cotangent, image, top);
      }
    });
    gradient.store(shares + (int64_t(blockIdx.y) * gridDim.x + blockIdx.x) * Gradient::kTeams * Gradient::kSize);
  }
};

// The least that a GPU with bfloat16 gives a block.
static_assert(sizeof(Forward::Shared) <= 99 * 1024 && sizeof(Backward::Shared) <= 99 * 1024, "the images are too wide");

using Images = ffi::Buffer<ffi::BF16>;
using Weights = ffi::Buffer<ffi::F32>;

Number* unless_empty(Images images) { return images.element_count() ? images.typed_data() : nullptr; }

ffi::Error forward(Stream stream, Weights kernels, Weights biases, Images input, Images residual,
                   ffi::Result<Images> output, ffi::Result<Images> winners, int64_t blocks) {
  const int64_t runs = biases.element_count() / Out;
  const int images = input.dimensions()[input.dimensions().size() - 4];
  return launch(stream, blocks, runs,
                Forward{images, kernels.typed_data(), biases.typed_data(), input.typed_data(), unless_empty(residual),
                        output->typed_data(), unless_empty(*winners)});
}

ffi::Error backward(Stream stream, Weights kernels, Images input, Images cotangent, Images other,
                    ffi::Result<Images> input_cotangent, ffi::Result<Weights> shares, int64_t blocks) {
  const int64_t runs = kernels.element_count() / (9 * In * Out);
  const int images = input.dimensions()[input.dimensions().size() - 4];
  return launch(stream, blocks, runs,
                Backward{images, kernels.typed_data(), input.typed_data(), cotangent.typed_data(), unless_empty(other),
                         input_cotangent->typed_data(), shares->typed_data()});
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" int gradient_teams() { return Backward::Gradient::kTeams; }

XLA_FFI_DEFINE_HANDLER_SYMBOL(layer_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<StreamOfCall>()
                                  .Arg<Weights>()
                                  .Arg<Weights>()
                                  .Arg<Images>()
                                  .Arg<Images>()
                                  .Ret<Images>()
                                  .Ret<Images>()
                                  .Attr<int64_t>("blocks"),
                              {ffi::Traits::kCmdBufferCompatible});

XLA_FFI_DEFINE_HANDLER_SYMBOL(layer_backward, backward,
                              ffi::Ffi::Bind()
                                  .Ctx<StreamOfCall>()
                                  .Arg<Weights>()
                                  .Arg<Images>()
                                  .Arg<Images>()
                                  .Arg<Images>()
                                  .Ret<Images>()
                                  .Ret<Weights>()
                                  .Attr<int64_t>("blocks"),
                              {ffi::Traits::kCmdBufferCompatible});

#pragma GCC visibility pop
