// All that the kernels ask of the GPU. tests/cuda_emulator.h does the same on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using Stream = cudaStream_t;
using StreamOfCall = ffi::PlatformStream<Stream>;
using Pair = uint32_t;  // Two bfloat16, the first in the low half.

DEVICE __nv_bfloat162 numbers(Pair pair) { return reinterpret_cast<__nv_bfloat162&>(pair); }
DEVICE Pair bits(__nv_bfloat162 numbers) { return reinterpret_cast<Pair&>(numbers); }

DEVICE Pair pack(float first, float second) { return bits(__floats2bfloat162_rn(first, second)); }
DEVICE float first_of(Pair pair) { return __uint_as_float(pair << 16); }
DEVICE float second_of(Pair pair) { return __uint_as_float(pair & 0xFFFF0000); }
DEVICE Pair add(Pair a, Pair b) { return bits(__hadd2(numbers(a), numbers(b))); }
// NaN wins, so that a run that has diverged is seen to have.
DEVICE Pair larger(Pair a, Pair b) { return bits(__hmax2_nan(numbers(a), numbers(b))); }
// Each half is all ones where it holds.
DEVICE Pair where_greater(Pair a, Pair b) { return __hgt2_mask(numbers(a), numbers(b)); }
DEVICE Pair where_equal(Pair a, Pair b) { return __heq2_mask(numbers(a), numbers(b)); }

DEVICE uint32_t votes_of_warp(bool vote) { return __ballot_sync(0xFFFFFFFF, vote); }
DEVICE int lowest_bit(uint32_t votes) { return __ffs(votes) - 1; }

// Starts a copy from global to shared memory, or of zeros if it is not `real`.
template <int Bytes>
DEVICE void start_copy(void* to, const void* from, bool real) {
  const uint32_t place = __cvta_generic_to_shared(to), length = real ? Bytes : 0;
  if constexpr (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from), "r"(length) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(place), "l"(from), "r"(length) : "memory");
}
DEVICE void finish_own_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four matrices of 8 x 8. Lane l names row l % 8 of matrix l / 8, and gets of each matrix
// columns 2 (l % 4) and the next of row l / 4.
template <bool Transposed>
DEVICE void load_matrices(Pair (&m)[4], const void* row) {
  const uint32_t place = __cvta_generic_to_shared(row);
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(place) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(place) : "memory");
}

// On the tensor cores, adds a [16 x 16] times b [16 x 8] to `sums`, in PTX's m16n8k16 layouts.
DEVICE void multiply_add(float* sums, const Pair (&a)[4], const Pair* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

template <class Kernel>
__global__ __launch_bounds__(Kernel::kThreads) void run_block(const Kernel kernel) {
  extern __shared__ uint4 memory[];
  kernel(*reinterpret_cast<typename Kernel::Shared*>(memory));
}

template <class Kernel>
ffi::Error launch(Stream stream, int64_t across, int64_t down, const Kernel& kernel) {
  if (!across || !down) return ffi::Error::Success();
  constexpr int kBytes = sizeof(typename Kernel::Shared);
  cudaFuncSetAttribute(run_block<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  run_block<<<dim3(across, down), Kernel::kThreads, kBytes, stream>>>(kernel);
  const cudaError_t error = cudaGetLastError();
  return error ? ffi::Error::Internal(cudaGetErrorString(error)) : ffi::Error::Success();
}
