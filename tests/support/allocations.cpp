#include <atomic>
#include <cstdlib>

#include "support/allocations.hpp"

namespace {

std::atomic<std::size_t> calls = 0;

}  // namespace

std::size_t testing::heap_allocations() { return calls; }

void* operator new(std::size_t size, const std::nothrow_t& /*quiet*/) noexcept {
  ++calls;
  return std::malloc(size != 0 ? size : 1);
}

void* operator new(std::size_t size) {
  if (void* block = operator new(size, std::nothrow)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
