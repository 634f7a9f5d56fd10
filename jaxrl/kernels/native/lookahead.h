// The next image's tape is far away in memory, so the products fetch it bit by bit as they go.
#pragma once

#include <cstddef>

#include "simd.h"

class Lookahead {
 public:
  template <class T>
  void start(const T* object) {
    next_ = reinterpret_cast<const char*>(object), end_ = object ? next_ + sizeof(T) : next_;
  }

  // Few enough lines that the processor need not wait to take the requests.
  INLINE void advance() {
    constexpr int kLine = 64, kLines = 8;
    if (next_ >= end_) return;
    UNROLL for (int line = 0; line < kLines; ++line) __builtin_prefetch(next_ + line * kLine, 0, 2);
    next_ += kLines * kLine;
  }

 private:
  const char *next_ = nullptr, *end_ = nullptr;
};

inline thread_local Lookahead lookahead;
