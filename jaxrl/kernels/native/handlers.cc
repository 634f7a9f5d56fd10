// XLA's entry points: the trunk over a batch, spread over XLA's own threads.
#include <sys/mman.h>

#include <memory>

#include "threads.h"
#include "trunk.h"

namespace {

Workspace& workspace() {
  thread_local auto zeroed = std::make_unique<Workspace>();
  return *zeroed;
}

// Allocated once for each calling thread; the helpers that it schedules read them.
const Trunk::Filters& pack(const float* weights, bool transposed) {
  thread_local auto filters = std::make_unique<Trunk::Filters>();
  Trunk::pack(weights, transposed, *filters);
  return *filters;
}

// Null `tapes` mean that no gradient will follow.
void forward_one(ffi::ThreadPool pool, const float* weights, int64_t count, int64_t image_bytes,
                 const uint8_t* images, float* outputs, Trunk::Tape* tapes) {
  const auto& filters = pack(weights, false);
  // A thread takes several images in a row where it needs to know the next one's tape.
  const int64_t in_a_row = tapes ? 8 : 1;
  parallel_for(pool, ceil_div(count, in_a_row), [&](int64_t share) {
    Workspace& own = workspace();
    for (int64_t i = share * in_a_row, end = std::min(i + in_a_row, count); i < end; ++i) {
      Trunk::Tape& tape = tapes ? tapes[i] : own.tape;
      lookahead.start(i + 1 < end ? &tapes[i + 1] : nullptr);
      read_image(images + i * image_bytes, tape.input.output);
      Trunk::run(filters, tape, own.scratch, outputs + i * Trunk::kOutputs);
    }
  });
}

// Each row of `partials` sums a fixed share of the images, and the rows are added in order, so the
// bits depend neither on the number of threads nor on which of them takes which share.
void backward_one(ffi::ThreadPool pool, const float* weights, int64_t count, int64_t shares,
                  const Trunk::Tape* tapes, const float* cotangents, float* gradient,
                  float* partials) {
  const auto& filters = pack(weights, true);
  parallel_for(pool, shares, [&](int64_t share) {
    Workspace& own = workspace();
    float* partial = partials + share * Trunk::kWeights;
    std::fill_n(partial, Trunk::kWeights, 0.0f);
    for (int64_t i = count * share / shares, end = count * (share + 1) / shares; i < end; ++i) {
      lookahead.start(i + 1 < end ? &tapes[i + 1] : nullptr);
      Trunk::backward(filters, tapes[i], own.scratch, cotangents + i * Trunk::kOutputs, partial,
                      own.buffer);
    }
    Trunk::finish(own.scratch, partial);
  });
  constexpr int kSlice = 4096;
  parallel_for(pool, ceil_div(Trunk::kWeights, kSlice), [&](int64_t slice) {
    const int64_t start = slice * kSlice, size = std::min<int64_t>(kSlice, Trunk::kWeights - start);
    float* __restrict sum = gradient + start;
    std::fill_n(sum, size, 0.0f);
    for (int64_t share = 0; share < shares; ++share) {
      const float* partial = partials + share * Trunk::kWeights + start;
      for (int64_t i = 0; i < size; ++i) sum[i] += partial[i];
    }
  });
}

// XLA maps its memory anew for each call, and small pages would then take a twentieth of the time.
void ask_for_huge_pages(void* start, size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t first = ceil_div(uintptr_t(start), kPage) * kPage, end = uintptr_t(start) + bytes;
  if (first + kPage <= end) madvise((void*)first, (end - first) / kPage * kPage, MADV_HUGEPAGE);
#endif
}

template <typename Buffer>
int64_t from_end(const Buffer& buffer, int axis) {
  return buffer.dimensions()[buffer.dimensions().size() - axis];
}

// Under `vmap`, every array has leading axes of runs. Taking them in turn here saves XLA from
// slicing and stacking the tapes, which are by far the largest arrays of an update.
ffi::Error forward(ffi::ThreadPool pool, ffi::Buffer<ffi::F32> weights, ffi::Buffer<ffi::U8> images,
                   ffi::ResultBuffer<ffi::F32> outputs, ffi::ResultBuffer<ffi::U8> tapes) {
  if (from_end(weights, 1) != Trunk::kWeights)
    return ffi::Error::InvalidArgument("the weights do not fit the compiled trunk");
  const int64_t runs = weights.element_count() / Trunk::kWeights, count = from_end(images, 4);
  const int64_t image_bytes = from_end(images, 3) * from_end(images, 2) * from_end(images, 1);
  auto* kept = tapes->element_count() ? reinterpret_cast<Trunk::Tape*>(tapes->typed_data()) : nullptr;
  ask_for_huge_pages(kept, tapes->size_bytes());
  for (int64_t run = 0; run < runs; ++run)
    forward_one(pool, weights.typed_data() + run * Trunk::kWeights, count, image_bytes,
                images.typed_data() + run * count * image_bytes,
                outputs->typed_data() + run * count * Trunk::kOutputs,
                kept ? kept + run * count : nullptr);
  return ffi::Error::Success();
}

ffi::Error backward(ffi::ThreadPool pool, ffi::Buffer<ffi::F32> weights, ffi::Buffer<ffi::U8> tapes,
                    ffi::Buffer<ffi::F32> cotangents, ffi::ResultBuffer<ffi::F32> gradient,
                    ffi::ResultBuffer<ffi::F32> partials) {
  const int64_t runs = weights.element_count() / Trunk::kWeights, count = from_end(tapes, 2);
  auto* kept = reinterpret_cast<const Trunk::Tape*>(tapes.typed_data());
  for (int64_t run = 0; run < runs; ++run)
    backward_one(pool, weights.typed_data() + run * Trunk::kWeights, count, from_end(*partials, 2),
                 kept + run * count, cotangents.typed_data() + run * count * Trunk::kOutputs,
                 gradient->typed_data() + run * Trunk::kWeights, partials->typed_data());
  return ffi::Error::Success();
}

}  // namespace

// The library is built with hidden symbols, so that trunks of other shapes can load beside it.
#pragma GCC visibility push(default)

extern "C" int64_t tape_bytes() { return sizeof(Trunk::Tape); }

XLA_FFI_DEFINE_HANDLER_SYMBOL(trunk_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Arg<ffi::Buffer<ffi::U8>>()
                                  .Ret<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::U8>>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(trunk_backward, backward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Arg<ffi::Buffer<ffi::U8>>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>());

#pragma GCC visibility pop
