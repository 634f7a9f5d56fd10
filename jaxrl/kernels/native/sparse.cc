// First layers whose cost is that of their inputs that are not zero: an unpadded convolution of
// uint8 images, and a dense layer on float32 or bool.
//
// SHAPE is the kernel's side, its stride, and its input and output channels.
#include "simd.h"
#include "threads.h"

namespace {

constexpr int kShape[] = {SHAPE};
constexpr int kSide = kShape[0], kStride = kShape[1], kInputs = kShape[2], kOutputs = kShape[3];
constexpr int kWeights = kSide * kSide * kInputs * kOutputs;

struct Geometry {
  int height, width;
  int rows() const { return (height - kSide) / kStride + 1; }
  int columns() const { return (width - kSide) / kStride + 1; }
  int64_t bytes() const { return int64_t{height} * width * kInputs; }
  int64_t outputs() const { return int64_t{rows()} * columns() * kOutputs; }
};

INLINE void add_scaled(float* __restrict sum, float scale, const float* __restrict values) {
  constexpr int kWhole = kOutputs / kLanes * kLanes;
  UNROLL for (int o = 0; o < kWhole; o += kLanes) store(sum + o, widen(sum + o) + scale * widen(values + o));
  for (int o = kWhole; o < kOutputs; ++o) sum[o] += scale * values[o];
}

// Calls visit(byte, offset into the weights, offset into the outputs) for each window over it.
template <class Visit>
void each_product(const uint8_t* image, Geometry shape, const Visit& visit) {
  const int length = shape.width * kInputs, rows = shape.rows(), columns = shape.columns();
  for (int y = 0; y < shape.height; ++y, image += length) {
    for (int start = 0; start < length; start += 8) {
      if (uint64_t word; start + 8 <= length && (std::memcpy(&word, image + start, 8), !word)) continue;
      for (int i = start; i < std::min(start + 8, length); ++i) {
        if (!image[i]) continue;
        const int x = i / kInputs, channel = i % kInputs;
        for (int row = std::min(y / kStride, rows - 1); row >= 0 && y - row * kStride < kSide; --row)
          for (int column = std::min(x / kStride, columns - 1);
               column >= 0 && x - column * kStride < kSide; --column) {
            const int tap = (y - row * kStride) * kSide + x - column * kStride;
            visit(image[i], (tap * kInputs + channel) * kOutputs, (row * columns + column) * kOutputs);
          }
      }
    }
  }
}

Geometry geometry(const ffi::BufferR4<ffi::U8>& images) {
  return {static_cast<int>(images.dimensions()[1]), static_cast<int>(images.dimensions()[2])};
}

ffi::Error forward(ffi::ThreadPool pool, ffi::BufferR4<ffi::U8> images,
                   ffi::BufferR4<ffi::F32> kernel, ffi::ResultBufferR4<ffi::F32> outputs) {
  const Geometry shape = geometry(images);
  const float* weights = kernel.typed_data();
  parallel_for(pool, images.dimensions()[0], [&](int64_t i) {
    float* own = outputs->typed_data() + i * shape.outputs();
    std::fill_n(own, shape.outputs(), 0.0f);
    each_product(images.typed_data() + i * shape.bytes(), shape, [=](float byte, int weight, int output) {
      add_scaled(own + output, byte, weights + weight);
    });
  });
  return ffi::Error::Success();
}

// Each row of `partials` is the kernel's gradient on a fixed share of the images.
ffi::Error backward(ffi::ThreadPool pool, ffi::BufferR4<ffi::U8> images,
                    ffi::BufferR4<ffi::F32> cotangents, ffi::ResultBufferR2<ffi::F32> partials) {
  const Geometry shape = geometry(images);
  const int64_t count = images.dimensions()[0], shares = partials->dimensions()[0];
  parallel_for(pool, shares, [&](int64_t share) {
    float* partial = partials->typed_data() + share * kWeights;
    std::fill_n(partial, kWeights, 0.0f);
    for (int64_t i = count * share / shares; i < count * (share + 1) / shares; ++i) {
      const float* own = cotangents.typed_data() + i * shape.outputs();
      each_product(images.typed_data() + i * shape.bytes(), shape, [=](float byte, int weight, int output) {
        add_scaled(partial + weight, byte, own + output);
      });
    }
  });
  return ffi::Error::Success();
}

// Each task takes a band of the weights' rows, which stays in cache while it goes through the batch.
constexpr int kBand = std::max(16, 65536 / kOutputs), kBands = (kInputs + kBand - 1) / kBand;
constexpr int kRowsAtOnce = 64;

// Calls visit(input, offset into the weights) for those of one row's inputs that lie in a band.
template <class Visit>
INLINE void each_input(const float* row, int band, const Visit& visit) {
  const int end = std::min(kInputs, (band + 1) * kBand);
  for (int start = band * kBand; start < end; start += 16) {
    if (start + 16 <= end) {
      uint64_t words[8], any = 0;
      std::memcpy(words, row + start, sizeof words);
      for (uint64_t word : words) any |= word;
      if (!any) continue;
    }
    for (int i = start; i < std::min(start + 16, end); ++i)
      if (row[i] != 0) visit(row[i], int64_t{i} * kOutputs);
  }
}

template <class Visit>
INLINE void each_input(const bool* row, int band, const Visit& visit) {
  const int end = std::min(kInputs, (band + 1) * kBand);
  for (int start = band * kBand; start < end; start += 64) {
    uint64_t set = 0;
    int i = 0;
    // The product gathers the lowest bits of eight bytes into its top byte.
    for (; i < 64 && start + i + 8 <= end; i += 8)
      set |= load<uint64_t>(row + start + i) * 0x0102040810204080 >> 56 << i;
    for (; i < 64 && start + i < end; ++i) set |= uint64_t{row[start + i]} << i;
    for (; set; set &= set - 1) visit(1.0f, int64_t{start + __builtin_ctzll(set)} * kOutputs);
  }
}

// Runs task(inputs, layer, part). Axes before the last two come from vmap, and count layers.
template <class Task>
ffi::Error each_layer(ffi::ThreadPool& pool, ffi::AnyBuffer inputs, int64_t rows, int64_t parts,
                      const Task& task) {
  const int64_t layers = rows ? inputs.element_count() / (rows * kInputs) : 0;
  parallel_for(pool, layers * parts, [&](int64_t index) {
    const int64_t layer = index / parts, first = layer * rows * kInputs;
    if (inputs.element_type() == ffi::PRED) task(inputs.typed_data<bool>() + first, layer, index % parts);
    else task(inputs.typed_data<float>() + first, layer, index % parts);
  });
  return ffi::Error::Success();
}

int64_t row_count(ffi::AnyBuffer inputs) { return inputs.dimensions()[inputs.dimensions().size() - 2]; }

ffi::Error forward_dense(ffi::ThreadPool pool, ffi::AnyBuffer inputs, ffi::Buffer<ffi::F32> kernel,
                         ffi::ResultBuffer<ffi::F32> outputs) {
  const int64_t rows = row_count(inputs), parts = (rows + kRowsAtOnce - 1) / kRowsAtOnce;
  return each_layer(pool, inputs, rows, parts, [&](auto* values, int64_t layer, int64_t part) {
    const float* weights = kernel.typed_data() + layer * kWeights;
    for (int band = 0; band < kBands; ++band)
      for (int64_t i = part * kRowsAtOnce; i < std::min(rows, (part + 1) * kRowsAtOnce); ++i) {
        float *own = outputs->typed_data() + (layer * rows + i) * kOutputs, sums[kOutputs] = {};
        if (band) std::memcpy(sums, own, sizeof sums);
        each_input(values + i * kInputs, band,
                   [&](float input, int64_t weight) { add_scaled(sums, input, weights + weight); });
        std::memcpy(own, sums, sizeof sums);
      }
  });
}

ffi::Error backward_dense(ffi::ThreadPool pool, ffi::AnyBuffer inputs, ffi::Buffer<ffi::F32> cotangents,
                          ffi::ResultBuffer<ffi::F32> gradient) {
  const int64_t rows = row_count(inputs);
  std::fill_n(gradient->typed_data(), gradient->element_count(), 0.0f);
  return each_layer(pool, inputs, rows, kBands, [&](auto* values, int64_t layer, int64_t band) {
    float *sums = gradient->typed_data() + layer * kWeights, own[kOutputs];
    for (int64_t i = 0; i < rows; ++i) {
      std::memcpy(own, cotangents.typed_data() + (layer * rows + i) * kOutputs, sizeof own);
      each_input(values + i * kInputs, band,
                 [&](float input, int64_t weight) { add_scaled(sums + weight, input, own); });
    }
  });
}

auto three_matrices() {
  using Matrix = ffi::Buffer<ffi::F32>;
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<ffi::AnyBuffer>().Arg<Matrix>().Ret<Matrix>();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(conv_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR4<ffi::U8>>()
                                  .Arg<ffi::BufferR4<ffi::F32>>()
                                  .Ret<ffi::BufferR4<ffi::F32>>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(dense_forward, forward_dense, three_matrices());
XLA_FFI_DEFINE_HANDLER_SYMBOL(dense_backward, backward_dense, three_matrices());

XLA_FFI_DEFINE_HANDLER_SYMBOL(conv_backward, backward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR4<ffi::U8>>()
                                  .Arg<ffi::BufferR4<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>());

#pragma GCC visibility pop
