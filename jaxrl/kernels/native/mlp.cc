// A stack of small dense layers, forward and gradient, a block of rows at a time so that all of it
// stays in the nearest cache. Sums are added in a fixed order, whatever the threads do.
//
// Axes before a buffer's own come from vmap, and count networks.
#include <utility>
#include <vector>

#include "simd.h"
#include "threads.h"

namespace {

constexpr int kBlock = 48, kWidest = SHAPE, kRowsInShare = 5 * kBlock, kMostShares = 8;
// Inputs are taken one by one if there are this many, and at most one in kSparse is not zero.
constexpr int kLeastSparseInputs = 64, kSparse = 6;
enum Activation { kTanh, kRelu, kLeakyRelu, kLinear };

constexpr int64_t whole(int64_t width) { return ceil_div(width, kLanes) * kLanes; }

// A ratio of polynomials, fitted for the least relative error. Rounding makes that 4e-7.
INLINE Floats tanh(Floats x) {
  const Floats limit = broadcast(8.5f), one = broadcast(1.0f);
  x = select(x > limit, limit, select(x < -limit, -limit, x));
  const Floats u = x * x;
  const Floats above = 1 + u * (0.134158596f + u * (3.53707909e-3f + u * (2.12993909e-5f + u * 1.43330343e-8f)));
  const Floats below = 1 + u * (0.467491865f + u * (0.026034493f + u * (3.35377321e-4f + u * 8.17189232e-7f)));
  const Floats y = x * above / below;
  return select(y > one, one, select(y < -one, -one, y));
}

INLINE Floats activate(Activation kind, Floats x) {
  if (kind == kTanh) return tanh(x);
  return kind == kRelu ? relu(x) : select(x < Floats{}, 0.01f * x, x);
}

// The cotangent before the activation, from that after it and its output `y`.
INLINE Floats pull_back(Activation kind, Floats y, Floats cotangent) {
  if (kind == kTanh) return cotangent * (1 - y * y);
  if (kind == kRelu) return select(y > Floats{}, cotangent, Floats{});
  return select(y < Floats{}, 0.01f * cotangent, cotangent);
}

// Rows of `width` floats, into rows of `new_width`: cut short, or filled up with zeros.
void copy_rows(const float* from, int64_t width, float* to, int64_t new_width, int64_t rows) {
  if (width == new_width) return void(std::memcpy(to, from, rows * width * sizeof(float)));
  if (new_width > width) std::fill_n(to, rows * new_width, 0.0f);
  for (int64_t column = 0; column < std::min(width, new_width); ++column)
    for (int64_t row = 0; row < rows; ++row) to[row * new_width + column] = from[row * width + column];
}

const float* in_whole_vectors(const float* values, int64_t rows, int64_t width, std::vector<float>& room) {
  if (width == whole(width)) return values;
  room.resize(rows * whole(width));
  copy_rows(values, width, room.data(), whole(width), rows);
  return room.data();
}

// result[row] = start[row * start_step] + the sum over terms of
// left[row * row_step + term * term_step] * right[term], where each is `columns` floats.
struct Product {
  const float* left;
  int64_t rows, row_step, terms, term_step;
  const float* right;
  int64_t columns;
  const float* start;
  int64_t start_step;
  float* result;
};

// Rows x Vectors sums stay in registers.
template <int Rows, int Vectors>
INLINE void multiply_tile(const Product& p, int64_t row, int64_t column) {
  Floats sums[Rows][Vectors];
  UNROLL for (int r = 0; r < Rows; ++r)
    UNROLL for (int v = 0; v < Vectors; ++v)
      sums[r][v] = p.start ? widen(p.start + (row + r) * p.start_step + column + v * kLanes) : Floats{};
  const float *left = p.left + row * p.row_step, *right = p.right + column;
  ROLLED for (int64_t term = 0; term < p.terms; ++term, left += p.term_step, right += p.columns) {
    Floats factors[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) factors[v] = widen(right + v * kLanes);
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats value = broadcast(left[r * p.row_step]);
      UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = dot(sums[r][v], factors[v], value);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r)
    UNROLL for (int v = 0; v < Vectors; ++v) store(p.result + (row + r) * p.columns + column + v * kLanes, sums[r][v]);
}

template <int Vectors>
int64_t multiply_strips(const Product p, int64_t column) {  // A copy, which no store can alias.
  for (; column + Vectors * kLanes <= p.columns; column += Vectors * kLanes) {
    constexpr int kRows = Vectors == 1 ? 12 : 6;  // Enough sums to hide the multiplier's latency.
    int64_t row = 0;
    for (; row + kRows <= p.rows; row += kRows) multiply_tile<kRows, Vectors>(p, row, column);
    for (; row + 4 <= p.rows; row += 4) multiply_tile<4, Vectors>(p, row, column);
    for (; row < p.rows; ++row) multiply_tile<1, Vectors>(p, row, column);
  }
  return column;
}

void multiply(const Product& p) { multiply_strips<1>(p, multiply_strips<kRegisters / 8>(p, 0)); }

// Where a block of inputs is not zero. Skipping the rest changes no sum.
struct Entries {
  std::vector<int32_t> places;
  int ends[kBlock];

