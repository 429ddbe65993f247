// A storage in memory.
#pragma once

#include <atomic>

#include "embshard/storage/storage.hpp"
#include "support/checks.hpp"

namespace testing {

/// A storage as a user would write one. It can be told to fail, and to count the rows that it reads.
class vector_storage {
 public:
  struct options {
    const bool* is_failing = nullptr;
    std::atomic<std::size_t>* reads = nullptr;
  };

  struct session {
    const vector_storage& storage;
    std::span<const es::row_request> pending = {};

    void submit(std::span<const es::row_request> requests) { pending = requests; }

    void wait() const {
      if (storage.is_failing_ != nullptr && *storage.is_failing_) throw es::error(es::errc::io, "the drive is gone");
      if (storage.reads_ != nullptr) *storage.reads_ += pending.size();
      const std::size_t size = storage.size_.total();
      for (const es::row_request& request : pending)
        std::copy_n(&storage.rows_[request.row * size], size, request.destination);
    }
  };

  vector_storage(const options& settings, const es::shard_info& info)
      : is_failing_(settings.is_failing), reads_(settings.reads), size_(info.size) {}

  void append(const es::host_rows& rows) {
    for (std::uint64_t row = 0; row < rows.count; ++row) {
      rows_.insert(rows_.end(), rows[row].codes, rows[row].codes + size_.codes);
      rows_.insert(rows_.end(), rows[row].params, rows[row].params + size_.params);
    }
  }

  void seal() {}
  [[nodiscard]] session open() const { return {*this}; }

 private:
  const bool* is_failing_;
  std::atomic<std::size_t>* reads_;
  es::row_size size_;
  bytes rows_;
};

}  // namespace testing
