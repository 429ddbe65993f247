#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "support/allocations.hpp"

extern "C" [[gnu::weak]] void __asan_init();  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

std::atomic<std::size_t> calls = 0, held = 0;
thread_local std::size_t until_failure = 0;

// The C library's malloc holds its locks across a fork, so that a child finds them free. AddressSanitizer's does not.
std::mutex heap;
[[maybe_unused]] const int registered =
    pthread_atfork([] { heap.lock(); }, [] { heap.unlock(); }, [] { heap.unlock(); });

std::unique_lock<std::mutex> hold_heap() {
  return &__asan_init != nullptr ? std::unique_lock(heap) : std::unique_lock<std::mutex>();
}

void* allocate(std::size_t size, std::size_t alignment) noexcept {
  const auto held_heap = hold_heap();
  ++calls;
  void* block = nullptr;
  const bool is_due = until_failure == 1;
  until_failure -= until_failure != 0 ? 1 : 0;
  if (is_due || posix_memalign(&block, alignment, size != 0 ? size : 1) != 0) return nullptr;
  ++held;
  return block;
}

void release(void* block) noexcept {
  const auto held_heap = hold_heap();
  held -= block != nullptr ? 1 : 0;
  std::free(block);
}

}  // namespace

std::size_t testing::heap_allocations() { return calls; }
std::size_t testing::heap_blocks() { return held; }
std::size_t testing::fail_allocation(std::size_t nth) { return std::exchange(until_failure, nth); }

void* operator new(std::size_t size, const std::nothrow_t& /*quiet*/) noexcept { return allocate(size, 16); }
void* operator new(std::size_t size) { return operator new(size, std::align_val_t{16}); }

void* operator new(std::size_t size, std::align_val_t alignment) {
  if (void* block = allocate(size, std::max<std::size_t>(static_cast<std::size_t>(alignment), 16))) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { release(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { release(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept { release(block); }
