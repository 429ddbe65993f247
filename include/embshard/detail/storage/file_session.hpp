// The session of every storage of plain files: from rows to reads, and from the bytes read back to rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "embshard/core/id_map.hpp"
#include "embshard/detail/storage/session_scratch.hpp"
#include "embshard/detail/storage/shard_files.hpp"

namespace embshard::detail {

/// Rows that start in the same sector share a read. Reads start in the order in which their rows are needed.
class file_session final : read_job {
 public:
  file_session(const shard_files& files, std::uint64_t rows, read_context& context);

  file_session(const file_session&) = delete;
  file_session& operator=(const file_session&) = delete;
  EMBSHARD_INLINE ~file_session() override;

  void reserve(std::size_t requests);

  void submit(std::span<row_request> requests);

  bool advance(deadline limit);
  void cancel() noexcept;

 private:
  static constexpr std::size_t none = ~std::size_t{0};

  /// A request's row, or its parameters where they lie apart.
  struct part {
    const open_run* run;
    std::size_t previous;  ///< Of the same read.
  };

  /// A hash table has up to three slots for each key.
  static constexpr std::size_t bytes_per_part = sizeof(planned_read) + sizeof(part) + 4 * sizeof(std::size_t) + 1;

  [[nodiscard]] std::uint64_t row_of(std::size_t request) const;

  void plan(const open_run& run, std::size_t request, std::size_t which);

  std::size_t read_from(const system::file& file, std::uint64_t start);

  EMBSHARD_INLINE void deliver(std::size_t read, const std::byte* bytes) override;

  [[nodiscard]] EMBSHARD_INLINE std::string place_of(std::size_t read) const override;

  const shard_files& files_;
  block_reader* reader_;
  bool defers_queue_;
  std::size_t parts_per_row_;
  std::span<row_request> requests_;
  std::size_t read_count_ = 0, hash_slots_ = 0, most_requests_ = 0;
  session_scratch scratch_;
  planned_read* reads_ = nullptr;
  std::size_t* last_parts_ = nullptr;  ///< By read.
  part* parts_ = nullptr;
  std::uint8_t* parts_left_ = nullptr;  ///< By request.
  std::size_t* read_at_ = nullptr;      ///< A hash table from file and offset.
};

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/storage/file_session.ipp"
#endif
