// Counting and refusing allocations.
#pragma once

#include <cstddef>
#include <memory_resource>
#include <new>

namespace testing {

/// How often this program has called `operator new`.
std::size_t heap_allocations();
/// How many of those blocks it still has.
std::size_t heap_blocks();
/// Makes this thread's `nth` call from now fail, or none for 0. Returns how many were left until the last such failure.
std::size_t fail_allocation(std::size_t nth);

class counting_memory : public std::pmr::memory_resource {
 public:
  explicit counting_memory(std::pmr::memory_resource* upstream = std::pmr::new_delete_resource())
      : upstream_(upstream) {}

  std::size_t allocations = 0;
  std::size_t held = 0;
  std::size_t limit = ~std::size_t{0};

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    if (held + size > limit) throw std::bad_alloc();
    ++allocations;
    held += size;
    return upstream_->allocate(size, alignment);
  }

  void do_deallocate(void* block, std::size_t size, std::size_t alignment) override {
    held -= size;
    upstream_->deallocate(block, size, alignment);
  }

  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::pmr::memory_resource* upstream_;
};

}  // namespace testing
