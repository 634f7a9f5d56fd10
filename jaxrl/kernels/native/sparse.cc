// An unpadded convolution of uint8 images, whose cost is that of their bytes that are not zero.
//
// SHAPE is the kernel's side, its stride, and its input and output channels.
#include <cstring>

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

inline void add_scaled(float* __restrict sum, float scale, const float* __restrict values) {
  for (int o = 0; o < kOutputs; ++o) sum[o] += scale * values[o];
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

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(sparse_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR4<ffi::U8>>()
                                  .Arg<ffi::BufferR4<ffi::F32>>()
                                  .Ret<ffi::BufferR4<ffi::F32>>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(sparse_backward, backward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR4<ffi::U8>>()
                                  .Arg<ffi::BufferR4<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>());

#pragma GCC visibility pop