  bool are_few_in(const float* values, int64_t rows, int64_t width) {
    if (width < kLeastSparseInputs) return false;
    places.resize(kBlock * width / kSparse + width);
    int count = 0;
    for (int64_t row = 0; row < rows; ++row, values += width) {
      int first = 0;
      for (; first + 32 <= width; first += 32)
        for (uint32_t set = flags(values + first); set; set &= set - 1) places[count++] = first + __builtin_ctz(set);
      for (; first < width; ++first) places[count] = first, count += values[first] != 0;
      // Dense inputs show in the first rows, so each row has only a few rows' allowance in hand.
      if ((ends[row] = count) > std::min(row + kSparse, rows) * width / kSparse) return false;
    }
    return true;
  }

  static INLINE uint32_t flags(const float* values) {
    Bits own, found = {};
    UNROLL for (int lane = 0; lane < kLanes; ++lane) own[lane] = 1u << lane;
    UNROLL for (int i = 0; i < 32; i += kLanes) found |= (Bits)(widen(values + i) != Floats{}) & own << i;
    uint32_t set = 0;
    UNROLL for (int lane = 0; lane < kLanes; ++lane) set |= found[lane];
    return set;
  }

  // Forward, each row of `dense` gains rows of `kernel`. Backward, those gain that row.
  template <bool Backward, int Vectors = 64 / kLanes>
  void multiply(const float* values, int64_t rows, int64_t width, float* kernel, float* dense,
                int64_t columns, int64_t column = 0) const {
    for (; column + Vectors * kLanes <= columns; column += Vectors * kLanes)
      for (int64_t row = 0, entry = 0; row < rows; ++row) {
        float* own = dense + row * columns + column;
        Floats held[Vectors];
        UNROLL for (int v = 0; v < Vectors; ++v) held[v] = widen(own + v * kLanes);
        for (const int end = ends[row]; entry < end; ++entry) {
          const Floats value = broadcast(values[row * width + places[entry]]);
          float* line = kernel + places[entry] * columns + column;
          UNROLL for (int v = 0; v < Vectors; ++v)
            if (Backward) store(line + v * kLanes, dot(widen(line + v * kLanes), held[v], value));
            else held[v] = dot(held[v], widen(line + v * kLanes), value);
        }
        if (!Backward) UNROLL for (int v = 0; v < Vectors; ++v) store(own + v * kLanes, held[v]);
      }
    if constexpr (Vectors > 1) multiply<Backward, 1>(values, rows, width, kernel, dense, columns, column);
  }
};

struct Layer {
  int64_t inputs, outputs;
  Activation activation;
  const float *input, *kernel, *bias;
  float* output;
  int64_t offset;  // Of its part of a share's gradient: the kernel's rows, and then the bias.
  std::vector<float> kernel_room, bias_room;
};
using Layers = std::vector<Layer>;

void forward_block(const Layers& layers, int64_t first, int64_t rows, Entries& entries) {
  alignas(64) float sums[kBlock * kWidest];
  for (const Layer& layer : layers) {
    const int64_t width = layer.inputs, columns = whole(layer.outputs);
    const float* input = layer.input + first * width;
    float *output = layer.output + first * layer.outputs, *result = columns == layer.outputs ? output : sums;
    if (&layer == &layers[0] && entries.are_few_in(input, rows, width)) {
      for (int64_t row = 0; row < rows; ++row) std::copy_n(layer.bias, columns, result + row * columns);
      entries.multiply<false>(input, rows, width, const_cast<float*>(layer.kernel), result, columns);
    } else {
      multiply({input, rows, width, width, 1, layer.kernel, columns, layer.bias, 0, result});
    }
    if (const Activation kind = layer.activation; kind != kLinear)
      for (int64_t i = 0; i < rows * columns; i += kLanes) store(result + i, activate(kind, widen(result + i)));
    if (result != output) copy_rows(result, columns, output, layer.outputs, rows);
  }
}

// The layers' kernels are transposed. Leaves the cotangent of the first layer's sums in `earliest`.
void backward_block(const Layers& layers, int64_t first, int64_t rows, Entries& entries,
                    const float* last, float* gradient, float* earliest) {
  alignas(64) float buffers[2][kBlock * kWidest];
  float *cotangent = buffers[0], *spare = buffers[1];
  const int64_t outputs = layers.back().outputs;
  copy_rows(last + first * outputs, outputs, cotangent, whole(outputs), rows);
  for (size_t index = layers.size(); index--; std::swap(cotangent, spare)) {
    const Layer& layer = layers[index];
    const int64_t width = layer.inputs, columns = whole(layer.outputs);
    if (const Activation kind = layer.activation; kind != kLinear) {
      const float* y = layer.output + first * layer.outputs;
      if (columns != layer.outputs) copy_rows(y, layer.outputs, spare, columns, rows), y = spare;
      for (int64_t i = 0; i < rows * columns; i += kLanes)
        store(cotangent + i, pull_back(kind, widen(y + i), widen(cotangent + i)));
    }
    const float *input = layer.input + first * width, one = 1;
    float *kernel = gradient + layer.offset, *bias = kernel + width * columns;
    multiply({&one, 1, 0, rows, 0, cotangent, columns, bias, 0, bias});
    if (!index && entries.are_few_in(input, rows, width)) entries.multiply<true>(input, rows, width, kernel, cotangent, columns);
    else multiply({input, width, 1, rows, width, cotangent, columns, kernel, columns, kernel});
    if (index) multiply({cotangent, rows, columns, layer.outputs, 1, layer.kernel, whole(width), nullptr, 0, spare});
    else if (earliest) copy_rows(cotangent, columns, earliest + first * layer.outputs, layer.outputs, rows);
  }
}

// One call, whose arguments are the inputs and then a kernel and one more buffer for each layer.
struct Call {
  ffi::ThreadPool& pool;
  std::vector<ffi::AnyBuffer> arguments, results;
  int64_t rows, networks, shares;

