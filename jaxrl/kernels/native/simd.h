// One vector of the processor's width, and the two number formats that the trunk computes in.
//
// A Word is 32 bits of operands: one float32, or two bfloat16. dot() multiplies words lane by
// lane and adds to float32 sums, so every loop built on it serves both precisions.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#elif BFLOAT16 && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));
typedef uint8_t Bytes __attribute__((vector_size(kLanes)));

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class V>
INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
INLINE void store(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// GCC widens and narrows bytes in many steps unless it is told the instructions that do it.
INLINE Ints load_bytes(const uint8_t* from) {
#if defined(__AVX512F__)
  return (Ints)_mm512_cvtepu8_epi32(load<__m128i>(from));
#elif defined(__AVX2__)
  return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(from)));
#else
  return __builtin_convertvector(load<Bytes>(from), Ints);
#endif
}

INLINE void store_bytes(uint8_t* to, Ints x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m128i halves =
      _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  store(to, _mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
#else
  store(to, __builtin_convertvector(x, Bytes));
#endif
}

INLINE Floats select(Ints mask, Floats yes, Floats no) { return mask ? yes : no; }

// Written so that a NaN passes through: a diverged network must not look healthy.
INLINE Floats relu(Floats x) { return select(x < Floats{}, Floats{}, x); }

#if !BFLOAT16

using Number = float;
using Word = float;
using Words = Floats;

INLINE Number to_number(float x) { return x; }
INLINE Floats widen(const Number* from) { return load<Floats>(from); }
INLINE void narrow(Number* to, Floats x) { store(to, x); }
INLINE Floats part_of(Words words, int) { return words; }
INLINE Words to_words(const Floats (&parts)[1]) { return parts[0]; }
INLINE Floats dot(Floats sum, Words a, Words b) { return sum + a * b; }
constexpr Word kOnes = 1.0f;

#else

using Number = uint16_t;
using Word = uint32_t;
using Words = Bits;

template <class T>
INLINE T round_to_even(T bits) {
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

INLINE Number to_number(float x) { return round_to_even(load<uint32_t>(&x)); }
INLINE Floats part_of(Words words, int part) {
  return (Floats)(part ? words & 0xffff0000 : words << 16);
}
constexpr Word kOnes = 0x3f803f80;

#if defined(__AVX512BF16__)
INLINE Floats widen(const Number* from) {
  return (Floats)((Bits)_mm512_cvtepu16_epi32(load<__m256i>(from)) << 16);
}
INLINE void narrow(Number* to, Floats x) { store(to, _mm512_cvtneps_pbh(x)); }
INLINE Words to_words(const Floats (&parts)[2]) {
  const Bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Bits interleaved = lanes | (lanes + kLanes) << 16;
  return (Words)_mm512_permutexvar_epi16((__m512i)interleaved,
                                         (__m512i)_mm512_cvtne2ps_pbh(parts[1], parts[0]));
}
INLINE Floats dot(Floats sum, Words a, Words b) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
#else
INLINE Floats widen(const Number* from) {
  return (Floats)(__builtin_convertvector(load<Halves>(from), Bits) << 16);
}
INLINE void narrow(Number* to, Floats x) {
  store(to, __builtin_convertvector(round_to_even((Bits)x), Halves));
}
INLINE Words to_words(const Floats (&parts)[2]) {
  return round_to_even((Bits)parts[0]) | round_to_even((Bits)parts[1]) << 16;
}
INLINE Floats dot(Floats sum, Words a, Words b) {
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  return (Floats)vbfdotq_f32((float32x4_t)sum, (bfloat16x8_t)a, (bfloat16x8_t)b);
#else
  sum += (Floats)(a & 0xffff0000) * (Floats)(b & 0xffff0000);
  return sum + (Floats)(a << 16) * (Floats)(b << 16);
#endif
}
#endif

#endif

constexpr int kPack = sizeof(Word) / sizeof(Number);

// Subtracting zero, unlike adding it, changes no float, so this compiles to a bare broadcast.
INLINE Words broadcast(Word word) { return word - Words{}; }
