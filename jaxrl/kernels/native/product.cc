// A matrix product whose left side is read in place, through two tables of offsets:
//
//   result[row][column] = sum over terms of values[rows[row] + terms[term]] * matrix[term][column]
//
// With the right tables that is a convolution or its gradient, with no patches copied or transposed.
// One task adds up each result, term by term, so its bits do not depend on the threads.
#include "simd.h"
#include "threads.h"

namespace {

constexpr int64_t kPanelFloats = 4096, kMostTilesInTask = 64, kWorthThreads = 1 << 21;

struct Product {
  const float* values;
  const int32_t *rows, *terms;
  const float* matrix;
  float* result;
  int64_t row_count, term_count, columns;
};

// Rows x Vectors sums stay in registers. Past the last row, a tile repeats it and stores nothing.
template <int Rows, int Vectors>
INLINE void add_tile(const Product& p, const float* panel, int64_t row, int64_t column,
                     int64_t first_term, int64_t end_term) {
  const float* own[Rows];
  Floats sums[Rows][Vectors];
  UNROLL for (int r = 0; r < Rows; ++r) {
    const int64_t real = std::min(row + r, p.row_count - 1);
    own[r] = p.values + p.rows[real];
    UNROLL for (int v = 0; v < Vectors; ++v)
      sums[r][v] = first_term ? widen(p.result + real * p.columns + column + v * kLanes) : Floats{};
  }
  ROLLED for (auto* term = p.terms + first_term; term < p.terms + end_term; ++term) {
    Floats factors[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v, panel += kLanes) factors[v] = widen(panel);
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats value = broadcast(own[r][*term]);
      UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = dot(sums[r][v], factors[v], value);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r)
    UNROLL for (int v = 0; v < Vectors; ++v)
      if (row + r < p.row_count) store(p.result + (row + r) * p.columns + column + v * kLanes, sums[r][v]);
}

template <int Vectors>
void multiply(ffi::ThreadPool& pool, const Product& p) {
  constexpr int kRows = std::min(8, kRegisters * 3 / 4 / Vectors), kWidth = Vectors * kLanes;
  const int64_t strips = p.columns / kWidth, tiles = ceil_div(p.row_count, kRows);
  const int64_t bands =
      std::max(ceil_div(2 * pool.num_threads(), strips), ceil_div(tiles, kMostTilesInTask));
  auto task = [&p, strips, tiles, bands](int64_t index) {
    const Product own = p;  // A copy, which no store can alias.
    const int64_t band = index / strips, column = index % strips * kWidth;
    // Lines of a wide matrix would evict each other from the nearest cache. A copy of them stays.
    alignas(64) float panel[kPanelFloats];
    for (int64_t first = 0, end; first < own.term_count; first = end) {
      end = std::min(first + kPanelFloats / kWidth, own.term_count);
      for (int64_t term = first; term < end; ++term)
        std::memcpy(panel + (term - first) * kWidth, own.matrix + term * own.columns + column,
                    kWidth * sizeof(float));
      for (int64_t tile = tiles * band / bands; tile < tiles * (band + 1) / bands; ++tile)
        add_tile<kRows, Vectors>(own, panel, tile * kRows, column, first, end);
    }
  };
  if (p.row_count * p.term_count * p.columns >= kWorthThreads) return parallel_for(pool, bands * strips, task);
  for (int64_t index = 0; index < bands * strips; ++index) task(index);
}

ffi::Error forward(ffi::ThreadPool pool, ffi::Buffer<ffi::F32> values, ffi::BufferR1<ffi::S32> rows,
                   ffi::BufferR1<ffi::S32> terms, ffi::BufferR2<ffi::F32> matrix,
                   ffi::ResultBufferR2<ffi::F32> result) {
  const Product p{values.typed_data(),  rows.typed_data(),    terms.typed_data(),    matrix.typed_data(),
                  result->typed_data(), rows.dimensions()[0], terms.dimensions()[0], matrix.dimensions()[1]};
  if (p.columns % kLanes) return ffi::Error::InvalidArgument("the columns must fill whole vectors");
  if (kRegisters == 32 && p.columns % (4 * kLanes) == 0) multiply<4>(pool, p);
  else if (p.columns % (2 * kLanes) == 0) multiply<2>(pool, p);
  else multiply<1>(pool, p);
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(product_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Arg<ffi::BufferR1<ffi::S32>>()
                                  .Arg<ffi::BufferR1<ffi::S32>>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>());

#pragma GCC visibility pop
