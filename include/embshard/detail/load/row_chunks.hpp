// Whole rows in host memory, whose number grows while other threads read them. No row ever moves.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "embshard/core/rows.hpp"
#include "embshard/detail/memory/memory_accounts.hpp"

namespace embshard::detail {

/// Chunks double in size after every eight, so at most an eighth of the memory is unused. It takes up to 2^32 rows.
class row_chunks {
 public:
  row_chunks(row_size size, const memory_ledger& ledger, const std::string& table)
      : size_(size), accounts_(ledger, table, "added") {}

  /// For a row that there is room for. Its parameters follow its codes.
  [[nodiscard]] std::byte* at(std::uint64_t row) const {
    const std::uint64_t number = row + first_number;
    const int shift = shift_of(number);
    return starts_[chunk_of(number, shift)] + (number & ((std::uint64_t{1} << shift) - 1)) * size_.total();
  }

  /// For the band whose codes begin at `first_code`.
  [[nodiscard]] row_ref ref(std::uint64_t row, std::size_t first_code) const {
    const std::byte* const codes = at(row);
    return {codes + first_code, codes + size_.codes};
  }

  /// For one thread at a time.
  void reserve(std::uint64_t rows) {
    while (room_ < rows) {
      const int shift = shift_of(room_ + first_number);
      buffer<std::byte> chunk(memory_);
      chunk.reserve(round_up(size_.total() << shift, 16));
      starts_[chunk_of(room_ + first_number, shift)] = chunks_.emplace_back(std::move(chunk)).data();
      room_ += std::uint64_t{1} << shift;
    }
  }

 private:
  /// Rows are numbered from here, so that the top four bits of a number name its chunk, and the first has 16 rows.
  static constexpr std::uint64_t first_number = 128;

  static int shift_of(std::uint64_t number) { return 60 - std::countl_zero(number); }
  static std::size_t chunk_of(std::uint64_t number, int shift) {
    return 8 * static_cast<std::size_t>(shift) + (number >> shift);
  }

  row_size size_;
  memory_accounts accounts_;
  std::pmr::memory_resource* memory_ = accounts_.host(nullptr, memory_role::rows);
  std::vector<buffer<std::byte>> chunks_;
  std::uint64_t room_ = 0;
  std::byte* starts_[256] = {};
};

}  // namespace embshard::detail
