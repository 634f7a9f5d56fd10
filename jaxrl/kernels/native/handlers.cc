// XLA's entry points: the trunk over a batch, spread over XLA's own threads.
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

// An empty `tapes` means that no gradient will follow.
ffi::Error forward(ffi::ThreadPool pool, ffi::BufferR1<ffi::F32> weights,
                   ffi::BufferR4<ffi::U8> images, ffi::ResultBufferR4<ffi::F32> outputs,
                   ffi::ResultBufferR2<ffi::U8> tapes) {
  if (weights.element_count() != Trunk::kWeights)
    return ffi::Error::InvalidArgument("the weights do not fit the compiled trunk");
  const auto& filters = pack(weights.typed_data(), false);
  const auto shape = images.dimensions();
  auto* kept = tapes->element_count() ? reinterpret_cast<Trunk::Tape*>(tapes->typed_data()) : nullptr;
  parallel_for(pool, shape[0], [&](int64_t i) {
    Workspace& own = workspace();
    Trunk::Tape& tape = kept ? kept[i] : own.tape;
    Trunk::read_image(images.typed_data() + i * shape[1] * shape[2] * shape[3], tape);
    Trunk::forward(filters, tape, own.scratch, outputs->typed_data() + i * Trunk::kOutputs);
  });
  return ffi::Error::Success();
}

// Each row of `partials` sums a fixed share of the images, and the rows are added in order, so the
// bits depend neither on the number of threads nor on which of them takes which share.
ffi::Error backward(ffi::ThreadPool pool, ffi::BufferR1<ffi::F32> weights,
                    ffi::BufferR2<ffi::U8> tapes, ffi::BufferR4<ffi::F32> cotangents,
                    ffi::ResultBufferR1<ffi::F32> gradient, ffi::ResultBufferR2<ffi::F32> partials) {
  const auto& filters = pack(weights.typed_data(), true);
  const int64_t images = tapes.dimensions()[0], shares = partials->dimensions()[0];
  auto* kept = reinterpret_cast<const Trunk::Tape*>(tapes.typed_data());
  parallel_for(pool, shares, [&](int64_t share) {
    Workspace& own = workspace();
    float* partial = partials->typed_data() + share * Trunk::kWeights;
    std::fill_n(partial, Trunk::kWeights, 0.0f);
    for (int64_t i = images * share / shares; i < images * (share + 1) / shares; ++i)
      Trunk::backward(filters, kept[i], own.scratch, cotangents.typed_data() + i * Trunk::kOutputs,
                      partial, own.folded);
  });
  constexpr int kSlice = 4096;
  parallel_for(pool, ceil_div(Trunk::kWeights, kSlice), [&](int64_t slice) {
    const int64_t start = slice * kSlice, size = std::min<int64_t>(kSlice, Trunk::kWeights - start);
    float* __restrict sum = gradient->typed_data() + start;
    std::fill_n(sum, size, 0.0f);
    for (int64_t share = 0; share < shares; ++share) {
      const float* partial = partials->typed_data() + share * Trunk::kWeights + start;
      for (int64_t i = 0; i < size; ++i) sum[i] += partial[i];
    }
  });
  return ffi::Error::Success();
}

}  // namespace

// The library is built with hidden symbols, so that trunks of other shapes can load beside it.
#pragma GCC visibility push(default)

extern "C" int64_t tape_bytes() { return sizeof(Trunk::Tape); }

XLA_FFI_DEFINE_HANDLER_SYMBOL(trunk_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR1<ffi::F32>>()
                                  .Arg<ffi::BufferR4<ffi::U8>>()
                                  .Ret<ffi::BufferR4<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::U8>>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(trunk_backward, backward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR1<ffi::F32>>()
                                  .Arg<ffi::BufferR2<ffi::U8>>()
                                  .Arg<ffi::BufferR4<ffi::F32>>()
                                  .Ret<ffi::BufferR1<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>());

#pragma GCC visibility pop
