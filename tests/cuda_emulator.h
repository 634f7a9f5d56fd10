// Stands in for jaxrl/kernels/cuda/device.h on a CPU. A block's threads are coroutines, which run
// in a shuffled order until they must wait, so that a missing barrier gives a wrong result.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <random>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

#define DEVICE inline
#define UNROLL

using Stream = ffi::ThreadPool;  // Any context that a CPU has.
using StreamOfCall = ffi::ThreadPool;
using Pair = uint32_t;

namespace {

struct Index {
  unsigned x, y;
};
thread_local Index threadIdx, blockIdx, gridDim;

struct Barrier {
  int arrived = 0, round = 0;
};
struct Thread {
  ucontext_t context;
  bool finished = false;
  std::vector<std::function<void()>> copies;
  const void* offered;
  char stack[1 << 16];
};
struct Block {
  ucontext_t scheduler;
  std::vector<Thread> threads;
  Barrier all, warps[32];
  std::function<void()> body;
};
thread_local Block* block;

void wait_at(Barrier& barrier, int count) {
  const int round = barrier.round;
  if (++barrier.arrived == count) barrier = {0, round + 1};
  while (barrier.round == round) swapcontext(&block->threads[threadIdx.x].context, &block->scheduler);
}

void __syncthreads() { wait_at(block->all, block->threads.size()); }

// The last lane to come calls `work` with what each lane of the warp has offered.
template <class Offer, class Work>
void as_a_warp(Offer offer, Work work) {
  Barrier& barrier = block->warps[threadIdx.x / 32];
  block->threads[threadIdx.x].offered = &offer;
  if (barrier.arrived == 31) work([](int lane) -> Offer& { return *(Offer*)block->threads[threadIdx.x / 32 * 32 + lane].offered; });
  wait_at(barrier, 32);
}

float widened(uint32_t number) {
  float x;
  return number <<= 16, std::memcpy(&x, &number, 4), x;
}
uint32_t narrowed(float x) {
  uint32_t bits;
  std::memcpy(&bits, &x, 4);
  return std::isnan(x) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

Pair pack(float first, float second) { return narrowed(first) | narrowed(second) << 16; }
float first_of(Pair pair) { return widened(pair); }
float second_of(Pair pair) { return widened(pair >> 16); }

#define BY_HALVES(name, result)                                              \
  Pair name(Pair left, Pair right) {                                         \
    auto half = [](float a, float b) -> uint32_t { return result; };         \
    return half(first_of(left), first_of(right)) | half(second_of(left), second_of(right)) << 16; \
  }
BY_HALVES(add, narrowed(a + b))
BY_HALVES(larger, narrowed(a > b || std::isnan(a) ? a : b))
BY_HALVES(where_greater, 0xFFFF * (a > b))
BY_HALVES(where_equal, 0xFFFF * (a == b))

int lowest_bit(uint32_t votes) { return __builtin_ctz(votes); }

uint32_t votes_of_warp(bool vote) {
  uint32_t votes = 0;
  as_a_warp(std::pair{vote, &votes}, [](auto of) {
    for (int voter = 0; voter < 32; ++voter)
      for (int lane = 0; lane < 32; ++lane) *of(lane).second |= uint32_t(of(voter).first) << voter;
  });
  return votes;
}

// Until it is finished, the place holds NaN.
template <int Bytes>
void start_copy(void* to, const void* from, bool real) {
  if (uintptr_t(to) % Bytes || uintptr_t(from) % Bytes) std::abort();
  std::memset(to, 0xFF, Bytes);
  block->threads[threadIdx.x].copies.push_back([=] { real ? std::memcpy(to, from, Bytes) : std::memset(to, 0, Bytes); });
}

void finish_own_copies() {
  for (auto& copy : std::exchange(block->threads[threadIdx.x].copies, {})) copy();
}

template <bool Transposed>
void load_matrices(Pair (&m)[4], const void* row) {
  if (uintptr_t(row) % 16) std::abort();
  as_a_warp(std::pair{static_cast<const uint16_t*>(row), m}, [](auto of) {
    for (int lane = 0; lane < 32; ++lane)
      for (int i = 0; i < 4; ++i) {
        auto at = [&](int y, int x) -> uint32_t { return Transposed ? of(8 * i + x).first[y] : of(8 * i + y).first[x]; };
        of(lane).second[i] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
      }
  });
}

void multiply_add(float* sums, const Pair (&a)[4], const Pair* b) {
  struct Operands {
    float* sums;
    const Pair *a, *b;
  };
  as_a_warp(Operands{sums, a, b}, [](auto of) {
    for (int m = 0; m < 16; ++m)
      for (int n = 0; n < 8; ++n) {
        float& sum = of(m % 8 * 4 + n / 2).sums[m / 8 * 2 + n % 2];
        for (int k = 0; k < 8; ++k) {
          const Pair left = of(m % 8 * 4 + k % 4).a[k / 4 * 2 + m / 8], right = of(n * 4 + k % 4).b[k / 4];
          sum += first_of(left) * first_of(right) + second_of(left) * second_of(right);
        }
      }
  });
}

void run_threads(Block& own) {
  block = &own;
  for (Thread& thread : own.threads) {
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof(thread.stack)}, thread.context.uc_link = &own.scheduler;
    makecontext(&thread.context, [] { block->body(), block->threads[threadIdx.x].finished = true; }, 0);
    thread.finished = false;
  }
  // One warp at a time goes as far as it can.
  std::minstd_rand random(blockIdx.x + 1);
  while (std::any_of(own.threads.begin(), own.threads.end(), [](Thread& thread) { return !thread.finished; })) {
    const int warp = random() % (own.threads.size() / 32);
    for (int round = -1; std::exchange(round, own.warps[warp].round) != own.warps[warp].round;)
      for (threadIdx.x = 32 * warp; threadIdx.x < 32 * warp + 32; ++threadIdx.x)
        if (!own.threads[threadIdx.x].finished) swapcontext(&own.scheduler, &own.threads[threadIdx.x].context);
  }
}

template <class Kernel>
ffi::Error launch(Stream, int64_t across, int64_t down, const Kernel& kernel) {
  const auto shared = std::make_unique<typename Kernel::Shared>();
  Block own{{}, std::vector<Thread>(Kernel::kThreads)};
  own.body = [&] { kernel(*shared); };
  gridDim = {unsigned(across), unsigned(down)};
  for (blockIdx.y = 0; blockIdx.y < down; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < across; ++blockIdx.x) {
      std::memset(shared.get(), 0xFF, sizeof(*shared));
      run_threads(own);
    }
  return ffi::Error::Success();
}

}  // namespace