  Call(ffi::ThreadPool& pool, ffi::RemainingArgs given, ffi::RemainingRets wanted) : pool(pool) {
    for (size_t i = 0; i < given.size(); ++i) arguments.push_back(*given.get<ffi::AnyBuffer>(i));
    for (size_t i = 0; i < wanted.size(); ++i) results.push_back(**wanted.get<ffi::AnyBuffer>(i));
    rows = axis(arguments[0], 2);
    networks = arguments[0].element_count() / (rows * axis(arguments[0], 1));
    shares = std::clamp<int64_t>(rows / kRowsInShare, 1, kMostShares);
  }

  static int64_t axis(ffi::AnyBuffer buffer, int from_end) { return *(buffer.dimensions().end() - from_end); }

  float* data(ffi::AnyBuffer buffer, int64_t network) const {
    return buffer.typed_data<float>() + buffer.element_count() / networks * network;
  }

  Layers layers(int64_t network, int32_t activation, bool linear_end) const {
    Layers all((arguments.size() - 1) / 2);
    for (size_t i = 0; i < all.size(); ++i) {
      const ffi::AnyBuffer kernel = arguments[1 + 2 * i];
      all[i].inputs = axis(kernel, 2), all[i].outputs = axis(kernel, 1), all[i].kernel = data(kernel, network);
      all[i].activation = linear_end && i + 1 == all.size() ? kLinear : Activation(activation);
    }
    all[0].input = data(arguments[0], network);
    return all;
  }

