// Work spread over XLA's own threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

// The caller works too and waits only for tasks already begun, so a busy pool cannot deadlock it.
template <class Task>
void parallel_for(ffi::ThreadPool& pool, int64_t count, const Task& task) {
  struct Counters {
    std::atomic<int64_t> begun{0}, finished{0};
  };
  auto counters = std::make_shared<Counters>();
  auto work = [counters, count, task = &task] {
    for (int64_t i; (i = counters->begun++) < count; ++counters->finished) (*task)(i);
  };
  for (int64_t i = 1; i < std::min(count, pool.num_threads()); ++i)
    pool.Schedule([work] { work(); });
  work();
  while (counters->finished < count) std::this_thread::yield();
}
