// The reads that one shard asks a `block_reader` for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <string>

#include "embshard/detail/os/system.hpp"

namespace embshard::detail {

using system::largest_sector;
using system::smallest_sector;

struct planned_read {
  const system::file* file;
  std::uint64_t offset;
  std::uint32_t bytes;   ///< Whole sectors, which may reach past the end of the file.
  std::uint32_t needed;  ///< The bytes that must be there.
};

/// The reads of one shard for one batch.
class read_job {
 public:
  virtual ~read_job() = default;

  virtual void deliver(std::size_t read, const std::byte* bytes) = 0;
  /// What a read is for, in a message.
  [[nodiscard]] virtual std::string place_of(std::size_t read) const = 0;

 private:
  friend class block_reader;

  std::span<const planned_read> reads_;
  std::size_t started_ = 0;
  std::size_t left_ = 0;
  std::size_t turn_ = 0;  ///< Its place among the jobs that have reads yet to start.
  std::exception_ptr failure_;
};

}  // namespace embshard::detail
