// A matrix product that skips the zeros of its left side, for wide layers of relus:
//
//   result = left @ right + bias, then relu'd, or else zeroed wherever `gate` is not above zero
//
// Half or more of such a layer's outputs are zero, and so are their gradients. One task adds up each
// result, term by term, so its bits do not depend on the threads.
#include "simd.h"
#include "threads.h"

namespace {

constexpr int kMostVectors = 8;  // Sums in flight: enough to hide a multiply-add's latency.
constexpr int kBlock = 64;        // Terms, one for each bit of a mask.
constexpr int64_t kMostRows = 128, kWorthThreads = 1 << 20;

struct Product {
  const float *left, *right, *bias, *gate;
  float* result;
  int64_t rows, terms, columns;
  bool relu;
};

INLINE uint64_t nonzero_mask(const float* values, int count) {
  uint8_t flags[kBlock] = {};
  for (int i = 0; i < count; ++i) flags[i] = values[i] != 0;
  uint64_t mask = 0;
  // The product gathers the lowest bits of eight bytes into its top byte.
  UNROLL for (int i = 0; i < kBlock; i += 8) mask |= load<uint64_t>(flags + i) * 0x0102040810204080 >> 56 << i;
  return mask;
}

template <int Vectors>
void add_strip(const Product p, const uint64_t* masks, int64_t first_row, int rows, int64_t first_term,
               int terms, int64_t column) {
  // Lines of a wide matrix would evict each other from the nearest cache. A copy of them stays.
  alignas(64) float panel[kBlock][Vectors * kLanes];
  for (int t = 0; t < terms; ++t)
    UNROLL for (int v = 0; v < Vectors; ++v)
      store(panel[t] + v * kLanes, widen(p.right + (first_term + t) * p.columns + column + v * kLanes));
  const bool last = first_term + terms == p.terms;
  for (int r = 0; r < rows; ++r) {
    const int64_t at = (first_row + r) * p.columns + column;
    const float* start = first_term ? p.result + at : p.bias + column;
    Floats sums[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) sums[v] = widen(start + v * kLanes);
    const float* values = p.left + (first_row + r) * p.terms + first_term;
    ROLLED for (uint64_t mask = masks[r]; mask; mask &= mask - 1) {
      const int64_t term = __builtin_ctzll(mask);
      const Floats value = broadcast(values[term]);
      const float* line = panel[term];
      UNROLL for (int v = 0; v < Vectors; ++v) sums[v] = dot(sums[v], widen(line + v * kLanes), value);
    }
    if (last && p.relu) UNROLL for (int v = 0; v < Vectors; ++v) sums[v] = relu(sums[v]);
    if (last && p.gate)
      UNROLL for (int v = 0; v < Vectors; ++v)
        sums[v] = select(widen(p.gate + at + v * kLanes) > Floats{}, sums[v], Floats{});
    UNROLL for (int v = 0; v < Vectors; ++v) store(p.result + at + v * kLanes, sums[v]);
  }
}

void multiply_band(const Product& p, int64_t first_row, int rows) {
  for (int64_t first = 0; first < p.terms; first += kBlock) {
    const int terms = std::min<int64_t>(kBlock, p.terms - first);
    uint64_t masks[kMostRows];
    for (int r = 0; r < rows; ++r) masks[r] = nonzero_mask(p.left + (first_row + r) * p.terms + first, terms);
    int64_t column = 0;
    for (; column + kMostVectors * kLanes <= p.columns; column += kMostVectors * kLanes)
      add_strip<kMostVectors>(p, masks, first_row, rows, first, terms, column);
    for (; column + 4 * kLanes <= p.columns; column += 4 * kLanes)
      add_strip<4>(p, masks, first_row, rows, first, terms, column);
    for (; column < p.columns; column += kLanes) add_strip<1>(p, masks, first_row, rows, first, terms, column);
  }
}

// An empty `gate` is none.
ffi::Error forward(ffi::ThreadPool pool, ffi::BufferR2<ffi::F32> left, ffi::BufferR2<ffi::F32> right,
                   ffi::BufferR1<ffi::F32> bias, ffi::Buffer<ffi::F32> gate,
                   ffi::ResultBufferR2<ffi::F32> result, bool relu) {
  const int64_t rows = result->dimensions()[0], terms = right.dimensions()[0], columns = right.dimensions()[1];
  if (columns % kLanes) return ffi::Error::InvalidArgument("the columns must fill whole vectors");
  const Product p{left.typed_data(), right.typed_data(), bias.typed_data(),
                  gate.element_count() ? gate.typed_data() : nullptr, result->typed_data(),
                  rows, terms, columns, relu};
  const int64_t bands = ceil_div(rows, kMostRows);
  auto task = [&p, bands](int64_t band) {
    const int64_t first = p.rows * band / bands;
    multiply_band(p, first, p.rows * (band + 1) / bands - first);
  };
  if (rows * terms * columns >= kWorthThreads) parallel_for(pool, bands, task);
  else for (int64_t band = 0; band < bands; ++band) task(band);
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(rectified_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Arg<ffi::BufferR1<ffi::F32>>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>()
                                  .Attr<bool>("relu"));

#pragma GCC visibility pop