  // Threads take whole networks if there are several, and otherwise shares of the rows.
  template <class Task>
  ffi::Error each_network(const Task& task) const {
    if (networks == 1 || networks * rows < kRowsInShare) for (int64_t i = 0; i < networks; ++i) task(i);
    else parallel_for(pool, networks, task);
    return ffi::Error::Success();
  }

  template <class Task>
  void each_block(const Task& task) const {
    auto run_share = [&](int64_t share) {
      Entries entries;
      const int64_t start = rows * share / shares, end = rows * (share + 1) / shares;
      for (int64_t first = start; first < end; first += kBlock)
        task(share, first, std::min<int64_t>(kBlock, end - first), entries);
    };
    if (networks > 1 || shares == 1) for (int64_t i = 0; i < shares; ++i) run_share(i);
    else parallel_for(pool, shares, run_share);
  }
};

// A layer's second buffer is its bias. The results are the layers' outputs.
ffi::Error forward(ffi::ThreadPool pool, ffi::RemainingArgs given, ffi::RemainingRets wanted,
                   int32_t activation, bool linear_end) {
  const Call call(pool, given, wanted);
  return call.each_network([&](int64_t network) {
    Layers layers = call.layers(network, activation, linear_end);
    for (size_t i = 0; i < layers.size(); ++i) {
      Layer& layer = layers[i];
      layer.kernel = in_whole_vectors(layer.kernel, layer.inputs, layer.outputs, layer.kernel_room);
      layer.bias = in_whole_vectors(call.data(call.arguments[2 + 2 * i], network), 1, layer.outputs, layer.bias_room);
      layer.output = call.data(call.results[i], network);
      if (i) layer.input = layers[i - 1].output;
    }
    call.each_block([&](int64_t, int64_t first, int64_t rows, Entries& entries) {
      forward_block(layers, first, rows, entries);
    });
  });
}

// A layer's second buffer is its output, and the last argument is the cotangent. The results are
// each layer's two gradients, and then perhaps the cotangent of the first layer's sums.
ffi::Error backward(ffi::ThreadPool pool, ffi::RemainingArgs given, ffi::RemainingRets wanted,
                    int32_t activation, bool linear_end) {
  const Call call(pool, given, wanted);
  return call.each_network([&](int64_t network) {
    Layers layers = call.layers(network, activation, linear_end);
    int64_t size = 0;
    for (size_t i = 0; i < layers.size(); ++i) {
      Layer& layer = layers[i];
      layer.output = call.data(call.arguments[2 + 2 * i], network);
      layer.offset = std::exchange(size, size + (layer.inputs + 1) * whole(layer.outputs));
      if (!i) continue;
      layer.input = layers[i - 1].output;
      layer.kernel_room.resize(layer.outputs * whole(layer.inputs));
      for (int64_t output = 0; output < layer.outputs; ++output)
        for (int64_t input = 0; input < layer.inputs; ++input)
          layer.kernel_room[output * whole(layer.inputs) + input] = layer.kernel[input * layer.outputs + output];
      layer.kernel = layer.kernel_room.data();
    }

    thread_local std::vector<Floats> room;  // Kept, since fresh pages would cost more than the sums.
    room.assign(call.shares * size / kLanes, Floats{});
    float* gradients = reinterpret_cast<float*>(room.data());
    float* earliest = call.results.size() % 2 ? call.data(call.results.back(), network) : nullptr;
    const float* last = call.data(call.arguments.back(), network);
    call.each_block([&](int64_t share, int64_t first, int64_t rows, Entries& entries) {
      backward_block(layers, first, rows, entries, last, gradients + share * size, earliest);
    });

    for (int64_t share = 1; share < call.shares; ++share)
      for (int64_t i = 0; i < size; ++i) gradients[i] += gradients[share * size + i];
    for (size_t i = 0; i < layers.size(); ++i) {
      const int64_t inputs = layers[i].inputs, outputs = layers[i].outputs;
      const float* kernel = gradients + layers[i].offset;
      copy_rows(kernel, whole(outputs), call.data(call.results[2 * i], network), outputs, inputs);
      std::copy_n(kernel + inputs * whole(outputs), outputs, call.data(call.results[2 * i + 1], network));
    }
  });
}

auto binding() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets()
      .Attr<int32_t>("activation").Attr<bool>("linear_end");
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(mlp_forward, forward, binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(mlp_backward, backward, binding());

#pragma GCC visibility pop
